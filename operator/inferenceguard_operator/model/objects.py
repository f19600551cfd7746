"""The model's main input: the cluster's objects at one moment, each cut down to the fields that are read."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.model.learned import Learned
from inferenceguard_operator.model.pools import CLEARTEXT_HTTP_2, InferencePool
from inferenceguard_operator.plan import PickerServer
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.spec import API_VERSION, KIND, Guard, crd
from inferenceguard_operator.spec.validation import validate
from inferenceguard_operator.workloads.pods import Pod

SECRET_LABEL = f"{crd.GROUP}/api-key"
DETACHED_ANNOTATION = f"{crd.GROUP}/detached"
SERVICE_LABEL = "kubernetes.io/service-name"
MANAGER_LABEL = "endpointslice.kubernetes.io/managed-by"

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
    """What is wrong with the present spec."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class Service:
    is_external_name: bool
    port_names: Mapping[int, str]
    selector: Mapping[str, str]
    owner_uids: tuple[str, ...]
    detached: bool
    cleartext_ports: tuple[int, ...] = ()
    """Those that are declared to speak HTTP/2 without TLS."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    address: str
    pod: str | None
    ready: bool
    node: str | None = None
    zone: str | None = None


@dataclass(frozen=True, slots=True)
class Slice:
    service: str
    manager: str
    address_type: str
    ports: Mapping[str, int]
    endpoints: tuple[Endpoint, ...]


@dataclass(frozen=True, slots=True)
class Nodes:
    """What is known of those that have the Pods of guarded namespaces."""

    lost: frozenset[str] = frozenset()
    """They are not ready, or have been deleted."""
    problem: str = ""
    """Why they cannot be listed."""


class Index(Generic[T]):
    """The objects of one kind. Of two with the same namespace and name, the later is kept."""

    def __init__(self, items: Iterable[tuple[str, str, T]] = ()) -> None:
        self._objects: dict[str, dict[str, T]] = {}
        for namespace, name, item in items:
            self._objects.setdefault(namespace, {})[name] = item

    def get(self, namespace: str, name: str) -> T | None:
        return self._objects.get(namespace, {}).get(name)

    def within(self, namespace: str) -> Iterable[T]:
        return self._objects.get(namespace, {}).values()

    def items(self) -> Iterator[tuple[str, str, T]]:
        return ((space, name, item) for space, named in self._objects.items() for name, item in named.items())


@dataclass(frozen=True, eq=False)
class Objects:
    settings: Settings
    guards: Index[Resource]
    services: Index[Service]
    slices: Index[Slice]
    pods: Index[Pod]
    secrets: Index[Mapping[str, bytes]]
    learned: Mapping[str, Learned] = field(default_factory=dict)
    """What discovery has found, by the guard's UID. It is fresher than what status remembers."""
    hosts: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By guard and address, the host in a replica's https:// URL. Only `run` has any."""
    pickers: Mapping[str, tuple[PickerServer, ...]] = field(default_factory=dict)
    """By guard, the endpoint picker that no pool names. Only `run` has any."""
    pools: Index[InferencePool] = field(default_factory=Index)
    pool_problems: Mapping[str | None, str] = field(default_factory=dict)
    """Why pools cannot be listed, by namespace. None stands for every namespace."""
    nodes: Nodes = Nodes()

    def selector_of(self, guard: Guard) -> Mapping[str, str]:
        """The labels of its backend's Pods. Empty if the backend is missing, or does not go by labels."""
        namespace, backend = guard.metadata.namespace, guard.spec.backend
        if backend.service is None:
            return pool.selector if (pool := self.pools.get(namespace, backend.name)) else {}
        service = self.services.get(namespace, backend.name)
        is_usable = service and backend.service.port in service.port_names and not service.is_external_name
        return service.selector if service and is_usable else {}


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


def read_service(body: Json) -> Service:
    spec = body.get("spec", {})
    ports = [port for port in spec.get("ports") or () if port.get("protocol", "TCP") == "TCP"]
    return Service(
        is_external_name=spec.get("type") == "ExternalName",
        port_names={port["port"]: port.get("name", "") for port in ports},
        selector=spec.get("selector") or {},
        owner_uids=tuple(owner["uid"] for owner in body["metadata"].get("ownerReferences", ())),
        detached=DETACHED_ANNOTATION in body["metadata"].get("annotations", ()),
        cleartext_ports=tuple(port["port"] for port in ports if port.get("appProtocol") == CLEARTEXT_HTTP_2),
    )


def read_slice(body: Json) -> Slice:
    labels = body["metadata"].get("labels", {})
    return Slice(
        service=labels.get(SERVICE_LABEL, ""),
        manager=labels.get(MANAGER_LABEL, ""),
        address_type=body["addressType"],
        ports={port.get("name", ""): port["port"] for port in body.get("ports") or () if port.get("port")},
        endpoints=tuple(map(_endpoint, body.get("endpoints") or ())),
    )


def read_secret(body: Json) -> Mapping[str, bytes]:
    return {key: base64.b64decode(value or "") for key, value in (body.get("data") or {}).items()}


def _endpoint(endpoint: Json) -> Endpoint:
    # Kubernetes asks that unknown readiness be read as ready.
    ready = endpoint.get("conditions", {}).get("ready") is not False
    pod = endpoint.get("targetRef", {}).get("name")
    return Endpoint(endpoint["addresses"][0], pod, ready, endpoint.get("nodeName"), endpoint.get("zone"))
