"""The step of a build that puts guards on other gateways: it gives each its routes and status, and lists the writes.

A processor that does not know a route fails its requests. So a route, and the policy of a guard that is gone, are
published for as long as an object may still send requests there, and a while longer. Each build hands the next a
record of them.
"""

import functools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy
from inferenceguard_filters.detectors import DEFAULT_CHECKS
from inferenceguard_operator.attach import CREATED, Attachment, Cluster, Kind, UnlistedError, attach, changes
from inferenceguard_operator.attach.base import GatewayPods
from inferenceguard_operator.attach.draining import Drain, drain
from inferenceguard_operator.attach.easing import eased
from inferenceguard_operator.attach.network_policy import Callers
from inferenceguard_operator.attach.translators import kind_of
from inferenceguard_operator.model import attached
from inferenceguard_operator.model.guarded import Guarded, Problem
from inferenceguard_operator.model.objects import Objects, Resource
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.spec import API_VERSION, KIND
from inferenceguard_operator.spec.status import timestamp

LINGER_SECONDS = 30
_NOTHING = Attachment((), (), (), ())
_UNJUDGED = ResponsePolicy(checks=dict.fromkeys(DEFAULT_CHECKS, Action.OFF))


@dataclass(frozen=True, eq=False)
class Gateways:
    """The objects of other gateways, as last seen."""

    objects: Sequence[Json] = ()
    unlisted: Mapping[Kind, str] = field(default_factory=dict)
    """Why the last listing of a kind failed."""
    absent: frozenset[Kind] = frozenset()
    """The kinds that have no CRD."""


@dataclass(frozen=True)
class AttachmentRecord:
    """A guard that is attached, or lately was. Each time says when to forget, and is infinite while it is in use."""

    plan: Plan
    routes: Mapping[str, float]
    until: float = math.inf
    inputs: object = None
    """What `outcome` and `puts` were worked out from. Most builds are about Pods, and can keep them."""
    outcome: Attachment | UnlistedError = _NOTHING
    puts: tuple[changes.Put, ...] = ()
    callers: Mapping[GatewayPods, float] = field(default_factory=dict)
    drain: Drain = Drain()
    eased_until: float = math.inf

    @property
    def times(self) -> tuple[float, ...]:
        return self.until, self.drain.next_end, self.eased_until, *self.routes.values(), *self.callers.values()


@dataclass(frozen=True)
class Attachments:
    gateways: Gateways = Gateways()
    records: Mapping[str, AttachmentRecord] = field(default_factory=dict)
    """By guard."""

    @property
    def next_expiry(self) -> float:
        """When a build would forget something, although nothing else has changed."""
        times = (until for one in self.records.values() for until in one.times)
        return min(times, default=math.inf)

    @property
    def callers(self) -> Callers:
        known = frozenset(pods for one in self.records.values() for pods in one.callers)
        # An operator that starts during a drain does not know whom the last one let in.
        unsure = (isinstance(one.outcome, UnlistedError) or one.drain.held for one in self.records.values())
        return Callers(known, not any(unsure))


@dataclass(frozen=True)
class Changes:
    """The writes that are due for one guard."""

    guard: str
    puts: tuple[changes.Put, ...]
    removals: tuple[Json, ...]
    processors_are_ready: bool


def apply(
    guards: list[Guarded], objects: Objects, before: Attachments, now: float
) -> tuple[list[Guarded], Attachments, tuple[Changes, ...]]:
    if not objects.settings.attach:
        return guards, before, ()
    live = {guarded.resource.key: guarded for guarded in guards if guarded.plan}
    cluster = _cluster(before.gateways, json.dumps([_body(one.resource) for one in live.values() if one.attaches]))
    present = cluster.derived(changes.by_guard)
    stop, ready = attached.why_stopped(objects), attached.processors_are_ready(objects)
    records = {
        key: _translated(record, None if stop else live.get(key), cluster, objects.settings, now)
        for key, record in _recalled(before.records, live, present).items()
    }
    outcomes = [record.outcome for record in records.values() if isinstance(record.outcome, Attachment)]
    taken = {pattern for outcome in outcomes for pattern in outcome.route_patterns}
    blind = any(kind in cluster.unlisted for kind in CREATED)
    due = [Changes("", (), changes.removable(present.get("", ()), cluster), ready)]
    for key, record in records.items():
        guarded, missing_crd, settled = live.get(key), _missing_crd(record, before.gateways), False
        if isinstance(record.outcome, Attachment):
            wanted, made = record.outcome.objects, present.get(key, ())
            lingers = bool(record.routes.keys() - record.outcome.route_patterns)
            draining = Drain() if stop else drain(record.drain, wanted, made, cluster, now, lingers)
            unwanted = changes.surplus((*wanted, *draining.held), made)
            fails_closed = bool(guarded and guarded.plan and guarded.plan.policy.fail_closed)
            puts, eased_until = eased(() if missing_crd else draining.amend(record.puts), fails_closed, now)
            record = replace(record, drain=draining, eased_until=eased_until)
            due.append(Changes(key, puts, changes.removable(unwanted, cluster), ready))
            settled = not (record.puts or unwanted or draining.held or (guarded and blind))
        records[key] = _aged(record, guarded, taken, settled, now)
        if guarded:
            live[key] = _reported(replace(guarded, plan=records[key].plan), record, stop, missing_crd, ready)
    kept = {key: record for key, record in records.items() if record.until > now or record.routes}
    guards = [live.get(guarded.resource.key, guarded) for guarded in guards]
    return guards, Attachments(before.gateways, kept), tuple(one for one in due if one.puts or one.removals)


