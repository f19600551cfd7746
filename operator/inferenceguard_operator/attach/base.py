"""What the translators are given and what they share."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.jsontext import Json, as_objects
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_operator.attach.cluster import (
    GATEWAY_API,
    REFERENCE_GRANT,
    Cluster,
    Kind,
    dig,
    name_of,
    namespace_of,
    rules_of,
    sections_targeted,
    title,
)

MANAGED_LABEL = "app.kubernetes.io/managed-by"
MANAGER = "inferenceguard"
GUARD_ANNOTATION = "inferenceguard.io/guard"
_DIGEST_ANNOTATION = "inferenceguard.io/spec-digest"
MAX_LABEL_CHARACTERS = 63

MIN_BUFFER_BYTES = 1 << 20
"""Envoy's own default. Below it, ordinary long prompts would be refused."""
FULL_BUFFER_BYTES = wire.MAX_REQUEST_BYTES
"""What the bundled gateway takes."""
MAX_PARALLEL_REQUESTS = 100_000
"""Each request holds a stream to the processor, and Envoy's default stops at 1,024."""


@dataclass(frozen=True)
class ProcessorService:
    """The processors' port for other gateways. It speaks plaintext HTTP/2."""

    name: str
    namespace: str
    port: int
    cluster_domain: str = "cluster.local"

    @property
    def host(self) -> str:
        return f"{self.name}.{self.namespace}.svc.{self.cluster_domain}"

    @property
    def reference(self) -> Json:
        return {"group": "", "kind": "Service", "name": self.name, "namespace": self.namespace, "port": self.port}


@dataclass(frozen=True)
class Refusal:
    reason: str
    """`Conflicted`, `Invalid` or `TargetNotFound`, as in Gateway API."""
    message: str
    """What is wrong and what to change."""
    detaches: bool = True
    """False where the guard misses some of the target's requests, but harms none."""


@dataclass(frozen=True)
class Binding:
    """Some rules of one route, on one Gateway that has accepted it."""

    route: Json
    section: str | None
    gateway: Json
    listeners: tuple[Json, ...]

    @property
    def rules(self) -> dict[int, Json]:
        numbered = enumerate(rules_of(self.route))
        return {index: rule for index, rule in numbered if self.section in (None, rule.get("name"))}

    @property
    def reference(self) -> Json:
        section = {"sectionName": self.section} if self.section else {}
        return {"group": GATEWAY_API, "kind": "HTTPRoute", "name": name_of(self.route)} | section

    def has_backend(self, kind: str) -> bool:
        return any(
            ref.get("kind") == kind for rule in self.rules.values() for ref in as_objects(rule.get("backendRefs"))
        )

    def on_route(self, policy: Json) -> bool:
        return bool(sections_targeted(policy, self.route) & {None, *(rule.get("name") for rule in self.rules.values())})

    def on_gateway(self, policy: Json) -> bool:
        return bool(sections_targeted(policy, self.gateway) & {None, *(one.get("name") for one in self.listeners)})

    def under(self, policies: Sequence[Json]) -> list[Json]:
        """Those that apply, where a policy on the route displaces any on the Gateway."""
        return list(filter(self.on_route, policies)) or list(filter(self.on_gateway, policies))


@dataclass(frozen=True)
class Job:
    policy: Policy
    guard: Json
    processor: ProcessorService
    cluster: Cluster

    def object_name(self, *purpose: str) -> str:
        digest = hashlib.sha256("/".join((self.policy.name, *purpose)).encode()).hexdigest()[:12]
        return f"inferenceguard-{name_of(self.guard).replace('.', '-')[:35]}-{digest}"

    def make(self, kind: Kind, spec: Json, namespace: str | None = None, purpose: Sequence[str] = ()) -> Json:
        """The guard does not own it: the garbage collector would not remove the policy first."""
        digest = hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:16]
        metadata = {
            "name": self.object_name(*purpose),
            "namespace": namespace or namespace_of(self.guard),
            "labels": {MANAGED_LABEL: MANAGER},
            "annotations": {GUARD_ANNOTATION: self.policy.name, _DIGEST_ANNOTATION: digest},
        }
        return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}

    def grants(self, referrer: Kind) -> list[Json]:
        if self.processor.namespace == namespace_of(self.guard):
            return []
        spec = {
            "from": [{"group": referrer.group, "kind": referrer.name, "namespace": namespace_of(self.guard)}],
            "to": [{"group": "", "kind": "Service", "name": self.processor.name}],
        }
        return [self.make(REFERENCE_GRANT, spec, self.processor.namespace, [referrer.name])]

    def targets(self, route: Json, rule: Json) -> bool:
        return bool(sections_targeted(self.guard, route) & {None, rule.get("name")})

    def others(self, kind: Kind) -> list[Json]:
        """Policies that no guard made. Guards settle their conflicts by their own age."""
        return self.cluster.derived(_not_ours, kind)


