"""The request side of a filter: the budget, the pool's health and the quotas, in that order."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from inferenceguard_filters import dialects, wire
from inferenceguard_filters.admission import Admission
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.errors import Fault
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.link import CannotJudgeError, Link
from inferenceguard_filters.extproc.messages import Reply
from inferenceguard_filters.facts import Facts
from inferenceguard_filters.frozen import Frozen
from inferenceguard_filters.policy import Policy
from inferenceguard_filters.quotas.accounts import Reservation
from inferenceguard_filters.quotas.claims import Demand, Ticket
from inferenceguard_filters.quotas.store import StoreError
from inferenceguard_filters.state import State
from inferenceguard_filters.telemetry import label


class Handoff(Frozen):
    """What the response side needs from the request side."""

    facts: Facts
    ticket: Ticket | None = None
    judged: bool = True
    """False for a request that we could not read, whose answer is followed only to charge its quota."""


@dataclass(frozen=True, slots=True)
class Forward:
    handoff: Handoff | None
    body: bytes | None
    """Replaces the request's."""

    def reply(self, headers: Mapping[str, str]) -> Reply:
        length = {} if self.body is None else {"content-length": str(len(self.body))}
        return messages.proceed("request_body", {**headers, **length}, self.body)


class Intake:
    def __init__(self, state: State, link: Link, policy: Policy, dialect: Dialect, headers: Mapping[str, str]) -> None:
        self.request_id = messages.request_id(headers)
        self.response_headers: dict[str, str] = {}
        self.holds_ticket = False
        self._state, self._link, self._policy, self._dialect, self._headers = state, link, policy, dialect, headers

    async def take(self, body: bytes) -> Forward | Reply:
        """How the request goes on, or the reply that refuses it."""
        telemetry, started = self._state.telemetry, time.perf_counter()
        telemetry.requests.labels(self._policy.name, self._dialect.name).inc()
        self._link.owes_reply(True)
        try:
            return await self._decide(body)
        finally:
            self._link.owes_reply(False)
            telemetry.check_seconds.labels(self._policy.name, "request").observe(time.perf_counter() - started)

    def close(self, succeeded: bool | None) -> None:
        """The response side settles a success. A failure is free. A caller who left first pays for the prompt."""
        ticket = self._state.accounts.let_go(self)
        if ticket and not succeeded:
            self._state.accounts.settle(self._policy.name, ticket, ticket.prompt_tokens if succeeded is None else 0)

    async def _decide(self, body: bytes) -> Forward | Reply:
        policy = self._policy
        admission = await self._state.admitter.admit(policy, self._dialect, body, must_count=bool(policy.quotas))
        if admission.unjudged:
            self._passes_unchecked("request", admission.unjudged, our_failure=admission.unjudged == "counting_failed")
        facts = admission.facts or Facts(guard=policy.name, api=self._dialect.name)
        if refusal := self._refuse(admission.fault or policy.health.refusal(facts), facts):
            return refusal
        clamped_to = admission.clamped_to if policy.enforce else None
        reservation = await self._reserve(_demand(admission, facts, clamped_to), admission.prompt_guess)
        if refusal := self._refuse(reservation.fault, facts, reservation.headers):
            return refusal
        if admission.clamped_to is not None:
            self._state.telemetry.clamps.labels(policy.name, label(policy.enforce)).inc()
        if clamped_to is not None:
            facts = facts.model_copy(update={"max_tokens": clamped_to})
            self.response_headers[wire.MAX_TOKENS] = str(clamped_to)
        handoff = Handoff(facts=facts, ticket=reservation.ticket, judged=admission.facts is not None)
        return Forward(
            handoff if handoff.judged or handoff.ticket else None, admission.clamped_body if clamped_to else None
        )

    async def _reserve(self, demand: Demand, prompt_guess: int) -> Reservation:
        if not self._policy.quotas:
            return Reservation(None)
        try:
            reservation = await self._state.accounts.reserve(self._policy, self._headers, demand, prompt_guess)
        except StoreError:
            self._passes_unchecked("quota", "store_unavailable", our_failure=True)
            return Reservation(None)
        if reservation.ticket:
            self._state.accounts.hold(self, reservation.ticket)
            self.holds_ticket = True
            self.response_headers |= reservation.headers if self._policy.enforce else {}
        return reservation

    def _refuse(self, fault: Fault | None, facts: Facts, headers: Mapping[str, str] | None = None) -> Reply | None:
        if fault is None:
            return None
        self._state.telemetry.refusal(self._policy.name, self.request_id, fault, self._policy.enforce)
        if not self._policy.enforce:
            return None
        advice = {} if fault.status == 429 else {"x-should-retry": "false"}
        return messages.error(dialects.DIALECTS[facts.api], fault, self.request_id, {**(headers or {}), **advice})

    def _passes_unchecked(self, stage: str, reason: str, *, our_failure: bool) -> None:
        self._state.telemetry.unjudged.labels(self._policy.name, stage, reason).inc()
        if our_failure and self._policy.fail_closed:
            raise CannotJudgeError(reason)


def _demand(admission: Admission, facts: Facts, clamped_to: int | None) -> Demand:
    if admission.facts is None:
        return Demand(admission.prompt_estimate, prompt_is_exact=False, asked_tokens=None)
    prompt = (admission.prompt_estimate, facts.prompt_tokens is not None)
    if facts.max_tokens is None and admission.samples:
        return Demand(*prompt, asked_tokens=None, ceiling_tokens=clamped_to and clamped_to * admission.samples)
    return Demand(*prompt, asked_tokens=(clamped_to or facts.max_tokens or 0) * admission.samples)
