"""Runs the canaries of every guard, and keeps each guard's pool. Call it only from its event loop."""

import asyncio
import functools
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from pydantic import ValidationError

from inferenceguard_filters.attempts.liveness import read_page
from inferenceguard_filters.contract.jsontext import Json, as_object
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.reports import Ending, Report
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_filters.spot_checks import scorer
from inferenceguard_filters.telemetry.logs import describe_bug
from inferenceguard_operator.health import comparisons, metrics, roles, samples, status
from inferenceguard_operator.health.asking import Asker
from inferenceguard_operator.health.cache_canary import CachedPrompts
from inferenceguard_operator.health.caller_crashes import CallerCrashes
from inferenceguard_operator.health.canaries import (
    ADAPTER,
    CACHE,
    Canary,
    adapter_questions,
    canaries_for,
    tool_questions,
)
from inferenceguard_operator.health.clients import client_of
from inferenceguard_operator.health.events import Event, Restart
from inferenceguard_operator.health.evidence.agreement import Sampling
from inferenceguard_operator.health.evidence.hangs import LOOK_SECONDS, Inactivity
from inferenceguard_operator.health.evidence.spot_checks import try_scoring
from inferenceguard_operator.health.looks import look
from inferenceguard_operator.health.machine import Stage
from inferenceguard_operator.health.pool import Pool
from inferenceguard_operator.health.probe import USER_AGENT
from inferenceguard_operator.health.results import CanaryRun
from inferenceguard_operator.health.roster import Member
from inferenceguard_operator.health.stored import Saved
from inferenceguard_operator.health.view import ROLES_KEY, View
from inferenceguard_operator.spec.health import Health
from inferenceguard_operator.workloads.endpoints import Role
from inferenceguard_operator.workloads.groups import Group
from inferenceguard_operator.workloads.presence import Presence

_log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_BUSY_TICK_SECONDS = 0.02
_REST_PER_TICK = 10
_MAX_STARTS_PER_TICK = 16
"""With thousands of groups, these two leave the event loop free enough to publish a change at once."""
_MAX_IN_FLIGHT = 128
_MAX_IN_FLIGHT_PER_GUARD = 8
"""So that one guard's slow replicas cannot hold up the canaries of the others."""
_MAX_LOOKS_PER_GUARD = 32
_MAX_SAMPLING = 16
_MAX_SAMPLING_PER_GUARD = 2
_SAMPLE_SECONDS = 30
"""For each of a sample's requests."""
_MAX_ADAPTER_CHECKS = 32
_MAX_ADAPTER_CHECKS_PER_GUARD = 4


@dataclass
class _MetricsRead:
    at: float = -math.inf


@dataclass
class _Watched:
    """One pool of a guard."""

    pool: Pool = field(default_factory=Pool)
    counts: metrics.Counts = field(default_factory=metrics.Counts)
    policy: Policy = Policy(name="")
    busy: set[str] = field(default_factory=set)
    """The groups that have a canary in flight. Each gets one at a time."""
    sampling: set[str] = field(default_factory=set)
    """Samples are taken alongside the canaries, which must never wait for one."""
    checking: set[str] = field(default_factory=set)
    """The groups on which an adapter is being checked, likewise alongside."""
    looking: set[Member] = field(default_factory=set)
    """Those whose counters are being read."""
    silent: set[Member] = field(default_factory=set)
    """Those that the log has called so."""
    is_scoring: bool = False
    """A group is having its first try at a spot check."""
    view: View | None = None
    is_paused: bool = False
    others: dict[Role, "_Watched"] = field(default_factory=dict)
    """In the pool that takes callers: the guard's pools of other roles. Its `view` is of them all."""

    @property
    def all(self) -> list["_Watched"]:
        return [self, *self.others.values()]

    def policy_for(self, member: Member) -> Policy:
        """The API key goes to no address that may have become another's."""
        is_stranger = member in self.pool.departed.values() and not self.pool.losses.has_its_address(member)
        return self.policy.model_copy(update={"api_key": None}) if is_stranger else self.policy

    def joined_view(self) -> View:
        return roles.joined(status.view(self.pool), {role: status.view(one.pool) for role, one in self.others.items()})


