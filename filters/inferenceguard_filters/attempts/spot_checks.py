"""Draws a share of answers, and has them scored once they are over. Nothing waits for it.

A replica with damaged weights finds its peers' sound answers unlikely. So an answer counts as unlikely only if a second
scorer agrees: another peer, or else its own replica, with the cache bypassed.
"""

import asyncio
import contextlib
import random
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field

from inferenceguard_filters.attempts import evidence
from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.load import Load
from inferenceguard_filters.attempts.traffic import Meters
from inferenceguard_filters.budget.admission import Admitter
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.health import SpotCheckPolicy
from inferenceguard_filters.contract.spot_results import SkippedError, SpotResult
from inferenceguard_filters.contract.traits import Trait
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_filters.engines.scoring import SCORING
from inferenceguard_filters.spot_checks import ration
from inferenceguard_filters.spot_checks.ration import Ration
from inferenceguard_filters.spot_checks.scorer import TIMEOUT_SECONDS, USER_AGENT, NotScoredError, Scorer
from inferenceguard_filters.spot_checks.subject import Subject, subject_of
from inferenceguard_filters.spot_checks.surprise import FAR_BEYOND, UNLIKELY, surprise_of
from inferenceguard_filters.telemetry.metrics import Telemetry

_BYTES_PER_TOKEN = 16
"""A larger body surely has too long a prompt, and is not kept."""
_MAX_KEPT_BYTES = 16 << 20
_MAX_KEPT = 512
_BUSY_LOAD = 0.8
_PROMPTLY_SECONDS = 10


@dataclass(eq=False)
class Drawn:
    """A request whose answer is to be checked. Its body is dropped with it."""

    arrival: Arrival
    body: bytes = field(repr=False)


@dataclass(frozen=True)
class Finished:
    """What the books know of a drawn request's good answer."""

    replica: str
    api: str
    model: str
    tenant: int
    conversation: str


