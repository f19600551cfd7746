"""The bundled gateway's attempt filter: once per attempt, behind the router, which retries what it marks."""

from collections.abc import Sequence

from inferenceguard_filters import dialects, wire
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.bodies import Streamed
from inferenceguard_filters.extproc.intake import Handoff
from inferenceguard_filters.extproc.ledger import Ledger
from inferenceguard_filters.extproc.link import CannotJudgeError, Link
from inferenceguard_filters.extproc.messages import Message, Reply
from inferenceguard_filters.extproc.watch import AnswerWatch
from inferenceguard_filters.state import State


class Attempt:
    def __init__(self, state: State, link: Link) -> None:
        self._state, self._link = state, link
        self._watch: AnswerWatch | None = None
        self._unjudged = False

    @property
    def finished(self) -> bool:
        return self._watch.finished if self._watch else self._unjudged

    async def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if self._watch:
            return self._watch.handle(phase, message)
        headers = messages.headers_of(message.request_headers)
        if wire.FACTS not in headers:  # The front filter could not read the request, or failed open, and counted that.
            self._unjudged = True
            return []
        handoff = Handoff.model_validate_json(headers[wire.FACTS])
        policy = self._state.policies.get(handoff.facts.guard)
        if policy is None or handoff.facts.api not in dialects.DIALECTS:
            raise CannotJudgeError("no policy for this route")
        ledger = Ledger(self._state, policy, handoff, messages.request_id(headers))
        ledger.replica = messages.attribute(message, wire.REPLICA_ATTRIBUTE)
        ledger.attempt = int(headers.get(wire.ATTEMPT_COUNT, 1))
        self._watch = AnswerWatch(self._link, policy, handoff, ledger, Streamed(), behind_router=True)
        return [messages.REQUEST_HEADERS_OK]

    def close(self) -> None:
        if self._watch:
            self._watch.close()
