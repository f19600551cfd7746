"""The request side, as the ext_proc adapter sees it: a body goes in, and what to do with it comes out."""

import asyncio
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from inferenceguard_filters import budget, jsontext
from inferenceguard_filters.counting.pool import CountingError, Pool, Source
from inferenceguard_filters.counting.state import CountingState
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.errors import Fault
from inferenceguard_filters.facts import Facts
from inferenceguard_filters.policy import Policy
from inferenceguard_filters.request import Request

MAX_ADMISSION_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Admission:
    """What enforcing would do. Under Observe the adapter only counts it."""

    facts: Facts | None
    """Of the request as the client sent it. None when it cannot be read."""
    fault: Fault | None = None
    clamped_body: bytes | None = None
    clamped_to: int | None = None
    prompt_estimate: int = 0
    """All the prompts together: the count where there is one, else a fair guess."""
    samples: int = 1
    """How many outputs the request asks for: its prompts times `n`."""
    unjudged: str | None = None
    """Why the budget could not be checked. "counting_failed" is our own failure, so `failurePolicy` applies."""


class Admitter:
    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self._on_change = on_change
        self._pool = Pool()
        self._loads: dict[Source, asyncio.Task[CountingState]] = {}

    def prepare(self, policies: Iterable[Policy]) -> None:
        """Starts loading what these policies need, and forgets the rest. It returns at once."""
        sources = {source for policy in policies if (source := _source(policy))}
        self._loads = {source: self._loads.get(source) or self._start_loading(source) for source in sources}

    def state(self, policy: Policy) -> CountingState:
        source = _source(policy)
        if source is None:
            return CountingState(reason="NoTokenizer", message="No tokenizer is known, so prompts are not counted.")
        load = self._loads.get(source)
        return load.result() if load and load.done() else CountingState(reason="Loading")

    async def admit(self, policy: Policy, dialect: Dialect, raw: bytes, *, must_count: bool = False) -> Admission:
        """Returns within MAX_ADMISSION_SECONDS. `must_count` asks for a count even where the request surely fits."""
        try:
            body = jsontext.parse(raw)
            if not isinstance(body, dict):
                raise ValueError("not an object")
            dialect = dialect.for_body(body)
            request = dialect.read_request(body)
        except ValueError:
            return Admission(None, unjudged="unreadable")
        longest, unjudged = await self._count(policy, request)
        facts = Facts(
            guard=policy.name,
            api=dialect.name,
            expects=request.expects,
            max_tokens=request.max_tokens,
            prompt_tokens=longest if len(request.prompts) == 1 and not request.truncates else None,
            context_length=policy.model.context_length,
        )
        decision = budget.decide(request, longest, policy.model.context_length, policy.budget)
        clamp = decision.max_tokens if isinstance(decision, budget.Clamp) else None
        return Admission(
            facts,
            fault=decision if isinstance(decision, Fault) else None,
            clamped_body=None if clamp is None else json.dumps(dialect.with_max_tokens(body, clamp)).encode(),
            clamped_to=clamp,
            prompt_estimate=facts.prompt_tokens or len(raw) // 4,
            samples=len(request.prompts) * (jsontext.as_count(body.get("n")) or 1),
            unjudged=unjudged,
        )

    def compare(self, policy: Policy, facts: Facts, reported_prompt_tokens: int) -> int | None:
        """Takes the count that an answer reported. Returns its drift from ours, or None if they cannot be compared."""
        return None if facts.prompt_tokens is None else reported_prompt_tokens - facts.prompt_tokens

    async def close(self) -> None:
        for load in self._loads.values():
            load.cancel()
        await self._pool.close()

    async def _count(self, policy: Policy, request: Request) -> tuple[int | None, str | None]:
        source = _source(policy)
        if source is None or self.state(policy).reason != "Exact":
            return None, "no_tokenizer"
        try:
            async with asyncio.timeout(MAX_ADMISSION_SECONDS):
                counts = await self._pool.count(source, request.prompts)
        except TimeoutError:
            return None, "counting_failed"
        except (CountingError, RecursionError):
            return None, "unreadable"
        return (None, "inexact") if None in counts else (max(count or 0 for count in counts), None)

    def _start_loading(self, source: Source) -> asyncio.Task[CountingState]:
        task = asyncio.create_task(self._load(source))
        task.add_done_callback(lambda _: self._on_change())
        return task

    async def _load(self, source: Source) -> CountingState:
        try:
            await self._pool.count(source, ())
        except CountingError as error:
            return CountingState(reason="TokenizerFailed", message=f"Cannot load the tokenizer {source[0]}: {error}")
        return CountingState(reason="Exact")


def _source(policy: Policy) -> Source | None:
    return (policy.model.tokenizer, policy.model.chat_template) if policy.model.tokenizer else None
