"""The bundled gateway's filter: once per attempt, behind the router, which retries what it marks."""

import time
from collections.abc import Sequence
from datetime import datetime

from inferenceguard_filters import dialects
from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.handovers import Handovers
from inferenceguard_filters.attempts.intake import CannotJudgeError
from inferenceguard_filters.attempts.ledger import Ledger
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import wire
from inferenceguard_filters.dialects import effects
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.detour import Detour
from inferenceguard_filters.extproc.exchange import Exchange
from inferenceguard_filters.extproc.link import Link
from inferenceguard_filters.extproc.messages import Message, Reply


class Attempt(Exchange):
    def __init__(self, state: ProcessorState, link: Link, handovers: Handovers) -> None:
        super().__init__(state, link)
        self._handovers = handovers
        # Envoy sends the body only once the headers are answered, and that answer is always the same. Sending it
        # unasked saves a round trip, but a busy processor needs the body to stay in Envoy until its turn.
        is_idle = state.request_queue.empty and not state.load.backed_up
        self.greeting = (messages.REQUEST_HEADERS_OK,) if is_idle else ()

    def _on_headers(self, message: Message) -> Sequence[Reply]:
        headers = messages.headers_of(message.request_headers)
        policy = self._state.policies.get(headers.get(wire.GUARD, ""))
        dialect = dialects.for_path(headers.get(":path", ""))
        if policy is None or dialect is None:
            raise CannotJudgeError("no policy for this route")
        replica = messages.attribute(message, wire.REPLICA_ATTRIBUTE)
        attempt = int(headers.get(wire.ATTEMPT_COUNT, 1))
        fallback = self._state.policies.get(headers.get(wire.FALLBACK_TO, ""))
        origin = self._state.policies.get(headers.get(wire.FALLBACK_FROM, ""))
        self.arrival = Arrival(
            policy, dialect, headers, replica, attempt, True, fallback, origin, wire.SEARCH in headers
        )
        if sent_at := messages.attribute(message, wire.TIME_ATTRIBUTE):
            self._state.load.arrived(time.time() - datetime.fromisoformat(sent_at).timestamp())
        return [] if self.greeting else [messages.REQUEST_HEADERS_OK]

    async def _send_on(self, ledger: Ledger, size: int, new_body: bytes | None) -> Reply:
        notes = self._notes_for_envoy(ledger)
        if ledger.rules.resume and ledger.may_resume:
            if handover := await self._handovers.offer(ledger, size):
                self._watch = Detour(self._link, self._handovers, handover)
                reply = messages.request_body(new_body, {wire.HANDOVER: handover.key})
                return messages.with_notes(reply, notes | {wire.DIAL_KEY: handover.address})
            self._state.telemetry.resumes.labels(ledger.arrival.policy.name, "no_room").inc()
        notes |= {wire.RECEIPT_KEY: ledger.receipt} if ledger.receipt else {}
        given = ledger.arrival.headers
        changed = {name: value for name, value in ledger.steering.headers.items() if value != given.get(name, "")}
        reply = messages.with_request_headers(await super()._send_on(ledger, size, new_body), changed)
        return messages.with_notes(reply, notes)

    def _notes_for_envoy(self, ledger: Ledger) -> dict[str, str]:
        assert self.arrival
        notes = {}
        if ledger.replica != self.arrival.replica:
            notes = {wire.DIAL_KEY: ledger.replica, wire.REPLICA_KEY: ledger.replica}
        if ledger.facts.api in effects.APIS and not ledger.facts.has_side_effects:
            notes[wire.HARMLESS_KEY] = "1"
        return notes
