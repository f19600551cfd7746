"""The request side, as the ext_proc adapter sees it: a body goes in, and what to do with it comes out.

A small request whose proven bound fits is settled here, on the event loop. Any other goes whole to a counting process.
"""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace

from inferenceguard_filters.budget import assessment, clamp
from inferenceguard_filters.budget.assessment import Admission
from inferenceguard_filters.budget.drift import Drift
from inferenceguard_filters.budget.engine_count import EngineCounter
from inferenceguard_filters.budget.fit import Budget
from inferenceguard_filters.budget.jobs import Assess, CountText
from inferenceguard_filters.budget.library import Library, Tokenizer
from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.counting.bounds import Proof, Shape, shape_of
from inferenceguard_filters.counting.vocabulary import Source
from inferenceguard_filters.detectors.prompt_truncated import MIN_LOST_TOKENS
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.request import Count, Request, Text
from inferenceguard_filters.workers.pool import WorkQueue
from inferenceguard_filters.workers.process import WorkerError

__all__ = ["Admission", "Admitter"]

MAX_ADMISSION_SECONDS = 10.0
SMALL_BODY_BYTES = 32 << 10
LARGE_BODY_BYTES = 768 << 10
"""A larger body goes to a queue of its guard's own, so that it holds up no small one."""


class _Guard:
    """What is remembered of one guard for as long as it counts in the same way."""

    def __init__(self, policy: Policy, tokenizer: Tokenizer) -> None:
        self.policy, self.budget, self.tokenizer = policy, Budget.of(policy), tokenizer
        self.drift, self.engine_counter = Drift(), EngineCounter()
        self.large_queues: dict[bool, WorkQueue] = {}
        """By whether the tokenizer had loaded."""

    @property
    def may_ask(self) -> bool:
        return bool(self.policy.replicas) and self.budget.profile.can_count

    def close(self) -> None:
        for queue in self.large_queues.values():
            queue.close()


class Admitter:
    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self._on_change = on_change
        self._library = Library(on_change)
        self._guards: dict[str, _Guard] = {}

    def prepare(self, policies: Iterable[Policy]) -> None:
        """Starts loading what these policies need, and forgets the rest. It returns at once."""
        before, self._guards = self._guards, {}
        for policy in policies:
            tokenizer, guard = self._library.get(Source.of(policy.model)), before.get(policy.name)
            if guard and guard.tokenizer is tokenizer:
                del before[policy.name]
                guard.policy, guard.budget = policy, Budget.of(policy)
            self._guards[policy.name] = guard if guard and guard.tokenizer is tokenizer else _Guard(policy, tokenizer)
        for guard in before.values():
            guard.close()
        self._library.keep_only({guard.tokenizer.source for guard in self._guards.values()})

    def state(self, policy: Policy) -> CountingState:
        guard = self._guards.get(policy.name)
        if guard is None:
            return CountingState(reason="Loading")
        tokenizer = guard.tokenizer
        asks = " Near the limit the engine is asked." if guard.budget.profile.can_count else ""
        if not tokenizer.source.tokenizer:
            return CountingState(reason="NoTokenizer", message=f"No tokenizer is known. Set model.tokenizer.{asks}")
        if not tokenizer.ready:
            return CountingState(
                reason="TokenizerFailed" if tokenizer.problem else "Loading", message=tokenizer.problem
            )
        if guard.drift.drifting:
            return CountingState(reason="Drifting", message=guard.drift.describe())
        if tokenizer.ready.doubt:
            return CountingState(reason="Estimated", message=f"Chats get a lower bound: {tokenizer.ready.doubt}.{asks}")
        return CountingState(reason="Exact")

    async def admit(self, policy: Policy, dialect: Dialect, raw: bytes, *, count_above: int | None = None) -> Admission:
        """Takes at most MAX_ADMISSION_SECONDS.

        A prompt that may have over `count_above` tokens is counted even if it surely fits.
        """
        guard, request, shape = self._guards.get(policy.name), None, None
        if guard is None:  # It was deleted while the request was on its way.
            return _unread(raw, "counting_failed")
        if len(raw) <= SMALL_BODY_BYTES:
            try:
                request = assessment.read(dialect, raw)
                shape = shape_of(request.prompts[0])
                early = _without_counting(guard, request, shape)
            except (ValueError, RecursionError):
                return _unread(raw, "unreadable")
            if early and not _counts_anyway(guard, early, count_above):
                return _finished(guard, raw, early, counted=False)
        try:
            async with asyncio.timeout(MAX_ADMISSION_SECONDS):
                return _finished(guard, raw, await self._assess_in_worker(guard, dialect, raw, shape))
        except (TimeoutError, WorkerError):
            if request is None:
                return _unread(raw, "counting_failed")
            admission = _finished(guard, raw, early or _uncounted(guard, request))
            return admission if early else replace(admission, unjudged="counting_failed")

    async def count_text(self, policy: Policy, text: str) -> int | None:
        """The tokens of bare text, such as an answer's. None if they cannot be counted."""
        guard, payload = self._guards.get(policy.name), text.encode(errors="replace")
        if guard is None or not guard.tokenizer.ready:
            return None
        try:
            async with asyncio.timeout(MAX_ADMISSION_SECONDS):
                tokens: int | None = (await self._queue_for(guard, payload).run(CountText(), payload))[0]
        except (TimeoutError, WorkerError):
            return None
        return tokens

    def compare(self, policy: Policy, facts: Facts, reported_prompt_tokens: int) -> int | None:
        """Takes the count that an answer reported. Returns its drift from ours, or None if they cannot be compared."""
        guard, ours = self._guards.get(policy.name), facts.doubted_prompt_tokens or facts.prompt_tokens
        if guard is None or ours is None or not guard.budget.profile.reports_tokens:
            return None
        if guard.budget.serves_overflow and guard.budget.window and ours > guard.budget.window.prompt:
            return None  # The engine was told to cut such a prompt.
        was_drifting = guard.drift.drifting
        guard.drift.note(ours, reported_prompt_tokens)
        if guard.drift.drifting != was_drifting:
            self._on_change()
        return reported_prompt_tokens - ours

    async def close(self) -> None:
        await self._library.close()

    async def _assess_in_worker(
        self, guard: _Guard, dialect: Dialect, raw: bytes, shape: Shape | None
    ) -> Admission | None:
        tokenizer, budget = guard.tokenizer, guard.budget
        await tokenizer.wait_if_new()
        prove = bool(shape and tokenizer.ready and tokenizer.ready.expansion and shape.key not in tokenizer.proofs)
        queue = self._queue_for(guard, raw)
        job = Assess(dialect.name, budget, not guard.drift.drifting, prove, guard.may_ask)
        (admission, proof, route), question = await _run(queue, job, raw)
        if shape and prove:
            tokenizer.proofs.learn(shape.key, proof)
        tokens = question and guard.may_ask and await guard.engine_counter.count(guard.policy, route, question)
        if tokens and admission and admission.facts:
            doubted = admission.facts.doubted_prompt_tokens
            job = Assess(dialect.name, budget, engine_count=tokens, doubted_tokens=doubted)
            (admission, _, _), _ = await _run(queue, job, raw)
        return admission

    def _queue_for(self, guard: _Guard, payload: bytes) -> WorkQueue:
        tokenizer, loaded = guard.tokenizer, bool(guard.tokenizer.ready)
        if len(payload) <= LARGE_BODY_BYTES:
            return tokenizer.queue
        if loaded not in guard.large_queues:
            guard.large_queues[loaded] = WorkQueue(
                self._library.pool, tokenizer.source, tokenizer.vocabulary, resident=False
            )
        return guard.large_queues[loaded]


