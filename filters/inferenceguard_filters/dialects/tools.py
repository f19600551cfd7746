"""Reads which tools a request offers, and the schemas that its answer must follow."""

from typing import Any

import orjson

from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.jsontext import Json, as_object, as_objects, as_text
from inferenceguard_filters.dialects.facts import Tools

_MAX_TOOLS = 512
_MAX_SCHEMA_BYTES = 64 << 10
_MAX_KEPT_BYTES = 256 << 10
"""They stay in memory for as long as the answer runs."""


def offer(chat: Json) -> Tools:
    choice = chat.get("tool_choice")
    if not chat.get("tools") or choice == "none":
        return Tools.NONE
    return Tools.REQUIRED if choice == "required" or as_object(choice).get("type") == "function" else Tools.OFFERED


def names(chat: Json) -> frozenset[str] | None:
    """None if tools may also come from elsewhere: a tool search, the server, or a message."""
    choice, tools = chat.get("tool_choice"), as_objects(chat.get("tools"))
    if not tools or len(tools) > _MAX_TOOLS:
        return None
    if choice == "none":
        return frozenset()
    pinned = as_object(choice) if as_object(choice).get("type") == "function" else {}
    if name := as_text(as_object(pinned.get("function") or pinned).get("name")):
        return frozenset((name,))
    listed = frozenset(as_text(as_object(tool.get("function")).get("name")) for tool in tools)
    has_more = chat.get("has_unlisted_tools") or any("tools" in one for one in as_objects(chat.get("messages")))
    return None if has_more or "" in listed else listed


def schemas(chat: Json) -> dict[str, bytes]:
    kept: dict[str, bytes] = {}
    room = _MAX_KEPT_BYTES
    for tool in as_objects(chat.get("tools"))[:_MAX_TOOLS]:
        function = as_object(tool.get("function"))
        name, schema = as_text(function.get("name")), _compact(function.get("parameters"))
        if (room := room - len(schema)) < 0:
            break
        kept[name] = b"" if name in kept else schema  # Two tools of one name leave it open which was meant.
    return kept


def strict_names(chat: Json) -> frozenset[str]:
    functions = (as_object(tool.get("function")) for tool in as_objects(chat.get("tools"))[:_MAX_TOOLS])
    return frozenset(as_text(function.get("name")) for function in functions if function.get("strict") is True)


def is_output_strict(options: Json) -> bool:
    """OpenAI's two forms have a flag for it. In every other spelling a schema is a grammar, which always binds."""
    form = as_object(options.get("response_format"))
    holder = as_object(form.get("json_schema")) or form
    has_flag = "json_schema" in form or "name" in form or "strict" in form
    return not has_flag or holder.get("strict") is True or form.get("strict") is True


def output_schema(options: Json) -> bytes:
    """In the spelling of OpenAI's two APIs, Anthropic, vLLM, SGLang or llama.cpp."""
    form = as_object(options.get("response_format"))
    schema = (
        as_object(form.get("json_schema")).get("schema")
        or form.get("schema")
        or as_object(options.get("structured_outputs")).get("json")
        or options.get("guided_json")
        or options.get("json_schema")
    )
    if isinstance(schema, str) and len(schema) <= _MAX_SCHEMA_BYTES:
        try:
            schema = jsontext.parse(schema)
        except ValueError:
            return b""
    return _compact(schema)


def _compact(schema: Any) -> bytes:
    try:
        text = orjson.dumps(schema) if schema and isinstance(schema, dict) else b""
    except orjson.JSONEncodeError:
        return b""
    return text if len(text) <= _MAX_SCHEMA_BYTES else b""
