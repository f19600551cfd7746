"""The request side, as the ext_proc adapter sees it: a body goes in, and what to do with it comes out.

A small request whose proven bound fits is settled here, on the event loop. Any other goes whole to a counting process.
"""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from inferenceguard_filters.budget import assessment, clamp
from inferenceguard_filters.budget.assessment import Assessment, Reading, Rules
from inferenceguard_filters.budget.drift import MIN_LOST_TOKENS, Drift
from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.counting import questions
from inferenceguard_filters.counting.bounds import Shape, shape_of
from inferenceguard_filters.counting.remote import Remote
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.request import Chat, Count, Text
from inferenceguard_filters.workers.jobs import Assess, Assessed, CountText, Source
from inferenceguard_filters.workers.library import Entry, Library
from inferenceguard_filters.workers.pool import Lane
from inferenceguard_filters.workers.process import CountingError

MAX_ADMISSION_SECONDS = 10.0
SMALL_BODY_BYTES = 32 << 10
LARGE_BODY_BYTES = 768 << 10
"""Above this, a body takes its guard's own lane."""


@dataclass(frozen=True, slots=True)
class Admission:
    """What enforcing would do. Under Observe the adapter only counts it."""

    facts: Facts | None
    """Of the request as the client sent it. None when it cannot be read."""
    fault: Fault | None = None
    clamped_body: bytes | None = None
    clamped_to: int | None = None
    prompt_estimate: int = 0
    """All the prompts together: their count where it is exact, and otherwise more. For reserving."""
    prompt_guess: int = 0
    """The same where the count is exact, and otherwise the likeliest figure. For charging."""
    counted: bool = True
    """False for a small request that its proven bound let through."""
    longest_prompt: Count | None = None
    samples: int = 1
    """How many outputs the request asks for: its prompts times `n`. Zero for embeddings."""
    unjudged: str | None = None
    """Why the budget could not be checked. "counting_failed" is our own failure, so `failurePolicy` applies."""


class _Guard:
    """What is remembered of one guard for as long as it counts in the same way."""

    def __init__(self, policy: Policy, entry: Entry) -> None:
        self.policy, self.rules, self.entry = policy, Rules.of(policy), entry
        self.drift, self.remote = Drift(), Remote()
        self.large_lanes: dict[bool, Lane] = {}
        """By whether the tokenizer had loaded."""

    @property
    def may_ask(self) -> bool:
        return bool(self.policy.replicas) and questions.can_ask(self.rules.profile)

    def close(self) -> None:
        for lane in self.large_lanes.values():
            lane.close()


