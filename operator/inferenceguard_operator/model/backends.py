"""Follows a guard's references. None can lead out of its namespace, or to a file that the admin did not give."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.model.guarded import Problem
from inferenceguard_operator.model.objects import Objects, Slice
from inferenceguard_operator.model.pools import serves_tls
from inferenceguard_operator.model.secrets import secret_value
from inferenceguard_operator.model.tls import resolve_picker_tls
from inferenceguard_operator.plan import Picker, PickerServer
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.spec import Guard, Mode
from inferenceguard_operator.workloads.endpoints import Role
from inferenceguard_operator.workloads.groups import Group, Members, Replica
from inferenceguard_operator.workloads.pods import Pod

_WORD = r"[A-Za-z0-9_][-A-Za-z0-9_.]*"
_HUB_ID = re.compile(rf"(?P<repository>{_WORD}(/{_WORD})?)(@{_WORD}(/{_WORD})*)?")
_MAX_PORT = 65535
_API_KEY = re.compile(rb"[!-~]{1,4096}")


@dataclass(frozen=True, slots=True)
class Fleet:
    """What is behind a guard's Service, or in its pool."""

    replicas: tuple[Replica, ...] = ()
    groups: tuple[Group, ...] = ()
    has_ready_followers: bool = False
    """Whether the Service selects a ready Pod that takes no requests."""


class Listed(NamedTuple):
    """A Pod that a guard's backend selects."""

    pod: Pod
    ports: tuple[int, ...]
    is_ready: bool


