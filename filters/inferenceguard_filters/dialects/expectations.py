"""Reads what a request says about a good answer. Sampling options are spelt much the same in every API."""

from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_object, as_objects, as_text
from inferenceguard_filters.dialects import repetition
from inferenceguard_filters.dialects.facts import Expects, Repetition, Tools
from inferenceguard_filters.dialects.request import Prompt, Text

_STOPS = ("stop", "stop_sequences", "stop_token_ids", "stop_regex")
# Load tests and constrained decoding force the model past where it would end, or onto a few tokens.
_FORCING = ("ignore_eos", "min_tokens", "min_new_tokens", "logit_bias", "allowed_token_ids", "guided_regex", "regex")
_RECENT_MESSAGES = 4


def of_chat(chat: Json, *, stream: bool) -> Expects:
    """`chat` is in OpenAI's chat form."""
    messages = as_objects(chat.get("messages"))
    last = messages[-1] if messages else {}
    recent = messages[:1] + messages[1:][-_RECENT_MESSAGES:]
    question = next((message for message in reversed(recent) if message.get("role") == "user"), last)
    background = "\n".join(text_of(message.get("content"))[-300:] for message in recent if message is not question)
    continues = last.get("role") == "assistant"
    return Expects(
        stream=stream,
        has_stop=_has_any(chat, _STOPS),
        may_be_empty=continues or last.get("role") in ("tool", "function"),
        hides_reasoning=chat.get("include_reasoning") is False,
        tools=_tools(chat),
        json_output=_wants_json(chat) and not continues,
        repetition=_repetition(chat, text_of(question.get("content")), background),
    )


def of_text(prompts: tuple[Prompt, ...], options: Json, *, stream: bool) -> Expects:
    first = prompts[0]
    single_text = len(prompts) == 1 and isinstance(first, Text)
    asked = _repetition(options, first.text if isinstance(first, Text) else "", "")
    return Expects(
        stream=stream,
        has_stop=_has_any(options, _STOPS),
        may_be_empty=True,
        json_output=_wants_json(options) and not options.get("echo"),
        repetition=asked if single_text or asked is Repetition.LIKELY else Repetition.MAYBE,
    )


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(as_text(part.get("text")) for part in as_objects(content))


def _repetition(options: Json, question: str, background: str) -> Repetition:
    return Repetition.LIKELY if _has_any(options, _FORCING) else repetition.asked_for(question, background)


def _has_any(options: Json, keys: tuple[str, ...]) -> bool:
    return any(options.get(key) for key in keys)


def _tools(chat: Json) -> Tools:
    choice = chat.get("tool_choice")
    if not chat.get("tools") or choice == "none":
        return Tools.NONE
    return Tools.REQUIRED if choice == "required" or as_object(choice).get("type") == "function" else Tools.OFFERED


def _wants_json(options: Json) -> bool:
    guided = _has_any(options, ("guided_json", "json_schema")) or as_object(options.get("structured_outputs")).get(
        "json"
    )
    return bool(guided) or as_object(options.get("response_format")).get("type") in ("json_object", "json_schema")
