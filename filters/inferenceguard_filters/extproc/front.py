"""The bundled gateway's front filter: once per request, before the router.

It hands the request's facts to the attempt filter in a header, and leaves at once unless it has response headers to
add or a reservation to see through.
"""

from collections.abc import Sequence

from inferenceguard_filters import dialects, wire
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.intake import Forward, Intake
from inferenceguard_filters.extproc.link import CannotJudgeError, Link
from inferenceguard_filters.extproc.messages import Message, Reply
from inferenceguard_filters.state import State


class Front:
    def __init__(self, state: State, link: Link, guard: str) -> None:
        self.finished = False
        self._state, self._link, self._guard = state, link, guard
        self._intake: Intake | None = None
        self._succeeded: bool | None = None

    async def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if self._intake is None:
            self._intake = self._begin(messages.headers_of(message.request_headers))
            return [messages.REQUEST_HEADERS_OK]
        if phase == "request_body":
            return [await self._on_body(self._intake, message.request_body.body)]
        self._succeeded = messages.headers_of(message.response_headers).get(":status") == "200"
        self.finished = True
        return [messages.proceed(phase, self._intake.response_headers)]

    def close(self) -> None:
        if self._intake:
            self._intake.close(self._succeeded)

    def _begin(self, headers: dict[str, str]) -> Intake:
        policy, dialect = self._state.policies.get(self._guard), dialects.for_path(headers.get(":path", ""))
        if policy is None or dialect is None:
            raise CannotJudgeError("no policy for this route")
        return Intake(self._state, self._link, policy, dialect, headers)

    async def _on_body(self, intake: Intake, body: bytes) -> Reply:
        outcome = await intake.take(body)
        self.finished = not (intake.response_headers or intake.holds_ticket)
        if not isinstance(outcome, Forward):
            return outcome
        handoff = outcome.handoff
        return outcome.reply({wire.FACTS: handoff.model_dump_json(exclude_defaults=True)} if handoff else {})
