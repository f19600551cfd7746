"""The request side of a filter: the budget, the pool's health and the quotas, in that order.

A retry passes through it again, and is counted only the first time.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from inferenceguard_filters import dialects
from inferenceguard_filters.budget.admission import Admission
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.responses import ResponsePolicy, Watch
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.facts import Facts, Tools
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.link import CannotJudgeError, Link
from inferenceguard_filters.extproc.messages import Reply
from inferenceguard_filters.processor.state import State
from inferenceguard_filters.processor.telemetry import label
from inferenceguard_filters.quotas import claims
from inferenceguard_filters.quotas.accounts import Reservation
from inferenceguard_filters.quotas.claims import Demand, Ticket
from inferenceguard_filters.quotas.store import StoreError

_NO_CHECKS = ResponsePolicy(checks={})


@dataclass(frozen=True, slots=True)
class Arrival:
    """What a request's headers tell."""

    policy: Policy
    dialect: Dialect
    headers: Mapping[str, str]
    replica: str = ""
    attempt: int = 1
    can_retry: bool = False

    @property
    def request_id(self) -> str:
        """A client may choose it, so it is cut to a size fit for logs."""
        return self.headers.get("x-request-id", "")[:128]


@dataclass(frozen=True, slots=True)
class Admitted:
    facts: Facts
    rules: ResponsePolicy
    """It has no checks if we could not read the request. Its answer is then followed only to charge its quota."""
    response_headers: Mapping[str, str]
    ticket: Ticket | None
    prompt: int | bytes
    """What it is charged if the answer reports no usage, or the request itself while that has not been counted."""


class Intake:
    def __init__(self, state: State, link: Link, arrival: Arrival) -> None:
        self._state, self._link, self._arrival, self._policy = state, link, arrival, arrival.policy
        self._first = arrival.attempt == 1

    async def take(self, body: bytes) -> tuple[Reply, Admitted | None]:
        """The reply to the body, and what the response side needs unless that reply is a refusal."""
        telemetry, started = self._state.telemetry, time.perf_counter()
        if self._first:
            telemetry.requests.labels(self._policy.name, self._arrival.dialect.name).inc()
        self._link.owes_reply(True)
        try:
            return await self._decide(body)
        finally:
            self._link.owes_reply(False)
            telemetry.check_seconds.labels(self._policy.name, "request").observe(time.perf_counter() - started)

    async def _decide(self, body: bytes) -> tuple[Reply, Admitted | None]:
        policy, dialect = self._policy, self._arrival.dialect
        slack = claims.slack_tokens(policy, self._arrival.headers) if policy.quotas else None
        admission = await self._state.admitter.admit(policy, dialect, body, count_above=slack)
        if admission.unjudged:
            self._passes_unchecked("request", admission.unjudged, our_failure=admission.unjudged == "counting_failed")
        facts = admission.facts or Facts(api=dialect.name)
        unhealthy = policy.health.refusal(offers_tools=facts.expects.tools is not Tools.NONE)
        if refusal := self._refuse(admission.fault or unhealthy, facts):
            return refusal, None
        clamped_to = admission.clamped_to if policy.enforce else None
        reservation = await self._reserve(admission, facts, clamped_to)
        if refusal := self._refuse(reservation.fault, facts, reservation.headers):
            return refusal, None
        headers = dict(reservation.headers) if policy.enforce else {}
        if admission.clamped_to is not None and self._first:
            self._state.telemetry.clamps.labels(policy.name, label(policy.enforce)).inc()
        if clamped_to is not None:
            facts = facts.model_copy(update={"max_tokens": clamped_to})
            headers[wire.MAX_TOKENS] = str(clamped_to)
        return messages.request_body(admission.clamped_body if clamped_to else None), Admitted(
            facts,
            rules=_answer_rules(policy, admission, reservation.ticket),
            response_headers=headers,
            ticket=reservation.ticket,
            prompt=admission.prompt_guess if admission.counted else body,
        )

    async def _reserve(self, admission: Admission, facts: Facts, clamped_to: int | None) -> Reservation:
        if not self._policy.quotas:
            return Reservation(None)
        try:
            demand = _demand(admission, facts, clamped_to)
            return await self._state.accounts.reserve(self._policy, self._arrival.headers, demand)
        except StoreError:
            self._passes_unchecked("quota", "store_unavailable", our_failure=True)
            return Reservation(None)

    def _refuse(self, fault: Fault | None, facts: Facts, headers: Mapping[str, str] | None = None) -> Reply | None:
        if fault is None:
            return None
        policy, request_id = self._policy, self._arrival.request_id
        if self._first or policy.enforce:
            self._state.telemetry.refusal(policy.name, request_id, fault, policy.enforce)
        if not policy.enforce:
            return None
        advice = {} if fault.status == 429 else {wire.SHOULD_RETRY: "false"}
        return messages.error(dialects.DIALECTS[facts.api], fault, request_id, {**(headers or {}), **advice})

    def _passes_unchecked(self, stage: str, reason: str, *, our_failure: bool) -> None:
        if self._first or our_failure:
            self._state.telemetry.unjudged.labels(self._policy.name, stage, reason).inc()
        if our_failure and self._policy.fail_closed:
            raise CannotJudgeError(reason)


def _answer_rules(policy: Policy, admission: Admission, ticket: Ticket | None) -> ResponsePolicy:
    rules = _NO_CHECKS if admission.facts is None else policy.responses
    if ticket and rules.watch is Watch.FIRST_OUTPUT:  # A quota needs the usage, which comes last.
        return rules.model_copy(update={"watch": Watch.WHOLE_STREAM})
    return rules


def _demand(admission: Admission, facts: Facts, clamped_to: int | None) -> Demand:
    if admission.facts is None:
        return Demand(admission.prompt_estimate, prompt_is_exact=False, asked_tokens=None)
    prompt = (admission.prompt_estimate, facts.prompt_tokens is not None)
    if facts.max_tokens is None and admission.samples:
        return Demand(*prompt, asked_tokens=None, ceiling_tokens=clamped_to and clamped_to * admission.samples)
    return Demand(*prompt, asked_tokens=(clamped_to or facts.max_tokens or 0) * admission.samples)
