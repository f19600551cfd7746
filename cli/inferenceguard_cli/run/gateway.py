"""One guard in front of some upstreams, kept in step with its file and with what the engines say."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import AsyncIterator, Iterator
from typing import IO

from prometheus_client import generate_latest

from inferenceguard_cli import upstreams as network
from inferenceguard_cli.run.dataplane import DataPlane
from inferenceguard_cli.run.sources import Options, gaps, local_guard
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.processor.tasks import cancel_and_wait
from inferenceguard_filters.programs import ports
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_filters.telemetry.logs import describe_bug
from inferenceguard_operator.discovery import Discovered, discover_model
from inferenceguard_operator.health import Group, Monitor, View
from inferenceguard_operator.plan import Plan, plan_for
from inferenceguard_operator.spec import Guard, files

_log = logging.getLogger(__name__)

_FILE_POLL_SECONDS = 0.25
_REFRESH_SECONDS = 15
_DOWN_POLL_SECONDS = 0.5


class Gateway:
    def __init__(self, options: Options, plane: DataPlane, guard: Guard) -> None:
        self.plane = plane
        self._options, self._guard = options, guard
        self._replicas: dict[Address, str] = {}
        self._down: set[Address] = set()
        """The upstreams that refuse connections. They get no traffic, like pods that are not ready."""
        self._discovered = Discovered()
        self._plan: Plan | None = None
        self._tried: dict[tuple[str | None, str | None], str | None] = {}
        """By tokenizer and template: why they did not load, or None if they did."""
        self._refused = False
        """Whether a change has failed since the last reload. If so, even an unchanged guard is reloaded."""
        self._said: set[str] = set()
        self._applying = asyncio.Lock()
        self._health_changed = asyncio.Event()
        self._monitor = Monitor()
        self._monitor.on_change = lambda _: self._health_changed.set()
        plane.trace_collector = options.trace_collector
        plane.on_report = self._monitor.note

    @classmethod
    @contextlib.asynccontextmanager
    async def started(cls, options: Options, log: IO[bytes] | None = None) -> AsyncIterator["Gateway"]:
        """Yields once it is listening and ready to judge."""
        guard = local_guard(options, files.read_bytes(options.file) if options.file else None)
        with ports.reserve(options.listen, "--listen") as port:
            await _require_an_upstream(options.upstreams)
            listen = Address(*port.getsockname()[:2])
            async with DataPlane.started(listen, log, options.workers) as plane:
                gateway = cls(options, plane, guard)
                await gateway._look_at_upstreams()
                plan = await gateway._checked_plan(guard)
                gateway._watch(guard, plan)
                gateway._plan = gateway._routed(plan, gateway._monitor.view(guard.key))
                await plane.open(gateway._plan)
                yield gateway

    @property
    def policy(self) -> Policy:
        assert self._plan
        return self._plan.policy

    @property
    def health(self) -> View:
        return self._monitor.view(self.policy.name)

    async def scrape(self) -> bytes:
        return await self.plane.scrape() + generate_latest(self._monitor)

    async def serve(self) -> None:
        """Runs until cancelled. Raises if Envoy dies and no other can be started."""
        keepers = (self.plane.keep_envoy_running(), self.plane.keep_processors_running())
        jobs = (*keepers, self._follow_sources(), self._monitor.run(), self._follow_health(), self._await_returns())
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        finally:
            await cancel_and_wait(tasks)

    async def _follow_sources(self) -> None:
        """Applies each edit of the file, and now and then what the engines say."""
        content: bytes | None = None
        handled = content
        refreshed = time.monotonic()
        while True:
            await asyncio.sleep(_FILE_POLL_SECONDS)
            with self._keeping_the_last_good_guard():
                before, content = content, None
                content = files.read_bytes(self._options.file) if self._options.file else None
                # An editor may be halfway through saving, so a change counts once it has been read twice.
                if content == before and content != handled:
                    handled = content
                    await self._reload(local_guard(self._options, content))
            if content is None:
                handled = None  # A file that was missing is reloaded when it is back.
            if time.monotonic() - refreshed > _REFRESH_SECONDS:
                with self._keeping_the_last_good_guard():
                    await self._look_at_upstreams()
                    await self._apply(self._guard)
                refreshed = time.monotonic()

    async def _follow_health(self) -> None:
        while await self._health_changed.wait():
            self._health_changed.clear()
            with self._keeping_the_last_good_guard():
                async with self._applying:
                    await self._apply_health()

    async def _await_returns(self) -> None:
        while True:
            await asyncio.sleep(_DOWN_POLL_SECONDS)
            down = tuple(self._down)
            for upstream, (_, problem) in zip(down, await _probe_all(down), strict=True):
                if not problem:
                    self._down.discard(upstream)
                    self._health_changed.set()

    @contextlib.contextmanager
    def _keeping_the_last_good_guard(self) -> Iterator[None]:
        """No change that fails may end the gateway, even if it fails in a way that we did not foresee."""
        try:
            yield
        except Exception as error:
            cause = error if isinstance(error, UserError) else f"A change failed with {describe_bug(error)}."
            self._refused = True
            self._warn_once(f"{cause} (The last good guard stays in force.)")

    async def _reload(self, guard: Guard) -> None:
        if guard != self._guard or self._refused:
            self._tried = {source: problem for source, problem in self._tried.items() if problem is None}
            self._said.clear()
            await self._apply(guard)
            self._refused = False
            _log.info("Reloaded %s.", self._options.file)

    async def _apply(self, guard: Guard) -> None:
        """The health settings change last, when nothing can refuse the guard any more: they may release a replica."""
        async with self._applying:
            plan = await self._checked_plan(guard)
            await self.plane.apply(routed := self._routed(plan, self.health))
            self._guard, self._plan = guard, routed
            self._watch(guard, plan)
            await self._apply_health()

    async def _apply_health(self) -> None:
        assert self._plan
        if (plan := self._routed(self._plan, self.health)) != self._plan:
            await self.plane.apply(plan)
            self._plan = plan

    def _routed(self, plan: Plan, health: View) -> Plan:
        """Every host is served, by the replicas that are in rotation. If all of those are down, all are tried."""
        down = {self._replicas[upstream] for upstream in self._down}
        up = tuple(replica for replica in health.replicas if replica not in down)
        policy = health.applied_to(plan.policy).model_copy(update={"replicas": up or health.replicas})
        return dataclasses.replace(plan, policy=policy, hostnames=())

    def _watch(self, guard: Guard, plan: Plan) -> None:
        """Each upstream is a group of one."""
        self._monitor.watch(plan.policy, guard.spec.health, [Group.at(one) for one in plan.policy.replicas])
        self._monitor.keep_only([plan.policy.name])

    async def _look_at_upstreams(self) -> None:
        upstreams = self._options.upstreams
        for upstream, (address, problem) in zip(upstreams, await _probe_all(upstreams), strict=True):
            if problem:
                self._warn_once(f"Cannot reach http://{upstream}: {problem}.")
            if problem == network.REFUSED:  # A timeout may only mean that it is busy.
                self._down.add(upstream)
            if address and (not problem or upstream not in self._replicas):
                self._replicas[upstream] = str(address)
        replicas = list(self._replicas.values())
        self._discovered = await discover_model(replicas, self._options.api_key, self._discovered)

    async def _checked_plan(self, guard: Guard) -> Plan:
        """A tokenizer that the user named must load. One that the engine named may be a folder that only it has."""
        learned, replicas = self._discovered.model, list(self._replicas.values())
        plan = plan_for(guard, learned, replicas, self._options.api_key)
        if problem := await self._tokenizer_problem(plan.policy):
            if guard.spec.model.tokenizer or guard.spec.model.chat_template:
                raise UserError(problem)
            self._warn_once(problem)
            plan = plan_for(guard, learned.model_copy(update={"tokenizer": None}), replicas, self._options.api_key)
        for gap in (*self._discovered.notes, *gaps(guard, plan.policy, self._discovered)):
            self._warn_once(gap)
        return dataclasses.replace(plan, holders=self._discovered.holders)

    async def _tokenizer_problem(self, policy: Policy) -> str | None:
        source = (policy.model.tokenizer, policy.model.chat_template)
        if source not in self._tried:
            state = await self.plane.try_out(policy)
            failed = {known: problem for known, problem in self._tried.items() if problem}
            live = {(self.policy.model.tokenizer, self.policy.model.chat_template): None} if self._plan else {}
            self._tried = failed | live | {source: state.message if state.reason == "TokenizerFailed" else None}
        return self._tried[source]

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            _log.warning(message)


async def _probe_all(upstreams: tuple[Address, ...]) -> list[tuple[Address | None, str | None]]:
    return await asyncio.gather(*map(network.probe, upstreams))


async def _require_an_upstream(upstreams: tuple[Address, ...]) -> None:
    problems = [problem for _, problem in await _probe_all(upstreams)]
    if all(problems):
        causes = "; ".join(f"http://{upstream}: {why}" for upstream, why in zip(upstreams, problems, strict=True))
        raise UserError(f"Cannot reach {causes}. Start the model server, or correct --upstream.")
