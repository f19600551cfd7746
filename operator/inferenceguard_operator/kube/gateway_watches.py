"""Follows the kinds that other gateways bring. Their CRDs may come and go, and we may have no right to list them."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.attach import CREATED, WATCHED, Kind
from inferenceguard_operator.attach.base import is_ours
from inferenceguard_operator.attach.cluster import GATEWAY_CLASS, HTTP_ROUTE
from inferenceguard_operator.attach.envoy_gateway import CLIENT_POLICY
from inferenceguard_operator.kube.api import Api
from inferenceguard_operator.kube.cache import Store
from inferenceguard_operator.kube.watch_loop import RETRY_SECONDS, WatchLoop
from inferenceguard_operator.model.attaching import Gateways
from inferenceguard_operator.settings import Settings

_IDLE_RETRY_SECONDS = 60
_METADATA = ("name", "namespace", "uid", "labels", "creationTimestamp")


class GatewayWatches:
    def __init__(self, api: Api, settings: Settings, on_change: Callable[[], None]) -> None:
        self.needed = asyncio.Event()
        """The caller sets it while any guard is attached. Otherwise changes are reported only while objects of ours
        are left, and missing CRDs are seldom looked for."""
        self._home, self._on_change = settings.namespace, on_change
        self._stores = {kind: Store(kind.api_version, kind.plural, partial(self._read, kind)) for kind in WATCHED}
        self._loops = {
            (kind, namespace): WatchLoop(api, store, namespace, self._home, self._changed)
            for kind, store in self._stores.items()
            for namespace in (kind is not GATEWAY_CLASS and settings.attach_namespaces) or [None]
        }
        self._seen: Gateways | None = None
        self._may_hold_ours = False

    def seen(self) -> Gateways:
        """The same value until something changes. After a failed listing, it keeps what was seen before."""
        if self._seen is None:
            self._seen = Gateways(
                [thing for store in self._stores.values() for _, _, thing in store.index().items()],
                {kind: loop.problem for (kind, _), loop in self._loops.items() if loop.problem},
                frozenset(kind for (kind, _), loop in self._loops.items() if loop.absent),
            )
            self._may_hold_ours = any(map(is_ours, self._seen.objects))
        return self._seen

    async def run(self) -> None:
        """Runs for ever."""
        await asyncio.gather(*(loop.run(partial(self._until_wanted, *key)) for key, loop in self._loops.items()))

    async def tried(self) -> None:
        """Returns once each first listing has succeeded or failed."""
        await asyncio.gather(*(loop.tried.wait() for loop in self._loops.values()))

    async def _until_wanted(self, kind: Kind, namespace: str | None) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.needed.wait(), _IDLE_RETRY_SECONDS)
        at_home = self._loops.get((kind, self._home))
        while namespace != self._home and at_home and at_home.absent:  # One namespace looks for the CRD for all.
            await asyncio.sleep(RETRY_SECONDS)

    def _read(self, kind: Kind, body: Json, _before: Json | None) -> Json:
        self._may_hold_ours |= is_ours(body)
        return _kept(kind, body)

    def _changed(self) -> None:
        self._seen = None
        if self.needed.is_set() or self._may_hold_ours:
            self._on_change()


def _kept(kind: Kind, body: Json) -> Json:
    """Only what is read, so that other changes, such as those to a Gateway's status, cost no rebuild."""
    ours = kind in CREATED and is_ours(body)
    fields = (*_METADATA, "annotations") if ours else _METADATA
    metadata = {field: body["metadata"][field] for field in fields if field in body["metadata"]}
    kept = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": body.get("spec")}
    return kept | ({"status": body.get("status")} if ours or kind in (HTTP_ROUTE, CLIENT_POLICY) else {})
