"""Feeds the health monitor from the model. The leader runs it. The others follow what the leader puts in status.

A leader whose Lease lapses goes on until it sees a successor. While the API server is down there can be none, and what
it has found is newer than any status.
"""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Callable, Sequence

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_operator.health import Event, Group, Monitor, Restart, View
from inferenceguard_operator.health.status import ReportedState
from inferenceguard_operator.model.guarded import Guarded
from inferenceguard_operator.model.objects import Objects, Resource
from inferenceguard_operator.spec.health import HealthAction
from inferenceguard_operator.workloads.pods import presences_of

_LEADING_POLL_SECONDS = 0.1
_MAX_UNSENT_EVENTS = 1000


class HealthLoop:
    def __init__(
        self,
        leading: Callable[[], bool],
        rebuild: Callable[[], None],
        clock: Callable[[], float] = time.time,
        replaced: Callable[[], bool] = lambda: False,
    ) -> None:
        self.monitor = Monitor(clock)
        self.monitor.on_change, self.monitor.on_event = self._on_change, self._on_event
        self.monitor.on_restart = lambda key, restart: self._restarts.update({(key, restart.group): restart})
        self._leading, self._replaced, self._rebuild = leading, replaced, rebuild
        self.is_running = False
        self._inputs: dict[str, object] = {}
        self._views: dict[str, View] = {}
        self._resources: dict[str, Resource] = {}
        self._events: deque[tuple[Resource, Event]] = deque(maxlen=_MAX_UNSENT_EVENTS)
        self._restarts: dict[tuple[str, str], Restart] = {}
        """By guard and group."""

    def follow(self, guards: Sequence[Guarded], objects: Objects) -> dict[str, View]:
        """Tells the monitor what has changed, and returns each guard's health."""
        self._resources = {guarded.resource.key: guarded.resource for guarded in guards if guarded.plan}
        for key in self._inputs.keys() - self._resources.keys():
            del self._inputs[key], self._views[key]
        self.monitor.keep_only(self._resources)
        pods, lost_nodes = objects.pods, objects.nodes.lost
        uids_in = functools.cache(lambda namespace: {pod.uid for pod in pods.within(namespace) if not pod.is_ending})
        presences_in = functools.cache(lambda namespace: presences_of(pods.within(namespace), lost_nodes))
        for guarded, policy in ((one, one.plan.policy) for one in guards if one.plan):
            key, saved = guarded.resource.key, guarded.resource.status.get("health")
            spec, groups, namespace = guarded.health_spec, guarded.groups, guarded.resource.namespace
            # A canary that names no model may fail for that alone.
            options = {"attached": guarded.attaches, "paused": guarded.learned is None}
            inputs = (policy, spec, groups, options, None if self.is_running else saved)
            # Most builds are about another guard, and making canaries is slow.
            if inputs != self._inputs.get(key) or any(
                uid not in uids_in(namespace) for uid in self._views[key].unlisted
            ):
                watched = _with_speculation(policy, groups)
                view = self.monitor.watch(watched, spec, groups, saved, pod_uids=uids_in(namespace), **options)
                self._inputs[key], self._views[key] = inputs, view
            self.monitor.note_pods(key, presences_in(namespace))
        return dict(self._views)

    def take_events(self) -> list[tuple[Resource, Event]]:
        return [self._events.popleft() for _ in range(len(self._events))]

    def take_restarts(self, guards: Sequence[Guarded]) -> list[tuple[Resource, Restart]]:
        """A restart waits until the stored status records it, so that the next leader keeps to the hourly limit."""
        by_key = {guarded.resource.key: guarded for guarded in guards}
        waiting = [(by_key[key], restart) for (key, _), restart in self._restarts.items() if key in by_key]
        waiting = [(one, restart) for one, restart in waiting if _is_still_needed(one, restart)]
        self._restarts = {}
        self.put_back([(one.resource, restart) for one, restart in waiting if not _is_recorded(one, restart)])
        return [(one.resource, restart) for one, restart in waiting if _is_recorded(one, restart)]

    def put_back(self, restarts: Sequence[tuple[Resource, Restart]]) -> None:
        """They are offered again for as long as they are needed."""
        for resource, restart in restarts:
            self._restarts.setdefault((resource.key, restart.group), restart)

    async def run_while_leading(self) -> None:
        """Runs for ever."""
        while True:
            await _until(self._leading)
            async with asyncio.TaskGroup() as tasks:
                canaries = tasks.create_task(self.monitor.run())
                self.is_running = True
                await _until(self._replaced)
                canaries.cancel()
            self.is_running = False
            self._events.clear()
            self._restarts.clear()
            self._rebuild()

    def _on_change(self, key: str) -> None:
        self._views[key] = self.monitor.view(key)
        self._rebuild()

    def _on_event(self, key: str, event: Event) -> None:
        self._events.append((self._resources[key], event))
        self._rebuild()


def _with_speculation(policy: Policy, groups: Sequence[Group]) -> Policy:
    """A Pod at the gate is no part of the model, but our probes must be as careful with it."""
    if any(group.offer and group.offer.speculates for group in groups):
        return policy.model_copy(update={"model": policy.model.model_copy(update={"speculates": True})})
    return policy


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(_LEADING_POLL_SECONDS)


def _is_recorded(guarded: Guarded, restart: Restart) -> bool:
    return restart.at in guarded.resource.status.get("health", {}).get("restarts", ())


def _is_still_needed(guarded: Guarded, restart: Restart) -> bool:
    """While a restart waits to be recorded, its group may recover, or the guard may stop asking for restarts."""
    allowed = guarded.plan and guarded.plan.policy.enforce and guarded.health_spec.action is HealthAction.RESTART
    rows = guarded.health.rows if guarded.health and allowed else ()
    return any(row["group"] == restart.group and row["state"] != ReportedState.HEALTHY for row in rows)