class Backends:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._slices: defaultdict[tuple[str, str], list[Slice]] = defaultdict(list)
        self._pods_by_ip: dict[str, dict[str | None, Pod]] = {}
        self._members: dict[str, Members] = {}
        self._gatekeepers: dict[str, str] = {}
        """The guard that decides each Pod's gate. It is the first to ask, since two could empty a pool between them."""
        for namespace, _, found in objects.slices.items():
            self._slices[namespace, found.service].append(found)

    def fleet(self, guard: Guard) -> Fleet | Problem:
        namespace, backend = guard.metadata.namespace, guard.spec.backend
        if backend.service:
            listed = self._behind_service(namespace, backend.name, backend.service.port)
        else:
            listed = self._in_pool(namespace, backend.name)
        return listed if isinstance(listed, Problem) else self._fleet_of(guard, listed)

    def picker(self, guard: Guard) -> tuple[Picker | None, Problem | None]:
        """One that cannot be found counts as down, so that the pool's `failureMode` decides."""
        namespace, backend, objects = guard.metadata.namespace, guard.spec.backend, self._objects
        if guard.key in objects.pickers:
            return Picker(objects.pickers[guard.key], not guard.spec.fails_closed), None
        pool = objects.pools.get(namespace, backend.name) if backend.inference_pool else None
        if not (pool and (wanted := pool.picker) and objects.settings.has_gateway):
            return None, None
        if not wanted.is_service:
            message = f"The endpoint picker of the InferencePool {backend.name} is not a Service. Name one."
            return Picker((), wanted.fails_open), Problem("TargetNotFound", message)
        listed = self._behind_service(namespace, wanted.name, wanted.port)
        if isinstance(listed, Problem):
            message = f"The endpoint picker of the InferencePool {backend.name} cannot be used. {listed.message}"
            return Picker((), wanted.fails_open), Problem("TargetNotFound", message)
        if isinstance(tls := resolve_picker_tls(guard, objects, wanted.name), Problem):
            return Picker((), wanted.fails_open), tls
        service = objects.services.get(namespace, wanted.name)
        is_cleartext = service is not None and wanted.port in service.cleartext_ports
        servers = {
            Address(pod.ip, ports[0]): bool(tls) or serves_tls(pod, is_declared_cleartext=is_cleartext)
            for pod, ports, is_ready in listed
            if is_ready and pod.ip and not pod.is_ending
        }
        return Picker(tuple(PickerServer(*one, tls) for one in sorted(servers.items())), wanted.fails_open), None

    def _behind_service(self, namespace: str, name: str, port: int) -> list[Listed] | Problem:
        """Anyone may write any address into an EndpointSlice, so the address is the Pod's own."""
        service = self._objects.services.get(namespace, name)
        if service is None:
            return Problem("TargetNotFound", f"There is no Service {name} in {namespace}. Create it.")
        if service.is_external_name:
            return Problem("Invalid", f"The Service {name} is an ExternalName. Use one that selects Pods.")
        if (port_name := service.port_names.get(port)) is None:
            ports = ", ".join(map(str, service.port_names)) or "none"
            return Problem("TargetNotFound", f"The Service {name} has no port {port}. It has {ports}.")
        return [
            Listed(pod, _with_ranks_ports(pod, each.ports[port_name]), endpoint.ready and pod.is_ready)
            for each in self._slices[namespace, name]
            for endpoint in each.endpoints
            if port_name in each.ports
            if (pod := self._pod(namespace, endpoint.pod, endpoint.address))
        ]

    def _in_pool(self, namespace: str, name: str) -> list[Listed] | Problem:
        pool, problems = self._objects.pools.get(namespace, name), self._objects.pool_problems
        if pool is None:
            why = problems.get(namespace) or problems.get(None)
            fix = f"None can be listed: {why}." if why else "Create it."
            return Problem("TargetNotFound", f"There is no InferencePool {name} in {namespace}. {fix}")
        if not pool.speaks_http_1:
            return Problem("Invalid", f"The InferencePool {name} has HTTP/2 replicas. Use one with appProtocol http.")
        pods = filter(pool.selects, self._objects.pods.within(namespace))
        return [Listed(pod, pool.ports_of(pod), pod.is_ready) for pod in pods]

    def _fleet_of(self, guard: Guard, listed: Iterable[Listed]) -> Fleet:
        """While a Pod moves between EndpointSlices it is listed twice, and the entry that is ready counts."""
        namespace = guard.metadata.namespace
        found = [one for one in listed if one.pod.ip and not one.pod.is_ending]
        found.sort(key=lambda one: (f"{one.pod.ip}:", one.ports, one.pod.name, one.is_ready))
        replicas = {
            (pod.name, port): self._replica(guard, pod, port, is_ready, _ranks_on_a_port(pod, ports))
            for pod, ports, is_ready in found
            for port in sorted(ports)
            if pod.takes_requests
        }
        if namespace not in self._members:
            self._members[namespace] = Members(self._objects.pods.within(namespace))
        groups = self._members[namespace].groups((one.pod for one in found), replicas.values())
        followers = any(one.pod.is_ready and not one.pod.takes_requests for one in found)
        return Fleet(tuple(replicas.values()), groups, followers)

    def api_key(self, guard: Guard) -> str | Problem | None:
        if (wanted := guard.spec.backend.api_key_secret_ref) is None:
            return None
        if isinstance(value := secret_value(self._objects, guard.metadata.namespace, wanted), Problem):
            return value
        if not _API_KEY.fullmatch(key := value.strip()) and not self._objects.settings.is_local:
            return Problem("Invalid", f"{wanted.key} in the Secret {wanted.name} must be one word of printable ASCII.")
        return key.decode()

    def _replica(self, guard: Guard, pod: Pod, port: int, is_ready: bool, ranks: int) -> Replica:
        may_hold = self._objects.settings.allow_readiness_gate and guard.spec.mode is Mode.ENFORCE
        is_gated = may_hold and pod.has_gate and pod.can_be_held
        is_gated = is_gated and self._gatekeepers.setdefault(pod.uid, guard.key) == guard.key
        can_be_probed = pod.awaits_only_the_gate if is_gated else is_ready
        return Replica(str(Address(pod.ip or "", port)), pod, can_be_probed, is_ready, is_gated, ranks)

    def _pod(self, namespace: str, name: str | None, address: str) -> Pod | None:
        if name:
            return self._objects.pods.get(namespace, name)
        if namespace not in self._pods_by_ip:
            pods = self._objects.pods.within(namespace)
            self._pods_by_ip[namespace] = {pod.ip: pod for pod in pods if not pod.is_ending}
        return self._pods_by_ip[namespace].get(address)


def _with_ranks_ports(pod: Pod, port: int) -> tuple[int, ...]:
    """A guard names one port of a Service, which can lead only to a Pod's first rank."""
    count = pod.layout.ranks if pod.layout.has_port_per_rank else 1
    return tuple(range(port, min(port + count, _MAX_PORT + 1)))


def _ranks_on_a_port(pod: Pod, ports: tuple[int, ...]) -> int:
    if len(ports) > 1 or pod.layout.has_port_per_rank or pod.role is Role.ROUTER:
        return 1
    return pod.layout.ranks


def tokenizer_source(name: str, settings: Settings) -> str | None:
    """What the processors may load for this name, if anything."""
    root = posixpath.normpath(settings.tokenizer_root) if settings.tokenizer_root else None
    if ".." in name or not name.isprintable():
        return None
    if hub_id := _HUB_ID.fullmatch(name):
        return f"{root}/{hub_id['repository']}" if root and settings.offline else name
    folder = posixpath.normpath(name)
    return folder if root and (folder + "/").startswith(root + "/") else None


def tokenizer_rule(settings: Settings) -> str:
    if settings.tokenizer_root:
        return f"a Hugging Face id or a folder under {settings.tokenizer_root}"
    return "a Hugging Face id (folders need the chart's tokenizers.volume)"
