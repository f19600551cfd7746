"""Answers in OpenAI's `choices` form, which chat and completions share."""

import json
from typing import Any

from inferenceguard_filters.answers.update import Delta, Finish, ToolCall, Update, Usage
from inferenceguard_filters.answers.view import Answer
from inferenceguard_filters.dialects.base import finish_error, read_error, read_finish
from inferenceguard_filters.dialects.expectations import text_of
from inferenceguard_filters.jsontext import Json, as_count, as_list, as_object, as_objects, as_text

_OBJECTS = ("chat.completion", "chat.completion.chunk", "text_completion")
_READ_KEYS = frozenset(("role", "content", "reasoning", "reasoning_content", "tool_calls", "function_call", "name"))


def read_choices(event: Json, so_far: Answer) -> Update | None:
    if "choices" not in event and "usage" not in event and event.get("object") not in _OBJECTS:
        # Between chunks, engines send pings and progress reports of their own.
        return Update() if so_far.streamed and (so_far.choices or event.get("type") == "ping") else None
    update = Update(usage=read_usage(event.get("usage")))
    deltas = []
    for position, choice in enumerate(as_list(event.get("choices"))):
        if not isinstance(choice, dict):
            return None
        deltas.append(_delta(choice, position))
        if word := choice.get("finish_reason"):
            update.error = (
                update.error
                or read_error({"error": choice.get("error")})
                or finish_error(word, choice.get("matched_stop"))
            )
    if "choices" not in event and not so_far.streamed and event.get("object") not in _OBJECTS:
        return None
    update.deltas = deltas
    return update


def read_usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    reasoning = as_object(usage.get("completion_tokens_details")).get("reasoning_tokens")
    read = as_count(usage.get("prompt_tokens"))
    cached = as_count(as_object(usage.get("prompt_tokens_details")).get("cached_tokens"))
    if read and cached and cached > read:  # This engine leaves what was cached out of its count.
        read += cached
    return Usage(read, as_count(usage.get("completion_tokens")), as_count(reasoning))


def arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)


def _delta(choice: Json, position: int) -> Delta:
    message = as_object(choice.get("delta") or choice.get("message"))
    index = choice.get("index")
    delta = Delta(index if type(index) is int else position)
    content = message.get("content") or choice.get("text")
    if isinstance(content, str):
        delta.text = content
    elif content:
        delta.text = text_of(content)
        delta.other = not delta.text.strip()
    delta.reasoning = as_text(message.get("reasoning") or message.get("reasoning_content"))
    if message.get("tool_calls") or message.get("function_call"):
        delta.tool_calls, custom = _tool_calls(message)
        delta.other = delta.other or custom
    # A refusal, audio, images or a field that some engine adds tomorrow: the caller may well have a use for it.
    if not _READ_KEYS.issuperset(message):
        delta.other = delta.other or any(value for key, value in message.items() if key not in _READ_KEYS)
    if not content and choice.get("token_ids"):
        delta.other = True
    if word := choice.get("finish_reason"):
        delta.finish = read_finish(word)
        if delta.finish is Finish.STOP and as_text(choice.get("stop_reason") or choice.get("matched_stop")):
            delta.finish = Finish.STOP_SEQUENCE
    return delta


def _tool_calls(message: Json) -> tuple[list[ToolCall], bool]:
    """The function calls, and whether there are calls of another kind, whose input need not be JSON."""
    listed = message.get("tool_calls")
    calls = [listed] if isinstance(listed, dict) else as_objects(listed) or [{"function": message.get("function_call")}]
    functions = [
        ToolCall(
            index if (index := as_count(call.get("index"))) is not None else position,
            as_text(call["function"].get("name")),
            arguments_text(call["function"].get("arguments")),
        )
        for position, call in enumerate(calls)
        if isinstance(call.get("function"), dict)
    ]
    return functions, any("custom" in call for call in calls)
