"""kgateway: a GatewayExtension that names the processor, and a TrafficPolicy that puts it on the routes."""

import re
from collections.abc import Iterator, Sequence

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.jsontext import Json, as_count, as_list, as_objects, as_text
from inferenceguard_operator.attach import base, model_routing
from inferenceguard_operator.attach.base import Binding, Job, ProcessorService, Refusal
from inferenceguard_operator.attach.cluster import (
    GUARD,
    HTTP_ROUTE,
    Cluster,
    Kind,
    dig,
    name_of,
    namespace_of,
    rules_of,
    sections_targeted,
    seniority,
    title,
)

EXTENSION = Kind("gateway.kgateway.dev", "v1alpha1", "GatewayExtension", "gatewayextensions")
TRAFFIC_POLICY = Kind("gateway.kgateway.dev", "v1alpha1", "TrafficPolicy", "trafficpolicies")
LISTENER_POLICY = Kind("gateway.kgateway.dev", "v1alpha1", "ListenerPolicy", "listenerpolicies")
BACKEND_POLICY = Kind("gateway.kgateway.dev", "v1alpha1", "BackendConfigPolicy", "backendconfigpolicies")

_HOST = r"(?:(?!-route-\d+-httproute-).)*-route-\d+-"
"""Only the first marker counts: a later one is part of a name that someone chose."""
_DEFAULT_BUFFER_BYTES = 1 << 20
_RAISE_BUFFER = f"Set perConnectionBufferLimitBytes to {base.FULL_BUFFER_BYTES} in the Gateway's ListenerPolicy."


def _objects(job: Job, bindings: Sequence[Binding]) -> list[Json]:
    ext_proc = {
        "grpcService": {"backendRef": job.processor.reference},
        "failOpen": not job.policy.fail_closed,
        "processingMode": {
            "requestHeaderMode": "SEND",
            "responseHeaderMode": "SEND",
            "requestBodyMode": "BUFFERED",
            "responseBodyMode": "BUFFERED",
        },
        "allowProcessingModeOverride": True,
        "messageTimeout": f"{wire.MESSAGE_TIMEOUT_SECONDS}s",
        "maxMessageTimeout": f"{wire.MAX_MESSAGE_TIMEOUT_SECONDS}s",
        "requestAttributes": [wire.ROUTE_ATTRIBUTE],
    }
    extension = job.make(EXTENSION, {"extProc": ext_proc})
    spec = {"targetRefs": base.route_references(bindings), "extProc": {"extensionRef": {"name": name_of(extension)}}}
    return [*job.grants(EXTENSION), extension, job.make(TRAFFIC_POLICY, spec)]


def _name(route: Json, index: int, rule: Json) -> tuple[str, str]:
    """Envoy's name for a rule's match is HOST-route-N-, the first part, the match's number, the second, -matcher-N."""
    named = f"-{rule['name']}" if rule.get("name") else ""
    return f"httproute-{name_of(route)}-{namespace_of(route)}-{index}-", named


def _pattern(route: Json, index: int, rule: Json) -> str:
    before, after = map(re.escape, _name(route, index, rule))
    return rf"{_HOST}{before}\d+{after}-matcher-\d+"


def _rough_patterns(namespace: str, name: str) -> list[str]:
    return [rf"{_HOST}httproute-{re.escape(f'{name}-{namespace}')}-\d+-\d+-.*"]


def _route_patterns(binding: Binding) -> list[str]:
    return [_pattern(binding.route, index, rule) for index, rule in binding.rules.items()]


def _could_be_taken_for(route: Json, other: Json) -> bool:
    """Only hyphens part a route's name from its namespace, so a-b in c reads like a in b-c."""
    patterns = [_pattern(other, index, rule) for index, rule in enumerate(rules_of(other))]
    return any(re.fullmatch(pattern, name) for name in _examples(route) for pattern in patterns)


def _examples(route: Json) -> Iterator[str]:
    for index, rule in enumerate(rules_of(route)):
        before, after = _name(route, index, rule)
        for match in range(len(as_list(rule.get("matches"))) or 1):
            yield f"-route-0-{before}{match}{after}-matcher-{match}"


