"""The books of one attempt: its metrics, its log lines, its charge, and what the control plane hears of it."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.attempts import evidence
from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.batching import Stopwatch
from inferenceguard_filters.attempts.charges import tokens_used
from inferenceguard_filters.attempts.extent import Extent
from inferenceguard_filters.attempts.retries import RetryRules
from inferenceguard_filters.attempts.spot_checks import Drawn, Finished
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.attempts.steering import steering_for
from inferenceguard_filters.attempts.traffic import SLOWEST_SECONDS_PER_TOKEN, Meter, unseen_seconds
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy, Watch
from inferenceguard_filters.contract.reports import Outcome
from inferenceguard_filters.contract.traits import Trait, bucket_of
from inferenceguard_filters.contract.worker_headers import ROUTED_TO
from inferenceguard_filters.detectors import behaviour
from inferenceguard_filters.detectors.engine_error import FAILURE_STATUSES
from inferenceguard_filters.dialects.facts import Facts, Tools
from inferenceguard_filters.quotas.claims import Ticket

_BROKEN_STATUSES = (500, 502)
_BYTES_PER_TOKEN = 4
_CONVERSATION_CHARS = 16
_MAX_WORKER_CHARS = 160
_MIN_TIMED_TOKENS = 16
"""In a shorter answer, the wait for the first token and the network's bursts would hide the replica's speed."""


class Ledger:
    def __init__(
        self,
        state: ProcessorState,
        arrival: Arrival,
        facts: Facts,
        rules: ResponsePolicy,
        added_headers: Mapping[str, str],
        ticket: Ticket | None,
        prompt: int | bytes,
        body_bytes: int,
    ) -> None:
        """`prompt` is what is charged if the answer reports no usage, or the body while that has not been counted."""
        self.arrival, self.facts, self.added_headers = arrival, facts, added_headers
        self.rules = rules
        """It has no checks if we could not read the request. Its answer is then followed only to charge its quota."""
        self.request_id, self.replica, self.attempt = arrival.request_id, arrival.replica, arrival.attempt
        self.model = arrival.policy.model.listed_name(facts.model)
        self.counted: set[bool] = set()
        """Whether its request has been counted as one that the guard acted on, and as one that it would have."""
        self.drawn: Drawn | None = None
        """Set if its answer is to have a spot check."""
        self.metered = ticket is not None
        self.steering = steering_for(arrival, facts.api)
        self._prefill = self.steering.prefill if self.steering.prefill in arrival.policy.pods else ""
        """Only a worker of this guard's is reported."""
        self.retries = RetryRules(arrival, facts, state.meters, self.steering)
        self.unfinished: list[asyncio.Future[None]] = []
        """A failure's refund and its check for a crash. They must be done before Envoy or the caller hears of it."""
        self.last_fault: Code | None = None
        self._crash_check: asyncio.Future[None] | None = None
        self.busy_seconds = 0.0
        self.extent, self._stopwatch = Extent(), Stopwatch()
        self._state, self._policy, self._unsettled, self._prompt = state, arrival.policy, ticket, prompt
        self._started = self.heard_at = time.monotonic()
        self._worker = ""
        self._began_after: float | None = None
        self._first_fault: Code | None = None
        self.prompt_tokens = min(body_bytes // _BYTES_PER_TOKEN, self._policy.model.context_length or body_bytes)
        self.give_up: Callable[[], None] = lambda: None
        """Called when the control plane finds the replica hung."""
        self._meter, self._fate_is_known = Meter(), False
        self._conversation = arrival.headers.get(wire.CONVERSATION, "")[:_CONVERSATION_CHARS]
        self._tenant: int | None = None
        """Its bucket, for as long as the attempt counts in the comparison of replicas and revisions."""

    @property
    def may_resume(self) -> bool:
        """Only the bundled Envoy can reach the proxy. Resuming is one way to enforce `incomplete_response`."""
        enforced = self.rules.checks.get(Code.INCOMPLETE_RESPONSE) is Action.ENFORCE
        arrival = self.arrival
        # The proxy would drop the bytes of a header that are not UTF-8.
        can_pass = arrival.can_retry and not any("\ufffd" in value for value in arrival.headers.values())
        return enforced and can_pass and self.facts.expects.stream and self.retries.may_repeat and not arrival.searches

    @property
    def may_be_given_up_in_doubt(self) -> bool:
        """A sound worker may be writing it unseen, so the caller must lose nothing but time."""
        return not unseen_seconds(self) or self.retries.can_start_again

    def open(self, replica: str) -> None:
        """An address from another gateway may be no replica's, and is empty until the answer begins."""
        self.replica = replica
        self._meter.open.discard(self)
        if self.arrival.can_retry or not replica or replica in self._policy.replicas:
            self._meter = self._state.meters.start(self._policy.name, self.replica)
            self._meter.open.add(self)
            self._meter.models[self.model] += 1
            self._join_the_comparison()

    def _join_the_comparison(self) -> None:
        """Only first attempts do, since retries are rich in the prompts that fail everywhere.

        An attempt counts from its start. Otherwise a new replica would be judged by its quickest answers alone.
        """
        if self.attempt == 1 and not self.arrival.searches and self.rules.checks and self._meter.takes_traits:
            # An adapter stands for one tenant, so that a bad one does not tell against the base model.
            is_adapter = self.model in self._policy.model.adapters
            self._tenant = bucket_of(self.model if is_adapter else self.arrival.caller[1])
            self._note(Trait.ASKED)
            if self.facts.expects.tools is Tools.OFFERED:
                self._note(Trait.TOOLS_OFFERED)

    def _note(self, trait: Trait) -> None:
        if self._tenant is not None:
            self._meter.note_trait(trait, self._tenant, self._conversation, self._prefill)
        if trait is Trait.TURNED_AWAY:
            self._tenant = None

    def status(self, status: int, headers: Mapping[str, str]) -> None:
        self.retries.note_head(status, headers)
        self._worker = headers.get(ROUTED_TO, "")[:_MAX_WORKER_CHARS]
        self._fate_is_known = self.retries.was_turned_away or 300 <= status < 500
        if status != 200 and (status not in _BROKEN_STATUSES or wire.ERROR in headers):
            self._note(Trait.TURNED_AWAY)
        if status >= 500:
            self._broke_off()
        self._meter.note_status(failed=status in FAILURE_STATUSES, now=self._state.meters.clock())

    def output(self, judge: Judge | None) -> None:
        self.heard_at = time.monotonic()
        self._note_work()
        if not (judge and judge.answer.streamed):
            return
        if self._began_after is None:
            self._began_after = time.monotonic() - self._started
        self.extent.note_output(judge.answer.pieces)
        if self.facts.may_batch:
            pace = self._meter.paces[self.facts.api]
            pace.reasons = pace.reasons or any(choice.reasoning.chars for choice in judge.answer.touched)
            self._stopwatch.lap(pace, judge.answer.pieces * self.facts.tokens_per_chunk)

    def _note_work(self) -> None:
        if self._state.meters.note_work(self._meter):
            self._state.news.set()

    def fault(self, fault: Fault, enforced: bool, judge: Judge | None) -> None:
        telemetry, guard, answer = self._state.telemetry, self._policy.name, judge.answer if judge else None
        details = evidence.of_caller(self.arrival, self.facts.model) | evidence.of_answer(fault, self.facts, answer)
        details |= {
            "pod": self._policy.pods.get(self.replica),
            "rank": self.steering.rank,
            "prefill": self._policy.pods.get(self.steering.prefill),
            "worker": self._worker or None,
            "first_output_seconds": self._began_after and round(self._began_after, 3),
            "seconds": round(time.monotonic() - self._started, 3),
            "excerpt": telemetry.excerpt(guard, fault, evidence.last_choice(answer)),
        }
        telemetry.fault(
            guard,
            self.request_id,
            fault,
            enforced,
            self.replica,
            self.attempt,
            details,
            model=self.model,
            counted=self.counted,
        )
        if not self._first_fault:
            self._count(fault)
        if fault.code in (Code.ENGINE_ERROR, Code.INCOMPLETE_RESPONSE):
            self._broke_off()
        self._first_fault, self.last_fault = self._first_fault or fault.code, fault.code

    def _count(self, fault: Fault) -> None:
        trait = behaviour.trait_of_fault(fault)
        if trait and trait is not Trait.FAULT:
            self._note(trait)
        tenant = self._tenant if trait is Trait.FAULT else None
        self._meter.faults += fault.blames_replica
        if fault.blames_replica or tenant is not None:
            self._report(fault.code, tenant=tenant)

    def refund(self) -> None:
        """A failed attempt is free."""
        ticket, self._unsettled = self._unsettled, None
        self.unfinished += [self._state.accounts.settle(self.arrival.payer.name, ticket, 0)] if ticket else []
        self.unfinished += filter(None, (self._crash_check, self._state.crashes.failed(self.arrival, self.replica)))

    @property
    def receipt(self) -> str:
        """Empty with no reservation, and on another gateway, which does not say who left."""
        ticket = self._unsettled
        return self._state.departures.receipt(ticket.id) if ticket and self.arrival.can_retry else ""

    def refund_unless_caller_left(self) -> None:
        """The reservation ends at once, because the retry after a hang-up needs its room."""
        if not (ticket := self._unsettled):
            return
        receipt, debt = self.receipt, replace(ticket, id=f"{ticket.id}-prompt")
        self._broke_off()
        self.refund()

        def charge_unless_it_died(_: object) -> None:
            if self.replica not in self._state.crashes.dead:
                self._charge(debt, None)

        if receipt:
            self._state.departures.if_caller_left(receipt, lambda: self._charge(debt, None))
        elif self._crash_check:  # Another gateway does not say who left.
            self._crash_check.add_done_callback(charge_unless_it_died)
        else:
            self._charge(debt, None)

    def charge_when_over(self, judge: Judge) -> bool:
        """For a stream that goes on unseen. Returns whether Envoy must say how large it was.

        The reservation stands until it does. Another gateway cannot, so there the replica's usual length is charged.
        """
        receipt, ticket, self._unsettled = self.receipt, self._unsettled, None
        if ticket is None:
            return False

        def charge(sent_bytes: int | None) -> None:
            self.extent.received = max(self.extent.received, sent_bytes or 0)
            self._charge(ticket, judge, round(self._meter.usual_tokens) if sent_bytes is None else 0)

        if receipt:
            longest_seconds = (self.facts.max_tokens or math.inf) * SLOWEST_SECONDS_PER_TOKEN
            self._state.departures.when_over(receipt, charge, min(longest_seconds, self.rules.timeout_seconds))
        else:
            charge(None)
        return bool(receipt)

    def _charge(self, ticket: Ticket, judge: Judge | None, usual_tokens: int = 0) -> None:
        used = tokens_used(
            self._state, self.arrival, self.facts, self._prompt, ticket, judge, self.extent, usual_tokens
        )
        self._state.accounts.settle(self.arrival.payer.name, ticket, used)

    def hand_on(self, replica: str, facts: Facts, body: bytes) -> "Ledger":
        """The books of the attempt that goes on from this one. Its prompt holds this output, so it pays for both."""
        workers = self._state.policies.get(self._policy.name, self._policy).workers
        policy = self._policy.model_copy(update={"workers": workers})
        arrival = replace(self.arrival, policy=policy, replica=replica, attempt=self.attempt + 1)
        ticket, self._unsettled = self._unsettled, None
        ledger = Ledger(self._state, arrival, facts, self.rules, {}, ticket, body if ticket else 0, len(body))
        ledger.counted = self.counted
        return ledger

    def close(self, judge: Judge | None, *, delivered: bool) -> None:
        self._meter.open.discard(self)
        self._meter.given_up.discard(self)
        if judge and judge.done:
            self._note_work()
        self.give_up, drawn, self.drawn = lambda: None, self.drawn, None
        if not (judge and (judge.done or (judge.begun and self.rules.watch is Watch.FIRST_OUTPUT))):
            self._broke_off()
        if ticket := self._unsettled:
            self._charge(ticket, judge if delivered else None)
        if self._first_fault:
            seconds = time.monotonic() - self._started
            self._state.telemetry.failed(
                self._policy.name, self.facts.api, seconds, self._first_fault, model=self.model
            )
        if judge is None:
            return
        telemetry, guard = self._state.telemetry, self._policy.name
        telemetry.check_seconds.labels(guard, "response").observe(self.busy_seconds)
        if judge.bug:
            telemetry.bug(guard, self.request_id, judge.bug)
        if judge.begun and (judge.unjudged or self.rules.watch is Watch.FIRST_OUTPUT):
            self._meter.longest_wait_seconds = self.rules.timeout_seconds  # It may go on unseen for that long.
        if judge.done and not (judge.unjudged or judge.fault) and self._tenant is not None:
            for trait in behaviour.traits_of(judge.answer, self.facts):
                self._note(trait)
        if judge.unjudged:
            telemetry.unjudged.labels(guard, "response", judge.unjudged).inc()
        elif not self._first_fault and (judge.done or judge.begun):
            self._close_good(judge)
            if drawn and self._tenant is not None:
                finished = Finished(self.replica, self.facts.api, self.model, self._tenant, self._conversation)
                self._state.spot_checks.check(drawn, finished, judge.answer if judge.done else None)

    def _broke_off(self) -> None:
        if not self._fate_is_known:
            self._fate_is_known = True
            self._crash_check = self._state.crashes.broke_off(
                self.arrival, self.replica, time.monotonic() - self._started
            )

    def _close_good(self, judge: Judge) -> None:
        telemetry, guard, usage = self._state.telemetry, self._policy.name, judge.answer.usage
        self._time_the_replica(judge)
        if self._began_after is not None:
            telemetry.began(guard, self.facts.api, self._began_after, model=self.model)
        if judge.done:
            self._state.crashes.answered(self.arrival, self.replica)
            telemetry.answered(
                guard, self.facts.api, time.monotonic() - self._started, usage, self._began_after, model=self.model
            )
        if usage.prompt_tokens:
            drift = self._state.admitter.compare(self._policy, self.facts, usage.prompt_tokens)
            if drift is not None:
                telemetry.drift.labels(guard).observe(abs(drift))
        if self.arrival.is_retry:
            telemetry.rescues.labels(guard).inc()
        if judge.suspicion:
            self._report(judge.suspicion)

    def _time_the_replica(self, judge: Judge) -> None:
        meter, seconds = self._meter, time.monotonic() - self._started
        meter.longest_wait_seconds = max(meter.longest_wait_seconds, self._began_after or seconds)
        if judge.done:
            meter.answers, meter.answer_seconds = meter.answers + 1, meter.answer_seconds + seconds
            answer = judge.answer
            meter.note_length(answer.usage.completion_tokens or max(answer.pieces, answer.chars // _BYTES_PER_TOKEN))
            has_token_pieces = answer.streamed and self.facts.tokens_per_chunk == 1
            tokens = answer.usage.completion_tokens or (answer.pieces if has_token_pieces else 0)
            if tokens >= _MIN_TIMED_TOKENS:
                meter.time_tokens((seconds - (self._began_after or 0)) / tokens)

    def _report(self, code: str, tenant: int | None = None) -> None:
        self._state.record(
            Outcome(
                guard=self._policy.name,
                replica=self.replica,
                request_id=self.request_id,
                attempt=self.attempt,
                code=code,
                conversation=self._conversation,
                tenant=tenant,
                model=self.model,
                prefill=self._prefill,
                worker=self._worker,
            )
        )
