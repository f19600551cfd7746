"""SGLang: its budget rule by version, and what it does to a chat before the template sees it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_list, as_object
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.dialects.request import Chat
from inferenceguard_filters.engines.base import Profile
from inferenceguard_filters.engines.conversation import (
    Conversation,
    Template,
    ToolForm,
    dump_tool,
    is_plain,
    part_text,
    parts_of,
)

_MESSAGE_KEYS = ("tool_call_id", "name", "phase", "reasoning_content", "tool_calls", "tools", "prefix")
_TYPE_ALIASES = {
    "string": "string|str|text|varchar|char|enum|uuid|date|datetime|time|timestamp|binary|blob|bytea|bytes|varbinary",
    "boolean": "boolean|bool",
    "integer": r"integer|(big|small|tiny)int|(u?int|long|short|unsigned)([\d\[<\s].*)?",
    "number": r"number|double|decimal|real|numeric|(num|float)([\d\[<\s].*)?",
    "array": r"array|arr|tuple|set|list([\d\[<\s].*)?",
    "object": r"object|map|dict([\d\[<\s].*)?",
    "null": "null",
}
_DEFINITIONS = ("$defs", "definitions")
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", *_DEFINITIONS)
_SCHEMA_KEYS = (
    *("anyOf", "oneOf", "allOf", "prefixItems", "items", "additionalProperties", "not", "if", "then", "else"),
    *("contains", "propertyNames", "unevaluatedItems", "unevaluatedProperties"),
)


@dataclass(frozen=True)
class SGLang(Profile):
    dumps_null_defer_loading: bool = False

    def template_name(self, body: Json, names: list[str]) -> str:
        return names[0]

    def conversation(self, chat: Chat, template: Template) -> Conversation:
        body = chat.body
        messages = [_message(message, template.sglang_gives_parts) for message in body["messages"]]
        conversation = Conversation(messages, _tools(body, self), _variables(body))
        last = messages[-1]
        if last["role"] == "assistant" and isinstance(last["content"], str):
            if body.get("continue_final_message"):
                conversation.prefill = messages.pop()["content"]
            elif "reasoning_content" not in last:
                messages[-1] = {"role": "user", "content": last["content"]}
        if body.get("reasoning") or body.get("thinking") or any(message.get("tools") for message in messages):
            conversation.doubt = "SGLang reads these options differently for each model"
        if body.get("response_format") and "response_format" in template.text:
            conversation.doubt = "the template prints the response format"
        return conversation

    def doubt(self, chat: Chat, template: Template) -> str:
        if chat.api == "chat" or (chat.api == "responses" and self.recorded and _is_one_question(chat.body, template)):
            return super().doubt(chat, template)
        return "SGLang converts this API in its own way"


_OLDEST = SGLang(
    Engine.SGLANG,
    total_reserve=1,
    prompt_reserve=7,
    default_output={"completions": 16, "sglang_generate": 128},
    busy_route="/health_generate",
    answers_while_busy="/v1/models",
    batching_flag="--stream-interval 5",
    continues=("chat", "completions"),
    recorded=False,
    tool_form=ToolForm.STRICT_ALWAYS,
    own_renderers=("mistral_common", "deepseek_v32", "deepseek_v4", "kimi_k3", "inkling", "ernie5", "ergo"),
    tokenizer_as_file=True,
    tries_bare_tools=True,
)
_V11 = replace(_OLDEST, since=(0, 5, 11), total_reserve=0)
_V12 = replace(_V11, since=(0, 5, 12), dumps_null_defer_loading=True)
_V23 = replace(_V12, since=(0, 5, 23), tool_form=ToolForm.CLIENT_ORDER)
PROFILE = replace(_V23, since=(1,), prompt_reserve=6, recorded=True, can_count=True, dumps_null_defer_loading=False)
VERSIONS = (_OLDEST, _V11, _V12, _V23, PROFILE)


def _is_one_question(body: Json, template: Template) -> bool:
    """In a longer conversation on the Responses API, SGLang merges and moves turns."""
    roles = [message["role"] for message in body["messages"]]
    return roles in (["user"], ["system", "user"]) and is_plain(body, template)


def _message(given: Json, as_parts: bool) -> Json:
    role, content = given["role"].lower(), given.get("content")
    message = {} if role == "user" else {key: given[key] for key in _MESSAGE_KEYS if given.get(key) is not None}
    if role == "assistant" and isinstance(given.get("reasoning"), str):
        message.setdefault("reasoning_content", given["reasoning"])
    if "tool_calls" in message:
        message["tool_calls"] = [_call(call) for call in message["tool_calls"]]
    if isinstance(content, list):
        parts = parts_of(content)
        if thoughts := [part_text(part) or "" for part in parts if part.get("type") == "thinking"]:
            message.setdefault("reasoning_content", "".join(thoughts))
        texts = [part["text"] for part in parts if part.get("type") in ("text", "input_text")]
        content = [{"type": "text", "text": text} for text in texts] if as_parts and role != "tool" else " ".join(texts)
    return {"role": role, "content": "" if content is None else content} | message


def _call(call: Json) -> Json:
    arguments = call["function"].get("arguments")
    function = {
        "name": call["function"]["name"],
        "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments,
    }
    return {"id": call.get("id"), "index": call.get("index"), "type": "function", "function": function}


def _tools(body: Json, profile: SGLang) -> list[Json] | None:
    choice = body.get("tool_choice")
    offered = [] if choice == "none" else as_list(body.get("tools"))
    tools = [dump_tool(tool, profile.tool_form, profile.dumps_null_defer_loading) for tool in offered]
    if isinstance(choice, dict):
        tools = [tool for tool in tools if tool["function"]["name"] == choice["function"]["name"]]
    for tool in tools:
        if isinstance(parameters := tool["function"]["parameters"], dict):
            tool["function"]["parameters"] = _repaired(json.loads(json.dumps(parameters)))
    return tools or None


def _repaired(root: Json) -> Json:
    """Types get their standard names, and nested definitions that are referred to are copied to the root."""
    schemas = list(_walk(root))
    for schema in schemas:
        if isinstance(kind := schema.get("type"), str | list):
            schema["type"] = _standard(kind) if isinstance(kind, str) else list(dict.fromkeys(map(_standard, kind)))
    references = [schema.get("$ref") for schema in schemas]
    for key in _DEFINITIONS:
        nested = {name: value for schema in schemas for name, value in as_object(schema.get(key)).items()}
        if used := {name: value for name, value in nested.items() if f"#/{key}/{name}" in references}:
            root.setdefault(key, used)
    return root


def _walk(schema: Any) -> Iterator[Json]:
    if isinstance(schema, list):
        for item in schema:
            yield from _walk(item)
    elif isinstance(schema, dict):
        yield schema
        yield from _walk([list(as_object(schema.get(key)).values()) for key in _SCHEMA_MAPS if key in schema])
        yield from _walk([schema[key] for key in _SCHEMA_KEYS if key in schema])


def _standard(kind: str) -> str:
    if kind in _TYPE_ALIASES:
        return kind
    bare = kind.partition("(")[0].strip().lower()
    return next((name for name, aliases in _TYPE_ALIASES.items() if re.fullmatch(aliases, bare)), kind)


def _variables(body: Json) -> Json:
    variables, effort = dict(as_object(body.get("chat_template_kwargs"))), body.get("reasoning_effort")
    if variables.get("reasoning_effort") is None:
        variables.pop("reasoning_effort", None)
    if effort is None:
        return variables
    return {"reasoning_effort": effort, "thinking": effort != "none", "enable_thinking": effort != "none"} | variables