async def _run(queue: WorkQueue, job: Assess, raw: bytes) -> tuple[tuple[Admission | None, Proof | None, str], bytes]:
    return await queue.run(job, raw)


def _uncounted(guard: _Guard, request: Request) -> Admission | None:
    try:
        budget = guard.budget.for_request(request)
        return assessment.assess(request, budget, assessment.uncounted(request, budget))
    except RecursionError:
        return None


def _without_counting(guard: _Guard, request: Request, shape: Shape | None) -> Admission | None:
    """The verdict, if no count could change it."""
    tokenizer, budget = guard.tokenizer, guard.budget.for_request(request)
    counts = assessment.uncounted(request, budget)
    if budget.window is None or (not tokenizer.ready and tokenizer.tried.is_set()):
        admission = assessment.assess(request, budget, counts)
        return admission if admission.settled or not guard.may_ask else None
    expansion = tokenizer.ready and tokenizer.ready.expansion
    for index, prompt in enumerate(request.prompts):
        bound = counts[index].low if counts[index].exact else None
        if expansion and isinstance(prompt, Text) and prompt.complete:
            bound = expansion.weigh(prompt.text) + expansion.extra
        elif expansion and shape and (proof := tokenizer.proofs.get(shape.key)):
            bound = proof.bound(shape.texts, expansion)
        if bound is None or not budget.surely_fits(bound):
            return None
        counts[index] = counts[index] if counts[index].exact else Count(0, bound)
    return assessment.assess(request, budget, counts)


def _counts_anyway(guard: _Guard, admission: Admission, count_above: int | None) -> bool:
    """Whether a quota, the truncation check or a drift sample wants the count of a request that surely fits."""
    if not guard.tokenizer.ready or admission.longest_prompt.exact:
        return False
    if count_above is not None and admission.prompt_estimate > count_above:
        return True
    if not admission.comparable:
        return False
    if _may_show_truncation(guard, admission.longest_prompt):
        return True
    return guard.tokenizer.queue.idle and guard.drift.wants_sample()


def _may_show_truncation(guard: _Guard, prompt: Count) -> bool:
    action = guard.policy.responses.checks.get(Code.PROMPT_TRUNCATED)
    watched = action is Action.ENFORCE or (action is Action.OBSERVE and guard.budget.profile.cuts_prompts)
    return watched and prompt.high > MIN_LOST_TOKENS


def _finished(guard: _Guard, raw: bytes, admission: Admission | None, counted: bool = True) -> Admission:
    if admission is None:
        return _unread(raw, "unreadable")
    clamped_body = clamp.apply(raw, admission.edits) if admission.edits else None
    return replace(admission, clamped_body=clamped_body, counted=counted, unjudged=_unjudged(guard, admission))


def _unread(raw: bytes, reason: str) -> Admission:
    return Admission(None, prompt_estimate=len(raw), prompt_guess=len(raw) // 4, unjudged=reason)


def _unjudged(guard: _Guard, admission: Admission) -> str | None:
    if admission.fault or admission.longest_prompt.exact:
        return None
    if not guard.tokenizer.source.tokenizer:
        return None if admission.settled and guard.may_ask else "no_tokenizer"
    if admission.settled:
        return None
    return "inexact" if guard.tokenizer.ready else "counting_failed"