class Admitter:
    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self._on_change = on_change
        self._library = Library(on_change)
        self._guards: dict[str, _Guard] = {}

    def prepare(self, policies: Iterable[Policy]) -> None:
        """Starts loading what these policies need, and forgets the rest. It returns at once."""
        before, self._guards = self._guards, {}
        for policy in policies:
            entry, guard = self._library.entry(Source.of(policy.model)), before.get(policy.name)
            if guard and guard.entry is entry:
                del before[policy.name]
                guard.policy, guard.rules = policy, Rules.of(policy)
            self._guards[policy.name] = guard if guard and guard.entry is entry else _Guard(policy, entry)
        for guard in before.values():
            guard.close()
        self._library.keep_only({guard.entry.source for guard in self._guards.values()})

    def state(self, policy: Policy) -> CountingState:
        guard = self._guards.get(policy.name)
        if guard is None:
            return CountingState(reason="Loading")
        entry, asks = (
            guard.entry,
            " Near the limit the engine is asked." if questions.can_ask(guard.rules.profile) else "",
        )
        if not entry.source.tokenizer:
            return CountingState(reason="NoTokenizer", message=f"No tokenizer is known. Set model.tokenizer.{asks}")
        if not entry.ready:
            return CountingState(reason="TokenizerFailed" if entry.problem else "Loading", message=entry.problem)
        if guard.drift.drifting:
            return CountingState(reason="Drifting", message=guard.drift.describe())
        if entry.ready.doubt:
            return CountingState(reason="Estimated", message=f"Chats get a lower bound: {entry.ready.doubt}.{asks}")
        return CountingState(reason="Exact")

    async def admit(self, policy: Policy, dialect: Dialect, raw: bytes, *, count_above: int | None = None) -> Admission:
        """Takes at most MAX_ADMISSION_SECONDS.

        A prompt that may have over `count_above` tokens is counted even if it surely fits.
        """
        guard, reading, shape = self._guards.get(policy.name), None, None
        if guard is None:  # It was deleted while the request was on its way.
            return _unread(raw, "counting_failed")
        if len(raw) <= SMALL_BODY_BYTES:
            try:
                reading = assessment.read(dialect, raw, guard.rules)
                shape = _shape(reading)
                verdict = _without_counting(guard, reading, shape)
            except (ValueError, RecursionError):
                return _unread(raw, "unreadable")
            if verdict and not _counts_anyway(guard, verdict, count_above):
                return _admission(guard, raw, Assessed(verdict), counted=False)
        try:
            async with asyncio.timeout(MAX_ADMISSION_SECONDS):
                return _admission(guard, raw, await self._assess_apart(guard, dialect, raw, shape))
        except (TimeoutError, CountingError):
            if reading is None:
                return _unread(raw, "counting_failed")
            admission = _admission(guard, raw, Assessed(verdict or _uncounted(reading)))
            return admission if verdict else dataclasses.replace(admission, unjudged="counting_failed")

    async def count_text(self, policy: Policy, text: str) -> int | None:
        """The tokens of bare text, such as an answer's. None if they cannot be counted."""
        guard, payload = self._guards.get(policy.name), text.encode(errors="replace")
        if guard is None or not guard.entry.ready:
            return None
        try:
            async with asyncio.timeout(MAX_ADMISSION_SECONDS):
                tokens: int | None = (await self._lane(guard, payload).run(CountText(), payload))[0]
        except (TimeoutError, CountingError):
            return None
        return tokens

    def compare(self, policy: Policy, facts: Facts, reported_prompt_tokens: int) -> int | None:
        """Takes the count that an answer reported. Returns its drift from ours, or None if they cannot be compared."""
        guard, ours = self._guards.get(policy.name), facts.doubted_prompt_tokens or facts.prompt_tokens
        if guard is None or ours is None or not guard.rules.profile.reports_tokens:
            return None
        was_drifting = guard.drift.drifting
        guard.drift.note(ours, reported_prompt_tokens)
        if guard.drift.drifting != was_drifting:
            self._on_change()
        return reported_prompt_tokens - ours

    async def close(self) -> None:
        await self._library.close()

    async def _assess_apart(self, guard: _Guard, dialect: Dialect, raw: bytes, shape: Shape | None) -> Assessed:
        entry = guard.entry
        await entry.wait_if_new()
        prove = bool(shape and entry.ready and entry.ready.expansion and shape.key not in entry.proofs)
        job = Assess(dialect.name, guard.rules, not guard.drift.drifting, prove, guard.may_ask)
        lane = self._lane(guard, raw)
        answer, question = await _run(lane, job, raw)
        if shape and prove:
            entry.proofs.learn(shape.key, answer.proof)
        if question and guard.may_ask and (tokens := await guard.remote.count(guard.policy, answer.route, question)):
            better, _ = await _run(lane, Assess(dialect.name, guard.rules, engine_count=tokens), raw)
            return dataclasses.replace(better, doubted_count=answer.doubted_count)
        return answer

    def _lane(self, guard: _Guard, payload: bytes) -> Lane:
        entry, loaded = guard.entry, bool(guard.entry.ready)
        if len(payload) <= LARGE_BODY_BYTES:
            return entry.lane
        if loaded not in guard.large_lanes:
            guard.large_lanes[loaded] = Lane(self._library.pool, entry.source, entry.vocabulary, resident=False)
        return guard.large_lanes[loaded]


