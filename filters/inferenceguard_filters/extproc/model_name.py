"""Tells the shared port which model a compressed request names, so that Envoy can choose its guard.

Envoy's own decompressor would change the body that the engine gets.
"""

from collections.abc import Sequence

from inferenceguard_filters import dialects
from inferenceguard_filters.attempts.arrival import caller_in
from inferenceguard_filters.attempts.request_queue import QueuedRequest
from inferenceguard_filters.budget import compression
from inferenceguard_filters.budget.admission import OverloadedError
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import OVERLOAD_MESSAGE, Code, Fault
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.exchange import Exchange
from inferenceguard_filters.extproc.messages import Message, Reply

_OVERLOADED = Fault(Code.GUARD_UNAVAILABLE, OVERLOAD_MESSAGE, 503), {"retry-after": str(wire.RETRY_AFTER_SECONDS)}
_TOO_LARGE = compression.TOO_LARGE, {wire.SHOULD_RETRY: "false"}


class ModelName(Exchange):
    _queued: QueuedRequest | None = None

    async def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if phase == "request_headers":
            replies = self._on_headers(message)
            self._queued = self._state.request_queue.join(*self._caller, int(self._headers.get("content-length", 0)))
            self._left = not await self._queued.wait()
            return [self._refusal(*_OVERLOADED)] if self._left else replies
        self._left = True
        return [await self._name_in(message.request_body.body)] if phase == "request_body" else []

    def close(self) -> None:
        if self._queued:
            self._state.request_queue.leave(self._queued)

    def _on_headers(self, message: Message) -> Sequence[Reply]:
        self._headers = messages.headers_of(message.request_headers)
        self._caller = "", caller_in(self._headers)
        return [messages.REQUEST_HEADERS_OK]

    async def _name_in(self, body: bytes) -> Reply:
        try:
            name = await self._state.admitter.model_in(body, self._caller)
        except compression.TooLargeError:
            return self._refusal(*_TOO_LARGE)
        except OverloadedError:
            return self._refusal(*_OVERLOADED)
        return messages.route_by_model(name) if name else messages.request_body(None)

    def _refusal(self, fault: Fault, headers: dict[str, str]) -> Reply:
        dialect = dialects.for_path(self._headers.get(":path", "")) or dialects.DIALECTS["chat"]
        return messages.error(dialect, fault, self._headers.get("x-request-id", "")[:128], headers)
