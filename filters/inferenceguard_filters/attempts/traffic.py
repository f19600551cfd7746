"""What this processor sees each replica do. The control plane adds up the reports of all processors."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from inferenceguard_filters.attempts.batching import Pace
from inferenceguard_filters.attempts.steering import Steering
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.responses import ResponsePolicy
from inferenceguard_filters.contract.reports import Ending, Traffic, Traits
from inferenceguard_filters.contract.traits import Trait
from inferenceguard_filters.dialects.facts import Facts, Tools

_MAX_SAMPLES = 8
_MAX_COMPARED = 2000
"""Attempts between two reports. It bounds what is kept while the control plane is away."""
SLOWEST_PREFILL_TOKENS_PER_SECOND = 25
SLOWEST_SECONDS_PER_TOKEN = 1
_FORGET_SECONDS = 120
_LONG_QUIET_SECONDS = 10
"""The control plane may be about to hold the replica back, so it is told at once when such a silence ends."""
_GIVE_UP_QUIET_SECONDS = 2
"""No stream that still flows is given up, whatever the control plane has heard of its replica."""
_WORKER_QUIET_SECONDS = 60
"""The replica's other ranks or prefill workers may be serving the request, so it must itself have been silent."""
_GIVE_UP_AT_ONCE = 32
"""Their retries must fit in Envoy's budget."""
_LENGTH_WEIGHT = 0.05
_FAILURE_WEIGHT = 0.1
_FAILURE_HALF_LIFE_SECONDS = 10
_FULL_RATE = 0.25
"""A replica that lately turns away this share of its requests is no place for a retry."""


class OpenAttempt(Protocol):
    prompt_tokens: int
    facts: Facts
    rules: ResponsePolicy
    give_up: Callable[[], None]
    steering: Steering
    heard_at: float
    """When it last gave output, or else began."""

    @property
    def may_be_given_up_in_doubt(self) -> bool: ...


def unseen_seconds(attempt: OpenAttempt) -> float:
    """How long a sound replica could write its answer with nothing to show. Engines hold tool calls back, too."""
    expects, tokens = attempt.facts.expects, attempt.facts.max_tokens
    if expects.stream and expects.tools is Tools.NONE and not expects.hides_reasoning:
        return 0
    writing = tokens * expects.choices * SLOWEST_SECONDS_PER_TOKEN if tokens and tokens > 0 else math.inf
    return min(writing, attempt.rules.timeout_seconds)


@dataclass(slots=True)
class Meter:
    """One replica's. The fields that `Traffic` also has are about the time since the last report."""

    requests: int = 0
    faults: int = 0
    answers: int = 0
    answer_seconds: float = 0
    worked: bool = False
    longest_wait_seconds: float = 0
    token_seconds: list[float] = field(default_factory=list)
    models: Counter[str] = field(default_factory=Counter)
    traits: Traits = field(default_factory=dict)
    prefills: dict[str, Traits] = field(default_factory=dict)
    failed_scorings: set[Ending] = field(default_factory=set)
    open: set[OpenAttempt] = field(default_factory=set)
    given_up: set[OpenAttempt] = field(default_factory=set)
    """Those that are still open only observe a stall, or already have their whole answer."""
    used_at: float = 0
    paces: defaultdict[str, Pace] = field(default_factory=lambda: defaultdict(Pace))
    """By API."""
    usual_tokens: float = 0
    """The mean length of its recent answers."""
    quiet_since: float = 0
    """When it last worked, or else when the oldest of an unbroken run of attempts began."""
    _failure_rate: float = 0
    _failure_rate_at: float = 0

    @property
    def unseen_seconds(self) -> float:
        return max(map(unseen_seconds, self.open), default=0)

    @property
    def longest_prompt_tokens(self) -> int:
        return max((attempt.prompt_tokens for attempt in self.open), default=0)

    @property
    def takes_traits(self) -> bool:
        return self.requests <= _MAX_COMPARED

    def give_up(self, waiting: set[OpenAttempt]) -> None:
        attempts = list(waiting - self.given_up)[:_GIVE_UP_AT_ONCE]
        self.given_up = self.open & {*self.given_up, *attempts}
        for attempt in attempts:
            attempt.give_up()

    def note_trait(self, trait: Trait, tenant: int, conversation: str, prefill: str = "") -> None:
        self.traits.setdefault(trait, {}).setdefault(tenant, []).append(conversation)
        if prefill and trait in (Trait.ASKED, Trait.TURNED_AWAY):
            self.prefills.setdefault(prefill, {}).setdefault(trait, {}).setdefault(tenant, []).append(conversation)

    def time_tokens(self, seconds_each: float) -> None:
        self.token_seconds = [*self.token_seconds[1 - _MAX_SAMPLES :], seconds_each]

    def note_length(self, tokens: int) -> None:
        self.usual_tokens += (_LENGTH_WEIGHT if self.usual_tokens else 1) * (tokens - self.usual_tokens)

    def failure_rate(self, now: float) -> float:
        return self._failure_rate * math.pow(0.5, (now - self._failure_rate_at) / _FAILURE_HALF_LIFE_SECONDS)

    def note_status(self, *, failed: bool, now: float) -> None:
        rate = self.failure_rate(now)
        self._failure_rate, self._failure_rate_at = rate + _FAILURE_WEIGHT * (failed - rate), now

    def report(self, guard: str, replica: str, now: float) -> Traffic:
        report = Traffic(
            guard=guard,
            replica=replica,
            requests=self.requests,
            faults=self.faults,
            answers=self.answers,
            answer_seconds=self.answer_seconds,
            worked=self.worked,
            quiet_seconds=now - self.quiet_since,
            longest_wait_seconds=self.longest_wait_seconds,
            token_seconds=tuple(self.token_seconds),
            in_flight=len(self.open),
            longest_prompt_tokens=self.longest_prompt_tokens,
            unseen_seconds=self.unseen_seconds,
            models=self.models,
            traits=self.traits,
            prefills=self.prefills,
            failed_scorings=frozenset(self.failed_scorings),
        )
        self.models, self.traits, self.prefills, self.failed_scorings = Counter(), {}, {}, set()
        self.requests = self.faults = self.answers = 0
        self.answer_seconds, self.worked, self.longest_wait_seconds, self.token_seconds = 0, False, 0, []
        return report


