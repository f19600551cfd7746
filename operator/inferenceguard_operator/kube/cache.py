"""What we know of the cluster. Of each object it keeps only the fields that are read, since Pods are many."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import orjson

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.health import groups_of
from inferenceguard_operator.kube import crd
from inferenceguard_operator.problems import UserError
from inferenceguard_operator.spec import API_VERSION, KIND, Guard
from inferenceguard_operator.spec.validation import validate

SECRET_LABEL = f"{crd.GROUP}/api-key"
DETACHED_ANNOTATION = f"{crd.GROUP}/detached"
SERVICE_LABEL = "kubernetes.io/service-name"
MANAGER_LABEL = "endpointslice.kubernetes.io/managed-by"
_CONTAINER_FIELDS = ("name", "image", "command", "args", "env", "ports")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Resource:
    """An InferenceGuard, valid or not."""

    namespace: str
    name: str
    uid: str
    created: str
    generation: int
    version: str
    status: Json
    guard: Guard | None
    """The last valid spec that this process has seen."""
    problem: str | None
    """What is wrong with the present one."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class Service:
    is_external_name: bool
    port_names: Mapping[int, str]
    selector: Mapping[str, str]
    owner_uids: tuple[str, ...]
    detached: bool = False


@dataclass(frozen=True, slots=True)
class Endpoint:
    address: str
    pod: str | None
    ready: bool


@dataclass(frozen=True, slots=True)
class Slice:
    service: str
    manager: str
    address_type: str
    ports: Mapping[str, int]
    endpoints: tuple[Endpoint, ...]


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    uid: str
    ip: str | None
    """None unless it may be running: a finished Pod's address goes to another."""
    node: str | None
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    packed_spec: bytes
    owner: tuple[str, str] | None
    """The kind and the name of its controller."""
    ready: bool
    group: str | None = None
    """The replica that it is part of. None once it is ending."""
    serves: bool = False
    """Whether it is ready, and is a member of its group that takes requests."""

    @property
    def spec(self) -> Json:
        """Only its containers' names, images, commands, arguments, environments and ports."""
        return dict(orjson.loads(self.packed_spec))

    @property
    def body(self) -> Json:
        """As much of the object as `groups_of` reads."""
        owners = [{"kind": self.owner[0], "name": self.owner[1], "controller": True}] if self.owner else []
        metadata = {"name": self.name, "uid": self.uid, "labels": self.labels, "annotations": self.annotations}
        return {
            "metadata": metadata | {"ownerReferences": owners},
            "spec": self.spec | {"nodeName": self.node},
            "status": {"conditions": [{"type": "Ready", "status": str(self.ready)}]},
        }


class Store(Generic[T]):
    """The objects of one kind."""

    def __init__(self, api_version: str, plural: str, read: Callable[[Json, T | None], T], labels: str = "") -> None:
        self.api_version, self.plural, self.labels = api_version, plural, labels
        self.places: dict[str, tuple[str, str]] = {}
        """Namespace and name, by UID."""
        self._read = read
        self._objects: defaultdict[str, dict[str, tuple[str, T]]] = defaultdict(dict)

    def put(self, body: Json) -> bool:
        """Returns whether anything that we keep has changed."""
        namespace, name, uid = (body["metadata"][field] for field in ("namespace", "name", "uid"))
        before = self._objects[namespace].get(name)
        if before and before[0] != uid:
            del self.places[before[0]]
            before = None
        after = self._objects[namespace][name] = (uid, self._read(body, before[1] if before else None))
        self.places[uid] = (namespace, name)
        return after != before

    def drop(self, uid: str) -> bool:
        if place := self.places.pop(uid, None):
            del self._objects[place[0]][place[1]]
            if not self._objects[place[0]]:
                del self._objects[place[0]]
        return place is not None

    def get(self, namespace: str, name: str) -> T | None:
        found = self._objects.get(namespace, {}).get(name)
        return found[1] if found else None

    def within(self, namespace: str) -> Iterator[T]:
        return (item for _, item in self._objects.get(namespace, {}).values())

    def items(self) -> Iterator[tuple[str, str, T]]:
        return ((space, name, item) for space, named in self._objects.items() for name, (_, item) in named.items())


