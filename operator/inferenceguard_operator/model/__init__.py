"""What the cluster's objects come to: each guard's plan, claims, Service and status.

Nothing here does I/O or reads a clock, and nothing that `build` is given or returns is ever changed. The controller
builds the whole model again after each change. `status.derive` adds what the data plane then says of that model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from inferenceguard_operator.health import nodes
from inferenceguard_operator.health.stored import Blame
from inferenceguard_operator.health.view import View
from inferenceguard_operator.model import attaching, claims, fallbacks, services
from inferenceguard_operator.model.attaching import Attachments, Changes
from inferenceguard_operator.model.guarded import Guarded
from inferenceguard_operator.model.objects import Nodes, Objects
from inferenceguard_operator.model.resolving import resolve_all
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds.shared import Tenant

__all__ = ["Model", "build", "resolve_all"]


@dataclass(frozen=True)
class Model:
    guards: tuple[Guarded, ...] = ()
    """Oldest first."""
    attachments: Attachments = Attachments()
    """The next build starts from these."""
    changes: tuple[Changes, ...] = ()
    """The writes that are due on other gateways."""

    @property
    def plans(self) -> dict[str, Plan]:
        """By guard. A deleted guard has one for as long as another gateway may still send its requests."""
        live = {guarded.resource.key: guarded.plan for guarded in self.guards if guarded.plan}
        return live | {key: record.plan for key, record in self.attachments.records.items() if key not in live}

    @property
    def tenants(self) -> list[Tenant]:
        return [guarded.tenant for guarded in self.guards if guarded.tenant]


def build(objects: Objects, health: Mapping[str, View], attachments: Attachments, now: float) -> Model:
    """`health` is by guard, and `now` is in seconds since the epoch."""
    guards = [_with_health(guarded, health.get(guarded.resource.key)) for guarded in resolve_all(objects)]
    guards = [_with_blindness_noted(guarded, objects.nodes) for guarded in _with_suspect_nodes(guards, health)]
    guards, attachments, changes = attaching.apply(guards, objects, attachments, now)
    if objects.settings.is_local:
        guards = list(claims.place_on_gateway([*map(_with_a_last_resort, fallbacks.link(guards))], has_services=False))
    elif objects.settings.has_gateway:
        guards = [services.with_service(one, objects) for one in claims.place_on_gateway(fallbacks.link(guards))]
    return Model(tuple(guards), attachments, changes)


def _with_a_last_resort(guarded: Guarded) -> Guarded:
    """With nowhere else to go, a request tries the servers that are down. So the first to return serves at once."""
    if not (plan := guarded.plan) or plan.policy.replicas or plan.fallback:
        return guarded
    return replace(guarded, plan=plan.with_policy(replicas=tuple(one.address for one in guarded.replicas)))


def _with_blindness_noted(guarded: Guarded, seen: Nodes) -> Guarded:
    if not (seen.problem and any(group.nodes for group in guarded.groups)):
        return guarded
    note = f"The operator cannot list Nodes, so a deleted one is found only by its group's silence: {seen.problem}"
    return replace(guarded, notes=(*guarded.notes, note))


def _with_suspect_nodes(guards: Sequence[Guarded], health: Mapping[str, View]) -> list[Guarded]:
    blames = {key: list(map(Blame.model_validate, view.of_all_roles("blames"))) for key, view in health.items()}
    found = nodes.suspects(blames)
    return [replace(one, suspect_nodes=tuple(own)) if (own := found.get(one.resource.key)) else one for one in guards]


def _with_health(guarded: Guarded, view: View | None) -> Guarded:
    if guarded.plan is None or view is None:
        return guarded
    allowed, ready = set(view.replicas), {one.address for one in guarded.replicas if one.in_rotation}
    roles = {name: getattr(view.workers, name) for name in ("prefillers", "encoders")}
    workers = view.workers.model_copy(
        update={name: tuple(filter(ready.__contains__, addresses)) for name, addresses in roles.items() if addresses}
    )
    replicas = tuple(one if one.address in allowed else replace(one, in_rotation=False) for one in guarded.replicas)
    in_rotation = tuple(sorted({one.address for one in replicas if one.in_rotation}))
    holders = guarded.plan.policy.holders | dict(view.holders)
    plan = guarded.plan.with_policy(replicas=in_rotation, health=view.policy, holders=holders, workers=workers)
    return replace(guarded, replicas=replicas, health=view, plan=plan)