class Meters:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.has_woken = False
        """A replica has worked after a long silence, so the next report should not wait."""
        self._meters: dict[tuple[str, str], Meter] = {}
        self._unreported: set[tuple[str, str]] = set()

    def start(self, guard: str, replica: str) -> Meter:
        """Counts an attempt."""
        meter = self.of(guard, replica)
        meter.requests += 1
        meter.quiet_since = meter.quiet_since if meter.open else meter.used_at
        return meter

    def note_work(self, meter: Meter) -> bool:
        """Returns whether that is news."""
        now = self.clock()
        is_news = now - meter.quiet_since >= _LONG_QUIET_SECONDS
        meter.worked, meter.quiet_since, self.has_woken = True, now, self.has_woken or is_news
        return is_news

    def of(self, guard: str, replica: str) -> Meter:
        """For something to be noted in, which the next report will hold."""
        meter = self._meters.get((guard, replica)) or self._meters.setdefault((guard, replica), Meter())
        meter.used_at = self.clock()
        self._unreported.add((guard, replica))
        return meter

    def has_room(self, guard: str, replicas: Iterable[str]) -> bool:
        """Whether one of these is likely to take a request. In a pool that is full none is, so nothing is retried."""
        now, meters = self.clock(), (self._meters.get((guard, replica)) for replica in replicas)
        return any(meter is None or meter.failure_rate(now) < _FULL_RATE for meter in meters)

    def unseen_seconds(self, guard: str, replica: str) -> float:
        """How long its open attempts could keep a sound replica from showing anything, their prompts included.

        Those whose replica another gateway has yet to name may be its own.
        """
        meters = (self._meters.get((guard, one)) or Meter() for one in (replica, ""))
        return max(one.unseen_seconds + one.longest_prompt_tokens / SLOWEST_PREFILL_TOKENS_PER_SECOND for one in meters)

    def paces(self, guard: str, replicas: Iterable[str], api: str) -> list[Pace]:
        return [meter.paces[api] for replica in replicas if (meter := self._meters.get((guard, replica)))]

    def give_up(self, guard: str, replica: str) -> None:
        """Call it again and again for as long as the replica is hung."""
        meter = self._meters.get((guard, replica))
        if meter and self.clock() - meter.quiet_since >= _GIVE_UP_QUIET_SECONDS:
            meter.give_up(meter.open)

    def give_up_on_workers(self, policy: Policy) -> None:
        """Likewise, for as long as a rank or a prefill worker is hung."""
        long_ago = self.clock() - _WORKER_QUIET_SECONDS
        for replica in policy.replicas:
            if meter := self._meters.get((policy.name, replica)):
                silent = (one for one in meter.open if one.heard_at <= long_ago and one.may_be_given_up_in_doubt)
                meter.give_up({one for one in silent if one.steering.may_meet_hung(replica, policy.workers)})

    def report(self) -> tuple[Traffic, ...]:
        """Of the replicas that have had an attempt open since the last report."""
        reports, self.has_woken = tuple(self._meters[key].report(*key, self.clock()) for key in self._unreported), False
        self._unreported = {key for key in self._unreported if self._meters[key].open}
        long_ago = self.clock() - _FORGET_SECONDS
        self._meters = {key: one for key, one in self._meters.items() if one.open or one.used_at > long_ago}
        return reports
