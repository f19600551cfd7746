"""Fills the cache when the operator has rights only in some namespaces.

kopf cannot do this. A 403 stops it, so a tenant that deleted its namespace would stop the operator for everyone.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Collection
from typing import Any

from inferenceguard_operator.kube.api import Api, ApiError
from inferenceguard_operator.kube.cache import Store
from inferenceguard_operator.kube.listings import PAUSE_SECONDS, Place, ShutOutError, changes, listing

_log = logging.getLogger(__name__)

_RETRY_SECONDS = 3
_SHUT_OUT_SECONDS = 10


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
        self._api, self._on_change, self._home = api, on_change, home
        self._listed = {(store, namespace): asyncio.Event() for store in stores for namespace in namespaces}

    async def start(self) -> Collection[asyncio.Task[Any]]:
        """Returns tasks that run for ever."""
        return [asyncio.create_task(self._follow(*key)) for key in self._listed]

    async def filled(self) -> None:
        await asyncio.gather(*(event.wait() for event in self._listed.values()))

    async def sweep(self) -> None:
        """There is nothing to do, since a watch that breaks is followed by a listing."""

    async def _follow(self, store: Store[Any], namespace: str) -> None:
        place, was_shut_out = Place(store.api_version, store.plural, namespace, store.labels), False
        while True:
            try:
                version = await self._list(store, namespace, place)
            except ShutOutError as error:
                if not was_shut_out:
                    _log.warning("Ignoring the %s. Upgrade the chart to restore its Role: %s", place, error)
                # A Pod's address that is no longer followed may become another tenant's.
                self._keep_only(store, namespace, (), math.inf)
                was_shut_out, pause = True, float(_SHUT_OUT_SECONDS)
            except ApiError as error:
                _log.warning("Cannot list %s: %s", place, error)
                pause = _RETRY_SECONDS
            else:
                with contextlib.suppress(ApiError):  # The next listing shows whether it matters.
                    async for deleted, body in changes(self._api, place, version):
                        if store.apply(body, deleted=deleted):
                            self._on_change(store, namespace)
                        if deleted:  # One watch brings its events in order, so no late one need be guarded against.
                            store.forget(body["metadata"]["uid"])
                was_shut_out, pause = False, PAUSE_SECONDS
            await asyncio.sleep(pause)

    async def _list(self, store: Store[Any], namespace: str, place: Place) -> str:
        uids, version = set[str](), ""
        async for page in listing(self._api, place, self._home):
            version = page["metadata"]["resourceVersion"]
            for body in page.get("items") or ():
                uids.add(body["metadata"]["uid"])
                if store.apply(body):
                    self._on_change(store, namespace)
        self._keep_only(store, namespace, uids, int(version))
        return version

    def _keep_only(self, store: Store[Any], namespace: str, uids: Collection[str], version: float) -> None:
        if store.keep_only(uids, version, within=namespace):
            self._on_change(store, namespace)
        self._listed[store, namespace].set()
