"""Asks each guard's replicas what they serve: when they change, and now and then. Only the leader does."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from inferenceguard_filters.telemetry import logs
from inferenceguard_operator.discovery import Discovered, discover_model
from inferenceguard_operator.model.guarded import Guarded
from inferenceguard_operator.model.learned import Learned, service_of

_log = logging.getLogger(__name__)

_REFRESH_SECONDS = 60
_REFRESHES_PER_SECOND = 10
"""How many replicas are asked again each second. A large fleet is asked less often, since its answers seldom change."""
_RETRY_SECONDS = 5
_MAX_QUICK_RETRIES = 6
_MAX_GUARDS_AT_ONCE = 16


@dataclass
class _Visit:
    subject: object
    """What was asked last time. When it changes, the visit is due at once."""
    found: Discovered | None = None
    due: float = 0
    failures: int = 0
    task: asyncio.Task[None] | None = None


async def ask_replicas(guarded: Guarded, before: Discovered | None) -> Discovered:
    pods = {replica.address: replica.pod.spec for replica in guarded.probed}
    return await discover_model(list(pods), guarded.plan.policy.api_key if guarded.plan else None, before, pods=pods)


class DiscoveryLoop:
    def __init__(
        self,
        ask: Callable[[Guarded, Discovered | None], Awaitable[Discovered]] = ask_replicas,
        refresh_seconds: float = _REFRESH_SECONDS,
    ) -> None:
        self.learned: dict[str, Learned] = {}
        self.on_change: Callable[[], None] = lambda: None
        self._ask = ask
        self._refresh_seconds = self._min_refresh_seconds = refresh_seconds
        self._visits: dict[str, _Visit] = {}
        # A first visit has a queue of its own, so a new guard does not wait behind other guards' slow engines.
        self._first, self._again = asyncio.Semaphore(_MAX_GUARDS_AT_ONCE), asyncio.Semaphore(_MAX_GUARDS_AT_ONCE)

    def follow(self, guards: Sequence[Guarded]) -> list[asyncio.Task[None]]:
        """Starts the visits that are due, and forgets guards that are not given. Returns the visits to new guards."""
        new = {guarded.resource.uid for guarded in guards if guarded.learned is None} - self._visits.keys()
        uids = {guarded.resource.uid for guarded in guards}
        replicas = sum(len(guarded.probed) for guarded in guards)
        self._refresh_seconds = max(self._min_refresh_seconds, replicas / _REFRESHES_PER_SECOND)
        self.learned = {uid: learned for uid, learned in self.learned.items() if uid in uids}
        for uid in self._visits.keys() - uids:
            if task := self._visits.pop(uid).task:
                task.cancel()
        for guarded in guards:
            if guarded.plan and guarded.resource.guard and guarded.probed:
                self._consider(guarded, service_of(guarded.resource.guard), guarded.plan.policy.api_key)
        return [task for uid in new & self._visits.keys() if (task := self._visits[uid].task)]

    async def finish_first_visits(self) -> None:
        if tasks := [visit.task for uid, visit in self._visits.items() if visit.task and uid not in self.learned]:
            await asyncio.wait(tasks)

    def _consider(self, guarded: Guarded, service: str, api_key: str | None) -> None:
        subject = (service, api_key, [(one.address, one.pod.uid, one.revision) for one in guarded.probed])
        visit = self._visits.setdefault(guarded.resource.uid, _Visit(None))
        if visit.task is None and (visit.subject != subject or asyncio.get_running_loop().time() > visit.due):
            visit.subject = subject
            visit.task = asyncio.create_task(self._visit(visit, guarded, service))

    async def _visit(self, visit: _Visit, guarded: Guarded, service: str) -> None:
        known, before = guarded.learned, None
        if known:
            replicas = visit.found.replicas if visit.found else {}
            before = Discovered(known.model, known.unauthorized, known.notes, replicas)
        try:
            async with self._again if known else self._first:
                found = visit.found = await self._ask(guarded, before)
            visit.failures = 0 if found.model.names else visit.failures + 1
            learned = Learned(service, found.model, found.unauthorized, found.notes, found.holders)
            self.learned[guarded.resource.uid] = learned
            if learned != known:
                self.on_change()
        except Exception as bug:
            _log.error("Discovery failed for %s: %s", guarded.resource.key, logs.describe_bug(bug))
        pause = _RETRY_SECONDS if 0 < visit.failures <= _MAX_QUICK_RETRIES else self._refresh_seconds
        visit.task, visit.due = None, asyncio.get_running_loop().time() + pause * random.uniform(0.75, 1.25)
