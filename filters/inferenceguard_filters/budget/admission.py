"""The request side, as the ext_proc adapter sees it: a body goes in, and what to do with it comes out.

A request that is cheap to read, and whose proven bound fits, is settled here, on the event loop. Any other goes whole
to a counting process.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

from inferenceguard_filters.budget import assessment, clamp, compression, cost
from inferenceguard_filters.budget.assessment import Admission, unread
from inferenceguard_filters.budget.drift import Drift
from inferenceguard_filters.budget.engine_count import EngineCounter
from inferenceguard_filters.budget.fit import Budget
from inferenceguard_filters.budget.jobs import Assess, Assessed, CountText, NameModel, Rename
from inferenceguard_filters.budget.library import Library, Tokenizer
from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import as_count
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.counting.bounds import Shape, shape_of, text_bound
from inferenceguard_filters.counting.vocabulary import Source
from inferenceguard_filters.detectors.prompt_truncated import MIN_LOST_TOKENS
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.request import Chat, Count, Request, Text
from inferenceguard_filters.workers.flows import BusyError, Flow, size_class
from inferenceguard_filters.workers.process import WorkerError

__all__ = ["Admission", "Admitter", "OverloadedError"]

MAX_WAIT_SECONDS = 10.0
"""For a turn at a counting process."""
OPTIONAL_WAIT_SECONDS = 2.0
"""The same, for a request that its proven bound can settle."""
_CPU_SECONDS = 1.0
_CPU_SECONDS_PER_MIB = 2.0
_MAX_CPU_SECONDS = 8.0


class OverloadedError(Exception):
    """The request needs a count, and its turn did not come in time. `admission` is what is known without one."""

    def __init__(self, admission: Admission) -> None:
        self.admission = admission


class _Guard:
    """What is remembered of one guard for as long as it counts in the same way."""

    def __init__(self, policy: Policy, tokenizer: Tokenizer) -> None:
        self.policy, self.budget, self.tokenizer = policy, Budget.of(policy), tokenizer
        self.drift, self.engine_counter = Drift(), EngineCounter()

    @property
    def may_ask(self) -> bool:
        return bool(self.policy.replicas) and self.budget.profile.can_count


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
                guard.policy, guard.budget = policy, Budget.of(policy)
            self._guards[policy.name] = guard if guard and guard.tokenizer is tokenizer else _Guard(policy, tokenizer)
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

    def sampling_defaults(self, policy: Policy) -> dict[str, float]:
        """For a request that sets none: the model's own, as far as they are known, and then the engine's flags."""
        ready = (guard := self._guards.get(policy.name)) and guard.tokenizer.ready
        return (ready.sampling_defaults if ready else {}) | (policy.model.sampling_flags or {})

    async def admit(
        self, policy: Policy, dialect: Dialect, raw: bytes, *, caller: Hashable = None, count_above: int | None = None
    ) -> Admission:
        """Raises OverloadedError. Callers take turns at counting, and so do guards.

        A prompt that may have over `count_above` tokens is counted even if it surely fits, if its turn comes soon.
        """
        guard, request, shape, early = self._guards.get(policy.name), None, None, None
        if guard is None:  # It was deleted while the request was on its way.
            return unread(len(raw), "counting_failed")
        if not compression.may_be_compressed(raw) and cost.is_cheap(
            raw, counts_words=guard.budget.profile.cuts_prompts
        ):
            try:
                request = assessment.read(dialect, raw)
                shape = shape_of(request.prompts[0])
                early = _without_counting(guard, request, shape)
            except (ValueError, RecursionError):
                return assessment.unreadable(dialect.name, raw)
            if early and not _counts_anyway(guard, early, count_above):
                return _finished(guard, raw, early)
        job = Assess(dialect.name, guard.budget, count_above=count_above)
        try:
            wait_seconds = OPTIONAL_WAIT_SECONDS if early else MAX_WAIT_SECONDS
            return _finished(guard, raw, await _assess_in_worker(guard, job, raw, shape, caller, wait_seconds))
        except WorkerError:
            return _finished(guard, raw, early) if early else _uncounted(guard, raw, request, "counting_failed")
        except BusyError:
            if early:
                return _finished(guard, raw, early)
            if not guard.tokenizer.tried.is_set():  # The wait was for a slow first load, and not for other requests.
                return _uncounted(guard, raw, request, "counting_failed")
            raise OverloadedError(_uncounted(guard, raw, request, "overload")) from None

    async def count_text(self, policy: Policy, text: str, caller: Hashable = None) -> int | None:
        """The tokens of bare text, such as an answer's. None if they cannot be counted."""
        guard, payload = self._guards.get(policy.name), text.encode(errors="replace")
        if guard is None or not guard.tokenizer.ready:
            return None
        flow, limit = Flow(policy.name, caller, "text", size_class(len(payload))), _cpu_seconds(len(payload))
        try:
            return as_count((await guard.tokenizer.queue.run(CountText(), payload, flow, limit, MAX_WAIT_SECONDS))[0])
        except (BusyError, WorkerError):
            return None

    async def model_in(self, body: bytes, caller: Hashable) -> str:
        """The model that a compressed body names, or "". Raises OverloadedError and compression.TooLargeError."""
        if not compression.may_be_compressed(body):
            return ""
        flow = Flow(None, caller, "model", size_class(len(body)))
        try:
            name, _ = await self._library.reader.run(NameModel(), body, flow, _MAX_CPU_SECONDS, MAX_WAIT_SECONDS)
        except BusyError:
            raise OverloadedError(unread(len(body), "overload")) from None
        except WorkerError:
            return ""
        if name is None:
            raise compression.TooLargeError
        return str(name)

    async def renamed(self, body: bytes, model: str, caller: Hashable) -> bytes | None:
        """A compressed body with another model's name. None for a plain one, which Envoy renames itself."""
        if not compression.may_be_compressed(body):
            return None
        flow = Flow(None, caller, "model", size_class(len(body)))
        try:
            _, renamed = await self._library.reader.run(Rename(model), body, flow, _MAX_CPU_SECONDS, MAX_WAIT_SECONDS)
        except (BusyError, WorkerError):
            return None
        return renamed or None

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
    guard: _Guard, job: Assess, raw: bytes, shape: Shape | None, caller: Hashable, wait_seconds: float
) -> Admission:
    tokenizer, compressed = guard.tokenizer, compression.may_be_compressed(raw)
    await tokenizer.wait_if_new()
    prove = bool(shape and tokenizer.ready and tokenizer.ready.expansion and shape.key not in tokenizer.proofs)
    flow = Flow(guard.policy.name, caller, (job.api, compressed), size_class(len(raw)))
    limit = _MAX_CPU_SECONDS if compressed else _cpu_seconds(len(raw))

    async def run(job: Assess) -> Assessed:
        return await tokenizer.queue.run(job, raw, flow, limit, wait_seconds)

    first = replace(job, trusted=not guard.drift.drifting, prove=prove, may_ask=guard.may_ask)
    (admission, proof, route), question = await run(first)
    if shape and prove:
        tokenizer.proofs.learn(shape.key, proof)
    tokens = question and guard.may_ask and await guard.engine_counter.count(guard.policy, route, question)
    if tokens and admission.facts:
        doubted = admission.facts.doubted_prompt_tokens
        (admission, _, _), _ = await run(replace(job, engine_count=tokens, doubted_tokens=doubted))
    return admission


