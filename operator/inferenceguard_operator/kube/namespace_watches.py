"""Fills the cache when the operator has rights only in some namespaces.

kopf cannot do this. It does not tell us of a 403, so we would wait for ever for a namespace that was deleted.
"""

import asyncio
import logging
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from inferenceguard_operator.kube.api import Api
from inferenceguard_operator.kube.cache import Store
from inferenceguard_operator.kube.watch_loop import WatchLoop
from inferenceguard_operator.spec import crd

_log = logging.getLogger(__name__)


class NamespaceWatches:
    def __init__(
        self,
        api: Api,
        stores: Collection[Store[Any]],
        on_change: Callable[[Store[Any], str], None],
        namespaces: Collection[str],
        home: str,
    ) -> None:
        """`namespaces` includes `home`, the operator's own."""
        self._loops = [
            WatchLoop(api, store, namespace, home, partial(on_change, store, namespace))
            for store in stores
            for namespace in namespaces
        ]

    async def start(self) -> Collection[asyncio.Task[Any]]:
        """Returns tasks that run for ever."""
        return [asyncio.create_task(loop.run()) for loop in self._loops]

    async def filled(self) -> None:
        await asyncio.gather(*(loop.tried.wait() for loop in self._loops))
        if any(loop.absent for loop in self._loops):
            _log.warning("Waiting for the CRD %s.", crd.NAME)
        await asyncio.gather(*(loop.known.wait() for loop in self._loops))

    async def sweep(self) -> None:
        """There is nothing to do, since a watch that breaks is followed by a listing."""
