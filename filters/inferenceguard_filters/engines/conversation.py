"""A chat request as an engine hands it to the template."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Protocol

from inferenceguard_filters.contract.jsontext import Json, as_list, as_object, as_objects, as_text
from inferenceguard_filters.dialects.as_chat import BILLING_HEADER
from inferenceguard_filters.dialects.expectations import text_of

TEXT_PARTS = ("text", "input_text", "output_text", "refusal", "thinking")
_FUNCTION_KEYS = ("name", "description", "parameters", "strict", "defer_loading")
_OPTIONS = ("tools", "functions", "documents", "chat_template_kwargs", "reasoning_effort", "reasoning", "thinking")
_SWITCHES = ("continue_final_message", "add_special_tokens")


class ToolForm(Enum):
    """How a tool is dumped. Templates print it as JSON, so key order and added keys change the count."""

    KNOWN_KEYS = auto()
    EXTRA_KEYS = auto()
    """Unknown keys of the client's survive."""
    CLIENT_ORDER = auto()
    STRICT_ALWAYS = auto()
    """`"strict": false` is added."""


class Template(Protocol):
    """What engines find out by looking at a chat template."""

    text: str
    vllm_gives_parts: bool
    """vLLM hands it each message's content as a list of parts, and not as one text."""
    sglang_gives_parts: bool
    knows_developer: bool
    """It mentions the `developer` role."""


@dataclass(slots=True)
class Conversation:
    messages: list[Json]
    tools: list[Json] | None = None
    variables: Json = field(default_factory=dict)
    continues: bool = False
    """The prompt ends inside the last message."""
    prefill: str = ""
    """Text that is encoded apart and added to the end."""
    add_special_tokens: bool = False
    doubt: str = ""
    """Why the engine may render it otherwise. Empty when it will not."""


def parts_of(content: Any) -> list[Json]:
    items = [content] if isinstance(content, str) else as_list(content)
    return [{"type": "text", "text": item} if isinstance(item, str) else as_object(item) for item in items]


def part_text(part: Json) -> str | None:
    """None for media, and for anything else that is not text."""
    kind = part.get("type")
    text = part.get(kind if kind in ("refusal", "thinking") else "text")
    return text if kind in TEXT_PARTS and isinstance(text, str) else None


def media_in(chat: Json) -> list[Json]:
    found: list[Json] = []
    for message in as_objects(chat["messages"]):
        if not isinstance(message.get("content"), str):
            found += [part for part in parts_of(message.get("content")) if part_text(part) is None]
        found += [{} for key in ("images", "audio") if message.get(key)]
    return found


def brings_template(chat: Json) -> bool:
    return bool(chat.get("chat_template") or as_object(chat.get("chat_template_kwargs")).get("chat_template"))


def kept_texts(chat: Json, rendered: str | None = None) -> Iterator[str]:
    """The text that every renderer keeps: no markup, no tools, no past reasoning, nothing that the template drops."""
    position = 0
    for message in as_objects(chat["messages"]):
        role = message.get("role")
        for part in parts_of(message.get("content")):
            text = as_text(part.get("text")) if part.get("type") in ("text", "input_text") else ""
            text = text.partition("\n")[2] if text.startswith(BILLING_HEADER) else text
            text = (text.rpartition("</think>")[2] if role == "assistant" else text).strip()
            found = position if rendered is None or role == "user" else rendered.find(text[-64:], position)
            if found >= 0:
                position = found
                yield text


def dump_tool(tool: Json, form: ToolForm, null_defer_loading: bool = False) -> Json:
    given, deferred = dict(tool["function"]), tool.get("defer_loading")
    if given.get("defer_loading") is None and deferred is not None:
        given["defer_loading"] = deferred
    function = {
        key: given.get(key) for key in _FUNCTION_KEYS if key in _FUNCTION_KEYS[:3] or given.get(key) is not None
    }
    match form:
        case ToolForm.EXTRA_KEYS:
            function = {key: function[key] for key in _FUNCTION_KEYS[:3]} | given
        case ToolForm.CLIENT_ORDER:
            function = {key: function[key] for key in (*tool["function"], *_FUNCTION_KEYS) if key in function}
        case ToolForm.STRICT_ALWAYS:
            function = {"description": None} | function | {"strict": bool(given.get("strict"))}
    dumped = {"type": tool.get("type", "function"), "function": function}
    return dumped | ({"defer_loading": deferred} if deferred is not None or null_defer_loading else {})


def is_plain(body: Json, template: Template) -> bool:
    """Whether all engines render this chat alike: each turn is one text, and the last is the user's."""
    if any(body.get(key) for key in _OPTIONS + _SWITCHES) or body.get("add_generation_prompt") is False:
        return False
    for message in body["messages"]:
        content = message.get("content")
        one_text = isinstance(content, str) or (len(parts_of(content)) == 1 and not template.sglang_gives_parts)
        extras = any(value for key, value in message.items() if key not in ("role", "content"))
        if message["role"] not in ("system", "user", "assistant") or not one_text or extras:
            return False
        if message["role"] == "system" and BILLING_HEADER in text_of(content):
            return False
    return bool(body["messages"][-1]["role"] != "assistant")
