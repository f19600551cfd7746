"""A chat request as an engine hands it to the template."""

from dataclasses import dataclass, field
from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_list, as_object, as_objects
from inferenceguard_filters.engines import Profile, ToolForm

TEXT_PARTS = ("text", "input_text", "output_text", "refusal", "thinking")
_FUNCTION_KEYS = ("name", "description", "parameters", "strict", "defer_loading")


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


def dump_tool(tool: Json, profile: Profile) -> Json:
    given, deferred = dict(tool["function"]), tool.get("defer_loading")
    if given.get("defer_loading") is None and deferred is not None:
        given["defer_loading"] = deferred
    function = {
        key: given.get(key) for key in _FUNCTION_KEYS if key in _FUNCTION_KEYS[:3] or given.get(key) is not None
    }
    match profile.tool_form:
        case ToolForm.EXTRA_KEYS:
            function = {key: function[key] for key in _FUNCTION_KEYS[:3]} | given
        case ToolForm.CLIENT_ORDER:
            function = {key: function[key] for key in (*tool["function"], *_FUNCTION_KEYS) if key in function}
        case ToolForm.STRICT_ALWAYS:
            function = {"description": None} | function | {"strict": bool(given.get("strict"))}
    dumped = {"type": tool.get("type", "function"), "function": function}
    return dumped | ({"defer_loading": deferred} if deferred is not None or profile.dumps_null_defer_loading else {})
