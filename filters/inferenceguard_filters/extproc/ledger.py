"""The books of one attempt: its metrics, its log lines, its charge, and what the control plane hears of it."""

import time

from inferenceguard_filters.answers.judge import Finding, Judge
from inferenceguard_filters.answers.view import Answer, Choice, Prose
from inferenceguard_filters.errors import Code, Fault
from inferenceguard_filters.extproc.intake import Handoff
from inferenceguard_filters.policy import Policy
from inferenceguard_filters.policy.model import Engine
from inferenceguard_filters.quotas.claims import Ticket
from inferenceguard_filters.reports import Outcome
from inferenceguard_filters.state import State

_CHARS_PER_TOKEN = 4


class Ledger:
    def __init__(self, state: State, policy: Policy, handoff: Handoff, request_id: str) -> None:
        self.request_id = request_id
        self.replica = ""
        self.attempt = 1
        self.busy_seconds = 0.0
        self._state, self._policy, self._facts = state, policy, handoff.facts
        if handoff.ticket:
            state.accounts.hold(self, handoff.ticket)
        self._started = time.monotonic()
        self._noted = 0
        self._began_after: float | None = None
        self._first_fault: Code | None = None

    def first_output(self, streamed: bool) -> None:
        if streamed:
            self._began_after = time.monotonic() - self._started

    def note(self, findings: list[Finding]) -> None:
        for finding in findings[self._noted :]:
            self.fault(finding.fault, finding.enforced)
        self._noted = len(findings)

    def fault(self, fault: Fault, enforced: bool) -> None:
        self._state.telemetry.fault(self._policy.name, self.request_id, fault, enforced, self.replica, self.attempt)
        if fault.blames_replica and not self._first_fault:
            self._report(fault.code)
        self._first_fault = self._first_fault or fault.code

    def close(self, judge: Judge | None, *, delivered: bool, failed: bool) -> None:
        """An attempt that delivered nothing leaves the reservation to the next one, or to the request side."""
        ticket = self._state.accounts.let_go(self)
        if self._first_fault:
            seconds = time.monotonic() - self._started
            self._state.telemetry.failed(self._policy.name, self._facts.api, seconds, self._first_fault)
        if judge is None:
            return
        if ticket and delivered:
            self._state.accounts.settle(self._policy.name, ticket, 0 if failed else self._tokens_used(ticket, judge))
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
            telemetry.began(guard, self._facts.api, self._began_after)
        if judge.done:
            telemetry.answered(guard, self._facts.api, time.monotonic() - self._started, usage, self._began_after)
        if usage.prompt_tokens:
            drift = self._state.admitter.compare(self._policy, self._facts, usage.prompt_tokens)
            if drift is not None:
                telemetry.drift.labels(guard).observe(abs(drift))
        if self.attempt > 1:
            telemetry.rescues.labels(guard).inc()
        if self.attempt > 1 or judge.suspicion:
            self._report(judge.suspicion, suspicion_only=judge.suspicion is not None)

    async def _tokens_used(self, ticket: Ticket, judge: Judge) -> int:
        answer, usage = judge.answer, judge.answer.usage
        if judge.unjudged:
            return max(claim.tokens for claim in ticket.claims)
        # NeMo's usage counts words. A stream that was left early may have reported only a first count of its output.
        trusted = self._policy.model.engine is not Engine.NEMO
        prompt = usage.prompt_tokens if trusted and usage.prompt_tokens else ticket.prompt_tokens
        if trusted and usage.completion_tokens is not None and (judge.done or answer.finished):
            return prompt + usage.completion_tokens
        return prompt + await self._count_output(answer)

    async def _count_output(self, answer: Answer) -> int:
        """Without a tokenizer, or the whole text, it is a guess. A stream has at least a token in each piece."""
        texts = [prose.whole() for choice in answer.choices.values() for prose in _proses(choice)]
        counted = None
        if None not in texts:
            counted = await self._state.admitter.count_text(self._policy, "".join(filter(None, texts)))
        return max(answer.pieces, answer.chars // _CHARS_PER_TOKEN if counted is None else counted)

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


def _proses(choice: Choice) -> tuple[Prose, ...]:
    return choice.reasoning, choice.text, *(call.arguments for call in choice.calls.values())
