"""Follows the kinds that other gateways bring. Their CRDs may come and go, and we may have no right to list them.

kopf cannot do this: a 403 stops it, and it does not tell an empty listing from one that failed.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.attach import CREATED, WATCHED, Kind
from inferenceguard_operator.attach.base import is_ours
from inferenceguard_operator.attach.cluster import GATEWAY_CLASS, HTTP_ROUTE
from inferenceguard_operator.kube.api import Api, ApiError
from inferenceguard_operator.kube.listings import PAUSE_SECONDS, Place, ShutOutError, changes, listing
from inferenceguard_operator.model.attaching import Gateways
from inferenceguard_operator.settings import Settings

_log = logging.getLogger(__name__)

_RETRY_SECONDS = 3
_IDLE_RETRY_SECONDS = 60
_METADATA = ("name", "namespace", "uid", "labels", "creationTimestamp")


@dataclass(eq=False)
class _Watch:
    kind: Kind
    place: Place
    objects: dict[str, Json] = field(default_factory=dict)
    """By UID."""
    problem: str = ""
    """Why the last listing failed."""
    absent: bool = False
    """The kind has no CRD."""
    tried: asyncio.Event = field(default_factory=asyncio.Event)


class GatewayWatches:
    def __init__(self, api: Api, settings: Settings, on_change: Callable[[], None]) -> None:
        self.needed = asyncio.Event()
        """The caller sets it while any guard is attached. Otherwise only a change to an object of ours is reported,
        and missing CRDs are seldom looked for."""
        self._api, self._home, self._on_change = api, settings.namespace, on_change
        self._watches = {
            (kind, namespace): _Watch(kind, Place(kind.api_version, kind.plural, namespace))
            for kind in WATCHED
            for namespace in (kind is not GATEWAY_CLASS and settings.attach_namespaces) or [None]
        }
        self._seen: Gateways | None = None

    def seen(self) -> Gateways:
        """The same value until something changes. After a failed listing, it keeps what was seen before."""
        if self._seen is None:
            watches = self._watches.values()
            self._seen = Gateways(
                [thing for one in watches for thing in one.objects.values()],
                {one.kind: one.problem for one in watches if one.problem},
                frozenset(one.kind for one in watches if one.absent),
            )
        return self._seen

    async def run(self) -> None:
        """Runs for ever."""
        await asyncio.gather(*map(self._follow, self._watches.values()))

    async def tried(self) -> None:
        """Returns once each first listing has succeeded or failed."""
        await asyncio.gather(*(one.tried.wait() for one in self._watches.values()))

    async def _follow(self, watch: _Watch) -> None:
        at_home = self._watches.get((watch.kind, self._home), watch)
        while True:
            version = await self._list(watch)
            watch.tried.set()
            if version is None:
                await asyncio.sleep(_RETRY_SECONDS)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.needed.wait(), _IDLE_RETRY_SECONDS)
                while at_home is not watch and at_home.absent:  # One namespace looks for the CRD on behalf of all.
                    await asyncio.sleep(_RETRY_SECONDS)
            else:
                with contextlib.suppress(ApiError):  # The next listing shows whether it matters.
                    await self._watch(watch, version)
                await asyncio.sleep(PAUSE_SECONDS)

    async def _list(self, watch: _Watch) -> str | None:
        found: dict[str, Json] = {}
        version, problem, absent = None, "", False
        try:
            async for page in listing(self._api, watch.place, self._home):
                found |= {item["metadata"]["uid"]: _kept(watch.kind, item) for item in page.get("items") or ()}
                version = page["metadata"]["resourceVersion"]
        except ApiError as error:
            version, absent = None, error.status == 404
            found, problem = ({}, "") if absent or isinstance(error, ShutOutError) else (watch.objects, str(error))
        if (found, absent, problem) != (before := watch.objects, watch.absent, watch.problem):
            watch.objects, watch.absent, watch.problem = found, absent, problem
            if problem:
                _log.warning("Cannot list %s, so what depends on them is left as it is: %s", watch.place, problem)
            self._changed(*before.values(), *found.values())
        return version

    async def _watch(self, watch: _Watch, version: str) -> None:
        async for deleted, body in changes(self._api, watch.place, version):
            uid = body["metadata"]["uid"]
            if deleted:
                self._changed(watch.objects.pop(uid, {}))
            elif (before := watch.objects.get(uid, {})) != (after := _kept(watch.kind, body)):
                watch.objects[uid] = after
                self._changed(before, after)

    def _changed(self, *things: Json) -> None:
        self._seen = None
        if self.needed.is_set() or any(map(is_ours, things)):
            self._on_change()


def _kept(kind: Kind, body: Json) -> Json:
    """Only what is read, so that other changes, such as those to a Gateway's status, cost no rebuild."""
    ours = kind in CREATED and is_ours(body)
    fields = (*_METADATA, "annotations") if ours else _METADATA
    metadata = {field: body["metadata"][field] for field in fields if field in body["metadata"]}
    kept = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": body.get("spec")}
    return kept | ({"status": body.get("status")} if ours or kind is HTTP_ROUTE else {})