class Cache:
    def __init__(self) -> None:
        self.guards = Store(API_VERSION, crd.PLURAL, read_guard)
        self.services = Store("v1", "services", _service)
        self.slices = Store("discovery.k8s.io/v1", "endpointslices", _slice)
        self.pods = Store("v1", "pods", _pod)
        self.secrets = Store("v1", "secrets", _secret, labels=f"{SECRET_LABEL}=true")

    def stores(self, *, secrets: bool = True) -> list[Store[Any]]:
        return [self.guards, self.services, self.slices, self.pods, *([self.secrets] if secrets else [])]


def read_guard(body: Json, before: Resource | None = None) -> Resource:
    metadata = body["metadata"]
    version, generation, status = metadata.get("resourceVersion", ""), metadata.get("generation", 1), body.get("status")
    if before and before.generation == generation:
        return replace(before, version=version, status=status or {})
    guard, problem = before.guard if before else None, None
    try:
        guard = validate({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": body.get("spec")})
    except UserError as error:
        problem = str(error)
    identity = (metadata["namespace"], metadata["name"], metadata["uid"], metadata.get("creationTimestamp") or "")
    return Resource(*identity, generation, version, status or {}, guard, problem)


def _service(body: Json, _: Service | None) -> Service:
    spec = body.get("spec", {})
    return Service(
        is_external_name=spec.get("type") == "ExternalName",
        port_names={port["port"]: port.get("name", "") for port in spec.get("ports") or () if _is_tcp(port)},
        selector=spec.get("selector") or {},
        owner_uids=tuple(owner["uid"] for owner in body["metadata"].get("ownerReferences", ())),
        detached=DETACHED_ANNOTATION in body["metadata"].get("annotations", ()),
    )


def _slice(body: Json, _: Slice | None) -> Slice:
    labels = body["metadata"].get("labels", {})
    return Slice(
        service=labels.get(SERVICE_LABEL, ""),
        manager=labels.get(MANAGER_LABEL, ""),
        address_type=body["addressType"],
        ports={port.get("name", ""): port["port"] for port in body.get("ports") or () if port.get("port")},
        endpoints=tuple(map(_endpoint, body.get("endpoints") or ())),
    )


def _endpoint(endpoint: Json) -> Endpoint:
    # Kubernetes asks that unknown readiness be read as ready.
    ready = endpoint.get("conditions", {}).get("ready") is not False
    return Endpoint(endpoint["addresses"][0], endpoint.get("targetRef", {}).get("name"), ready)


def _pod(body: Json, _: Pod | None) -> Pod:
    metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
    containers = [{field: one[field] for field in _CONTAINER_FIELDS if field in one} for one in spec["containers"]]
    owners = [(one["kind"], one["name"]) for one in metadata.get("ownerReferences") or () if one.get("controller")]
    ended = status.get("phase") in ("Succeeded", "Failed")
    pod = Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        ip=None if ended else status.get("podIP"),
        node=spec.get("nodeName"),
        labels=metadata.get("labels", {}),
        annotations={key: value for key, value in metadata.get("annotations", {}).items() if key != _LAST_APPLIED},
        # orjson's result keeps its whole buffer, which is several times larger. The copy does not.
        packed_spec=bytes(memoryview(orjson.dumps({"containers": containers}))),
        owner=owners[0] if owners else None,
        ready=all(one["status"] == "True" for one in status.get("conditions") or () if one["type"] == "Ready"),
    )
    if ended or metadata.get("deletionTimestamp"):
        return pod
    # A Pod alone shows its place in its group, so this is worked out once and not at every rebuild.
    (alone,) = groups_of([pod.body], {pod.name: pod.name})
    return replace(pod, group=alone.name, serves=bool(alone.addresses))


def _secret(body: Json, _: Mapping[str, bytes] | None) -> Mapping[str, bytes]:
    return {key: base64.b64decode(value or "") for key, value in (body.get("data") or {}).items()}


def _is_tcp(port: Json) -> bool:
    return bool(port.get("protocol", "TCP") == "TCP")
