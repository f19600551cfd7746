"""The front filter: once per request, before routing. It checks the budget and passes the request's facts on."""

import time
from collections.abc import Sequence

from inferenceguard_filters import dialects, wire
from inferenceguard_filters.admission import Admission
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.link import CannotJudgeError, Link
from inferenceguard_filters.extproc.messages import Message, Reply
from inferenceguard_filters.policy import Policy
from inferenceguard_filters.state import State
from inferenceguard_filters.telemetry import label


class Front:
    def __init__(self, state: State, link: Link, guard: str) -> None:
        self.finished = False
        self._state, self._link, self._guard = state, link, guard
        self._headers: dict[str, str] = {}
        self._response_headers: dict[str, str] = {}

    async def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if phase == "request_headers":
            self._headers = messages.headers_of(message.request_headers)
            return [messages.REQUEST_HEADERS_OK]
        if phase == "request_body":
            return await self._on_body(message.request_body.body)
        self.finished = True
        return [messages.proceed(phase, self._response_headers)]

    def close(self) -> None:
        pass

    async def _on_body(self, body: bytes) -> Sequence[Reply]:
        policy, dialect = self._state.policies.get(self._guard), dialects.for_path(self._headers.get(":path", ""))
        if policy is None or dialect is None:
            raise CannotJudgeError("no policy for this route")
        admission = await self._admit(policy, dialect, body)
        request_id = self._headers.get("x-request-id", "")
        if fault := admission.fault or (admission.facts and policy.health.refusal(admission.facts)):
            self._state.telemetry.refusal(policy.name, request_id, fault, policy.enforce)
            if policy.enforce:
                self.finished = True
                shape = dialects.DIALECTS[admission.facts.api] if admission.facts else dialect
                return [messages.error(shape, fault, request_id, {"x-should-retry": "false"})]
        return [self._forward(policy, admission)]

    async def _admit(self, policy: Policy, dialect: Dialect, body: bytes) -> Admission:
        telemetry, started = self._state.telemetry, time.perf_counter()
        telemetry.requests.labels(policy.name, dialect.name).inc()
        self._link.owes_reply(True)
        admission = await self._state.admitter.admit(policy, dialect, body)
        self._link.owes_reply(False)
        telemetry.check_seconds.labels(policy.name, "request").observe(time.perf_counter() - started)
        if admission.unjudged:
            telemetry.unjudged.labels(policy.name, "request", admission.unjudged).inc()
        if admission.unjudged == "counting_failed" and policy.fail_closed:
            raise CannotJudgeError("the prompt could not be counted")
        return admission

    def _forward(self, policy: Policy, admission: Admission) -> Reply:
        facts, body, headers = admission.facts, None, {}
        if facts and admission.clamped_body is not None:
            self._state.telemetry.clamps.labels(policy.name, label(policy.enforce)).inc()
            if policy.enforce:
                facts, body = facts.model_copy(update={"max_tokens": admission.clamped_to}), admission.clamped_body
                headers["content-length"] = str(len(body))
                self._response_headers[wire.MAX_TOKENS] = str(admission.clamped_to)
        if facts:
            headers[wire.FACTS] = facts.model_dump_json(exclude_defaults=True)
        self.finished = not self._response_headers
        return messages.proceed("request_body", headers, body)
