"""Follows the kinds that other gateways bring. Their CRDs may come and go, and we may have no right to list them.

kopf cannot do this: a 403 stops it, and it does not tell an empty listing from one that failed.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.attach import CREATED, WATCHED, Kind
from inferenceguard_operator.attach.base import is_ours
from inferenceguard_operator.attach.cluster import HTTP_ROUTE
from inferenceguard_operator.kube.api import Api, ApiError, path
from inferenceguard_operator.model.attaching import Gateways

_log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.5
_RETRY_SECONDS = 3
_IDLE_RETRY_SECONDS = 60
_METADATA = ("name", "namespace", "uid", "labels", "creationTimestamp")


class GatewayWatches:
    def __init__(self, api: Api, on_change: Callable[[], None]) -> None:
        self.needed = asyncio.Event()
        """The caller sets it while any guard is attached. Otherwise only a change to an object of ours is reported,
        and missing CRDs are seldom looked for."""
        self._api, self._on_change = api, on_change
        self._objects: dict[Kind, dict[str, Json]] = {kind: {} for kind in WATCHED}
        self._unlisted: dict[Kind, str] = {}
        self._absent: frozenset[Kind] = frozenset()
        self._seen: Gateways | None = None
        self._tried = {kind: asyncio.Event() for kind in WATCHED}

    def seen(self) -> Gateways:
        """The same value until something changes. After a failed listing, it keeps what was seen before."""
        if self._seen is None:
            things = [thing for by_uid in self._objects.values() for thing in by_uid.values()]
            self._seen = Gateways(things, self._unlisted, self._absent)
        return self._seen

    async def run(self) -> None:
        """Runs for ever."""
        await asyncio.gather(*map(self._follow, WATCHED))

    async def tried(self) -> None:
        """Returns once each kind's first listing has succeeded or failed."""
        await asyncio.gather(*(event.wait() for event in self._tried.values()))

    async def _follow(self, kind: Kind) -> None:
        while True:
            version = await self._list(kind)
            self._tried[kind].set()
            if version is None:
                await asyncio.sleep(_RETRY_SECONDS)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.needed.wait(), _IDLE_RETRY_SECONDS)
            else:
                with contextlib.suppress(ApiError):  # The next listing shows whether it matters.
                    await self._watch(kind, version)
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _list(self, kind: Kind) -> str | None:
        found: dict[str, Json] = {}
        version, problem = None, ""
        try:
            async for page in self._api.pages(path(kind.api_version, kind.plural)):
                found |= {item["metadata"]["uid"]: _kept(kind, item) for item in page.get("items") or ()}
                version = page["metadata"]["resourceVersion"]
        except ApiError as error:
            version = None
            found, problem = ({}, "") if error.status == 404 else (self._objects[kind], str(error))
        self._store(kind, found, absent=not (version or problem), problem=problem)
        return version

    def _store(self, kind: Kind, found: dict[str, Json], *, absent: bool, problem: str) -> None:
        before = self._objects[kind]
        if (found, absent, problem) == (before, kind in self._absent, self._unlisted.get(kind, "")):
            return
        self._objects[kind] = found
        self._absent = self._absent | {kind} if absent else self._absent - {kind}
        self._unlisted = {other: why for other, why in (self._unlisted | {kind: problem}).items() if why}
        if problem:
            _log.warning("Cannot list %s, so what depends on them is left as it is: %s", kind.plural, problem)
        self._changed(*before.values(), *found.values())

    async def _watch(self, kind: Kind, version: str) -> None:
        known = self._objects[kind]
        while True:
            async for change, body in self._api.watch(path(kind.api_version, kind.plural), version):
                version, uid = body["metadata"]["resourceVersion"], body["metadata"].get("uid", "")
                if change == "DELETED":
                    self._changed(known.pop(uid, {}))
                elif change != "BOOKMARK" and (before := known.get(uid, {})) != (after := _kept(kind, body)):
                    known[uid] = after
                    self._changed(before, after)
            await asyncio.sleep(_PAUSE_SECONDS)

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
