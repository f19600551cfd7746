"""OpenAI's `/v1/responses`."""

from typing import Any

import orjson

from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.jsontext import Json, as_count, as_object, as_objects, as_text, parse
from inferenceguard_filters.dialects import as_chat, expectations
from inferenceguard_filters.dialects.answer import TAIL_CHARS, Answer
from inferenceguard_filters.dialects.base import Dialect, UnreadableError, read_error, read_finish
from inferenceguard_filters.dialects.choices import arguments_text
from inferenceguard_filters.dialects.expectations import text_of
from inferenceguard_filters.dialects.request import Chat, Request, limits_in
from inferenceguard_filters.dialects.update import Delta, EngineError, Finish, ToolCall, Update, Usage

_MAX_ID_CHARS = 256
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")


class Responses(Dialect):
    name = "responses"
    path = "/v1/responses"

    def read_request(self, body: Json) -> Request:
        if not isinstance(body.get("input"), str | list):
            raise UnreadableError
        chat = as_chat.from_responses(body)
        return Request(
            (chat,),
            limits=limits_in(body, "max_output_tokens"),
            truncates=body.get("truncation") == "auto",
            expects=expectations.of_chat(chat.body | _options(body, chat), stream=bool(body.get("stream"))),
        )

    def read_output(self, event: Json, so_far: Answer) -> Update | None:
        kind, index = as_text(event.get("type")), as_count(event.get("output_index")) or 0
        if not kind:
            return _read_response(event, so_far) if "output" in event else None
        if kind in _LAST_EVENTS:
            update = _read_response(
                {"status": kind.removeprefix("response.")} | as_object(event.get("response")), so_far
            )
            update.last = True
            return update
        piece = as_text(event.get("delta"))
        match kind.removeprefix("response."):
            case "output_text.delta":
                return Update([Delta(text=piece)])
            case "reasoning_text.delta" | "reasoning_summary_text.delta":
                return Update([Delta(reasoning=piece)])
            case "function_call_arguments.delta":
                return Update([Delta(tool_calls=[ToolCall(index, arguments=piece)])])
            case "output_text.done":
                return _check_text(as_text(event.get("text")), so_far)
            case "function_call_arguments.done":
                return _check_arguments(as_text(event.get("arguments")), index, so_far)
            case "output_item.added":
                # The first item is noted by its id, which a resumed stream must repeat at its end.
                item = as_object(event.get("item")) | {"arguments": ""}
                return Update(
                    [_read_item(item, index)], block=None if index else as_text(item.get("id"))[:_MAX_ID_CHARS]
                )
            case "output_item.done" if not so_far.usable:  # Some servers send whole items and no deltas.
                item = as_object(event.get("item"))
                return (
                    Update() if item.get("type") == "reasoning" and so_far.chars else Update([_read_item(item, index)])
                )
        return Update([Delta(other=True)]) if piece else Update()

    def error_event(self, fault: Fault, request_id: str, *, sse: bool, after: Json) -> bytes:
        # The API's own error event is flat. The SDK raises only on a nested `error`, so it has both.
        body = self.error_body(fault, request_id)
        last = as_count(after.get("sequence_number"))
        event = body["error"] | {"type": "error", "sequence_number": 0 if last is None else last + 1} | body
        return b"event: error\ndata: %s\n\n" % orjson.dumps(event)


def _options(body: Json, chat: Chat) -> Json:
    """What the chat form leaves out. Tools can also come from a search, a namespace or an earlier response."""
    return {"temperature": body.get("temperature"), "has_unlisted_tools": not chat.complete}


def _check_text(text: str, so_far: Answer) -> Update:
    """A text's last event repeats it whole. Some servers send only that."""
    streamed = so_far.choices[0].text if so_far.choices else None
    if not streamed or streamed.blank or not streamed.complete:
        return Update()
    adds_up = streamed.tail(len(text) + TAIL_CHARS).rstrip().endswith(text.strip())
    return Update(flaw=None if adds_up else "The deltas of a text do not add up to the whole that follows them.")


def _check_arguments(arguments: str, index: int, so_far: Answer) -> Update:
    call = so_far.choices[0].calls.get(index) if so_far.choices else None
    try:  # Some servers write the whole afresh, with other white space.
        differ = call is not None and parse(call.arguments.whole() or "") != parse(arguments)
    except ValueError:
        return Update()
    return Update(flaw="The deltas of a tool call do not add up to the whole that follows them." if differ else None)


def _read_response(response: Json, so_far: Answer) -> Update:
    status = response.get("status")
    if status == "failed":
        return Update(error=read_error(response) or EngineError("the generation failed"))
    if status in ("queued", "in_progress"):  # Background mode: the caller polls for the answer.
        return Update([Delta(other=True)])
    # The last event repeats the whole output, which counts only if it was not streamed.
    items = [] if so_far.usable else as_objects(response.get("output"))
    reason = as_object(response.get("incomplete_details")).get("reason") or "length"
    finish = {"completed": Finish.STOP, "incomplete": read_finish(reason)}.get(as_text(status), read_finish(status))
    deltas = [_read_item(item, index) for index, item in enumerate(items)]
    return Update([*deltas, Delta(finish=finish)], _read_usage(response.get("usage")))


def _read_item(item: Json, index: int) -> Delta:
    content = item.get("content")
    match item.get("type"):
        case "message":
            return Delta(text=text_of(content), other=any("text" not in part for part in as_objects(content)))
        case "reasoning":
            text = text_of(content) or text_of(item.get("summary"))
            return Delta(reasoning=text, sealed_reasoning=bool(item.get("encrypted_content")))
        case "function_call":
            return Delta(tool_calls=[ToolCall(index, as_text(item.get("name")), arguments_text(item.get("arguments")))])
    return Delta(other=True)


def _read_usage(value: Any) -> Usage:
    usage = as_object(value)
    reasoning = as_object(usage.get("output_tokens_details")).get("reasoning_tokens")
    return Usage(as_count(usage.get("input_tokens")), as_count(usage.get("output_tokens")), as_count(reasoning))