def _refusals(job: Job, binding: Binding) -> Iterator[Refusal]:
    route = binding.route
    for other in job.others(TRAFFIC_POLICY):
        applies = binding.on_route(other) or binding.on_gateway(other) or _is_filter_of(binding, other)
        if applies and dig(other, "spec", "extProc") is not None:
            yield base.displacement(binding, other, "Move its extProc to a policy that targets other routes only")
    stem = _stem(route)
    for its_stem, other in job.cluster.derived(_guarded_routes):
        older = (stem.startswith(its_stem) or its_stem.startswith(stem)) and seniority(other) < seniority(route)
        if older and (_could_be_taken_for(route, other) or _could_be_taken_for(other, route)):
            cause = f"kgateway's names for {title(route)} cannot be told from those of an older route"
            yield Refusal("Conflicted", f"{cause}. Rename yours.")
    if binding.has_backend("HTTPRoute"):
        cause = f"{title(route)} delegates to other routes, whose requests the processor cannot trace to this guard"
        yield Refusal("Invalid", f"{cause}. Target a rule whose backends are Services.")
    yield from base.buffer_refusals(binding, _buffer_bytes(job, binding), _RAISE_BUFFER)
    yield from model_routing.refusals(job, binding)


def _stem(route: Json) -> str:
    return f"{name_of(route)}-{namespace_of(route)}-"


def _guarded_routes(cluster: Cluster) -> list[tuple[str, Json]]:
    return [
        (_stem(route), route)
        for guard in cluster.all(GUARD)
        for target in as_objects(dig(guard, "spec", "targetRefs"))
        if (route := cluster.get(HTTP_ROUTE, namespace_of(guard), as_text(target.get("name"))))
    ]


def _is_filter_of(binding: Binding, policy: Json) -> bool:
    wanted = {"group": TRAFFIC_POLICY.group, "kind": TRAFFIC_POLICY.name, "name": name_of(policy)}
    used = [one.get("extensionRef") for rule in binding.rules.values() for one in as_objects(rule.get("filters"))]
    return namespace_of(policy) == namespace_of(binding.route) and wanted in used


def _limits(job: Job, binding: Binding) -> Iterator[str]:
    yield base.DUPLEX_LIMIT
    yield "kgateway does not say which replica answered, so only canaries can point at one."
    yield from base.buffer_limits(_buffer_bytes(job, binding), _RAISE_BUFFER)
    applied = [one for one in job.others(TRAFFIC_POLICY) if binding.on_route(one) or _is_filter_of(binding, one)]
    yield from base.timeout_limits(binding, any(dig(one, "spec", "timeouts", "request") for one in applied))
    if not any(_lifts_request_limit(one, job.processor) for one in job.cluster.all(BACKEND_POLICY)):
        yield (
            "Beyond 1,024 open requests in one of its pods, the gateway stops calling the processors. Upgrade the "
            "chart again, which adds a BackendConfigPolicy. If you have your own on the Service "
            f"{job.processor.namespace}/{job.processor.name}, set its circuitBreakers.maxRequests and "
            f"maxPendingRequests to {base.MAX_PARALLEL_REQUESTS}."
        )


def _lifts_request_limit(policy: Json, processor: ProcessorService) -> bool:
    service = {"kind": "Service", "metadata": {"namespace": processor.namespace, "name": processor.name}}
    return bool(sections_targeted(policy, service) and dig(policy, "spec", "circuitBreakers", "maxRequests"))


def _buffer_bytes(job: Job, binding: Binding) -> int:
    specs = [policy.get("spec") for policy in job.cluster.all(LISTENER_POLICY) if binding.on_gateway(policy)]
    return min((_port_buffer_bytes(specs, one.get("port")) for one in binding.listeners), default=_DEFAULT_BUFFER_BYTES)


def _port_buffer_bytes(specs: list[object], port: object) -> int:
    own = [one.get("listener") for spec in specs for one in as_objects(dig(spec, "perPort")) if one.get("port") == port]
    settings = own or [dig(spec, "default") for spec in specs]
    limits = (as_count(dig(one, "perConnectionBufferLimitBytes")) for one in settings)
    return next(filter(None, limits), _DEFAULT_BUFFER_BYTES)


TRANSLATOR = base.Translator(
    name="kgateway",
    controller_names=("kgateway.dev/kgateway",),
    creates=(EXTENSION, TRAFFIC_POLICY),
    reads=(LISTENER_POLICY, BACKEND_POLICY),
    refusals=_refusals,
    objects=_objects,
    route_patterns=_route_patterns,
    rough_patterns=_rough_patterns,
    limits=_limits,
)
