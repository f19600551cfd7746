"""Follows a guard's references. None can lead out of its namespace, or to a file that the admin did not give."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from inferenceguard_operator.addresses import Address
from inferenceguard_operator.kube.cache import SECRET_LABEL, Cache, Pod, Slice
from inferenceguard_operator.kube.settings import Settings
from inferenceguard_operator.spec import Guard

_WORD = r"[A-Za-z0-9_][-A-Za-z0-9_.]*"
_HUB_ID = re.compile(rf"(?P<repository>{_WORD}(/{_WORD})?)(@{_WORD}(/{_WORD})*)?")
_API_KEY = re.compile(rb"[!-~]{1,4096}")


class Problem(NamedTuple):
    """Why a guard is not `Accepted`."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Replica:
    address: str
    pod: Pod


@dataclass(frozen=True, slots=True)
class Fleet:
    """What is behind a guard's Service."""

    replicas: tuple[Replica, ...] = ()
    """The Pods that are ready and take requests."""
    addresses: Mapping[str, str] = field(default_factory=dict)
    """Of every Pod that the Service selects, by name."""
    pods: tuple[Pod, ...] = ()
    """Every member of their groups."""


class Backends:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._slices: defaultdict[tuple[str, str], list[Slice]] = defaultdict(list)
        self._pods_by_ip: dict[str, dict[str | None, Pod]] = {}
        self._pods_by_group: dict[str, defaultdict[str, list[Pod]]] = {}
        for namespace, _, found in cache.slices.items():
            self._slices[namespace, found.service].append(found)

    def fleet(self, guard: Guard) -> Fleet | Problem:
        """Anyone may write any address into an EndpointSlice, so the address is the Pod's own."""
        namespace, wanted = guard.metadata.namespace, guard.spec.backend.service
        service = self._cache.services.get(namespace, wanted.name)
        if service is None:
            return Problem("TargetNotFound", f"There is no Service {wanted.name} in {namespace}. Create it.")
        if service.is_external_name:
            return Problem("Invalid", f"The Service {wanted.name} is an ExternalName. Use one that selects Pods.")
        if (port_name := service.port_names.get(wanted.port)) is None:
            ports = ", ".join(map(str, service.port_names)) or "none"
            return Problem("TargetNotFound", f"The Service {wanted.name} has no port {wanted.port}. It has {ports}.")
        found = [
            (str(Address(pod.ip, each.ports[port_name])), pod, endpoint.ready)
            for each in self._slices[namespace, wanted.name]
            for endpoint in each.endpoints
            if port_name in each.ports
            if (pod := self._pod(namespace, endpoint.pod, endpoint.address)) and pod.ip
        ]
        serving = {address: pod for address, pod, ready in found if ready and pod.serves}
        groups = sorted({pod.group for _, pod, _ in found if pod.group})
        return Fleet(
            replicas=tuple(Replica(address, serving[address]) for address in sorted(serving)),
            addresses={pod.name: address for address, pod, _ in found},
            pods=tuple(pod for group in groups for pod in self._members(namespace, group)),
        )

    def api_key(self, guard: Guard) -> str | Problem | None:
        if (wanted := guard.spec.backend.api_key_secret_ref) is None:
            return None
        secret = self._cache.secrets.get(guard.metadata.namespace, wanted.name)
        if secret is None:
            where = f"{wanted.name} in {guard.metadata.namespace}"
            return Problem("SecretNotFound", f"There is no Secret {where} with the label {SECRET_LABEL}=true.")
        if wanted.key not in secret:
            return Problem("SecretNotFound", f"The Secret {wanted.name} has no key {wanted.key}.")
        if not _API_KEY.fullmatch(key := secret[wanted.key].strip()):
            return Problem("Invalid", f"{wanted.key} in the Secret {wanted.name} must be one word of printable ASCII.")
        return key.decode()

    def _members(self, namespace: str, group: str) -> list[Pod]:
        if namespace not in self._pods_by_group:
            members = self._pods_by_group[namespace] = defaultdict(list)
            for pod in self._cache.pods.within(namespace):
                if pod.group:
                    members[pod.group].append(pod)
        return self._pods_by_group[namespace][group]

    def _pod(self, namespace: str, name: str | None, address: str) -> Pod | None:
        if name:
            return self._cache.pods.get(namespace, name)
        if namespace not in self._pods_by_ip:
            self._pods_by_ip[namespace] = {pod.ip: pod for pod in self._cache.pods.within(namespace)}
        return self._pods_by_ip[namespace].get(address)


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