@functools.lru_cache(maxsize=1)
def _cluster(gateways: Gateways, guards_as_json: str) -> Cluster:
    return Cluster([*gateways.objects, *json.loads(guards_as_json)], gateways.unlisted)


def _recalled(
    records: Mapping[str, AttachmentRecord], live: Mapping[str, Guarded], present: Mapping[str, list[Json]]
) -> dict[str, AttachmentRecord]:
    """Adds what another process attached, which is known from status or, with the guard gone, from the objects."""
    found, noted = dict(records), {key: one.resource.status.get("attachedRoutes") for key, one in live.items()}
    for key in (*(key for key, one in live.items() if one.attaches or noted[key]), *filter(None, present)):
        if key not in found:
            routes = noted.get(key) or changes.rough_patterns(present.get(key, ()))
            unjudged = Plan(Policy(name=key, enforce=False, responses=_UNJUDGED))
            found[key] = AttachmentRecord(unjudged, dict.fromkeys(routes, math.inf))
    return found


def _translated(
    record: AttachmentRecord, guarded: Guarded | None, cluster: Cluster, settings: Settings, now: float
) -> AttachmentRecord:
    if not (guarded and guarded.plan and guarded.resource.guard and guarded.attaches):
        return replace(record, inputs=None, outcome=_NOTHING, puts=())
    resource, targets = guarded.resource, guarded.resource.guard.spec.target_refs
    # A changed spec has a new generation, and so makes a new `cluster`.
    if (inputs := (cluster, resource.status.get("ancestors"))) == record.inputs:
        return record
    body, processor = _body(resource) | {"status": resource.status}, attached.processor_service(settings)
    try:
        outcome = attach(guarded.plan, targets, body, processor, cluster, timestamp(now))
        return replace(record, inputs=inputs, outcome=outcome, puts=changes.puts(outcome.objects, cluster))
    except UnlistedError as error:
        return replace(record, inputs=inputs, outcome=error, puts=(), drain=record.drain.paused, eased_until=math.inf)


def _aged(
    record: AttachmentRecord, guarded: Guarded | None, taken: set[str], settled: bool, now: float
) -> AttachmentRecord:
    """The time to forget starts to run once the gateway's objects are `settled`, which means as they should be."""

    def expiry(until: float) -> float:
        return min(until, now + LINGER_SECONDS) if settled else math.inf

    wanted: Iterable[str] = record.routes
    rewrites = record.plan.policy.rewrites
    callers = {pods: expiry(until) for pods, until in record.callers.items() if until > now}
    if isinstance(record.outcome, Attachment):
        wanted, rewrites = record.outcome.route_patterns, record.outcome.rewrites
        callers |= dict.fromkeys(record.outcome.callers, math.inf)
    # A route that another guard has taken over is known to the processors by that guard.
    old = {pattern: expiry(until) for pattern, until in record.routes.items() if pattern not in taken}
    every = old | dict.fromkeys(wanted, math.inf)
    routes = {pattern: every[pattern] for pattern in sorted(every) if every[pattern] > now}
    plan = guarded.plan if guarded and guarded.plan else record.plan
    until = math.inf if guarded and guarded.attaches else expiry(record.until)
    plan = plan.with_policy(routes=tuple(routes), passed_routes=record.drain.route_patterns, rewrites=rewrites)
    return replace(record, plan=plan, routes=routes, until=until, callers=callers)


def _reported(
    guarded: Guarded, record: AttachmentRecord, stop: Problem | None, missing_crd: str | None, ready: bool
) -> Guarded:
    if not guarded.attaches:
        return guarded
    if stop:
        return guarded.with_problems(stop)
    if isinstance(record.outcome, UnlistedError):
        status = attached.unchanged(guarded.resource.status, str(record.outcome))
        problems = attached.problems_in(status.ancestors)
    else:
        status = attached.status_of(record.outcome, record.puts, missing_crd, ready)
        problems = [Problem(one.reason, one.message) for one in record.outcome.refusals]
    return replace(guarded, attachment=status).with_problems(*problems)


def _missing_crd(record: AttachmentRecord, gateways: Gateways) -> str | None:
    kinds = (kind_of(put.wanted) for put in record.puts)
    return next((f"{kind.plural}.{kind.group}" for kind in kinds if kind in gateways.absent), None)


def _body(resource: Resource) -> Json:
    """As much of the resource as `attach` reads of every guard."""
    targets = resource.guard.spec.target_refs if resource.guard else ()
    metadata = {"namespace": resource.namespace, "name": resource.name, "uid": resource.uid}
    return {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": metadata | {"creationTimestamp": resource.created, "generation": resource.generation},
        "spec": {"targetRefs": [one.model_dump(by_alias=True, exclude_none=True) for one in targets]},
    }