def _cpu_seconds(size: int) -> float:
    return min(_CPU_SECONDS + _CPU_SECONDS_PER_MIB * size / 2**20, _MAX_CPU_SECONDS)


def _uncounted(guard: _Guard, raw: bytes, request: Request | None, reason: str) -> Admission:
    if request is None:
        # A compressed body's size says nothing of its prompt, so a quota reserves as much as the engine would read.
        most = max(len(raw), guard.budget.context_length or 0) if compression.may_be_compressed(raw) else len(raw)
        return replace(unread(len(raw), reason), prompt_estimate=most)
    budget = guard.budget.for_request(request)
    admission = assessment.assess(request, budget, assessment.uncounted(request, budget))
    return replace(_finished(guard, raw, admission), unjudged=reason)


def _without_counting(guard: _Guard, request: Request, shape: Shape | None) -> Admission | None:
    """The verdict, if no count could change it."""
    tokenizer, budget = guard.tokenizer, guard.budget.for_request(request)
    if budget.window is None or (not tokenizer.ready and tokenizer.tried.is_set()):
        admission = replace(assessment.assess(request, budget, assessment.uncounted(request, budget)), counted=False)
        return admission if admission.settled or not guard.may_ask else None
    expansion = tokenizer.ready.expansion if tokenizer.ready else None

    def bound(prompt: Chat | Text) -> int | None:
        if expansion and shape and (proof := tokenizer.proofs.get(shape.key)):
            return proof.bound(shape.texts, expansion)
        return text_bound(prompt, expansion)

    counts = assessment.bounded(request, budget, bound)
    return assessment.assess(request, budget, counts, are_bounds=True) if counts else None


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


def _finished(guard: _Guard, raw: bytes, admission: Admission) -> Admission:
    if admission.facts is None:
        return admission
    clamped_body = clamp.apply(raw, admission.edits) if admission.edits else None
    return replace(admission, edits=(), clamped_body=clamped_body, unjudged=_unjudged(guard, admission))


def _unjudged(guard: _Guard, admission: Admission) -> str | None:
    if admission.fault or admission.longest_prompt.exact:
        return None
    if not guard.tokenizer.source.tokenizer:
        return None if admission.settled and guard.may_ask else "no_tokenizer"
    if admission.settled:
        return None
    return "inexact" if guard.tokenizer.ready else "counting_failed"
