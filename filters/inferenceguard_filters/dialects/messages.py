"""Anthropic's `/v1/messages`."""

from typing import Any

from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.jsontext import Json, as_count, as_object, as_objects, as_text
from inferenceguard_filters.dialects import as_chat, expectations
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.base import Dialect, UnreadableError, error_kind, error_text, read_finish
from inferenceguard_filters.dialects.choices import arguments_text
from inferenceguard_filters.dialects.request import Request, limits_in
from inferenceguard_filters.dialects.update import Delta, ToolCall, Update, Usage

_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_BLOCK_OF_DELTA = {"text_delta": "text", "thinking_delta": "thinking"}


class Messages(Dialect):
    name = "messages"
    path = "/v1/messages"
    error_event_name = "error"

    def read_request(self, body: Json) -> Request:
        if not isinstance(body.get("messages"), list):
            raise UnreadableError
        chat = as_chat.from_messages(body)
        return Request(
            (chat,),
            limits=limits_in(body, "max_tokens"),
            min_tokens=as_count(body.get("min_tokens")),
            expects=expectations.of_chat(chat.body | _options(body), stream=bool(body.get("stream"))),
        )

    def read_output(self, event: Json, so_far: Answer) -> Update | None:
        index = as_count(event.get("index")) or 0
        match event.get("type"):
            case "message":
                return _read_message(event)
            case "message_start":
                return Update([Delta()], Usage(_read_usage(as_object(event.get("message")).get("usage")).prompt_tokens))
            case "content_block_start":
                return _start_block(as_object(event.get("content_block")), index, so_far)
            case "content_block_delta":
                return _continue_block(as_object(event.get("delta")), index, so_far)
            case "message_delta":
                stop = [] if so_far.finished else [_read_stop(as_object(event.get("delta")))]
                return Update(stop, _read_usage(event.get("usage")))
            case "message_stop":
                return Update(last=True)
            case str() if so_far.streamed:
                return Update()
        return None

    def error_body(self, fault: Fault, request_id: str = "") -> Json:
        kind = "rate_limit_error" if fault.status == 429 else error_kind(fault, "api_error")
        return {"type": "error", "error": {"type": kind, "message": error_text(fault, request_id), "code": fault.code}}


def _options(body: Json) -> Json:
    """What the chat form leaves out."""
    thinks = as_object(body.get("thinking")).get("type") in ("enabled", "adaptive")
    options = {"thinking": thinks, "temperature": body.get("temperature")}
    choice = as_object(body.get("tool_choice"))
    return options | ({"tool_choice": choice | {"type": "function"}} if choice.get("type") == "tool" else {})


def _start_block(block: Json, index: int, so_far: Answer) -> Update:
    """Clients keep the blocks in a list, so each must take the next index."""
    flaw = None if index == len(so_far.blocks) else "A content block starts twice, or out of order."
    return Update([_read_block(block, index, streamed=True)], flaw=flaw, block=as_text(block.get("type"))[:32])


def _continue_block(delta: Json, index: int, so_far: Answer) -> Update:
    update = Update([_read_block_delta(delta, index, so_far)])
    if index >= len(so_far.blocks):
        update.flaw = "A delta belongs to a content block that has not started."
    elif _BLOCK_OF_DELTA.get(as_text(delta.get("type"))) not in (None, so_far.blocks[index]):
        update.flaw = "A delta is of another type than its content block."
    return update


def _read_message(message: Json) -> Update:
    deltas = [
        _read_block(block, index, streamed=False) for index, block in enumerate(as_objects(message.get("content")))
    ]
    return Update([*deltas, _read_stop(message)], _read_usage(message.get("usage")))


def _read_stop(message: Json) -> Delta:
    # vLLM ends with a null reason after an abort.
    return Delta(finish=read_finish(message["stop_reason"] or "abort") if "stop_reason" in message else None)


def _read_block(block: Json, index: int, *, streamed: bool) -> Delta:
    match block.get("type"):
        case "text":
            return Delta(text=as_text(block.get("text")))
        case "thinking":
            return Delta(reasoning=as_text(block.get("thinking")), sealed_reasoning=bool(block.get("signature")))
        case "tool_use":
            arguments = "" if streamed else arguments_text(block.get("input"))
            return Delta(tool_calls=[ToolCall(index, as_text(block.get("name")), arguments)])
    return Delta(other=True)


def _read_block_delta(delta: Json, index: int, so_far: Answer) -> Delta:
    # Server-side tools stream their input the same way, in blocks that are not calls for the client.
    if "partial_json" in delta and 0 in so_far.choices and index in so_far.choices[0].calls:
        return Delta(tool_calls=[ToolCall(index, arguments=as_text(delta["partial_json"]))])
    text, thinking = as_text(delta.get("text")), as_text(delta.get("thinking"))
    return Delta(text=text, reasoning=thinking, sealed_reasoning=bool(delta.get("signature")))


def _read_usage(value: Any) -> Usage:
    usage = as_object(value)
    prompt_tokens = sum(as_count(usage.get(key)) or 0 for key in _INPUT_COUNTS)
    return Usage(prompt_tokens or None, as_count(usage.get("output_tokens")))
