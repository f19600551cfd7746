"""All that the rest of the control plane needs of one guard's health."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.health import HealthPolicy
from inferenceguard_filters.contract.policy.workers import Workers
from inferenceguard_operator.workloads.pods import Gate, Pod

ROLES_KEY = "roles"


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
    listed: frozenset[str] = frozenset()
    """The UIDs of the groups that its Service lists."""
    unlisted: frozenset[str] = frozenset()
    """Those of the groups that it has stopped listing, though they still exist."""
    holders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each adapter that is routed round some replica, those that still get it."""
    workers: Workers = field(default_factory=Workers)

    def of_all_roles(self, key: str) -> list[Json]:
        """One list of `saved`, together with those of the prefill and encode workers."""
        return [item for saved in (self.saved, *self.saved.get(ROLES_KEY, {}).values()) for item in saved.get(key, ())]

    def knows(self, pod: Pod) -> bool:
        """Whether the guard has covered this Pod, or others of its workload."""
        workloads = (revision["workload"] for revision in self.of_all_roles("revisions"))
        return pod.uid in self.listed or pod.uid in self.unlisted or pod.workload in workloads
