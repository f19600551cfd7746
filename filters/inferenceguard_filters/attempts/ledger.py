"""The books of one attempt: its metrics, its log lines, its charge, and what the control plane hears of it."""

import asyncio
import time
from collections.abc import Mapping

from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.charges import tokens_used
from inferenceguard_filters.attempts.state import State
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import ResponsePolicy
from inferenceguard_filters.contract.reports import Outcome
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.quotas.claims import Ticket


class Ledger:
    def __init__(
        self,
        state: State,
        arrival: Arrival,
        facts: Facts,
        rules: ResponsePolicy,
        added_headers: Mapping[str, str],
        ticket: Ticket | None,
        prompt: int | bytes,
    ) -> None:
        """`prompt` is what is charged if the answer reports no usage, or the body while that has not been counted."""
        self.arrival, self.facts, self.added_headers = arrival, facts, added_headers
        self.rules = rules
        """It has no checks if we could not read the request. Its answer is then followed only to charge its quota."""
        self.request_id, self.replica, self.attempt = arrival.request_id, arrival.replica, arrival.attempt
        self.metered = ticket is not None
        self.busy_seconds = 0.0
        self._state, self._policy, self._unsettled, self._prompt = state, arrival.policy, ticket, prompt
        self._started = time.monotonic()
        self._began_after: float | None = None
        self._first_fault: Code | None = None

    def output(self, judge: Judge | None) -> None:
        if self._began_after is None and judge and judge.answer.streamed:
            self._began_after = time.monotonic() - self._started

    def fault(self, fault: Fault, enforced: bool) -> None:
        self._state.telemetry.fault(self._policy.name, self.request_id, fault, enforced, self.replica, self.attempt)
        if fault.blames_replica and not self._first_fault:
            self._report(fault.code)
        self._first_fault = self._first_fault or fault.code

    def retry_headers(self, fault: Fault) -> dict[str, str]:
        """Envoy retries when another replica could help. The caller's SDK should retry only where Envoy has not."""
        retriable = fault.blames_replica and any(replica != self.replica for replica in self._policy.replicas)
        headers = {wire.RETRY: "1"} if retriable and self.arrival.can_retry else {}
        if self.attempt > 1 or not (retriable or fault.status in (429, 503)):
            headers[wire.SHOULD_RETRY] = "false"
        return headers

    def refund(self) -> asyncio.Task[None] | None:
        """A failed attempt is free."""
        ticket, self._unsettled = self._unsettled, None
        return self._state.accounts.settle(self._policy.name, ticket, 0) if ticket else None

    def close(self, judge: Judge | None, *, delivered: bool) -> None:
        if ticket := self._unsettled:
            used = tokens_used(self._state, self.arrival, self._prompt, ticket, judge if delivered else None)
            self._state.accounts.settle(self._policy.name, ticket, used)
        if self._first_fault:
            seconds = time.monotonic() - self._started
            self._state.telemetry.failed(self._policy.name, self.facts.api, seconds, self._first_fault)
        if judge is None:
            return
        telemetry, guard = self._state.telemetry, self._policy.name
        telemetry.check_seconds.labels(guard, "response").observe(self.busy_seconds)
        if judge.bug:
            telemetry.bug(guard, self.request_id, judge.bug)
        if judge.unjudged:
            telemetry.unjudged.labels(guard, "response", judge.unjudged).inc()
        elif not self._first_fault and (judge.done or judge.begun):
            self._close_good(judge)

    def _close_good(self, judge: Judge) -> None:
        telemetry, guard, usage = self._state.telemetry, self._policy.name, judge.answer.usage
        if self._began_after is not None:
            telemetry.began(guard, self.facts.api, self._began_after)
        if judge.done:
            telemetry.answered(guard, self.facts.api, time.monotonic() - self._started, usage, self._began_after)
        if usage.prompt_tokens:
            drift = self._state.admitter.compare(self._policy, self.facts, usage.prompt_tokens)
            if drift is not None:
                telemetry.drift.labels(guard).observe(abs(drift))
        if self.arrival.is_retry:
            telemetry.rescues.labels(guard).inc()
        if self.arrival.is_retry or judge.suspicion:
            self._report(judge.suspicion, suspicion_only=judge.suspicion is not None)

    def _report(self, code: str | None, suspicion_only: bool = False) -> None:
        self._state.record(
            Outcome(
                guard=self._policy.name,
                replica=self.replica,
                request_id=self.request_id,
                attempt=self.attempt,
                code=code,
                suspicion_only=suspicion_only or self.arrival.searches,
                conversation=self.arrival.headers.get(wire.CONVERSATION, ""),
            )
        )
