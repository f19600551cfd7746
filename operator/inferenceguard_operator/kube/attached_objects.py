"""Writes and removes what a guard puts on another gateway."""

import asyncio
import time
from collections.abc import Sequence

from inferenceguard_filters.contract.jsontext import Json, as_text
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.attach import CREATED, OURS
from inferenceguard_operator.attach.changes import Put
from inferenceguard_operator.attach.cluster import dig, name_of, namespace_of, title
from inferenceguard_operator.attach.translators import kind_of
from inferenceguard_operator.kube.api import Api, ApiError, path
from inferenceguard_operator.kube.watch_loop import Scope, ShutOutError, listing
from inferenceguard_operator.model.objects import DETACHED_ANNOTATION
from inferenceguard_operator.settings import Settings

_RBAC = "rbac.authorization.k8s.io/v1"
_NAMESPACES_ANNOTATION = "inferenceguard.io/namespaces"
_POLL_SECONDS = 0.2
_MERGED = ("labels", "annotations")


async def write(api: Api, settings: Settings, puts: Sequence[Put]) -> None:
    """In order, stopping at a failure. A gateway too old for a field refuses it, where it would drop it silently.

    The chart's role for attaching owns them, so they go with it even where no hook has removed them first.
    """
    role = await api.call("GET", path(_RBAC, "clusterroles", name=settings.attach_role))
    owners = [{"apiVersion": _RBAC, "kind": "ClusterRole", "name": name_of(role), "uid": role["metadata"]["uid"]}]
    for put in puts:
        try:
            await _put(api, put, owners)
        except ApiError as error:
            raise ApiError(error.status, f"The API server refused {title(put.wanted)}: {error}") from None


async def remove(api: Api, thing: Json) -> None:
    try:
        await api.call("DELETE", _place(thing), {"preconditions": {"uid": thing["metadata"]["uid"]}})
    except ApiError as error:
        if error.status not in (404, 409):
            raise


async def detach(api: Api, settings: Settings, quiet_seconds: float, timeout_seconds: float) -> None:
    """Tells the operator to attach nothing more, then removes everything. It needs no running operator."""
    service = path("v1", "services", settings.namespace, settings.processor_name)
    try:
        await api.call("PATCH", service, {"metadata": {"annotations": {DETACHED_ANNOTATION: "true"}}})
    except ApiError as error:
        if error.status != 404:  # Without that Service, the operator attaches nothing anyway.
            raise
    namespaces = await _namespaces(api, settings)
    started = last_seen = time.monotonic()
    # A write of the operator's may be under way, and the gateways need a moment to stop calling the processors.
    while (left := await _last_kind_left(api, namespaces, settings.namespace)) or (
        time.monotonic() < last_seen + quiet_seconds
    ):
        if left and time.monotonic() > started + timeout_seconds:
            raise UserError(f"{title(left[0])} is still there. Remove its finalizers, and run this again.")
        for thing in left:
            await remove(api, thing)
            last_seen = time.monotonic()
        await asyncio.sleep(_POLL_SECONDS)


async def _namespaces(api: Api, settings: Settings) -> Sequence[str | None]:
    """The chart notes on its role where that holds. An upgrade's new values would not say where the old ones held."""
    try:
        role = await api.get(path(_RBAC, "clusterroles", name=settings.attach_role))
    except ApiError as error:
        if error.status != 403:
            raise
        role = None
    names = as_text(dig(role, "metadata", "annotations", _NAMESPACES_ANNOTATION)).split()
    return names or [None]


async def _last_kind_left(api: Api, namespaces: Sequence[str | None], home: str) -> list[Json]:
    for kind in reversed(CREATED):
        scopes = (Scope(kind.api_version, kind.plural, namespace, OURS) for namespace in namespaces)
        if found := [thing for scope in scopes for thing in await _all_in(api, scope, home)]:
            return found
    return []


async def _all_in(api: Api, scope: Scope, home: str) -> list[Json]:
    try:
        return [item async for page in listing(api, scope, home) for item in page.get("items") or ()]
    except ApiError as error:
        if error.status != 404 and not isinstance(error, ShutOutError):
            raise
        return []


async def _put(api: Api, put: Put, owners: list[Json]) -> None:
    wanted, metadata = put.wanted, put.wanted["metadata"]
    if put.current is None:
        body = wanted | {"metadata": metadata | {"ownerReferences": owners}}
        await api.call("POST", _place(wanted).rpartition("/")[0], body, fieldValidation="Strict")
        return
    values = {f"/metadata/{key}": put.current["metadata"].get(key, {}) | metadata[key] for key in _MERGED}
    values |= {"/metadata/ownerReferences": owners, "/spec": wanted["spec"]}
    patch = [{"op": "add", "path": where, "value": value} for where, value in values.items()]
    await api.call("PATCH", _place(wanted), patch, fieldValidation="Strict")


def _place(thing: Json) -> str:
    kind = kind_of(thing)
    return path(kind.api_version, kind.plural, namespace_of(thing), name_of(thing))
