"""All that the rest of the control plane needs of one guard's health."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.health import HealthPolicy
from inferenceguard_operator.workloads.pods import Gate


@dataclass(frozen=True)
class View:
    replicas: tuple[str, ...]
    """`IP:port` of each replica in rotation."""
    policy: HealthPolicy
    condition: Json
    rows: list[Json]
    """For `status.replicas`."""
    saved: Json
    """To keep in status, and to give to `Monitor.watch` after a restart."""
    gates: Mapping[str, Gate] = field(default_factory=dict)
    """For each group that has the readiness gate, by its UID."""

    def applied_to(self, policy: Policy) -> Policy:
        return policy.model_copy(update={"replicas": self.replicas, "health": self.policy})
