"""What each kind of workload means for its Pods: which of them make one replica, and how that replica is restarted."""

from collections.abc import Iterator
from typing import NamedTuple

from inferenceguard_filters.contract.jsontext import Json, as_object
from inferenceguard_operator.workloads.multi_node import Layout

GROUP_SIZE = "inferenceguard.io/group-size"
"""On a StatefulSet's Pods: how many consecutive ordinals make one replica."""

_LWS = "leaderworkerset.sigs.k8s.io/"
_REPLICA_SET_LABELS = ("pod-template-hash", "rollouts-pod-template-hash")
"""Of a Deployment, and of Argo Rollouts."""
_REVISION_LABELS = (f"{_LWS}template-revision-hash", "controller-revision-hash", *_REPLICA_SET_LABELS)


class PlaceInGroup(NamedTuple):
    """A Pod's place in its group."""

    group: str
    kind: str
    rank: int = 0
    size: int = 1
    """How many Pods the group has, where its controller may wait for the first to be Ready before it makes the rest."""

    @property
    def leader_owns_workers(self) -> bool:
        return self.kind == "LeaderWorkerSet"


def place_of(pod: Json, layout: Layout) -> PlaceInGroup:
    name, labels, owner = pod["metadata"]["name"], _labels(pod), _controller(pod)
    # A LeaderWorkerSet's Pods are owned by StatefulSets, so it must be recognised first.
    if f"{_LWS}name" in labels and f"{_LWS}group-index" in labels:
        group = f"{labels[f'{_LWS}name']}-{labels[f'{_LWS}group-index']}"
        size = _number(as_object(pod["metadata"].get("annotations")).get(f"{_LWS}size")) or 1
        return PlaceInGroup(group, "LeaderWorkerSet", _number(labels.get(f"{_LWS}worker-index")) or 0, size)
    if replica := labels.get("ray.io/worker-group-replica-name"):
        group = f"{labels.get('ray.io/cluster', 'ray')}-{replica}"
        return PlaceInGroup(group, "Ray", _number(labels.get("ray.io/replica-host-index")) or 0)
    ordinal = _number(name.rpartition("-")[2])
    if owner.get("kind") == "StatefulSet" and ordinal is not None and (size := _stateful_group_size(pod, layout)) > 1:
        return PlaceInGroup(f"{owner['name']}-{ordinal - ordinal % size}", "StatefulSet", ordinal % size, size)
    return PlaceInGroup(name, "Pod")


def revision_label(pod: Json) -> str | None:
    return next(filter(None, map(_labels(pod).get, _REVISION_LABELS)), None)


def workload_of(pod: Json) -> str:
    """The name that a workload's revisions share. Where no controller labels them, none is known to follow another."""
    if not revision_label(pod):
        return str(pod["metadata"]["name"])
    labels = _labels(pod)
    name: str = labels.get(f"{_LWS}name") or _controller(pod).get("name", "")
    suffix = next(filter(None, map(labels.get, _REPLICA_SET_LABELS)), None)
    return name.removesuffix(f"-{suffix}")  # As a ReplicaSet is named after its Deployment.


def is_ray_head(pod: Json) -> bool:
    return _labels(pod).get("ray.io/node-type") == "head"


def serving_label(pod: Json) -> str | None:
    """What the workload's own controller says of whether this Pod takes requests."""
    return _labels(pod).get("ray.io/serve")


def can_be_restarted(pod: Json) -> bool:
    """A Pod with no controller would not come back, and a Ray head takes every replica of its cluster down with it."""
    return bool(_controller(pod)) and not is_ray_head(pod)


def pod_templates(workload: Json) -> Iterator[tuple[Json, Json]]:
    """The labels and the spec of the serving Pods that a workload makes, with the labels that its controller adds."""
    spec, name = as_object(workload.get("spec")), workload["metadata"].get("name", "")
    template, added = spec.get("template"), {}
    if group := as_object(spec.get("leaderWorkerTemplate")):
        template = group.get("leaderTemplate") or group.get("workerTemplate")
        added = {f"{_LWS}name": name, f"{_LWS}worker-index": "0"}
    elif workload.get("kind") == "StatefulSet":
        added = {"statefulset.kubernetes.io/pod-name": f"{name}-0", "apps.kubernetes.io/pod-index": "0"}
    if template := as_object(template):
        yield added | _labels(template), as_object(template.get("spec"))


def late_workers(workload: Json) -> Json | None:
    """The spec of the Pods that its controller makes only once their leader is Ready."""
    spec = as_object(workload.get("spec"))
    workers = as_object(as_object(spec.get("leaderWorkerTemplate")).get("workerTemplate"))
    return as_object(workers.get("spec")) if spec.get("startupPolicy") == "LeaderReady" else None


def _stateful_group_size(pod: Json, layout: Layout) -> int:
    """Most StatefulSets hold independent replicas, so it takes our annotation or the engine's flags to join them."""
    return _number(as_object(pod["metadata"].get("annotations")).get(GROUP_SIZE)) or layout.nodes


def _controller(pod: Json) -> Json:
    return next((owner for owner in pod["metadata"].get("ownerReferences") or () if owner.get("controller")), {})


def _labels(pod: Json) -> Json:
    return as_object(as_object(pod.get("metadata")).get("labels"))


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None