class Monitor(Collector):
    """The callbacks get the guard's name, must not block, and are called only while `run` runs."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.on_change: Callable[[str], None] = lambda guard: None
        self.on_event: Callable[[str, Event], None] = lambda guard, event: None
        self.on_restart: Callable[[str, Restart], None] = lambda guard, restart: None
        self._clock = clock
        self._guards: dict[str, _Watched] = {}
        self._caller_crashes = CallerCrashes()
        """One for all guards, since a request that falls back is reported under the guard that it was sent to."""
        self._running = False

    def watch(
        self,
        policy: Policy,
        health: Health,
        groups: Sequence[Group],
        saved: Json | None = None,
        *,
        attached: bool = False,
        paused: bool = False,
        pod_uids: Container[str] = (),
    ) -> View:
        """Adds or updates a guard. Of `policy`, only the name, mode, model, holders and API key are read.

        `saved` is taken for a guard that is new to us, and always while `run` is not running: an operator that is not
        the leader thereby follows the leader's decisions. While a guard is `paused`, its replicas are asked nothing. A
        group that is missing from `groups` keeps its standing for as long as it is among the `pod_uids`.
        """
        follows = saved is not None and (policy.name not in self._guards or not self._running)
        watched = self._guards.setdefault(policy.name, _Watched())
        canaries, stored = canaries_for(health, policy.model), as_object(as_object(saved).get(ROLES_KEY))
        for role in (one for one in Role if not one.takes_callers and one not in watched.others):
            if role in stored or any(group.role is role for group in groups):
                watched.others[role] = _Watched(counts=watched.counts)
        for key, one in [(None, watched), *watched.others.items()]:
            # An encode worker answers none of our questions, so it is asked none, and never waits at its gate.
            pool, one.policy, one.is_paused = one.pool, policy, paused or key is Role.ENCODE
            pool.attached, pool.speculates = attached, policy.model.speculates
            pool.spot_checks.model, pool.caller_crashes = policy.model, self._caller_crashes
            pool.adapters.follow(policy.model, policy.holders)
            if follows:
                pool.restore(_read(stored.get(key, {}) if key else saved, policy.name, canaries))
            pool.share_restarts(watched.pool)
            own = [group for group in groups if (group.role is key if key else group.role.takes_callers)]
            settings = health.model_copy(update={"spot_checks": None}) if key else health
            pool.configure(settings, policy.enforce and key is not Role.ENCODE, canaries, own, pod_uids)
            if follows:  # Whoever saved it has told of it.
                pool.events.clear()
        names = {ADAPTER, *(canary.name for canary in canaries)}
        watched.counts.canaries = Counter({key: n for key, n in watched.counts.canaries.items() if key[0] in names})
        watched.view = watched.joined_view()
        return watched.view

    def note_pods(self, guard: str, presences: Mapping[str, Presence]) -> None:
        """Of all that are in its namespace, by UID."""
        for watched in self._guards[guard].all:
            watched.pool.losses.follow(presences)

    def keep_only(self, guards: Iterable[str]) -> None:
        for name in self._guards.keys() - set(guards):
            del self._guards[name]

    def view(self, guard: str) -> View:
        return self._guards[guard].joined_view()

    def note(self, report: Report) -> None:
        """A report counts only where `run` runs, so it must reach the leader."""
        now, guards = self._clock(), self._guards if self._running else {}
        self._caller_crashes.note(report.fates, now)
        for outcome in report.outcomes:
            for watched in guards[outcome.guard].all if outcome.guard in guards else ():
                watched.pool.note_outcome(outcome, now)
        for traffic in report.traffic:
            pools = [watched.pool for watched in guards[traffic.guard].all] if traffic.guard in guards else []
            for pool in pools:
                pool.note_traffic(report.node, traffic, now)
            if pools and traffic.replica and not any(pool.serves_at(traffic.replica) for pool in pools):
                pools[0].departures.note_traffic(traffic, now)

    def collect(self) -> Iterator[Metric]:
        others = {name: [one.pool for one in watched.others.values()] for name, watched in self._guards.items()}
        return metrics.families({name: (one.pool, one.counts) for name, one in self._guards.items()}, others)

    @property
    def _pools(self) -> list[_Watched]:
        return [one for watched in self._guards.values() for one in watched.all]

    async def run(self) -> None:
        """Runs until cancelled, and may then be run again."""
        self._running = True
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    started = time.thread_time()
                    self._tick(tasks)
                    rest = (time.thread_time() - started) * _REST_PER_TICK
                    busy = any(watched.busy for watched in self._pools)
                    await asyncio.sleep(max(rest, _BUSY_TICK_SECONDS if busy else _TICK_SECONDS))
        finally:
            self._running = False
            for watched in self._pools:
                watched.busy.clear()
                watched.sampling.clear()
                watched.checking.clear()
                watched.is_scoring = False
                watched.looking.clear()
                watched.pool.departed.clear()

    def _tick(self, tasks: asyncio.TaskGroup) -> None:
        now = self._clock()
        for name, watched in list(self._guards.items()):
            self._publish(name, watched, [restart for one in watched.all for restart in one.pool.advance(now)])
        room = min(_MAX_STARTS_PER_TICK, _MAX_IN_FLIGHT - sum(len(one.busy) for one in self._pools))
        active = [watched for watched in self._pools if not watched.is_paused]
        waiting = [(watched, member) for watched in active for member in _waiting(watched, now)]
        for watched, member in sorted(waiting, key=lambda entry: entry[0].pool.canaries.next_due(entry[1])):
            if room > 0 and len(watched.busy) < _MAX_IN_FLIGHT_PER_GUARD:
                room -= 1
                watched.busy.add(member.group.uid)
                tasks.create_task(self._round(watched, member))
                is_first_on_port = watched.pool.on_its_port(member)[0] is member
                if is_first_on_port and now >= member.file(_MetricsRead).at + watched.pool.interval:
                    member.file(_MetricsRead).at = now
                    tasks.create_task(_read_metrics(watched, member))
        self._start_looks(tasks, active, now)
        self._start_samples(tasks, active, now)
        self._start_adapter_checks(tasks, active, now)
        for watched in (one for one in active if not one.is_scoring):
            if first := watched.pool.spot_checks.first_try_due(now):
                watched.is_scoring = watched.pool.has_news = True  # Status records a first try.
                tasks.create_task(self._try_scoring(watched, first))

    async def _try_scoring(self, watched: _Watched, member: Member) -> None:
        group, policy, ending = member.group, watched.policy, Ending.UNANSWERED
        model = policy.model.model_copy(update={"names": (group.model_name,)}) if group.model_name else policy.model
        try:
            for address in group.addresses[:1]:
                client = EngineClient(address, policy.access, scorer.TIMEOUT_SECONDS, scorer.USER_AGENT)
                sound = watched.pool.workers.ranks.get(address, ())
                ending = await try_scoring(client, model, watched.pool.spot_checks.max_prompt_tokens, sound)
        except Exception as bug:
            _log.error("A spot check failed with an error of ours.", extra={"fields": {"error": describe_bug(bug)}})
        watched.pool.note_first_scoring(group.uid, ending, self._clock())
        watched.is_scoring = False

    def _start_adapter_checks(self, tasks: asyncio.TaskGroup, active: list[_Watched], now: float) -> None:
        room = _MAX_ADAPTER_CHECKS - sum(len(one.checking) for one in self._pools)
        due = [(*check, watched) for watched in active for check in watched.pool.adapters.due(now)]
        for _, member, name, watched in sorted(due, key=lambda entry: entry[0]):
            uid, checking = member.group.uid, watched.checking
            if room > 0 and len(checking) < _MAX_ADAPTER_CHECKS_PER_GUARD and uid not in checking:
                room -= 1
                checking.add(uid)
                tasks.create_task(self._check_adapter(watched, member, name))

    async def _check_adapter(self, watched: _Watched, member: Member, name: str) -> None:
        pool, ask, sent_at = watched.pool, self._asker(watched, member).alone, self._clock()
        questions = adapter_questions(watched.policy.model, pool.canaries.model_chats)
        results = await comparisons.check_adapter(functools.partial(ask, adapter=name), ask, questions)
        pool.note_adapter(member.group.uid, name, results, sent_at, self._clock())
        watched.counts.canaries.update((ADAPTER, result.verdict) for result in results)
        watched.checking.discard(member.group.uid)

    def _start_samples(self, tasks: asyncio.TaskGroup, active: list[_Watched], now: float) -> None:
        room = _MAX_SAMPLING - sum(len(one.sampling) for one in self._pools)
        due = [(watched, member) for watched in active for member in watched.pool.due_samples(now)]
        for watched, member in sorted(due, key=lambda entry: entry[1].file(Sampling).due_at or 0):
            if (
                room > 0
                and len(watched.sampling) < _MAX_SAMPLING_PER_GUARD
                and member.group.uid not in watched.sampling
            ):
                room -= 1
                watched.sampling.add(member.group.uid)
                watched.pool.has_news = True  # Status records a first try.
                tasks.create_task(self._sample(watched, member))

    async def _sample(self, watched: _Watched, member: Member) -> None:
        """Of a group's first replica."""
        group, model, sent_at = member.group, watched.policy.model, self._clock()
        model = model.model_copy(update={"names": (group.model_name,)}) if group.model_name else model
        sample: samples.Sample | samples.Missing = samples.Missing.FOR_NOW
        try:
            for endpoint in group.endpoints[:1]:
                client = client_of(endpoint, watched.policy, _SAMPLE_SECONDS)
                sample = await samples.take(client, model, watched.pool.canaries.model_embeds)
        except Exception as bug:
            _log.error("A sample failed with an error of ours.", extra={"fields": {"error": describe_bug(bug)}})
        watched.pool.note_sample(group.uid, sample, sent_at, self._clock())
        watched.sampling.discard(group.uid)

    async def _round(self, watched: _Watched, member: Member) -> None:
        pool, uid = watched.pool, member.group.uid
        for _ in pool.canaries.due(member, self._clock()):
            canary = pool.canaries.most_urgent(member, self._clock())
            if canary and pool.members.get(uid) is member and member.group.addresses:
                run = await self._run_canary(watched, member, canary)
                if pool.canaries.takes_more_questions(member, run):
                    ask, questions = self._asker(watched, member).alone, tool_questions(canary.model)
                    pool.note_more_questions(uid, await comparisons.fails_with_tools(ask, questions), self._clock())
        watched.busy.discard(uid)

    async def _run_canary(self, watched: _Watched, member: Member, canary: Canary) -> CanaryRun:
        hangs, sent_at = watched.pool.hangs, self._clock()
        hangs.note_sent(member, canary, sent_at)
        asker = self._asker(watched, member)
        if canary.key == CACHE:
            result = await member.file(CachedPrompts).check(canary, asker.alone)
        else:
            result = await asker.with_partners(canary, self._other_role(watched, member))
        watched.pool.note_canary(member.group.uid, canary, result, sent_at, self._clock())
        watched.counts.canaries[canary.name, result.verdict] += 1
        return CanaryRun(canary, result, sent_at, self._clock())

    def _asker(self, watched: _Watched, member: Member) -> Asker:
        return Asker(watched.policy_for(member), watched.pool, member, self._clock)

    def _other_role(self, watched: _Watched, member: Member) -> list[Member]:
        """The decode workers for a prefill worker, and the reverse."""
        callers = self._guards.get(watched.policy.name, watched)
        if member.group.role is Role.PREFILL:
            return [one for one in callers.pool.serving if one.group.role in (Role.DECODE, Role.WHOLE)]
        prefill = callers.others.get(Role.PREFILL)
        return prefill.pool.serving if prefill and member.group.role is Role.DECODE else []

    def _start_looks(self, tasks: asyncio.TaskGroup, active: list[_Watched], now: float) -> None:
        """A group that keeps someone waiting is asked in other ways whether it works."""
        room = min(_MAX_STARTS_PER_TICK, _MAX_IN_FLIGHT - sum(len(one.looking) for one in self._pools))
        due = [(watched, member) for watched in active for member in watched.pool.hangs.due_looks(now)]
        for watched, member in sorted(due, key=lambda entry: entry[1].file(Inactivity).looked_at):
            is_under_way = not watched.looking.isdisjoint(watched.pool.on_its_port(member))
            if room > 0 and len(watched.looking) < _MAX_LOOKS_PER_GUARD and not is_under_way:
                room -= 1
                watched.looking.add(member)
                for rank in watched.pool.on_its_port(member):
                    rank.file(Inactivity).looked_at = now
                tasks.create_task(self._look(watched, member))
        for watched in active:
            for member, canary in watched.pool.hangs.take_canaries_alongside():
                tasks.create_task(self._run_canary(watched, member, canary))
            for member, canary in watched.pool.departures.take_due_canaries(now):
                tasks.create_task(self._ask_departed(watched, member, canary))

    async def _ask_departed(self, watched: _Watched, member: Member, canary: Canary) -> None:
        sent_at, result = self._clock(), await self._asker(watched, member).alone(canary)
        watched.pool.departures.note_answer(member, CanaryRun(canary, result, sent_at, self._clock()))

    async def _look(self, watched: _Watched, member: Member) -> None:
        try:
            await look(watched.policy_for(member), watched.pool, member, self._clock)
        finally:
            watched.looking.discard(member)

    def _publish(self, name: str, watched: _Watched, restarts: list[Restart]) -> None:
        events, has_news = list[Event](), False
        for pool in (one.pool for one in watched.all):
            events, has_news = events + pool.events, has_news or pool.has_news
            pool.events, pool.has_news = [], False
        if events or has_news:
            for one in watched.all:
                _log_silences(name, one)
            before, watched.view = watched.view, watched.joined_view()
            if watched.view != before:
                self.on_change(name)
        for event in events:
            watched.counts.events[event.reason] += 1
            fields = {"guard": name, "reason": event.reason, "group": event.group.name if event.group else None}
            level = logging.WARNING if event.type == "Warning" else logging.INFO
            _log.log(level, event.message, extra={"fields": fields})
            self.on_event(name, event)
        for restart in restarts:
            self.on_restart(name, restart)


