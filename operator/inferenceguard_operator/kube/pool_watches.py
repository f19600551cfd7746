"""Follows InferencePools. Most clusters have no such kind, and it may be installed at any time."""

import asyncio
import contextlib
from collections.abc import Callable

from inferenceguard_operator.kube.api import Api
from inferenceguard_operator.kube.cache import Cache
from inferenceguard_operator.kube.watch_loop import WatchLoop
from inferenceguard_operator.model import pools
from inferenceguard_operator.settings import Settings

_NO_CRD = f"the cluster has no CRD for {pools.API_VERSION}"
_IDLE_RETRY_SECONDS = 60
_POLL_SECONDS = 0.1
_MAX_WAIT_SECONDS = 30


class PoolWatches:
    def __init__(self, api: Api, cache: Cache, settings: Settings, on_change: Callable[[], None]) -> None:
        self.needed = asyncio.Event()
        """The caller sets it while any guard names a pool. Otherwise a missing CRD is seldom looked for."""
        self._cache, self._on_change = cache, on_change
        self._loops = {
            namespace: WatchLoop(api, cache.pools, namespace, settings.namespace, self._changed)
            for namespace in settings.watched_namespaces or [None]
        }

    async def run(self) -> None:
        """Runs for ever."""
        await asyncio.gather(*(loop.run(self._until_needed) for loop in self._loops.values()))

    async def filled(self) -> None:
        """A guard whose pool is not yet known would be published with no replicas, so a failed listing is waited out.

        The wait is bounded, since a right that we lack must not stop every other guard.
        """
        self.needed.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MAX_WAIT_SECONDS):
                while not all(loop.known.is_set() or loop.absent for loop in self._loops.values()):
                    await asyncio.sleep(_POLL_SECONDS)

    async def _until_needed(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.needed.wait(), _IDLE_RETRY_SECONDS)

    def _changed(self) -> None:
        problems = {space: _NO_CRD if loop.absent else loop.problem for space, loop in self._loops.items()}
        self._cache.pool_problems = {namespace: problem for namespace, problem in problems.items() if problem}
        if self.needed.is_set():
            self._on_change()
