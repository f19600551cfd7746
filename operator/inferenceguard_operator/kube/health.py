"""Joins the health monitor to the model. The leader runs it. The others follow what the leader puts in status."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from inferenceguard_operator.health import Event, Group, Monitor, Restart, View, groups_of
from inferenceguard_operator.kube.backends import Fleet
from inferenceguard_operator.kube.model import Guarded
from inferenceguard_operator.kube.settings import Settings
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.spec.health import Health, HealthAction

_LEADING_POLL_SECONDS = 0.1
_MAX_UNSENT = 1000
_MAY_NOT_RESTART = (
    "health.action Restart acts as Quarantine does, because the operator may not delete Pods. "
    "Ask for the chart's operator.allowRestart."
)


class _Seen(NamedTuple):
    inputs: object
    view: View


class Examiner:
    def __init__(
        self, settings: Settings, leading: Callable[[], bool], rebuild: Callable[[], None], on_news: Callable[[], None]
    ) -> None:
        self.monitor = Monitor()
        self.monitor.on_change = self._on_change
        self.monitor.on_event = self.monitor.on_restart = self._on_deed
        self._settings, self._leading, self._rebuild, self._on_news = settings, leading, rebuild, on_news
        self._running = False
        self._seen: dict[str, _Seen] = {}
        self._model: dict[str, Guarded] = {}
        self._unsent: deque[tuple[Guarded, Event | Restart]] = deque(maxlen=_MAX_UNSENT)

    def examine(self, model: Sequence[Guarded]) -> None:
        """Gives each guard its `health`, and takes what is quarantined out of its plan."""
        self._model = {guarded.resource.key: guarded for guarded in model if guarded.plan}
        self._seen = {key: seen for key, seen in self._seen.items() if key in self._model}
        self.monitor.keep_only(self._model)
        for guarded in model:
            if guarded.plan and guarded.resource.guard:
                guarded.health = self._view(guarded, guarded.plan, guarded.resource.guard.spec.health)
                guarded.plan = replace(guarded.plan, policy=guarded.health.applied_to(guarded.plan.policy))

    def take_unsent(self) -> list[tuple[Guarded, Event | Restart]]:
        return [self._unsent.popleft() for _ in range(len(self._unsent))]

    async def run_while_leading(self) -> None:
        """Runs for ever."""
        while True:
            await self._until_leading_is(True)
            async with asyncio.TaskGroup() as tasks:
                canaries = tasks.create_task(self.monitor.run())
                self._running = True
                await self._until_leading_is(False)
                canaries.cancel()
            self._running = False
            self._unsent.clear()
            self._rebuild()

    async def _until_leading_is(self, wanted: bool) -> None:
        while self._leading() != wanted:
            await asyncio.sleep(_LEADING_POLL_SECONDS)

    def _view(self, guarded: Guarded, plan: Plan, health: Health) -> View:
        if health.action is HealthAction.RESTART and not self._settings.allow_restart:
            health = health.model_copy(update={"action": HealthAction.QUARANTINE})
            guarded.notes.append(_MAY_NOT_RESTART)
        if guarded.learned is None:  # A canary that names no model may fail for that alone.
            health = health.model_copy(update={"canaries": []})
        key, saved = guarded.resource.key, guarded.resource.status.get("health")
        # Most rebuilds are about another guard, and grouping pods and making canaries are the dearest parts.
        inputs = (plan.policy, health, guarded.fleet, guarded.attaches, None if self._running else saved)
        if key not in self._seen or self._seen[key].inputs != inputs:
            view = self.monitor.watch(plan.policy, health, _groups(guarded.fleet), saved, attached=guarded.attaches)
            self._seen[key] = _Seen(inputs, view)
        return self._seen[key].view

    def _on_change(self, key: str) -> None:
        before, view = self._seen[key].view, self.monitor.view(key)
        self._seen[key] = self._seen[key]._replace(view=view)
        if (view.replicas, view.policy) != (before.replicas, before.policy):
            self._rebuild()
        else:
            self._model[key].health = view
            self._on_news()

    def _on_deed(self, key: str, deed: Event | Restart) -> None:
        self._unsent.append((self._model[key], deed))
        self._on_news()


def _groups(fleet: Fleet) -> list[Group]:
    ready = {replica.address for replica in fleet.replicas}
    groups = groups_of((pod.body for pod in fleet.pods), fleet.addresses)
    return [replace(group, addresses=tuple(filter(ready.__contains__, group.addresses))) for group in groups]
