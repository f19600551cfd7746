"""Answers in OpenAI's `choices` form, which chat and completions share."""

import json
from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_count, as_list, as_object, as_objects, as_text
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.base import count_nulls, finish_error, read_error, read_finish
from inferenceguard_filters.dialects.expectations import text_of
from inferenceguard_filters.dialects.update import Delta, EngineError, Finish, ToolCall, Update, Usage

_OBJECTS = ("chat.completion", "chat.completion.chunk", "text_completion")
_READ_KEYS = frozenset(("role", "content", "reasoning", "reasoning_content", "tool_calls", "function_call", "name"))


def read_choices(event: Json, so_far: Answer) -> Update | None:
    choices = event.get("choices")
    if not isinstance(choices, list):
        return _read_without_choices(event, so_far)
    deltas: list[Delta] = []
    error, nulls = None, 0
    for choice in choices:
        if not isinstance(choice, dict):
            return None
        delta = _delta(choice, len(deltas), so_far)
        deltas.append(delta)
        if choice.get("finish_reason") or "error" in choice:
            delta.finish, failure = _read_ending(choice)
            error = error or failure
        if logprobs := choice.get("logprobs"):
            nulls += _null_logprobs(as_object(logprobs))
    return Update(deltas, read_usage(event["usage"]) if "usage" in event else None, error, null_logprobs=nulls)


def _null_logprobs(logprobs: Json) -> int:
    """Only of the tokens in the text. An alternative may be impossible, and JSON has no minus infinity."""
    of_chat = (token.get("logprob", 0) for token in as_objects(logprobs.get("content")))
    return count_nulls(as_list(logprobs.get("token_logprobs")) or of_chat)


def read_usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    read = Usage(as_count(usage.get("prompt_tokens")), as_count(usage.get("completion_tokens")))
    if details := usage.get("completion_tokens_details"):
        read.reasoning_tokens = as_count(as_object(details).get("reasoning_tokens"))
    if read.prompt_tokens and (details := usage.get("prompt_tokens_details")):
        cached = as_count(as_object(details).get("cached_tokens")) or 0
        if cached > read.prompt_tokens:  # This engine leaves what was cached out of its count.
            read.prompt_tokens += cached
    return read


def arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)


def _read_without_choices(event: Json, so_far: Answer) -> Update | None:
    if "choices" in event or event.get("object") in _OBJECTS or (so_far.streamed and "usage" in event):
        return Update(usage=read_usage(event.get("usage")))
    # Between chunks, engines send pings and progress reports of their own.
    return Update() if so_far.streamed and (so_far.choices or event.get("type") == "ping") else None


def _delta(choice: Json, position: int, so_far: Answer) -> Delta:
    # Some servers send both fields. The one that a client reads comes first.
    usual, other = ("delta", "message") if so_far.streamed else ("message", "delta")
    message = as_object(choice.get(usual) or choice.get(other))
    index = choice.get("index")
    delta = Delta(index if type(index) is int else position)
    content = message.get("content") or choice.get("text")
    if content and isinstance(content, str):
        delta.text = content
        if len(message) <= 1:  # Most chunks of most streams.
            return delta
    elif content:
        delta.text = text_of(content)
        delta.other = not isinstance(content, list) or any("text" not in as_object(part) for part in content)
    else:
        delta.other = any(as_list(choice.get("token_ids")))  # Token 0 alone is what NaN gives.
    if reasoning := message.get("reasoning") or message.get("reasoning_content"):
        delta.reasoning = as_text(reasoning)
    # Servers that write out every field send a `function_call` of empty strings when there is none.
    if message.get("tool_calls") or any(as_object(message.get("function_call")).values()):
        delta.tool_calls, custom = _tool_calls(message, so_far, delta.index)
        delta.other = delta.other or custom
    # A refusal, audio, images or a field that some engine adds tomorrow: the caller may well have a use for it.
    for key in message.keys() - _READ_KEYS:
        value = message[key]
        delta.other = delta.other or (any(value.values()) if isinstance(value, dict) else bool(value))
    return delta


def _read_ending(choice: Json) -> tuple[Finish | None, EngineError | None]:
    word = choice.get("finish_reason")
    if isinstance(word, dict):  # SGLang's own form, which some routers pass on.
        word = word.get("type")
    finish, matched = read_finish(word), as_text(choice.get("stop_reason") or choice.get("matched_stop"))
    error = read_error({"error": choice["error"]}) if "error" in choice else None
    return Finish.STOP_SEQUENCE if finish is Finish.STOP and matched else finish, error or finish_error(word, matched)


def _tool_calls(message: Json, so_far: Answer, choice: int) -> tuple[list[ToolCall], bool]:
    """The function calls, and whether there are calls of another kind, whose input need not be JSON."""
    listed = message.get("tool_calls")
    calls = [listed] if isinstance(listed, dict) else as_objects(listed) or [{"function": message.get("function_call")}]
    known = so_far.choices[choice].calls if choice in so_far.choices else {}
    latest = max(known, default=-1)
    functions = []
    for call in calls:
        if not isinstance(function := call.get("function"), dict):
            continue
        name, arguments = as_text(function.get("name")), arguments_text(function.get("arguments"))
        opens = not so_far.streamed or bool(name and (call.get("id") or arguments.startswith("{")))
        index = as_count(call.get("index"))  # Clients join a stream's pieces by it, where there is one.
        latest = index if index is not None and so_far.streamed else max(latest + opens, 0)
        functions.append(ToolCall(latest, name, arguments, opens))
    return functions, any("custom" in call for call in calls)
