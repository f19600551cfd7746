"""Replicas, which are the ports that take requests, and the groups of Pods behind them, which restart together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from inferenceguard_operator.workloads.endpoints import Endpoint, Role, Wiring
from inferenceguard_operator.workloads.multi_node import UNKNOWN_SIZE
from inferenceguard_operator.workloads.offer import Offer
from inferenceguard_operator.workloads.pods import ACCEPT, GateReason, Pod
from inferenceguard_operator.workloads.roles import LLM_D_ROLE, wiring_of


@dataclass(frozen=True, slots=True)
class Replica:
    address: str
    """`IP:port`."""
    pod: Pod
    can_be_probed: bool
    """Its engine is up, so it gets canaries and discovery's questions, even while it is quarantined."""
    in_rotation: bool = False
    """It gets callers' requests."""
    is_gated: bool = False
    """This guard decides its readiness gate."""
    ranks: int = 1
    """How many data-parallel ranks are behind this port."""

    @property
    def waits(self) -> bool:
        """It has yet to pass the readiness gate, so nothing that it says of itself may reach callers."""
        return self.is_gated and not (self.pod.gate and self.pod.gate.has_admitted)

    @property
    def revision(self) -> str:
        return self.pod.revision


class PodRef(NamedTuple):
    name: str
    uid: str


@dataclass(frozen=True)
class Group:
    name: str
    uid: str
    """The UID of its first Pod. A group that is recreated under the same name starts with a clean record."""
    endpoints: tuple[Endpoint, ...]
    """Those that can be probed."""
    nodes: tuple[str, ...] = ()
    to_delete: tuple[PodRef, ...] = ()
    """Deleting these restarts it. Empty when nothing would bring them back."""
    quarantine_by_hand: bool | None = None
    revision: str = ""
    workload: str = ""
    acceptance: str = ""
    model_name: str | None = None
    """What to call the model, if its revision has renamed it."""
    serves_another_model: bool = False
    """Another workload has the model that the canaries name, and this one does not."""
    gated: tuple[PodRef, ...] = ()
    """Its serving Pods whose readiness gate this guard decides."""
    was_admitted: bool = False
    """As the first of those Pods' condition says."""
    was_held: bool = False
    is_ready: bool = True
    """Some replica is Ready. That follows a moment after a gate opens."""
    is_whole: bool | None = True
    """All of its Pods exist. None if their number cannot be read."""
    namespace: str = ""
    pod: str = ""
    """The name of its first Pod."""
    offer: Offer | None = Offer()
    """Of its first replica. None until that has been asked."""
    role: Role = Role.WHOLE
    pods: tuple[str, ...] = ()
    """The UIDs of all its Pods."""
    each_serves: bool = False
    """It has no Pod that is only a worker."""
    may_start_in_order: bool = False
    """Its controller may replace no worker while its first Pod is not Ready."""

    @property
    def whole_uid(self) -> str:
        return whole_uid(self.uid)

    @property
    def shares_port(self) -> bool:
        return any(endpoint.shares_port for endpoint in self.endpoints)

    @cached_property
    def addresses(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(endpoint.address for endpoint in self.endpoints))

    @property
    def accept_command(self) -> str:
        pod = self.gated[0].name if self.gated else self.pod
        return f"kubectl annotate --overwrite -n {self.namespace} pod {pod} {ACCEPT}={self.uid[:8]}"

    @property
    def title(self) -> str:
        return f"{self.name} (on {', '.join(self.nodes)})" if self.nodes else self.name


def whole_uid(uid: str) -> str:
    """Health cuts a group into its data-parallel ranks, each with the group's UID, a slash and its own name."""
    return uid.partition("/")[0]


class Members:
    """The Pods of one namespace, by group."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._by_group: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
        for pod in pods:
            if not pod.is_ending:
                self._by_group[pod.place.group, pod.place.kind].append(pod)

    def groups(self, selected: Iterable[Pod], replicas: Iterable[Replica]) -> tuple[Group, ...]:
        """The whole group of each Pod that a Service selects, although it may select only their leaders."""
        keys = {(pod.place.group, pod.place.kind) for pod in selected if not pod.is_ending}
        by_pod: defaultdict[str, list[Replica]] = defaultdict(list)
        for replica in replicas:
            by_pod[replica.pod.name].append(replica)
        return tuple(_group(self._by_group[key], by_pod) for key in sorted(keys))


def _group(members: list[Pod], by_pod: Mapping[str, Sequence[Replica]]) -> Group:
    pods = sorted(members, key=lambda pod: (pod.place.rank, pod.name))
    replicas = [replica for pod in pods for replica in by_pod.get(pod.name, ())]
    gated = list({replica.pod.uid: replica.pod for replica in replicas if replica.is_gated}.values())
    wishes = {pod.quarantine_by_hand for pod in pods}
    # Unless the leader takes its workers with it, all are deleted at once, or old and new ranks would meet.
    doomed = pods[:1] if pods[0].place.leader_owns_workers else pods
    return Group(
        name=pods[0].place.group,
        uid=pods[0].uid,
        endpoints=tuple(endpoint for pod in pods for endpoint in _endpoints(pod, by_pod.get(pod.name, ()))),
        nodes=tuple(sorted({pod.node for pod in pods if pod.node})),
        to_delete=tuple(PodRef(pod.name, pod.uid) for pod in doomed) if all(p.can_be_restarted for p in pods) else (),
        quarantine_by_hand=True if True in wishes else False if False in wishes else None,
        revision=pods[0].revision,
        workload=pods[0].workload,
        acceptance=next((pod.acceptance for pod in pods if pod.acceptance), ""),
        gated=tuple(PodRef(pod.name, pod.uid) for pod in gated),
        was_admitted=any(pod.gate and pod.gate.has_admitted for pod in gated[:1]),
        was_held=any(pod.gate and pod.gate.reason == GateReason.HELD and not pod.gate.is_open for pod in gated[:1]),
        is_ready=any(replica.in_rotation for replica in replicas),
        is_whole=None if pods[0].place.size == UNKNOWN_SIZE else len(pods) >= pods[0].place.size,
        namespace=pods[0].namespace,
        pod=pods[0].name,
        role=(replicas[0].pod if replicas else pods[0]).role,
        pods=tuple(pod.uid for pod in pods),
        each_serves=pods[0].layout.each_serves,
        may_start_in_order=pods[0].place.kind == "StatefulSet",
    )


def _endpoints(pod: Pod, ports: Sequence[Replica]) -> Iterator[Endpoint]:
    wiring = Wiring() if pod.role is Role.WHOLE else wiring_of(pod.packed_spec, has_sidecar=LLM_D_ROLE in pod.labels)
    for index, replica in enumerate(ports):
        if not replica.can_be_probed:
            continue
        if replica.ranks > 1 and wiring.takes_rank_header(pod.role):
            yield from (
                Endpoint(replica.address, pod.name, rank, pod.role, True, wiring) for rank in range(replica.ranks)
            )
        else:
            is_a_rank = len(ports) > 1 or pod.layout.each_serves
            yield Endpoint(replica.address, pod.name, index if is_a_rank else None, pod.role, False, wiring)
