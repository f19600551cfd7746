"""Joins attachment to the model. It does no I/O: it gives each guard its routes and status, and lists the writes due.

A processor that does not know a route fails its requests. So a route, and the policy of a guard that is gone, are
published for as long as an object may still send requests there, and a while longer.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.responses import DEFAULT_CHECKS, Action, ResponsePolicy
from inferenceguard_operator.attach import CREATED, Attachment, Cluster, UnlistedError, attach, changes
from inferenceguard_operator.attach.cluster import GUARD
from inferenceguard_operator.attach.translators import kind_of
from inferenceguard_operator.kube import attached
from inferenceguard_operator.kube.api import timestamp
from inferenceguard_operator.kube.attached import Chore
from inferenceguard_operator.kube.backends import Problem
from inferenceguard_operator.kube.cache import Cache
from inferenceguard_operator.kube.mirror import Mirror
from inferenceguard_operator.kube.model import Guarded
from inferenceguard_operator.kube.settings import Settings
from inferenceguard_operator.plan import Plan

LINGER_SECONDS = 30
_NOTHING = Attachment((), (), (), ())
_UNJUDGED = ResponsePolicy(checks={code.value: Action.OFF for code in DEFAULT_CHECKS})


@dataclass
class _Memory:
    """Of a guard that is attached, or lately was. Times are when to forget, and infinite while it is in use."""

    plan: Plan
    routes: dict[str, float]
    until: float = math.inf
    inputs: object = None
    outcome: Attachment | UnlistedError = _NOTHING
    puts: tuple[changes.Put, ...] = ()


class Attacher:
    def __init__(self, cache: Cache, mirror: Mirror, settings: Settings, rebuild: Callable[[], None]) -> None:
        self.chores: list[Chore] = []
        self.remnants: list[Plan] = []
        """For guards that are gone."""
        self._cache, self._mirror, self._settings, self._rebuild = cache, mirror, settings, rebuild
        self._memories: dict[str, _Memory] = {}
        self._cluster = Cluster(())
        self._cluster_inputs: object = None
        self._alarm: asyncio.TimerHandle | None = None

    def apply(self, model: Sequence[Guarded]) -> None:
        if not self._settings.attach:
            return
        live = {guarded.resource.key: guarded for guarded in model if guarded.plan}
        aiming = [guarded for guarded in live.values() if guarded.attaches]
        present = self._look(aiming)
        self._recall(live, present)
        stop = attached.why_stopped(self._cache, self._settings)
        for key, memory in self._memories.items():
            self._translate(memory, live.get(key), stop)
        outcomes = (memory.outcome for memory in self._memories.values())
        taken = {pattern for one in outcomes if isinstance(one, Attachment) for pattern in one.route_patterns}
        self.chores = [Chore("", (), changes.removable(present.get("", ()), self._cluster))]
        for key, memory in self._memories.items():
            self._follow(key, memory, live.get(key), present.get(key, []), taken)
        serving = attached.processors_are_ready(self._cache, self._settings)
        for guarded in aiming:
            self._report(guarded, self._memories[guarded.resource.key], stop, serving)
        self.chores = [replace(one, may_widen=serving) for one in self.chores if one.puts or one.removals]
        self._forget()
        self.remnants = [memory.plan for key, memory in self._memories.items() if key not in live]

    def _look(self, aiming: Sequence[Guarded]) -> dict[str, list[Json]]:
        inputs = (self._mirror.version, [(one.resource.uid, one.resource.generation) for one in aiming])
        if inputs != self._cluster_inputs:
            self._cluster = Cluster([*self._mirror.objects(), *map(_body, aiming)], self._mirror.unlisted)
            self._cluster_inputs = inputs
        return self._cluster.derived(changes.by_guard)

    def _recall(self, live: dict[str, Guarded], present: dict[str, list[Json]]) -> None:
        """What another process attached is known from status or, with the guard gone, from the objects."""
        noted = {key: one.resource.status.get("attachedRoutes") for key, one in live.items()}
        for key in (*(key for key, one in live.items() if one.attaches or noted[key]), *filter(None, present)):
            if key not in self._memories:
                routes = noted.get(key) or changes.rough_patterns(present.get(key, ()))
                unjudged = Plan(Policy(name=key, enforce=False, responses=_UNJUDGED))
                self._memories[key] = _Memory(unjudged, dict.fromkeys(routes, math.inf))

    def _translate(self, memory: _Memory, guarded: Guarded | None, stop: Problem | None) -> None:
        if stop or not (guarded and guarded.plan and guarded.resource.guard and guarded.attaches):
            memory.inputs, memory.outcome, memory.puts = None, _NOTHING, ()
            return
        # Most rebuilds are about Pods. A changed spec makes a new `_cluster`.
        inputs = (self._cluster, guarded.resource.status.get("ancestors"))
        if inputs != memory.inputs:
            memory.inputs, targets = inputs, guarded.resource.guard.spec.target_refs
            processor = attached.processor_service(self._settings)
            try:
                memory.outcome = attach(guarded.plan, targets, _body(guarded), processor, self._cluster, timestamp())
                memory.puts = changes.puts(memory.outcome.objects, self._cluster)
            except UnlistedError as error:
                memory.outcome, memory.puts = error, ()

    def _follow(self, key: str, memory: _Memory, guarded: Guarded | None, present: list[Json], taken: set[str]) -> None:
        wanted: Iterable[str] = memory.routes
        settled = False
        if isinstance(memory.outcome, Attachment):
            wanted, unwanted = memory.outcome.route_patterns, changes.surplus(memory.outcome.objects, present)
            puts = () if self._missing_crd(memory) else memory.puts
            self.chores.append(Chore(key, puts, changes.removable(unwanted, self._cluster)))
            blind = guarded and any(kind in self._cluster.unlisted for kind in CREATED)
            settled = not (memory.puts or unwanted or blind)
        # A route that another guard has taken over is known to the processors by that guard.
        old = {pattern: _expiry(until, settled) for pattern, until in memory.routes.items() if pattern not in taken}
        routes = old | dict.fromkeys(wanted, math.inf)
        memory.routes = {pattern: routes[pattern] for pattern in sorted(routes) if routes[pattern] > time.monotonic()}
        memory.until = _expiry(memory.until, settled and not (guarded and guarded.attaches))
        plan = guarded.plan if guarded and guarded.plan else memory.plan
        rewrites = memory.outcome.rewrites if isinstance(memory.outcome, Attachment) else memory.plan.policy.rewrites
        known = {"routes": tuple(memory.routes), "rewrites": rewrites}
        memory.plan = replace(plan, policy=plan.policy.model_copy(update=known))
        if guarded:
            guarded.plan = memory.plan

    def _report(self, guarded: Guarded, memory: _Memory, stop: Problem | None, serving: bool) -> None:
        if stop:
            guarded.problems.append(stop)
        elif isinstance(memory.outcome, UnlistedError):
            guarded.standing = attached.held(guarded.resource.status, str(memory.outcome))
            guarded.problems += attached.problems_in(guarded.standing.ancestors)
        else:
            guarded.problems += [Problem(one.reason, one.message) for one in memory.outcome.refusals]
            guarded.standing = attached.standing(memory.outcome, memory.puts, self._missing_crd(memory), serving)

    def _missing_crd(self, memory: _Memory) -> str | None:
        kinds = (kind_of(put.wanted) for put in memory.puts)
        return next((f"{kind.plural}.{kind.group}" for kind in kinds if kind in self._mirror.absent), None)

    def _forget(self) -> None:
        now = time.monotonic()
        self._memories = {key: one for key, one in self._memories.items() if one.until > now or one.routes}
        (self._mirror.needed.set if self._memories else self._mirror.needed.clear)()
        if self._alarm:
            self._alarm.cancel()
        times = [until for one in self._memories.values() for until in (one.until, *one.routes.values())]
        if (soonest := min(times, default=math.inf)) < math.inf:
            self._alarm = asyncio.get_running_loop().call_later(max(soonest - now, 0) + 0.1, self._rebuild)


def _expiry(until: float, settled: bool) -> float:
    return min(until, time.monotonic() + LINGER_SECONDS) if settled else math.inf


def _body(guarded: Guarded) -> Json:
    """As much of the resource as `attach` reads."""
    resource = guarded.resource
    targets = resource.guard.spec.target_refs if resource.guard else ()
    metadata = {"namespace": resource.namespace, "name": resource.name, "creationTimestamp": resource.created}
    return {
        "apiVersion": GUARD.api_version,
        "kind": GUARD.name,
        "metadata": metadata | {"generation": resource.generation},
        "spec": {"targetRefs": [one.model_dump(by_alias=True, exclude_none=True) for one in targets]},
        "status": resource.status,
    }
