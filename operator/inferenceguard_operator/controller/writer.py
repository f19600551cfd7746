"""All that the leader writes for a guard: Service, attachment, status, Events, restarts. Only differences are sent.

Each write is a task of its own, and each kind of write has its own slots. So a slow one holds up no gate.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from functools import partial
from typing import NamedTuple

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator import health
from inferenceguard_operator.attach.network_policy import Callers
from inferenceguard_operator.controller.loops import Controller
from inferenceguard_operator.kube import attached_objects, attached_port, evictions
from inferenceguard_operator.kube.api import Api, ApiError, StrategicPatch, path
from inferenceguard_operator.kube.cache import Cache
from inferenceguard_operator.model import Model, gates, services, status
from inferenceguard_operator.model.delivery import Delivery
from inferenceguard_operator.model.objects import Resource
from inferenceguard_operator.spec import API_VERSION, KIND, crd
from inferenceguard_operator.spec.status import timestamp

_log = logging.getLogger(__name__)

_MAX_WRITES_AT_ONCE = 16
"""Of each kind."""
_ROUND_SECONDS = 0.25
"""How long the writes in flight are waited for, before what is due is worked out again."""
_REPEAT_SECONDS = 5
"""How long a write has to show in the cache, or a failed one rests, before it is sent again."""
_REFUSED = (400, 403, 422)
_CACHE_IS_BEHIND = (404, 409)
"""The cache's next event leads to another try."""

_Job = Callable[[], Coroutine[None, None, None]]


class _Target(NamedTuple):
    name: str
    """The guard that the write is for, or else the object that is written."""
    kind: str


class _Write(NamedTuple):
    target: _Target
    content: object
    send: Callable[[], Awaitable[object]] | None
    """None while it is due but has to wait."""


