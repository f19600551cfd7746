"""Asks each guard's replicas what they serve: when they change, and now and then. Only the leader does."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import aiohttp

from inferenceguard_filters.processor import logs
from inferenceguard_operator.discovery import discover
from inferenceguard_operator.kube.learned import Learned, service_of
from inferenceguard_operator.kube.model import Guarded

_log = logging.getLogger(__name__)

_REFRESH_SECONDS = 60
_REFRESHES_PER_SECOND = 10
"""Of replicas. A large fleet is asked less often: what a running engine serves seldom changes."""
_RETRY_SECONDS = 5
_MAX_QUICK_RETRIES = 6
_MAX_GUARDS_AT_ONCE = 16


@dataclass
class _Visit:
    subject: object
    due: float = 0
    failures: int = 0
    task: asyncio.Task[None] | None = None


class Scout:
    def __init__(self, session: aiohttp.ClientSession, on_change: Callable[[], None]) -> None:
        self.learned: dict[str, Learned] = {}
        self._session, self._on_change = session, on_change
        self._refresh_seconds: float = _REFRESH_SECONDS
        self._visits: dict[str, _Visit] = {}
        # A first visit has a queue of its own, so a new guard does not wait behind other guards' slow engines.
        self._first, self._again = asyncio.Semaphore(_MAX_GUARDS_AT_ONCE), asyncio.Semaphore(_MAX_GUARDS_AT_ONCE)

    def follow(self, model: Sequence[Guarded]) -> list[asyncio.Task[None]]:
        """Starts the visits that are due, and forgets guards that are not in the model. Returns new guards' visits."""
        new = {guarded.resource.uid for guarded in model if guarded.learned is None} - self._visits.keys()
        uids = {guarded.resource.uid for guarded in model}
        replicas = sum(len(guarded.replicas) for guarded in model)
        self._refresh_seconds = max(_REFRESH_SECONDS, replicas / _REFRESHES_PER_SECOND)
        self.learned = {uid: learned for uid, learned in self.learned.items() if uid in uids}
        for uid in self._visits.keys() - uids:
            if task := self._visits.pop(uid).task:
                task.cancel()
        for guarded in model:
            if guarded.plan and guarded.resource.guard and guarded.replicas:
                self._consider(guarded, service_of(guarded.resource.guard), guarded.plan.policy.api_key)
        return [task for uid in new & self._visits.keys() if (task := self._visits[uid].task)]

    def _consider(self, guarded: Guarded, service: str, api_key: str | None) -> None:
        subject = (service, api_key, [(replica.address, replica.pod.uid) for replica in guarded.replicas])
        visit = self._visits.setdefault(guarded.resource.uid, _Visit(None))
        if visit.task is None and (visit.subject != subject or time.monotonic() > visit.due):
            visit.subject = subject
            visit.task = asyncio.create_task(self._visit(visit, guarded, service, api_key))

    async def _visit(self, visit: _Visit, guarded: Guarded, service: str, api_key: str | None) -> None:
        before = guarded.learned.discovered if guarded.learned else None
        try:
            async with self._again if before else self._first:
                pods = {replica.address: replica.pod.spec for replica in guarded.replicas}
                found = await discover(self._session, list(pods), api_key, before, pods=pods)
            visit.failures = 0 if found.model.names else visit.failures + 1
            self.learned[guarded.resource.uid] = Learned(service, found)
            if found != before:
                self._on_change()
        except Exception as bug:
            _log.error("Discovery failed for %s: %s", guarded.resource.key, logs.describe_bug(bug))
        pause = _RETRY_SECONDS if 0 < visit.failures <= _MAX_QUICK_RETRIES else self._refresh_seconds
        visit.task, visit.due = None, time.monotonic() + pause * random.uniform(0.75, 1.25)
