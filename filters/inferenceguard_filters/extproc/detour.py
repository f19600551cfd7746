"""The filter's part in a stream that goes through the proxy. It leaves at the answer's headers."""

from collections.abc import Sequence

from inferenceguard_filters.attempts.handovers import Handover, Handovers
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.link import Link
from inferenceguard_filters.extproc.messages import Message, Reply


class Detour:
    def __init__(self, link: Link, handovers: Handovers, handover: Handover) -> None:
        self._link, self._handovers, self._handover = link, handovers, handover
        self.finished = False

    def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        self.finished = True
        handover, ledger = self._handover, self._handover.ledger
        self._link.send_nothing_before(ledger.unfinished)
        if handover.refusal is None:
            return [messages.response_headers({**ledger.added_headers, **handover.headers})]
        return [messages.failure(ledger, handover.refusal, handover.headers)]

    def close(self) -> None:
        if unclaimed := self._handovers.claim(self._handover.key):  # No replica has seen the request.
            unclaimed.ledger.refund()
            self._handovers.release(unclaimed)