class Writer:
    def __init__(self, api: Api, cache: Cache, controller: Controller, anchor: Callable[[], Json]) -> None:
        self._api, self._cache, self._controller, self._anchor = api, cache, controller, anchor
        self._settings, self._clock = controller.settings, controller.clock
        self._slots: defaultdict[str, asyncio.Semaphore] = defaultdict(partial(asyncio.Semaphore, _MAX_WRITES_AT_ONCE))
        self._due: dict[_Target, _Write] = {}
        self._in_flight: dict[_Target, asyncio.Task[None]] = {}
        self._recent: dict[_Target, tuple[object, float]] = {}
        self._refusals: dict[tuple[str, str], str] = {}
        """What the API server said against each write that is still due."""
        self._blocked: dict[health.Restart, float] = {}
        """When to try each again."""
        self._admitted = Callers()
        """The gateways that the processors' NetworkPolicy was last written for."""

    async def run(self) -> None:
        """Runs for ever."""
        async with asyncio.TaskGroup() as tasks:
            async for model, delivery in self._controller.news():
                self._in_flight = {target: task for target, task in self._in_flight.items() if not task.done()}
                for target, job in self._jobs(model, delivery):
                    if target not in self._in_flight:
                        self._in_flight[target] = tasks.create_task(job())
                await asyncio.wait(self._in_flight.values(), timeout=_ROUND_SECONDS)

    def _jobs(self, model: Model, delivery: Delivery | None) -> Iterator[tuple[_Target, _Job]]:
        """With no `delivery`, status is left as it is."""
        writes = [*self._attachment_writes(model, delivery), *self._service_writes(model), *self._gate_writes(model)]
        self._refusals = {one.target: why for one in writes if (why := self._refusals.get(one.target))}
        writes += self._status_writes(model, delivery) if delivery else ()
        self._recent = {target: one for target, one in self._recent.items() if one[1] > _now()}
        sent = {target: content for target, (content, _) in self._recent.items()}
        self._due = {one.target: one for one in writes if sent.get(one.target) != one.content}
        yield from ((target, partial(self._send, target)) for target in self._due)
        yield _Target("", "health"), self._act_on_health

    async def _act_on_health(self) -> None:
        """A restart that has to wait for a PodDisruptionBudget is put back."""
        loop = self._controller.health
        await asyncio.gather(*(self._tell(resource, event) for resource, event in loop.take_events()))
        restarts = loop.take_restarts(self._controller.model.guards)
        before, self._blocked = self._blocked, {}
        for resource, restart in restarts:  # In turn, so that two groups do not both count on the same budget.
            if (next_try := before.get(restart, 0)) > _now():
                self._blocked[restart] = next_try
            else:
                await self._attempt(partial(self._restart, resource, restart, is_first_try=not next_try))
        loop.put_back([(resource, restart) for resource, restart in restarts if restart in self._blocked])

    async def _tell(self, resource: Resource, event: health.Event) -> None:
        async with self._slots["Event"]:
            told = status.Event(event.type, event.reason, event.message)
            await self._attempt(partial(self._event, resource, told))
            if event.group:
                pod = {"apiVersion": "v1", "kind": "Pod", "name": event.group.pod, "uid": event.group.whole_uid}
                await self._attempt(partial(self._event, resource, told, pod))

    def _attachment_writes(self, model: Model, delivery: Delivery | None) -> Iterator[_Write]:
        """A change that brings no new requests waits for nobody: it may be FailOpen, for processors that are down."""
        if self._settings.close_attached_port:
            callers = model.attachments.callers
            yield _Write(_Target("", "NetworkPolicy"), callers, partial(self._admit, callers))
        for changes in model.changes:
            record = model.attachments.records.get(changes.guard)
            is_admitted = not (
                self._settings.close_attached_port and record and record.callers.keys() - self._admitted.known
            )
            is_served = changes.processors_are_ready and delivery and delivery.holds_policy(changes.guard)
            may_widen = is_admitted and is_served
            puts = [put for put in changes.puts if may_widen or not put.widens]
            if changes.puts:
                send = partial(attached_objects.write, self._api, self._settings, puts) if puts else None
                yield _Write(_Target(changes.guard, status.ATTACHMENT), puts, send)
            for thing in changes.removals:
                remove = partial(attached_objects.remove, self._api, thing)
                yield _Write(_Target(thing["metadata"]["uid"], "removal"), "gone", remove)

    async def _admit(self, callers: Callers) -> None:
        """A cluster that refuses the policy leaves the port as it was, and that holds up no guard."""
        try:
            await attached_port.admit(self._api, self._cache.objects(), callers)
        except ApiError as error:
            if error.status in _REFUSED:
                self._admitted = callers
            raise
        self._admitted = callers

    def _service_writes(self, model: Model) -> Iterator[_Write]:
        objects, slices = self._cache.objects(), self._cache.slices
        for resource, body, exists in services.writes(model.guards, objects, self._anchor()):
            store = self._cache.services if body["kind"] == "Service" else slices
            method, name = ("PATCH", body["metadata"]["name"]) if exists else ("POST", None)
            where = path(store.api_version, store.plural, resource.namespace, name)
            send = partial(self._api.call, method, where, body)
            yield _Write(_Target(resource.key, body["kind"]), (resource.uid, body), send)
        for place in services.surplus_slices(model.guards, objects):
            where = path(slices.api_version, slices.plural, *place)
            yield _Write(_Target(where, "removal"), "gone", partial(self._api.call, "DELETE", where))

    def _gate_writes(self, model: Model) -> Iterator[_Write]:
        for write in gates.writes(model.guards, self._cache.objects()):
            where = path("v1", "pods", write.namespace, write.pod.name)
            send = partial(self._api.call, "PATCH", f"{where}/status", StrategicPatch(write.patch(self._clock())))
            yield _Write(_Target(write.pod.uid, "gate"), write.gate, send)

    def _status_writes(self, model: Model, delivery: Delivery) -> Iterator[_Write]:
        now = self._clock()
        for guarded in model.guards:
            resource = guarded.resource
            if (derived := status.derive(guarded, delivery, self._refusals, now)) != resource.status:
                send = partial(self._set_status, resource, derived)
                yield _Write(_Target(resource.key, "status"), resource.version, send)

    async def _send(self, target: _Target) -> None:
        """What is due may have changed while it waited for a slot."""
        async with self._slots[target.kind]:
            if not ((write := self._due.get(target)) and write.send):
                return
            error = await self._attempt(write.send)
        self._recent[target] = (write.content, _now() + _REPEAT_SECONDS)
        if error is None:
            self._refusals.pop(target, None)
        elif error.status in _REFUSED and self._refusals.get(target) != str(error):
            self._refusals[target] = str(error)
            self._controller.rebuild()  # So that status tells of it at once.

    async def _attempt(self, job: Callable[[], Awaitable[object]]) -> ApiError | None:
        try:
            if self._controller.leading():
                await job()
        except ApiError as error:
            if error.status not in _CACHE_IS_BEHIND:
                _log.warning("A write failed: %s", error)
            return error
        return None

    async def _set_status(self, resource: Resource, derived: Json) -> None:
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": resource.version},
            {"op": "add", "path": "/status", "value": derived},
        ]
        where = path(API_VERSION, crd.PLURAL, resource.namespace, resource.name)
        await self._api.call("PATCH", f"{where}/status", patch)
        for event in status.events(resource.status, derived):
            await self._event(resource, event)

    async def _restart(self, resource: Resource, restart: health.Restart, is_first_try: bool) -> None:
        known = list(self._cache.pods.index().within(resource.namespace))
        try:
            await evictions.evict(self._api, resource.namespace, restart.pods, known)
        except evictions.BlockedError as error:
            self._blocked[restart] = _now() + _REPEAT_SECONDS
            if is_first_try:
                message = f"The restart of {restart.group} has to wait. {error}."
                await self._event(resource, status.Event("Warning", "RestartBlocked", message))
        except ApiError as error:
            message = f"{restart.group} was not restarted: {error}"
            await self._event(resource, status.Event("Warning", "RestartFailed", message))

    async def _event(self, resource: Resource, event: status.Event, about: Json | None = None) -> None:
        """It is about the guard, unless another object of its namespace is given."""
        about = about or {"apiVersion": API_VERSION, "kind": KIND, "name": resource.name, "uid": resource.uid}
        body = {
            "metadata": {"generateName": f"{about['name'][:200].rstrip('.-')}-"},
            "involvedObject": about | {"namespace": resource.namespace},
            "source": {"component": "inferenceguard"},
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), timestamp(self._clock())),
            "count": 1,
            "type": event.type,
            "reason": event.reason,
            "message": status.clipped(event.message),
            **({"related": {"apiVersion": "v1", "kind": "Node", "name": event.node}} if event.node else {}),
        }
        await self._api.call("POST", path("v1", "events", resource.namespace), body)


def _now() -> float:
    return asyncio.get_running_loop().time()
