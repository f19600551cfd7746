"""The books of one attempt: its metrics, its log lines, and what the control plane hears of it."""

import time

from inferenceguard_filters.answers.judge import Finding, Judge
from inferenceguard_filters.errors import Fault
from inferenceguard_filters.facts import Facts
from inferenceguard_filters.policy import Policy
from inferenceguard_filters.reports import Outcome
from inferenceguard_filters.state import State


class Ledger:
    def __init__(self, state: State, policy: Policy, facts: Facts, request_id: str, replica: str, attempt: int) -> None:
        self.request_id, self.replica, self.attempt = request_id, replica, attempt
        self.busy_seconds = 0.0
        self._state, self._policy, self._facts = state, policy, facts
        self._started = time.monotonic()
        self._noted = 0
        self._faulty = False

    def first_output(self, streamed: bool) -> None:
        if streamed:
            waited = time.monotonic() - self._started
            self._state.telemetry.first_token_seconds.labels(self._policy.name).observe(waited)

    def note(self, findings: list[Finding]) -> None:
        for finding in findings[self._noted :]:
            self.fault(finding.fault, finding.enforced)
        self._noted = len(findings)

    def fault(self, fault: Fault, enforced: bool) -> None:
        self._state.telemetry.fault(self._policy.name, self.request_id, fault, enforced, self.replica, self.attempt)
        if fault.blames_replica and not self._faulty:
            self._report(fault.code)
        self._faulty = True

    def close(self, judge: Judge | None) -> None:
        if judge is None:
            return
        telemetry, guard = self._state.telemetry, self._policy.name
        telemetry.check_seconds.labels(guard, "response").observe(self.busy_seconds)
        if judge.bug:
            telemetry.bug(guard, self.request_id, judge.bug)
        if judge.unjudged:
            telemetry.unjudged.labels(guard, "response", judge.unjudged).inc()
        elif not self._faulty and (judge.done or judge.begun):
            self._close_good(judge)

    def _close_good(self, judge: Judge) -> None:
        telemetry, guard, usage = self._state.telemetry, self._policy.name, judge.answer.usage
        if judge.done:
            telemetry.answered(guard, time.monotonic() - self._started, usage)
        if usage.prompt_tokens:
            drift = self._state.admitter.compare(self._policy, self._facts, usage.prompt_tokens)
            if drift is not None:
                telemetry.drift.labels(guard).observe(abs(drift))
        if self.attempt > 1:
            telemetry.rescues.labels(guard).inc()
        if self.attempt > 1 or judge.suspicion:
            self._report(judge.suspicion, suspicion_only=judge.suspicion is not None)

    def _report(self, code: str | None, suspicion_only: bool = False) -> None:
        self._state.record(
            Outcome(
                guard=self._policy.name,
                replica=self.replica,
                request_id=self.request_id,
                attempt=self.attempt,
                code=code,
                suspicion_only=suspicion_only,
            )
        )
