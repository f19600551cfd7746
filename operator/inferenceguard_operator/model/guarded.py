"""One guard, and all that the model has worked out for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.health.nodes import Suspect
from inferenceguard_operator.health.view import View
from inferenceguard_operator.model.learned import Learned
from inferenceguard_operator.model.objects import Resource
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.spec.health import Health
from inferenceguard_operator.workloads.groups import Group, Replica
from inferenceguard_operator.xds.shared import Tenant


class Problem(NamedTuple):
    """Why a guard is not `Accepted`."""

    reason: str
    message: str


class Verdict(NamedTuple):
    """A condition, without its type and times."""

    status: str
    reason: str
    message: str


class AttachmentStatus(NamedTuple):
    ancestors: Sequence[Json]
    programmed: Verdict
    """What the `Programmed` condition says, if the data plane has no objection."""


class OwnService(NamedTuple):
    """The Service that leads to one guard. Its `port` goes to `gateway_port` on the gateway's pods."""

    name: str
    port: int
    gateway_port: int


@dataclass(frozen=True)
class Guarded:
    resource: Resource
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    replicas: tuple[Replica, ...] = ()
    groups: tuple[Group, ...] = ()
    learned: Learned | None = None
    plan: Plan | None = None
    """None if the guard cannot be served at all."""
    health_spec: Health = Health()
    """`spec.health`, without the parts that cannot take effect."""
    health: View | None = None
    suspect_nodes: tuple[Suspect, ...] = ()
    tenant: Tenant | None = None
    """Its claims and its port on the bundled gateway."""
    service: OwnService | None = None
    attachment: AttachmentStatus | None = None
    is_gate_only: bool = False
    """The install has no gateway pods, so no request passes through the guard."""

    @property
    def attaches(self) -> bool:
        return bool(self.resource.guard and self.resource.guard.spec.target_refs)

    @property
    def probed(self) -> list[Replica]:
        return [replica for replica in self.replicas if replica.can_be_probed]

    def with_problems(self, *problems: Problem) -> "Guarded":
        return replace(self, problems=(*self.problems, *problems))
