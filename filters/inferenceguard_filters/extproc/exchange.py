"""One request and its answer, as a filter sees them. Each kind of gateway says how its request headers are read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.intake import Intake, RefusedError
from inferenceguard_filters.attempts.ledger import Ledger
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.bodies import Body, Streamed
from inferenceguard_filters.extproc.detour import Detour
from inferenceguard_filters.extproc.link import Link
from inferenceguard_filters.extproc.messages import Message, Reply
from inferenceguard_filters.extproc.watch import AnswerWatch


class Exchange(ABC):
    greeting: Sequence[Reply] = ()
    """Sent before the first message is read."""

    def __init__(self, state: ProcessorState, link: Link) -> None:
        self.arrival: Arrival | None = None
        self._state, self._link = state, link
        self._body: Body = Streamed()
        self._intake: Intake | None = None
        self._watch: AnswerWatch | Detour | None = None
        self._left = False

    @property
    def finished(self) -> bool:
        """Nothing more to say. The stream is closed, and Envoy forwards whatever is unanswered."""
        return self._watch.finished if self._watch else self._left

    async def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if phase == "request_trailers":
            return [messages.REQUEST_TRAILERS_OK]
        if self._watch:
            return self._watch.handle(phase, message)
        try:
            if phase == "request_headers":
                return await self._begin(message)
            if phase == "request_body" and self._intake:
                return [await self._on_body(self._intake, message.request_body.body)]
        except RefusedError as refusal:
            assert self.arrival
            self._left = True
            return [messages.error(refusal.dialect, refusal.fault, self.arrival.request_id, refusal.headers)]
        finally:
            self._link.owes_reply(False)
        self._left = True  # The request had no body, or the gateway answered before it came.
        return []

    def close(self) -> None:
        if self._intake:
            self._intake.close()
        if self._watch:
            self._watch.close()

    @abstractmethod
    def _on_headers(self, message: Message) -> Sequence[Reply]:
        """Sets `arrival`, unless the request is none of ours."""

    async def _begin(self, message: Message) -> Sequence[Reply]:
        replies = self._on_headers(message)
        self._intake = Intake(self._state, self.arrival) if self.arrival else None
        if self._intake and self._intake.must_wait:
            self._link.owes_reply(True)
            self._left = not await self._intake.wait_for_turn()
        self._left |= self._intake is None
        return replies

    async def _on_body(self, intake: Intake, body: bytes) -> Reply:
        self._left = True
        self._link.owes_reply(True)
        ledger, new_body = await intake.take(body)
        try:
            return await self._send_on(ledger, len(body), new_body)
        finally:
            if not self._watch:  # The caller left meanwhile, so no replica will see the request.
                ledger.refund()

    async def _send_on(self, ledger: Ledger, size: int, new_body: bytes | None) -> Reply:
        if ledger.rules.checks or ledger.metered:
            self._watch = AnswerWatch(self._state, ledger, self._link, self._body)
        return messages.request_body(new_body)