def is_ours(thing: Json) -> bool:
    return bool(dig(thing, "metadata", "labels", MANAGED_LABEL) == MANAGER)


def _not_ours(cluster: Cluster, kind: Kind) -> list[Json]:
    return [one for one in cluster.all(kind) if not is_ours(one)]


@dataclass(frozen=True, order=True)
class GatewayPods:
    """How to know the pods that serve a Gateway."""

    labels: tuple[tuple[tuple[str, str], ...], ...]
    """They have one of these sets of labels."""
    namespaces: tuple[str, ...]
    may_be_elsewhere: bool = False
    """The namespaces are only the usual ones."""

    @classmethod
    def beside(cls, gateway: Json) -> "GatewayPods":
        """Gateway API's convention. A name too long for a label is shortened in each gateway's own way."""
        name = name_of(gateway)
        labels = ((f"{GATEWAY_API}/gateway-name", name),) if len(name) <= MAX_LABEL_CHARACTERS else ()
        return cls((labels,), (namespace_of(gateway),))


@dataclass(frozen=True)
class Translator:
    name: str
    controller_names: tuple[str, ...]
    creates: tuple[Kind, ...]
    reads: tuple[Kind, ...]
    refusals: Callable[[Job, Binding], Iterable[Refusal]]
    objects: Callable[[Job, Sequence[Binding]], list[Json]]
    route_patterns: Callable[[Binding], Iterable[str]]
    rough_patterns: Callable[[str, str], Iterable[str]]
    """For all of a route, from its namespace and name alone."""
    limits: Callable[[Job, Binding], Iterable[str]]
    """Sentences on what this gateway cannot do, and how to get it."""
    pods: Callable[[Json], GatewayPods] = GatewayPods.beside


def route_references(bindings: Sequence[Binding]) -> list[Json]:
    return list({(name_of(binding.route), binding.section): binding.reference for binding in bindings}.values())


def displacement(binding: Binding, other: Json, remedy: str) -> Refusal:
    return Refusal(
        "Conflicted",
        f"{title(other)} also applies to {title(binding.route)}, and the gateway would keep only one of that policy "
        f"and the guard's. {remedy}, or route to the bundled gateway's Service in place of targetRefs.",
    )


def buffer_refusals(binding: Binding, limit: int, remedy: str) -> Iterator[Refusal]:
    if limit < MIN_BUFFER_BYTES:
        yield Refusal(
            "Invalid",
            f"{title(binding.gateway)} buffers only {limit // 1024} KiB, so a longer prompt would get a 413, even in "
            f"Observe. {remedy}",
        )


def buffer_limits(limit: int, remedy: str) -> Iterator[str]:
    if limit < FULL_BUFFER_BYTES:
        yield f"A request over {limit >> 20} MiB gets a 413, and an unstreamed answer over it a 500. {remedy}"


def timeout_limits(binding: Binding, set_by_policy: bool) -> Iterator[str]:
    if not set_by_policy and not all(dig(rule, "timeouts", "request") for rule in binding.rules.values()):
        yield f"The gateway cuts off answers after 15 s. Set timeouts.request on the rules of {title(binding.route)}."


def picker_limits(binding: Binding) -> Iterator[str]:
    if binding.has_backend("InferencePool"):
        yield "Beside an endpoint picker, Envoy before 1.39 can lose parts of an answer. Run 1.39 or later."


DUPLEX_LIMIT = "A stream that has begun is cut if its processor stops, even with FailOpen."
