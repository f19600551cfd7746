"""The one filter on someone else's gateway, doing both jobs. It cannot retry, since it sits before the router.

The guard is named by gRPC metadata or by the route's name, both of which only the gateway's own config can set.
"""

from collections.abc import Sequence

from inferenceguard_filters import dialects, wire
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.bodies import Body, Duplex, Streamed
from inferenceguard_filters.extproc.intake import Forward, Intake
from inferenceguard_filters.extproc.ledger import Ledger
from inferenceguard_filters.extproc.link import CannotJudgeError, Link
from inferenceguard_filters.extproc.messages import Message, Reply
from inferenceguard_filters.extproc.watch import AnswerWatch
from inferenceguard_filters.policy import Policy
from inferenceguard_filters.policy.responses import Action
from inferenceguard_filters.state import State


class Attached:
    def __init__(self, state: State, link: Link, guard: str) -> None:
        self._state, self._link, self._guard = state, link, guard
        self._request: tuple[Policy, Intake] | None = None
        self._body: Body = Streamed()
        self._watch: AnswerWatch | None = None
        self._left = False

    @property
    def finished(self) -> bool:
        return self._watch.finished if self._watch else self._left

    async def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if phase == "request_trailers":
            return [messages.REQUEST_TRAILERS_OK]
        if self._watch:
            return self._watch.handle(phase, message)
        if self._request is None:
            return self._on_headers(message)
        if phase == "request_body":
            return await self._on_body(*self._request, message.request_body.body)
        self._left = True  # The gateway answered by itself, before the request's body came.
        return []

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        if self._request:
            self._request[1].close(self._watch.succeeded if self._watch else None)

    def _on_headers(self, message: Message) -> Sequence[Reply]:
        headers = messages.headers_of(message.request_headers)
        dialect = dialects.for_path(headers.get(":path", ""))
        if dialect is None or headers.get(":method") not in ("POST", "PUT") or message.request_headers.end_of_stream:
            self._left = True  # The route is the user's, and so is whatever else it carries.
            return []
        route = messages.attribute(message, wire.ROUTE_ATTRIBUTE)
        policy = self._state.policies.get(self._guard) if self._guard else self._state.policy_for_route(route)
        if policy is None:
            self._state.telemetry.unjudged.labels("", "request", "unknown_route").inc()
            raise CannotJudgeError("no policy for this route")
        self._request = policy, Intake(self._state, self._link, policy, dialect, headers)
        forged = [name for name in headers if name.startswith(wire.PREFIX)]
        if message.protocol_config.send_body_without_waiting_for_header_response:
            return [messages.start(forged)]
        # Here only full duplex shows us the body while the headers wait. It does not fail open, so it is used only
        # where a check could act.
        if Action.ENFORCE in policy.responses.checks.values():
            self._body = Duplex()
        return [messages.start(forged, self._body.mode)]

    async def _on_body(self, policy: Policy, intake: Intake, body: bytes) -> Sequence[Reply]:
        outcome = await intake.take(body)
        if not isinstance(outcome, Forward):
            self._left = True
            return [outcome]
        if outcome.handoff is None:
            self._left = True
        else:
            ledger = Ledger(self._state, policy, outcome.handoff, intake.request_id)
            self._watch = AnswerWatch(self._link, policy, outcome.handoff, ledger, self._body, behind_router=False)
            self._watch.response_headers = intake.response_headers
        return [outcome.reply({})]