def _log_silences(guard: str, watched: _Watched) -> None:
    """They make no Events, since every long prefill would. A silence that ends in a conviction is told of by that."""
    pool, before = watched.pool, watched.silent
    watched.silent = {member for member in pool.serving if member.standing.stage is Stage.SILENT}
    for member in before ^ watched.silent:
        title, extra = member.group.title, {"fields": {"guard": guard, "reason": "Silent", "group": member.group.name}}
        if member in watched.silent:
            effect = " It gets no new requests, and keeps those that it has." if pool.acts else ""
            _log.warning("%s shows no sign of work, but may only be busy.%s", title, effect, extra=extra)
        elif member.standing.stage is Stage.SERVING:
            _log.info("%s is no longer silent.", title, extra=extra)


def _waiting(watched: _Watched, now: float) -> list[Member]:
    pool = watched.pool
    return [
        member
        for member in pool.serving
        if member.group.uid not in watched.busy and pool.canaries.next_due(member) <= now
    ]


async def _read_metrics(watched: _Watched, member: Member) -> None:
    try:
        for address in member.group.addresses:
            client = EngineClient(address, watched.policy.access, LOOK_SECONDS, USER_AGENT)
            if page := await read_page(client, "/metrics"):
                watched.pool.note_metrics(member, address, page)
    except Exception as bug:
        _log.error("Reading metrics failed with an error of ours.", extra={"fields": {"error": describe_bug(bug)}})


def _read(saved: Json | None, guard: str, canaries: Sequence[Canary]) -> Saved:
    try:
        stored = Saved.model_validate(saved)
        is_current = "revisions" in stored.model_fields_set
        return stored if is_current else stored.rekeyed({canary.fingerprint: canary.key for canary in canaries})
    except ValidationError:
        _log.warning("The saved health cannot be read, so it starts afresh.", extra={"fields": {"guard": guard}})
        return Saved()
