"""Asks each guard's replicas what they serve: when they change, and now and then. Only the leader does."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.telemetry import logs
from inferenceguard_operator.controller.asking import ask_replicas, offers_of, untrusted_of, waiting_of
from inferenceguard_operator.discovery import Discovered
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
    asked: Guarded | None = None
    """The guard as it was when that was found."""
    service: str = ""
    waiting: frozenset[str] = frozenset()
    due: float = 0
    failures: int = 0
    task: asyncio.Task[None] | None = None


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
                self._consider(guarded, service_of(guarded.resource.guard), guarded.plan.policy.access)
        return [task for uid in new & self._visits.keys() if (task := self._visits[uid].task)]

    async def finish_first_visits(self) -> None:
        if tasks := [visit.task for uid, visit in self._visits.items() if visit.task and uid not in self.learned]:
            await asyncio.wait(tasks)

    def _consider(self, guarded: Guarded, service: str, access: Access) -> None:
        subject = (service, access, [(one.address, one.pod.uid, one.revision) for one in guarded.probed])
        visit = self._visits.setdefault(guarded.resource.uid, _Visit(None))
        before, visit.waiting = visit.waiting, waiting_of(guarded)
        # A Pod is Ready a moment after its gate opens, and by then the model must fit it.
        if visit.found and visit.asked and visit.waiting != before and visit.service == service:
            self._learn(visit, visit.asked, visit.found.without(visit.waiting))
        if visit.task is None and (visit.subject != subject or asyncio.get_running_loop().time() > visit.due):
            visit.subject = subject
            visit.task = asyncio.create_task(self._visit(visit, guarded, service))

    async def _visit(self, visit: _Visit, guarded: Guarded, service: str) -> None:
        known, before = guarded.learned, None
        # A new Pod may get the address of an old one.
        same = _places(guarded) & _places(visit.asked) if visit.asked else set()
        if known:
            replicas = visit.found.replicas if visit.found else {}
            replicas = {address: replicas[address] for address, _ in same if address in replicas}
            before = Discovered(known.model, known.unauthorized, known.notes, replicas, apis=known.apis)
        try:
            async with self._again if known else self._first:
                found = await self._ask(guarded, before)
            # The gate may be waiting for an adapter to be loaded.
            may_be_loading = visit.waiting or (found.holders and any(one.is_gated for one in guarded.probed))
            is_settled = found.model.names and not (may_be_loading or found.untrusted)
            visit.failures = 0 if is_settled else visit.failures + 1 if _places(guarded) == same else 1
            visit.service = service
            self._learn(visit, guarded, found if visit.waiting == waiting_of(guarded) else found.without(visit.waiting))
        except Exception as bug:
            _log.error("Discovery failed for %s: %s", guarded.resource.key, logs.describe_bug(bug))
        pause = _RETRY_SECONDS if 0 < visit.failures <= _MAX_QUICK_RETRIES else self._refresh_seconds
        visit.task, visit.due = None, asyncio.get_running_loop().time() + pause * random.uniform(0.75, 1.25)

    def _learn(self, visit: _Visit, asked: Guarded, found: Discovered) -> None:
        visit.asked, visit.found = asked, found
        known, offers = self.learned.get(asked.resource.uid), offers_of(asked, found)
        untrusted = untrusted_of(asked, found)
        learned = Learned(
            visit.service, found.model, found.unauthorized, found.notes, found.holders, offers, found.apis, untrusted
        )
        self.learned[asked.resource.uid] = learned
        if learned != known:
            self.on_change()


def _places(guarded: Guarded) -> set[tuple[str, str]]:
    return {(replica.address, replica.pod.uid) for replica in guarded.probed}
