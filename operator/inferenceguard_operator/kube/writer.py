"""All that the leader writes for a guard: Service, attachment, status, Events, restarts. Only differences are sent."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator import health
from inferenceguard_operator.attach.changes import Put
from inferenceguard_operator.kube import attached_objects, crd, services, status
from inferenceguard_operator.kube.api import Api, ApiError, path, timestamp
from inferenceguard_operator.kube.attached import Chore
from inferenceguard_operator.kube.cache import Cache, Endpoint, Resource, Store
from inferenceguard_operator.kube.model import Guarded
from inferenceguard_operator.kube.publisher import Delivery
from inferenceguard_operator.kube.settings import Settings
from inferenceguard_operator.spec import API_VERSION, KIND

_log = logging.getLogger(__name__)

_MAX_WRITES_AT_ONCE = 16
_REPEAT_SECONDS = 5
"""How long a write has to show in the cache, or a failed one rests, before it is sent again."""


class Writer:
    def __init__(
        self, api: Api, cache: Cache, settings: Settings, anchor: Callable[[], Json], leading: Callable[[], bool]
    ) -> None:
        self._api, self._cache, self._settings, self._anchor, self._leading = api, cache, settings, anchor, leading
        self._slots = asyncio.Semaphore(_MAX_WRITES_AT_ONCE)
        self._recent: dict[str, tuple[object, float]] = {}
        self._refused: dict[str, str] = {}
        """Why the API server would not take a guard's Service, by UID."""
        self._rejected: dict[str, str] = {}
        """Why it would not take a guard's objects for another gateway, by the guard's key."""
        self._jobs: list[Coroutine[Any, Any, None]] = []

    async def write(
        self,
        model: Sequence[Guarded],
        chores: Sequence[Chore],
        delivery: Delivery | None,
        deeds: Sequence[tuple[Guarded, health.Event | health.Restart]],
    ) -> None:
        """With no `delivery`, status is left as it is."""
        self._recent = {target: one for target, one in self._recent.items() if one[1] > time.monotonic()}
        self._refused = {uid: why for uid, why in self._refused.items() if uid in self._cache.guards.places}
        endpoints, now = services.gateway_endpoints(self._cache, self._settings), timestamp()
        self._queue_chores(chores, bool(delivery and delivery.policies_accepted))
        exposed = set()
        for guarded in model:
            resource, name = guarded.resource, services.name_for(guarded.resource.name)
            problem = self._refused.get(resource.uid)
            if guarded.tenant and services.is_taken(resource, self._cache):
                problem = f"The Service {name} is not this guard's, so the guard has no address. Rename one of them."
            elif guarded.tenant and resource.guard:
                self._expose(resource, resource.guard.spec.backend.service.port, guarded.tenant.port, endpoints)
                exposed.add((resource.namespace, name))
            rejection = self._rejected.get(resource.key)
            if delivery and (derived := status.derive(guarded, delivery, now, problem, rejection)) != resource.status:
                self._queue(resource.uid, resource.version, partial(self._set_status, resource, derived))
        for namespace, name, found in self._cache.slices.items():
            if found.manager == crd.GROUP and (namespace, name) not in exposed:
                where = path(self._cache.slices.api_version, self._cache.slices.plural, namespace, name)
                self._queue(where, None, partial(self._api.call, "DELETE", where))
        jobs, self._jobs = self._jobs, []
        await asyncio.gather(*jobs)
        # After status, which records a restart, so that the next leader keeps to the same hourly limit.
        await asyncio.gather(*(self._attempt(partial(self._carry_out, one.resource, deed)) for one, deed in deeds))

    async def event(self, resource: Resource, event: status.Event) -> None:
        about = {"apiVersion": API_VERSION, "kind": KIND, "namespace": resource.namespace, "name": resource.name}
        body = {
            "metadata": {"generateName": f"{resource.name[:200].rstrip('.-')}-"},
            "involvedObject": about | {"uid": resource.uid},
            "source": {"component": "inferenceguard"},
            "firstTimestamp": timestamp(),
            "lastTimestamp": timestamp(),
            "count": 1,
            **event._replace(message=status.clipped(event.message))._asdict(),
        }
        await self._api.call("POST", path("v1", "events", resource.namespace), body)

    def _expose(self, resource: Resource, port: int, gateway_port: int, endpoints: tuple[Endpoint, ...]) -> None:
        name = services.name_for(resource.name)
        service, found = services.wanted_service(resource, port), self._cache.services.get(resource.namespace, name)
        if found is None or (found.port_names, found.selector) != (service.port_names, service.selector):
            self._queue(f"{resource.uid}/service", service, partial(self._put_service, resource, port))
        # A slice would add the gateway to any Service of that name, so it waits until the Service is seen to be ours.
        wanted, present = services.wanted_slice(resource, gateway_port, endpoints), self._cache.slices
        if found and present.get(resource.namespace, name) != wanted:
            body = services.slice_body(wanted, self._anchor())
            self._queue(f"{resource.uid}/slice", wanted, partial(self._put, present, resource.namespace, body))

    def _queue_chores(self, chores: Sequence[Chore], acknowledged: bool) -> None:
        """A change that brings no new requests waits for nobody: it may be FailOpen, for processors that are down."""
        self._rejected = {one.guard: why for one in chores if one.puts and (why := self._rejected.get(one.guard))}
        for chore in chores:
            if puts := [put for put in chore.puts if (acknowledged and chore.may_widen) or not put.widens]:
                self._queue(f"{chore.guard}/attach", puts, partial(self._attach, chore.guard, puts))
            for thing in chore.removals:
                self._queue(thing["metadata"]["uid"], None, partial(attached_objects.remove, self._api, thing))

    async def _attach(self, guard: str, puts: Sequence[Put]) -> None:
        try:
            await attached_objects.write(self._api, self._settings, puts)
            self._rejected.pop(guard, None)
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            self._rejected[guard] = str(error)

    def _queue(self, target: str, content: object, job: Callable[[], Coroutine[Any, Any, object]]) -> None:
        if target not in self._recent or self._recent[target][0] != content:
            self._jobs.append(self._run(target, content, job))

    async def _run(self, target: str, content: object, job: Callable[[], Coroutine[Any, Any, object]]) -> None:
        await self._attempt(job)
        self._recent[target] = (content, time.monotonic() + _REPEAT_SECONDS)

    async def _attempt(self, job: Callable[[], Coroutine[Any, Any, object]]) -> None:
        async with self._slots:
            try:
                if self._leading():
                    await job()
            except ApiError as error:
                # These two mean that the cache is behind, and its next event brings us back here.
                if error.status not in (404, 409):
                    _log.warning("A write failed: %s", error)

    async def _carry_out(self, resource: Resource, deed: health.Event | health.Restart) -> None:
        if isinstance(deed, health.Event):
            await self.event(resource, status.Event(deed.type, deed.reason.value, deed.message))
        else:
            await asyncio.gather(*(self._delete_pod(resource, deed.group, *pod) for pod in deed.pods))

    async def _delete_pod(self, resource: Resource, group: str, name: str, uid: str) -> None:
        # In the foreground, a leader is replaced only once the workers that it owns are gone.
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Foreground"}
        try:
            await self._api.call("DELETE", path("v1", "pods", resource.namespace, name), options)
        except ApiError as error:
            if error.status not in (404, 409):
                message = f"{group} was not restarted: {error}. Delete its Pod {name} yourself."
                await self.event(resource, status.Event("Warning", "RestartFailed", message))

    async def _put(self, store: Store[Any], namespace: str, body: Json) -> None:
        name = body["metadata"]["name"]
        if store.get(namespace, name) is None:
            await self._api.call("POST", path(store.api_version, store.plural, namespace), body)
        else:
            await self._api.call("PATCH", path(store.api_version, store.plural, namespace, name), body)

    async def _put_service(self, resource: Resource, port: int) -> None:
        try:
            await self._put(self._cache.services, resource.namespace, services.service_body(resource, port))
            self._refused.pop(resource.uid, None)
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            self._refused[resource.uid] = f"The guard's Service was refused, so it has no address: {error}"

    async def _set_status(self, resource: Resource, derived: Json) -> None:
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": resource.version},
            {"op": "add", "path": "/status", "value": derived},
        ]
        await self._api.call(
            "PATCH", path(API_VERSION, crd.PLURAL, resource.namespace, resource.name) + "/status", patch
        )
        for event in status.events(resource.status, derived):
            await self.event(resource, event)
