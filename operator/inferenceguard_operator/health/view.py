"""All that the rest of the control plane needs of one guard's health."""

from dataclasses import dataclass

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.health import HealthPolicy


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

    def applied_to(self, policy: Policy) -> Policy:
        return policy.model_copy(update={"replicas": self.replicas, "health": self.policy})
