"""The request side of an attempt: its turn, the budget, the pool's health, its replica and the quotas, in that order.

A retry passes through it again, and is counted only the first time.
"""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace

from inferenceguard_filters import dialects
from inferenceguard_filters.attempts import batching, crashes, evidence
from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.fallback import diverted, falls_back
from inferenceguard_filters.attempts.ledger import Ledger
from inferenceguard_filters.attempts.request_queue import QueuedRequest
from inferenceguard_filters.attempts.retries import replica_for
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.attempts.steering import unsteerable
from inferenceguard_filters.budget import compression
from inferenceguard_filters.budget.admission import Admission, OverloadedError
from inferenceguard_filters.budget.assessment import USUAL_WINDOW
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import OVERLOAD_MESSAGE, Code, Fault
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.responses import ResponsePolicy, Watch
from inferenceguard_filters.dialects import effects
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.facts import Facts, Tools
from inferenceguard_filters.quotas import claims
from inferenceguard_filters.quotas.accounts import Reservation
from inferenceguard_filters.quotas.claims import Demand, Ticket
from inferenceguard_filters.quotas.store import StoreError

_NO_CHECKS = ResponsePolicy(checks={})
_LARGE_BYTES = 32 << 10
_OVERLOADED = Fault(Code.GUARD_UNAVAILABLE, OVERLOAD_MESSAGE, 503)


class RefusedError(Exception):
    """The request must not reach the engine. Its caller gets this fault, in this dialect."""

    def __init__(self, dialect: Dialect, fault: Fault, headers: Mapping[str, str]) -> None:
        self.dialect, self.fault, self.headers = dialect, fault, headers


class CannotJudgeError(Exception):
    """Fails the attempt, so that the gateway applies the guard's `failurePolicy`."""


