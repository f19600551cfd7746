"""Envoy Gateway: one EnvoyExtensionPolicy on the routes."""

import re
from collections.abc import Iterator, Sequence

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.jsontext import Json, as_objects
from inferenceguard_operator.attach import base, filter_order, model_routing
from inferenceguard_operator.attach.base import Binding, GatewayPods, Job, Refusal
from inferenceguard_operator.attach.cluster import (
    Kind,
    dig,
    name_of,
    namespace_of,
    sections_targeted,
    title,
    why_refused,
)

EXTENSION_POLICY = Kind("gateway.envoyproxy.io", "v1alpha1", "EnvoyExtensionPolicy", "envoyextensionpolicies")
CLIENT_POLICY = Kind("gateway.envoyproxy.io", "v1alpha1", "ClientTrafficPolicy", "clienttrafficpolicies")
BACKEND_POLICY = Kind("gateway.envoyproxy.io", "v1alpha1", "BackendTrafficPolicy", "backendtrafficpolicies")

_MESSAGE_TIMEOUT = f"{wire.MAX_WAIT_SECONDS + 15}s"
"""No field lets the processor ask for more time, so this must cover a request's wait and then its slowest count."""
_DEFAULT_BUFFER_BYTES, _DEFAULT_WINDOW_BYTES = 32 << 10, 64 << 10
_UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_RAISE_BUFFER = (
    "Set connection.bufferLimit and http2.initialStreamWindowSize to 32Mi in the ClientTrafficPolicy of the Gateway, "
    "and in any that targets one of its listeners on that port."
)
_OWNER_LABEL = "gateway.envoyproxy.io/owning-"


def _objects(job: Job, bindings: Sequence[Binding]) -> list[Json]:
    breakers = dict.fromkeys(("maxParallelRequests", "maxPendingRequests"), base.MAX_PARALLEL_REQUESTS)
    ext_proc = {
        "backendRefs": [job.processor.reference],
        "backendSettings": {"circuitBreaker": breakers},
        "failOpen": not job.policy.fail_closed,
        "messageTimeout": _MESSAGE_TIMEOUT,
        "processingMode": {
            "allowModeOverride": True,
            "request": {"body": "Buffered", "attributes": [wire.ROUTE_ATTRIBUTE]},
            "response": {"body": "Buffered", "attributes": [wire.UPSTREAM_ATTRIBUTE]},
        },
    }
    spec = {"targetRefs": base.route_references(bindings), "extProc": [ext_proc]}
    return [*job.grants(EXTENSION_POLICY), job.make(EXTENSION_POLICY, spec)]


def _route_patterns(binding: Binding) -> Iterator[str]:
    rules = "|".join(map(str, binding.rules)) if binding.section else r"\d+"
    return _patterns(namespace_of(binding.route), name_of(binding.route), rules)


def _patterns(namespace: str, name: str, rules: str = r"\d+") -> Iterator[str]:
    route = re.escape(f"httproute/{namespace}/{name}")
    yield rf"{route}/rule/(?:{rules})/match/-?\d+/.*"  # A rule with no matches has match -1.


def _refusals(job: Job, binding: Binding) -> Iterator[Refusal]:
    # `mergeType` could keep a Gateway's policy, but before 1.9 it is pruned and that policy silently stops applying.
    for other in job.others(EXTENSION_POLICY):
        if binding.on_route(other) or binding.on_gateway(other):
            yield base.displacement(binding, other, "Make that policy target other routes only")
    rejection = next(filter(None, (_rejection(one, binding.gateway) for one in _client_policies(job, binding))), None)
    yield from base.buffer_refusals(binding, _buffer_bytes(job, binding), rejection or _RAISE_BUFFER)
    yield from model_routing.refusals(job, binding)


def _limits(job: Job, binding: Binding) -> Iterator[str]:
    yield base.DUPLEX_LIMIT
    yield from base.buffer_limits(_buffer_bytes(job, binding), _RAISE_BUFFER)
    applied = binding.under(job.cluster.all(BACKEND_POLICY))
    timeouts = [dig(one, "spec", "timeout", "http", "requestTimeout") for one in applied]
    yield from base.timeout_limits(binding, any(timeouts))
    yield from filter_order.limits(job.cluster, binding, applied)
    yield from base.picker_limits(binding)


def _buffer_bytes(job: Job, binding: Binding) -> int:
    specs = [None if _rejection(one, binding.gateway) else one.get("spec") for one in _client_policies(job, binding)]
    buffers = [_bytes(dig(spec, "connection", "bufferLimit")) or _DEFAULT_BUFFER_BYTES for spec in specs]
    windows = [_bytes(dig(spec, "http2", "initialStreamWindowSize")) or _DEFAULT_WINDOW_BYTES for spec in specs]
    return min(buffers + windows, default=_DEFAULT_BUFFER_BYTES)


def _client_policies(job: Job, binding: Binding) -> list[Json]:
    """Listeners on one port share an Envoy listener, which takes its buffer from the first of them."""
    everyone = as_objects(dig(binding.gateway, "spec", "listeners"))
    firsts = [next(one for one in everyone if one.get("port") == own.get("port")) for own in binding.listeners]
    return [_client_policy(job, binding.gateway, listener) for listener in (*binding.listeners, *firsts)]


def _client_policy(job: Job, gateway: Json, listener: Json) -> Json:
    """One policy applies whole: the oldest on the listener, else the oldest on the Gateway. Empty if there is none."""
    for section in (listener.get("name"), None):
        for policy in job.cluster.all(CLIENT_POLICY):
            if namespace_of(policy) == namespace_of(gateway) and section in sections_targeted(policy, gateway):
                return policy
    return {}


def _rejection(policy: Json, gateway: Json) -> str | None:
    """A rejected policy sets nothing, and still keeps any other off its listener."""
    for entry in as_objects(dig(policy, "status", "ancestors")):
        if dig(entry, "ancestorRef", "name") == name_of(gateway) and (why := why_refused(entry)) is not None:
            return f"Correct {title(policy)}, which the gateway has rejected: {why}"
    return None


def _pods(gateway: Json) -> GatewayPods:
    """They run beside the controller or the Gateway, and serve either that Gateway or its whole class."""
    own = {"gateway-name": name_of(gateway), "gateway-namespace": namespace_of(gateway)}
    merged = {"gatewayclass": dig(gateway, "spec", "gatewayClassName")}
    # A name that is too long for a label is on no pod, and the API server would refuse it in a selector.
    owners = (one for one in (own, merged) if max(map(len, one.values())) <= base.MAX_LABEL_CHARACTERS)
    labels = tuple(tuple((_OWNER_LABEL + key, value) for key, value in one.items()) for one in owners)
    return GatewayPods(labels, ("envoy-gateway-system", namespace_of(gateway)), may_be_elsewhere=True)


def _bytes(quantity: object) -> int | None:
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)([kMG]|[KMG]i|)", str(quantity))
    return int(float(found[1]) * _UNITS[found[2]]) if found else None


TRANSLATOR = base.Translator(
    name="envoy-gateway",
    controller_names=("gateway.envoyproxy.io/gatewayclass-controller",),
    creates=(EXTENSION_POLICY,),
    reads=(CLIENT_POLICY, BACKEND_POLICY, filter_order.SECURITY_POLICY, filter_order.PROXY),
    refusals=_refusals,
    objects=_objects,
    route_patterns=_route_patterns,
    rough_patterns=_patterns,
    limits=_limits,
    pods=_pods,
)