class SpotChecks:
    def __init__(self, telemetry: Telemetry, admitter: Admitter, meters: Meters, load: Load) -> None:
        self._telemetry, self._admitter, self._meters, self._load = telemetry, admitter, meters, load
        self._policies: Mapping[str, Policy] = {}
        self._kept: weakref.WeakSet[Drawn] = weakref.WeakSet()
        self._rations: defaultdict[str, Ration] = defaultdict(Ration)
        self._tasks: set[asyncio.Task[None]] = set()

    def draw(self, arrival: Arrival, body: bytes) -> Drawn | None:
        rules = arrival.policy.health.spot_checks
        if rules is None or arrival.attempt > 1 or random.random() >= ration.chance(rules, arrival.replica):
            return None
        if len(body) > rules.max_prompt_tokens * _BYTES_PER_TOKEN:
            self._count(arrival, SpotResult.LONG_PROMPT)
        elif len(self._kept) >= _MAX_KEPT or len(body) + sum(len(one.body) for one in self._kept) > _MAX_KEPT_BYTES:
            self._count(arrival, SpotResult.BUSY)
        else:
            self._kept.add(drawn := Drawn(arrival, body))
            return drawn
        return None

    def check(self, drawn: Drawn, finished: Finished, answer: Answer | None) -> None:
        """Returns at once. There is no `answer` if it was not watched to its end."""
        self._tasks.add(task := asyncio.create_task(self._check(drawn, finished, answer)))
        task.add_done_callback(self._tasks.discard)

    def follow(self, policies: Mapping[str, Policy]) -> None:
        self._policies = policies
        for name in self._rations.keys() - policies.keys():
            del self._rations[name]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _check(self, drawn: Drawn, finished: Finished, answer: Answer | None) -> None:
        arrival, guard = drawn.arrival, drawn.arrival.policy.name
        policy = self._policies.get(guard)  # The latest, since checks may have been stopped while the answer ran.
        if policy is None or (rules := policy.health.spot_checks) is None or policy.model.engine not in SCORING:
            return
        try:
            if answer is None:
                raise SkippedError(SpotResult.NO_TEXT)
            defaults = self._admitter.sampling_defaults(policy)
            subject = subject_of(policy.model, defaults, finished.api, drawn.body, answer)
            surprise = await self._within_ration(policy, rules, finished, subject)
        except SkippedError as skipped:
            self._count(arrival, skipped.why)
        except Exception as bug:
            self._telemetry.bug(guard, arrival.request_id, bug)
        else:
            self._tell(arrival, finished, surprise)

    async def _within_ration(
        self, policy: Policy, rules: SpotCheckPolicy, finished: Finished, subject: Subject
    ) -> float:
        own, now, is_suspect = self._rations[policy.name], self._meters.clock(), finished.replica in rules.suspects
        passed_over = own.passed_over(now)
        available = [one for one in policy.replicas_for(finished.model) if one not in passed_over]
        if not (scorers := ration.scorers_for(rules, finished.replica, available)):
            raise SkippedError(SpotResult.NO_SCORER)
        is_full = not all(self._meters.has_room(policy.name, [one]) for one in (finished.replica, *scorers))
        if is_full or self._load.level >= _BUSY_LOAD or not own.has_room(now, for_suspect=is_suspect):
            raise SkippedError(SpotResult.BUSY)
        if not own.has_tokens(rules, now, for_suspect=is_suspect):
            raise SkippedError(SpotResult.OVER_BUDGET)
        own.open += 1
        try:
            return await self._surprise(policy, rules, scorers, subject)
        finally:
            own.open -= 1

    async def _surprise(
        self, policy: Policy, rules: SpotCheckPolicy, addresses: Sequence[str], subject: Subject
    ) -> float:
        """The lower of two opinions. The second is asked for only if the first is against the answer."""
        clients = (EngineClient(one, policy.access, TIMEOUT_SECONDS, USER_AGENT) for one in addresses)
        scoring, ranks = SCORING[policy.model.engine], policy.workers.ranks
        scorers = [Scorer(client, scoring, subject.model, ranks.get(client.address, ())) for client in clients]
        async with self._promptly(policy, scorers[0]):
            if await scorers[0].has_a_queue():
                raise SkippedError(SpotResult.BUSY)
            prompt, answer = await scorers[0].tokens_in(subject, rules.max_prompt_tokens)
        opinions = []
        for scorer in scorers:
            async with self._promptly(policy, scorer):
                if not await scorer.generates(prompt):
                    raise TimeoutError
            self._rations[policy.name].spend(len(prompt) + len(answer))
            self._telemetry.spot_check_tokens.labels(policy.name).inc(len(prompt) + len(answer))
            try:
                opinions.append(surprise_of(await scorer.odds(prompt, answer), subject.settings))
            except NotScoredError as error:
                if not error.is_harmless:
                    self._rations[policy.name].rest(self._meters.clock())
                    self._meters.of(policy.name, scorer.client.address).failed_scorings.add(error.ending)
                raise SkippedError(SpotResult.FAILED) from None
            if opinions[-1] < UNLIKELY:
                break
        return min(opinions)

    @contextlib.asynccontextmanager
    async def _promptly(self, policy: Policy, scorer: Scorer) -> AsyncIterator[None]:
        """For the small questions that come before scoring. Every other check waits for them."""
        try:
            async with asyncio.timeout(_PROMPTLY_SECONDS):
                yield
        except TimeoutError:
            self._rations[policy.name].pass_over(scorer.client.address, self._meters.clock())
            raise SkippedError(SpotResult.FAILED) from None

    def _tell(self, arrival: Arrival, finished: Finished, surprise: float) -> None:
        policy, is_unlikely = arrival.policy, surprise >= UNLIKELY
        self._count(arrival, SpotResult.UNLIKELY if is_unlikely else SpotResult.LIKELY)
        meter = self._meters.of(policy.name, finished.replica)
        for trait in (Trait.CHECKED, Trait.UNLIKELY)[: 1 + is_unlikely] if meter.takes_traits else ():
            meter.note_trait(trait, finished.tenant, finished.conversation)
        if surprise >= FAR_BEYOND:
            details = evidence.of_caller(arrival, finished.model) | {"surprise": round(surprise, 1)}
            details |= {"replica": finished.replica, "pod": policy.pods.get(finished.replica)}
            self._telemetry.unlikely_answer(policy.name, arrival.request_id, details)

    def _count(self, arrival: Arrival, result: SpotResult) -> None:
        if arrival.policy.name in self._policies:
            self._telemetry.spot_checks.labels(arrival.policy.name, result).inc()