class Intake:
    def __init__(self, state: ProcessorState, arrival: Arrival) -> None:
        self._state, self._arrival, self._policy = state, arrival, arrival.policy
        self._first = arrival.attempt == 1
        self._size = int(arrival.headers.get("content-length", 0))
        self.must_wait = self._size > _LARGE_BYTES or state.load.backed_up
        self._model = ""
        self._counted: set[bool] = {True} if arrival.is_retry else set()
        self._queued: QueuedRequest | None = None
        if self._first:
            state.telemetry.requests.labels(self._policy.name, arrival.dialect.name).inc()
            if arrival.origin:
                state.telemetry.fell_back(arrival.origin)

    async def wait_for_turn(self) -> bool:
        """Comes before the body is read. False if it got no turn under Observe, and so must pass unread."""
        self._queued = self._state.request_queue.join(*self._arrival.caller, self._size)
        if not await self._queued.wait():
            self._refuse_for_overload()
            self._passes_unchecked("request", "overload", our_failure=False)
            return False
        if self._size > _LARGE_BYTES and self._policy.quotas and self._policy.enforce and not self._arrival.origin:
            await self._refuse_if_spent()
        return True

    async def take(self, body: bytes) -> tuple[Ledger, bytes | None]:
        """Opens the attempt's books. Also returns the body to send in place of this one, if it was changed."""
        started = time.perf_counter()
        try:
            return await self._decide(body)
        finally:
            self.close()
            seconds = time.perf_counter() - started
            self._state.telemetry.check_seconds.labels(self._policy.name, "request").observe(seconds)

    def close(self) -> None:
        if self._queued:
            self._state.request_queue.leave(self._queued)

    async def _refuse_if_spent(self) -> None:
        """No body of this size is reserved at fewer tokens, so a quota that lacks them need not have it counted."""
        at_least = Demand(min(self._size >> 10, 1024), prompt_is_exact=False, asked_tokens=0)
        with contextlib.suppress(StoreError):  # Reserving will meet it too.
            outlook = await self._state.accounts.look(self._policy, self._arrival.headers, at_least)
            self._refuse(outlook.fault, self._arrival.dialect.name, outlook.headers)

    def _refuse_for_overload(self) -> None:
        if self._policy.enforce:
            self._refuse(_OVERLOADED, self._arrival.dialect.name, {"retry-after": str(wire.RETRY_AFTER_SECONDS)})

    async def _decide(self, body: bytes) -> tuple[Ledger, bytes | None]:
        policy, dialect = self._policy, self._arrival.dialect
        payer = self._arrival.payer
        slack = claims.slack_tokens(payer, self._arrival.headers) if payer.quotas else None
        names = policy.model.names if self._arrival.origin else ()
        renamed = await self._state.admitter.renamed(body, names[0], self._arrival.caller) if names else None
        admission = await self._admit(renamed or body, slack)
        if admission.unjudged:
            self._passes_unchecked("request", admission.unjudged, our_failure=admission.unjudged == "counting_failed")
        facts = admission.facts or Facts(api=dialect.name, has_side_effects=dialect.name in effects.APIS)
        self._model = facts.model
        # Envoy cannot read a compressed body, so it takes any such request for a search.
        searches = self._arrival.searches and (facts.follows_on or admission.facts is None)
        digest = crashes.digest_of(self._arrival, facts.model, admission.work_digest or body)
        self._arrival = replace(self._arrival, searches=searches, digest=digest)
        unhealthy = policy.health.refusal(offers_tools=facts.expects.tools is not Tools.NONE)
        self._refuse(admission.fault or unhealthy, facts.api)
        await self._choose_replica(facts)
        clamped_to = admission.clamped_to if policy.enforce else None
        reservation = await self._reserve(admission, facts, clamped_to)
        self._refuse(reservation.fault, facts.api, reservation.headers, payer)
        headers = dict(reservation.headers) if payer.enforce else {}
        if wire.SEARCH in self._arrival.headers and not searches:
            headers[wire.NO_SEARCH] = "1"
        if admission.clamped_to is not None and self._first:
            self._state.telemetry.clamp(policy.name, policy.enforce, self._counted)
        if clamped_to is not None:
            facts = facts.model_copy(update={"max_tokens": clamped_to})
            headers[wire.MAX_TOKENS] = str(clamped_to)
        rules = _answer_rules(policy, admission, reservation.ticket)
        if named := self._arrival.headers.get(wire.OBSERVE):
            rules = rules.turned_down(named)
        new_body = admission.clamped_body if clamped_to else renamed
        if (tokens := self._tokens_per_chunk(facts, rules, body)) > 1:
            facts = facts.model_copy(update={"tokens_per_chunk": tokens})
            new_body = batching.with_interval(new_body or body, tokens)
            self._state.telemetry.batched.labels(policy.name, "engine").inc()
        prompt = admission.prompt_guess if admission.counted else body
        ledger = Ledger(self._state, self._arrival, facts, rules, headers, reservation.ticket, prompt, len(body))
        ledger.counted = self._counted
        ledger.drawn = self._state.spot_checks.draw(self._arrival, renamed or body)
        return ledger, new_body

    def _tokens_per_chunk(self, facts: Facts, rules: ResponsePolicy, body: bytes) -> int:
        policy, arrival = self._policy, self._arrival
        if not (facts.may_batch and self._state.load.is_filling and policy.enforce):
            return 1
        # The proxy makes its own batches, and the two waits would add up.
        is_read_by_chunk = rules.watch is Watch.WHOLE_STREAM and not (rules.resume and arrival.can_retry)
        if not is_read_by_chunk or len(body) > batching.MAX_BODY_BYTES or compression.may_be_compressed(body):
            return 1
        replicas = [arrival.replica] if arrival.replica else [*policy.replicas, ""]
        return batching.tokens_per_chunk(self._state.meters.paces(policy.name, replicas, facts.api))

    async def _choose_replica(self, facts: Facts) -> None:
        arrival, known = self._arrival, self._state.crashes
        if self._policy.enforce and arrival.is_retry:
            await known.catch_up(arrival)
        if self._policy.enforce and arrival.can_retry:
            await known.look_for_returns(arrival)
        is_culprit = await known.is_culprit(arrival)
        if self._policy.enforce and not is_culprit:
            replica = await self._live_replica(facts)
            if await known.wait_if_suspect(arrival, replica):  # A copy may have killed that replica meanwhile.
                is_culprit, replica = await known.is_culprit(arrival), await self._live_replica(facts)
            self._arrival = replace(arrival, replica=replica)
        if is_culprit:
            self._refuse(crashes.REFUSAL, facts.api)

    async def _live_replica(self, facts: Facts) -> str:
        """A retry may be the last, so it is not spent on a replica whose death nobody has met yet."""
        arrival, replica = self._arrival, self._best_replica(facts)
        for _ in self._policy.replicas if arrival.is_retry and arrival.can_retry and not arrival.searches else ():
            if not await self._state.crashes.finds_dead(arrival, replica):
                break
            replica = self._best_replica(facts)
        return replica

    def _best_replica(self, facts: Facts) -> str:
        arrival, known = self._arrival, self._state.crashes
        if not arrival.can_retry or arrival.searches:
            return arrival.replica
        avoided = unsteerable(self._policy, facts.api)
        fit = (one for one in self._policy.replicas_for(facts.model) if one not in avoided)
        doubted = known.reported_dead(arrival) if arrival.is_retry else ()
        return known.trial_replica(arrival, fit) or replica_for(arrival, facts.model, {*known.dead, *avoided}, doubted)

    async def _admit(self, body: bytes, slack: int | None) -> Admission:
        policy, dialect, caller = self._policy, self._arrival.dialect, self._arrival.caller
        try:
            return await self._state.admitter.admit(policy, dialect, body, caller=caller, count_above=slack)
        except OverloadedError as error:
            self._refuse_for_overload()
            return error.admission

    async def _reserve(self, admission: Admission, facts: Facts, clamped_to: int | None) -> Reservation:
        if not self._arrival.payer.quotas:
            return Reservation(None)
        try:
            window = self._policy.model.context_length or USUAL_WINDOW
            demand = _with_background(_demand(admission, facts, clamped_to), admission, window)
            return await self._state.accounts.reserve(self._arrival.payer, self._arrival.headers, demand)
        except StoreError:
            self._passes_unchecked("quota", "store_unavailable", our_failure=True)
            return Reservation(None)

    def _refuse(
        self, fault: Fault | None, api: str, headers: Mapping[str, str] | None = None, policy: Policy | None = None
    ) -> None:
        """Under Observe the fault is only counted. `policy` is the guard that refuses, if it is another."""
        policy = policy or self._policy
        if fault and (self._first or policy.enforce) and not falls_back(self._arrival, fault):
            details = evidence.of_caller(self._arrival, self._model)
            details |= evidence.of_sender(self._arrival) if fault is crashes.REFUSAL else {}
            self._state.telemetry.refusal(
                policy.name, self._arrival.request_id, fault, policy.enforce, details, counted=self._counted
            )
        if fault and policy.enforce:
            advice = {} if "retry-after" in (headers or {}) else {wire.SHOULD_RETRY: "false"}
            raise RefusedError(dialects.DIALECTS[api], *diverted(self._arrival, fault, {**(headers or {}), **advice}))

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


def _with_background(demand: Demand, admission: Admission, window: int) -> Demand:
    """Background work with no limit may fill the window."""
    output = demand.asked_tokens or demand.ceiling_tokens or max(0, window - demand.prompt_tokens)
    if admission.background:
        total = demand.prompt_tokens + output
        return replace(demand, ceiling_tokens=output, background_tokens=total, is_background=True)
    return replace(demand, background_tokens=window) if admission.may_be_background else demand
