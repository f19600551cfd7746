"""Which pods make up one replica, which of them serve, and which to delete to restart it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Pod = Mapping[str, Any]

QUARANTINE = "inferenceguard.io/quarantine"
"""On any pod of a group: "true" takes the group out of rotation, and "false" releases it and keeps it in."""
GROUP_SIZE = "inferenceguard.io/group-size"
"""On a StatefulSet's pods: how many consecutive ordinals make one replica."""
SERVES = "inferenceguard.io/serves"
"""On a pod: "true" or "false" says whether it takes requests. Otherwise only the first of its group does."""

_LWS = "leaderworkerset.sigs.k8s.io/"
_NODE_COUNT = re.compile(r"--nnodes[=\s]+[\"']?(?:\$[({]?(\w+)|(\d+))")
_WHOLE_SET = 1 << 31


class PodRef(NamedTuple):
    name: str
    uid: str


@dataclass(frozen=True)
class Group:
    name: str
    uid: str
    """Its first pod's. A group that is recreated under the same name starts with a clean record."""
    addresses: tuple[str, ...]
    """`IP:port` of each pod that serves and is ready."""
    pods: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    to_delete: tuple[PodRef, ...] = ()
    """Deleting these restarts it. Empty when nothing would bring them back."""
    quarantine_by_hand: bool | None = None

    @property
    def title(self) -> str:
        return f"{self.name} (on {', '.join(self.nodes)})" if self.nodes else self.name

    @classmethod
    def at(cls, address: str) -> "Group":
        """A server of which only the address is known."""
        return cls(address, address, (address,))


class _Place(NamedTuple):
    kind: str
    group: str
    rank: int


def groups_of(pods: Iterable[Pod], backends: Mapping[str, str]) -> list[Group]:
    """`backends` gives, by pod name, the `IP:port` of each pod that the Service selects, ready or not.

    `pods` are those and their fellows, which the Service may not select. Passing the whole namespace is fine.
    """
    members: dict[tuple[str, str], list[tuple[int, Pod]]] = defaultdict(list)
    for pod in pods:
        ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
        if not ended and not pod["metadata"].get("deletionTimestamp"):
            place = _place(pod)
            members[place.kind, place.group].append((place.rank, pod))
    return [
        _group(kind, name, sorted(ranked, key=lambda member: (member[0], _name(member[1]))), backends)
        for (kind, name), ranked in sorted(members.items(), key=lambda item: item[0][::-1])
        if any(_name(pod) in backends for _, pod in ranked)
    ]


def _group(kind: str, name: str, ranked: list[tuple[int, Pod]], backends: Mapping[str, str]) -> Group:
    pods = [pod for _, pod in ranked]
    serving = [pod for rank, pod in ranked if _name(pod) in backends and _serves(pod, rank) and _is_ready(pod)]
    wishes = {_flag(_annotations(pod).get(QUARANTINE)) for pod in pods}
    return Group(
        name=name,
        uid=pods[0]["metadata"]["uid"],
        addresses=tuple(backends[_name(pod)] for pod in serving),
        pods=tuple(map(_name, pods)),
        nodes=tuple(sorted({node for pod in pods if (node := pod.get("spec", {}).get("nodeName"))})),
        to_delete=tuple(PodRef(_name(pod), pod["metadata"]["uid"]) for pod in _to_delete(kind, pods)),
        quarantine_by_hand=True if True in wishes else False if False in wishes else None,
    )


def _place(pod: Pod) -> _Place:
    labels, owner = _labels(pod), _controller(pod)
    # A LeaderWorkerSet's pods are owned by StatefulSets, so it must be recognised first.
    if f"{_LWS}name" in labels and f"{_LWS}group-index" in labels:
        group = f"{labels[f'{_LWS}name']}-{labels[f'{_LWS}group-index']}"
        return _Place("LeaderWorkerSet", group, _number(labels.get(f"{_LWS}worker-index")) or 0)
    if replica := labels.get("ray.io/worker-group-replica-name"):
        group = f"{labels.get('ray.io/cluster', 'ray')}-{replica}"
        return _Place("Ray", group, _number(labels.get("ray.io/replica-host-index")) or 0)
    ordinal = _number(_name(pod).rpartition("-")[2])
    if owner.get("kind") == "StatefulSet" and ordinal is not None and (size := _stateful_group_size(pod)) > 1:
        return _Place("StatefulSet", f"{owner['name']}-{ordinal - ordinal % size}", ordinal % size)
    return _Place("Pod", _name(pod), 0)


def _stateful_group_size(pod: Pod) -> int:
    """Most StatefulSets hold independent replicas, so it takes our annotation or the engine's own flag to join them."""
    if size := _number(_annotations(pod).get(GROUP_SIZE)):
        return size
    for container in pod.get("spec", {}).get("containers", ()):
        if flag := _NODE_COUNT.search(" ".join([*container.get("command", ()), *container.get("args", ())])):
            variables = {variable["name"]: variable.get("value") for variable in container.get("env", ())}
            return _number(flag[2] or variables.get(flag[1])) or _WHOLE_SET
    return 1


def _serves(pod: Pod, rank: int) -> bool:
    """SGLang's followers are ready and answer /health on the same port, so being behind the Service is not enough."""
    stated = (_flag(_annotations(pod).get(SERVES)), _flag(_labels(pod).get("ray.io/serve")))
    return next((flag for flag in stated if flag is not None), rank == 0)


def _to_delete(kind: str, pods: list[Pod]) -> list[Pod]:
    # A Ray head takes every replica of its cluster down with it.
    if not all(map(_controller, pods)) or _labels(pods[0]).get("ray.io/node-type") == "head":
        return []
    # The leader owns its workers. Elsewhere all go at once, or old and new ranks would meet.
    return pods[:1] if kind == "LeaderWorkerSet" else pods


def _is_ready(pod: Pod) -> bool:
    conditions = pod.get("status", {}).get("conditions") or ()
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def _controller(pod: Pod) -> Mapping[str, Any]:
    return next((owner for owner in pod["metadata"].get("ownerReferences") or () if owner.get("controller")), {})


def _name(pod: Pod) -> str:
    return str(pod["metadata"]["name"])


def _labels(pod: Pod) -> Mapping[str, str]:
    return pod["metadata"].get("labels") or {}


def _annotations(pod: Pod) -> Mapping[str, str]:
    return pod["metadata"].get("annotations") or {}


def _flag(text: str | None) -> bool | None:
    return {"true": True, "false": False}.get((text or "").lower())


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None
