"""What a dialect must do, and the parts that most of them share."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import orjson

from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.jsontext import Json, as_count, as_object, as_text
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.request import Prompt, Request, Text, TokenIds
from inferenceguard_filters.dialects.update import Delta, EngineError, Finish, Update

_FINISHES = {
    **dict.fromkeys(("stop", "eos_token", "eos", "end_turn", "end_of_sequence_token"), Finish.STOP),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"), Finish.LENGTH),
    **dict.fromkeys(("tool_calls", "function_call", "tool_use"), Finish.TOOL_CALLS),
    **dict.fromkeys(("content_filter", "refusal"), Finish.FILTERED),
    **dict.fromkeys(("abort", "aborted", "cancelled", "server_interrupted", "timeout", "timed_out"), Finish.ABORTED),
    "stop_sequence": Finish.STOP_SEQUENCE,
    "repetition": Finish.REPETITION,
}
_ERROR_KEYS = frozenset(("error", "detail", "message"))
_FLAT_KEYS = frozenset(("message", "type", "param", "code", "status", "status_code", "success", "request_id"))


class UnreadableError(ValueError):
    """The request is not one that we understand. It goes to the engine, which has the last word."""


class Dialect(ABC):
    """One API: how its requests read, how its answers read, and how its errors look."""

    name: str
    path: str
    """A regular expression that Python and Envoy read alike, without the trailing slash."""
    error_event_name: str | None = None

    def for_body(self, body: Json) -> "Dialect":
        """The dialect that reads this body, on a route that takes several."""
        return self

    @abstractmethod
    def read_request(self, body: Json) -> Request: ...

    def with_max_tokens(self, body: Json, max_tokens: int) -> Json:
        """For a request of our own. A client's is edited in place, by `clamp`."""
        request = self.read_request(body)
        if not request.limits:
            return body
        *parents, name = request.winner(request.limits)
        return body | (
            {parents[0]: as_object(body.get(parents[0])) | {name: max_tokens}} if parents else {name: max_tokens}
        )

    def read_event(self, payload: Any, so_far: Answer) -> Update | None:
        """None for a payload that is not of this dialect."""
        if not isinstance(payload, dict):
            return None
        if error := read_error(payload):
            return Update(error=error)
        return self.read_output(payload, so_far)

    def read_batch(self, items: list[Any], so_far: Answer) -> Update | None:
        """A JSON array with one answer per prompt."""
        batch = Update()
        deltas: list[Delta] = []
        for index, item in enumerate(items):
            update = Dialect.read_event(self, item, so_far)
            if update is None:
                return None
            deltas += [dataclasses.replace(delta, index=index) for delta in update.deltas]
            batch.error = batch.error or update.error
            batch.null_logprobs += update.null_logprobs
            batch.usage = update.usage if len(items) == 1 else None
        batch.deltas = deltas
        return batch

    @abstractmethod
    def read_output(self, event: Json, so_far: Answer) -> Update | None: ...

    def error_body(self, fault: Fault, request_id: str = "") -> Json:
        kind = "rate_limit_error" if fault.status == 429 else error_kind(fault, "server_error")
        error = {"message": error_text(fault, request_id), "type": kind, "param": fault.param, "code": fault.code}
        return {"error": error}

    def error_event(self, fault: Fault, request_id: str, *, sse: bool, after: Json) -> bytes:
        """`after` is the last event that the caller got."""
        data = orjson.dumps(self.error_body(fault, request_id))
        if not sse:
            return data + b"\n"
        name = f"event: {self.error_event_name}\n".encode() if self.error_event_name else b""
        return name + b"data: " + data + b"\n\n"


def error_kind(fault: Fault, ours: str) -> str:
    return "invalid_request_error" if fault.status < 500 else ours


def error_text(fault: Fault, request_id: str) -> str:
    """Some clients show only the message, so it ends with the code and the id that the logs know."""
    label = f"{fault.code}, request {request_id}" if request_id else fault.code
    return f"{fault.text} (InferenceGuard: {label})".encode(errors="replace").decode()


def read_error(payload: Json) -> EngineError | None:
    """An error in any engine's spelling: nested, flat, a bare string, or FastAPI's `detail`."""
    if _ERROR_KEYS.isdisjoint(payload) and payload.get("object") != "error" and payload.get("type") != "error":
        return None
    error = payload.get("error")
    if isinstance(error, dict) and any(error.values()):
        return EngineError(as_text(error.get("message")), _status(error) or _status(payload))
    if isinstance(error, str) and (error or _status(payload)):
        return EngineError(error or as_text(payload.get("message")), _status(payload))
    if error is True or payload.get("object") == "error" or payload.get("type") == "error":
        return EngineError(as_text(payload.get("message")), _status(payload))
    if "detail" in payload and (len(payload) == 1 or _status(payload)):
        return EngineError(as_text(payload["detail"]), _status(payload))
    failed = _status(payload) or payload.get("status") == "error" or payload.get("success") is False
    if failed and "message" in payload and payload.keys() <= _FLAT_KEYS:
        return EngineError(as_text(payload["message"]), _status(payload))
    return None


def _status(error: Json) -> int | None:
    for key in ("code", "http_status_code", "status_code", "status"):
        if (status := as_count(error.get(key))) and 400 <= status <= 599:
            return status
    kind = as_text(error.get("type")) or as_text(error.get("error_type"))
    return {"invalid_request_error": 400, "BadRequestError": 400, "validation": 422, "overloaded": 429}.get(kind)


def read_finish(word: Any) -> Finish | None:
    return _FINISHES.get(word, Finish.OTHER) if word and isinstance(word, str) else None


def finish_error(word: Any, matched_stop: Any = None) -> EngineError | None:
    """Failures that engines report as a reason for finishing."""
    if matched_stop == "NaN happened":
        return EngineError("NaN happened")
    failed = word == "failed" or as_text(word).endswith("error")
    return EngineError("the generation failed") if failed else None


def count_nulls(numbers: Iterable[Any]) -> int:
    """Engines write NaN as it is, as null, or in quotes."""
    return sum(number is None or number != number or number in ("NaN", "nan") for number in numbers)


def read_prompts(value: Any, add_special_tokens: bool = True, *, complete: bool = True) -> tuple[Prompt, ...]:
    """Text or token ids, alone or in a list."""
    if isinstance(value, str):
        return (Text(value, add_special_tokens, complete),)
    if not isinstance(value, list) or not value:
        raise UnreadableError
    if isinstance(value[0], int):
        return (TokenIds(len(value)),)
    if not all(isinstance(item, str | list) for item in value):
        raise UnreadableError
    return tuple(
        Text(item, add_special_tokens, complete) if isinstance(item, str) else TokenIds(len(item)) for item in value
    )
