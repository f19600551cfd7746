"""Watches the kinds that every cluster has, and guards. kopf puts no finalizer or annotation on any object.

kopf says neither when a first listing is over, nor what was deleted while a watch was broken. A listing of our own,
of UIDs alone, answers both.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable, Collection
from typing import Any

import kopf

from inferenceguard_operator.kube.api import Api, ApiError, path
from inferenceguard_operator.kube.cache import Store
from inferenceguard_operator.spec import API_VERSION, crd

_log = logging.getLogger(__name__)

_SWEEP_SECONDS = 300
_FILL_POLL_SECONDS = 0.05
_RELIST_SECONDS = 3


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf would otherwise copy every object, to compare it for handlers that we do not have."""

    def build(self, **_: Any) -> Any:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


class Watches:
    def __init__(self, api: Api, stores: Collection[Store[Any]], on_change: Callable[[Store[Any], str], None]) -> None:
        """`on_change` gets the store and the namespace."""
        self._api, self._stores, self._on_change = api, stores, on_change
        self._relisted = {store: asyncio.Event() for store in stores}

    async def start(self) -> Collection[asyncio.Task[Any]]:
        """Returns kopf's tasks. If one of them ends, we are blind and must stop."""
        await self._until_guards_are_served()
        registry, settings = kopf.OperatorRegistry(), _settings()
        kopf.on.login(registry=registry)(self._login)
        for store in self._stores:
            selector = (store.api_version, store.plural)
            kopf.on.event(*selector, id=store.plural, param=store, registry=registry)(self._on_event)
            if store.labels:
                settings.watching.label_selectors[selector] = store.labels
        # Left to itself, kopf looks up the user's name, and fails for a UID that the image does not know.
        identity: Any = crd.GROUP
        return await kopf.spawn_tasks(
            registry=registry, settings=settings, standalone=True, clusterwide=True, identity=identity
        )

    async def filled(self) -> None:
        """Returns once the cache holds everything that existed at some moment after the start."""
        await asyncio.gather(*map(self._filled, self._stores))

    async def sweep(self) -> None:
        """Runs for ever."""
        await asyncio.gather(*map(self._sweep, self._stores))

    async def _until_guards_are_served(self) -> None:
        """kopf looks for each kind once, and would stay blind to one that came later."""
        while True:
            try:
                served = await self._api.call("GET", f"/apis/{API_VERSION}")
                if any(kind["name"] == crd.PLURAL for kind in served["resources"]):
                    return
            except ApiError as error:
                _log.warning("Waiting for the CRD %s: %s", crd.NAME, error)
            await asyncio.sleep(1)

    async def _on_event(self, *, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
        body: Any = event["object"]
        if event["type"] is None:
            self._relisted[param].set()
        if param.apply(body, deleted=event["type"] == "DELETED"):
            self._on_change(param, body["metadata"]["namespace"])

    async def _login(self, **_: Any) -> kopf.ConnectionInfo:
        configuration = self._api.configuration
        scheme, _space, token = (await self._api.authorization()).get("authorization", "").partition(" ")
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            scheme=scheme.capitalize() or None,
            token=token or None,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
        )

    async def _filled(self, store: Store[Any]) -> None:
        while True:
            missing, _ = await self._list(store)
            # An object that was deleted after the listing never arrives, so list again once nothing more does.
            quiet_seconds = 0.0
            while quiet_seconds < _RELIST_SECONDS:
                before, missing = len(missing), {uid for uid in missing if uid not in store}
                if not missing:
                    self._relisted[store].clear()
                    return
                quiet_seconds = 0 if len(missing) < before else quiet_seconds + _FILL_POLL_SECONDS
                await asyncio.sleep(_FILL_POLL_SECONDS)

    async def _sweep(self, store: Store[Any]) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._relisted[store].wait(), _SWEEP_SECONDS)
            self._relisted[store].clear()
            for namespace in store.keep_only(*await self._list(store)):
                self._on_change(store, namespace)
            await asyncio.sleep(_RELIST_SECONDS)

    async def _list(self, store: Store[Any]) -> tuple[set[str], int]:
        while True:
            try:
                return await self._api.uids(path(store.api_version, store.plural), store.labels)
            except ApiError as error:
                _log.warning("Cannot list %s: %s", store.plural, error)
                await asyncio.sleep(_RELIST_SECONDS)


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    # Under its default name, kopf would remove the finalizers of other operators that are built on it.
    settings.persistence.finalizer = f"{crd.GROUP}/unused"
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.watching.server_timeout, settings.watching.client_timeout = 600, 660
    settings.watching.connect_timeout = 10
    # By default kopf gives up after a minute of refusals. That would end the operator, and its canaries with it.
    settings.networking.error_backoffs = itertools.repeat(_RELIST_SECONDS)
    settings.watching.chunk_size = 250
    settings.queueing.idle_timeout = 0.05  # An idle worker holds on to its object's whole body.
    settings.process.ultimate_exiting_timeout = None
    return settings