async def _run(lane: Lane, job: Assess, raw: bytes) -> tuple[Assessed, bytes]:
    return await lane.run(job, raw)


def _shape(reading: Reading) -> Shape | None:
    prompt = reading.request.prompts[0]
    return shape_of(prompt) if isinstance(prompt, Chat) else None


def _uncounted(reading: Reading) -> Assessment | None:
    try:
        return reading.assess(reading.uncounted())
    except RecursionError:
        return None


def _without_counting(guard: _Guard, reading: Reading, shape: Shape | None) -> Assessment | None:
    """The verdict, if no count could change it."""
    entry = guard.entry
    if reading.window is None or (not entry.ready and entry.tried.is_set()):
        verdict = reading.assess(reading.uncounted())
        return verdict if verdict.settled or not guard.may_ask else None
    expansion, counts = entry.ready and entry.ready.expansion, reading.uncounted()
    for index, prompt in enumerate(reading.request.prompts):
        bound = counts[index].low if counts[index].exact else None
        if expansion and isinstance(prompt, Text) and prompt.complete:
            bound = expansion.weigh(prompt.text) + expansion.extra
        elif expansion and shape and (proof := entry.proofs.get(shape.key)):
            bound = proof.bound(shape.texts, expansion)
        if bound is None or not reading.surely_fits(bound):
            return None
        counts[index] = counts[index] if counts[index].exact else Count(0, bound)
    return reading.assess(counts)


def _counts_anyway(guard: _Guard, verdict: Assessment, count_above: int | None) -> bool:
    if not guard.entry.ready or verdict.longest.exact:
        return False
    if count_above is not None and verdict.at_most > count_above:
        return True
    if not (verdict.one_prompt and guard.rules.profile.reports_tokens):
        return False
    return _may_show_truncation(guard, verdict.longest) or (guard.entry.lane.idle and guard.drift.wants_sample())


def _may_show_truncation(guard: _Guard, prompt: Count) -> bool:
    action = guard.policy.responses.checks.get(Code.PROMPT_TRUNCATED)
    watched = action is Action.ENFORCE or (action is Action.OBSERVE and guard.rules.profile.cuts_prompts)
    return watched and prompt.high > MIN_LOST_TOKENS


def _admission(guard: _Guard, raw: bytes, assessed: Assessed, counted: bool = True) -> Admission:
    verdict = assessed.assessment
    if verdict is None:
        return _unread(raw, "unreadable")
    longest = verdict.longest
    comparable = verdict.one_prompt and guard.rules.profile.reports_tokens
    facts = Facts(
        api=verdict.api,
        expects=verdict.expects,
        max_tokens=verdict.output.wanted if verdict.output else None,
        prompt_tokens=longest.low if comparable and longest.exact else None,
        prompt_at_least=longest.low or None if comparable and not longest.exact else None,
        doubted_prompt_tokens=assessed.doubted_count if comparable else None,
        context_length=guard.policy.model.context_length,
    )
    return Admission(
        facts,
        fault=verdict.fault,
        clamped_body=clamp.apply(raw, verdict.edits) if verdict.edits else None,
        clamped_to=verdict.clamped_to,
        prompt_estimate=verdict.at_most,
        prompt_guess=verdict.estimate,
        counted=counted,
        longest_prompt=longest,
        samples=verdict.samples,
        unjudged=_unjudged(guard, verdict),
    )


def _unread(raw: bytes, reason: str) -> Admission:
    return Admission(None, prompt_estimate=len(raw), prompt_guess=len(raw) // 4, unjudged=reason)


def _unjudged(guard: _Guard, verdict: Assessment) -> str | None:
    if verdict.fault or verdict.longest.exact:
        return None
    if not guard.entry.source.tokenizer:
        return None if verdict.settled and guard.may_ask else "no_tokenizer"
    if verdict.settled:
        return None
    return "inexact" if guard.entry.ready else "counting_failed"
