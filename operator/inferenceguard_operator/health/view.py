"""All that the rest of the control plane needs of one guard's health."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.health import HealthPolicy
from inferenceguard_operator.workloads.pods import Gate, Pod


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

    def knows(self, pod: Pod) -> bool:
        """Whether the guard has covered this Pod, or others of its workload."""
        workloads = (revision["workload"] for revision in self.saved["revisions"])
        return pod.uid in self.listed or pod.uid in self.unlisted or pod.workload in workloads
