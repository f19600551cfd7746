"""One guard in front of some upstreams, kept in step with its file and with what the engines say."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import AsyncIterator
from typing import IO

import aiohttp
from prometheus_client import generate_latest

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_operator.addresses import Address
from inferenceguard_operator.discovery import Discovered, discover
from inferenceguard_operator.health import Group, Monitor, View
from inferenceguard_operator.local import network
from inferenceguard_operator.local.dataplane import DataPlane
from inferenceguard_operator.local.sources import Options, gaps, local_guard
from inferenceguard_operator.plan import Plan, plan_for
from inferenceguard_operator.problems import UserError
from inferenceguard_operator.spec import Guard, files

_log = logging.getLogger(__name__)

_FILE_POLL_SECONDS = 0.25
_REFRESH_SECONDS = 15


class Gateway:
    def __init__(self, options: Options, plane: DataPlane, session: aiohttp.ClientSession, guard: Guard) -> None:
        self.plane = plane
        self._options, self._session, self._guard = options, session, guard
        self._replicas: dict[Address, str] = {}
        self._discovered = Discovered()
        self._plan: Plan | None = None
        self._tried: dict[tuple[str | None, str | None], str | None] = {}
        self._refused_file = False
        self._said: set[str] = set()
        self._applying = asyncio.Lock()
        self._health_changed = asyncio.Event()
        self._monitor = Monitor()
        self._monitor.on_change = lambda _: self._health_changed.set()
        plane.on_outcomes = self._monitor.note

    @classmethod
    @contextlib.asynccontextmanager
    async def started(cls, options: Options, log: IO[bytes] | None = None) -> AsyncIterator["Gateway"]:
        """Yields once it is listening and ready to judge."""
        guard = local_guard(options, files.read_bytes(options.file) if options.file else None)
        with network.reserve(options.listen, "--listen") as port:
            await _require_an_upstream(options.upstreams)
            listen = Address(*port.getsockname()[:2])
            async with aiohttp.ClientSession() as session, DataPlane.started(listen, log, options.workers) as plane:
                gateway = cls(options, plane, session, guard)
                await gateway._look_at_upstreams()
                gateway._plan = gateway._watched(guard, await gateway._checked_plan(guard))
                await plane.open(gateway._plan, port.close)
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
        """Runs until cancelled. Raises if Envoy stops."""
        jobs = (self.plane.supervise(), self._follow(), self._monitor.run(), self._follow_health())
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _follow(self) -> None:
        seen: bytes | None = None
        handled = seen
        refreshed = time.monotonic()
        while True:
            await asyncio.sleep(_FILE_POLL_SECONDS)
            before, seen = seen, None
            try:
                seen = files.read_bytes(self._options.file) if self._options.file else None
                # An editor may be halfway through saving, so a change counts once it has been read twice.
                if seen == before and seen != handled:
                    handled = seen
                    await self._reload(local_guard(self._options, seen))
            except UserError as error:
                handled, self._refused_file = seen, True
                self._warn_once(f"{error} (The last good guard stays in force.)")
            if time.monotonic() - refreshed > _REFRESH_SECONDS:
                await self._refresh()
                refreshed = time.monotonic()

    async def _follow_health(self) -> None:
        while await self._health_changed.wait():
            self._health_changed.clear()
            async with self._applying:
                assert self._plan
                plan = dataclasses.replace(self._plan, policy=self.health.applied_to(self.policy))
                if plan != self._plan:
                    await self.plane.apply(plan)
                    self._plan = plan

    async def _reload(self, guard: Guard) -> None:
        if guard != self._guard or self._refused_file:
            self._tried = {source: problem for source, problem in self._tried.items() if problem is None}
            self._said.clear()
            await self._apply(guard)
            self._refused_file = False
            _log.info("Reloaded %s.", self._options.file)

    async def _refresh(self) -> None:
        await self._look_at_upstreams()
        try:
            await self._apply(self._guard)
        except UserError as error:
            self._warn_once(str(error))

    async def _apply(self, guard: Guard) -> None:
        async with self._applying:
            plan = self._watched(guard, await self._checked_plan(guard))
            await self.plane.apply(plan)
            self._guard, self._plan = guard, plan
            self._monitor.keep_only([plan.policy.name])

    def _watched(self, guard: Guard, plan: Plan) -> Plan:
        """Each upstream is a group of one, and every host is served."""
        view = self._monitor.watch(plan.policy, guard.spec.health, [Group.at(one) for one in plan.policy.replicas])
        return dataclasses.replace(plan, policy=view.applied_to(plan.policy), hostnames=())

    async def _look_at_upstreams(self) -> None:
        upstreams = self._options.upstreams
        for upstream, (address, problem) in zip(upstreams, await _probe_all(upstreams), strict=True):
            if problem:
                self._warn_once(f"Cannot reach http://{upstream}: {problem}.")
            if address and (not problem or upstream not in self._replicas):
                self._replicas[upstream] = str(address)
        replicas = list(self._replicas.values())
        self._discovered = await discover(self._session, replicas, self._options.api_key, self._discovered)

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
        return plan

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
