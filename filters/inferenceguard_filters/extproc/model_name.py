"""Tells the shared port which model a compressed request names, so that Envoy can choose its guard.

Envoy's own decompressor would change the body that the engine gets.
"""

from collections.abc import Sequence

from inferenceguard_filters import dialects
from inferenceguard_filters.attempts.arrival import caller_in
from inferenceguard_filters.budget import compression
from inferenceguard_filters.budget.admission import OverloadedError
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.exchange import Exchange
from inferenceguard_filters.extproc.messages import Message, Reply

_OVERLOADED = Fault(Code.GUARD_UNAVAILABLE, "The guard is too busy to read this request. Try again.", 503)


class ModelName(Exchange):
    async def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if phase == "request_headers":
            return self._on_headers(message)
        self._left = True
        self._link.owes_reply(True)
        try:
            return [await self._name_in(message.request_body.body)] if phase == "request_body" else []
        finally:
            self._link.owes_reply(False)

    def _on_headers(self, message: Message) -> Sequence[Reply]:
        self._headers = messages.headers_of(message.request_headers)
        return [messages.REQUEST_HEADERS_OK]

    async def _name_in(self, body: bytes) -> Reply:
        try:
            name = await self._state.admitter.model_in(body, caller_in(self._headers))
        except compression.TooLargeError:
            return self._refusal(compression.TOO_LARGE, {wire.SHOULD_RETRY: "false"})
        except OverloadedError:
            return self._refusal(_OVERLOADED, {"retry-after": "1"})
        return messages.route_by_model(name) if name else messages.request_body(None)

    def _refusal(self, fault: Fault, headers: dict[str, str]) -> Reply:
        dialect = dialects.for_path(self._headers.get(":path", "")) or dialects.DIALECTS["chat"]
        return messages.error(dialect, fault, self._headers.get("x-request-id", "")[:128], headers)
