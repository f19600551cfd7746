"""Istio: an EnvoyFilter beside each Gateway, which inserts the filter and switches it on by route name.

A named rule gives Envoy its bare name, and KServe gives every model the same rule names. A patch reaches all such
namesakes, so where there are any, it also says which requests are the guard's.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.attach import base, envoy, matches, predicates
from inferenceguard_operator.attach.base import Binding, Job, Refusal
from inferenceguard_operator.attach.cluster import (
    GATEWAY_API,
    Cluster,
    Kind,
    name_of,
    namespace_of,
    title,
)
from inferenceguard_operator.attach.matches import Match

ENVOY_FILTER = Kind("networking.istio.io", "v1alpha3", "EnvoyFilter", "envoyfilters")

_PICKER, _ROUTER = "envoy.filters.http.ext_proc", "envoy.filters.http.router"
_CONNECTION_MANAGER = "envoy.filters.network.http_connection_manager"
_MARKER = "inferenceguard-marker"
_SERVICES_ANNOTATION = "envoyfilter.istio.io/referenced-services"
"""With PILOT_FILTER_GATEWAY_CLUSTER_CONFIG, a gateway knows only its routes' Services and those named here."""
_PRIORITY = 1000
"""Applied after other EnvoyFilters, so that the filter comes after a body-based router with the same anchor."""


def _objects(job: Job, bindings: Sequence[Binding]) -> list[Json]:
    by_gateway = defaultdict(list)
    for binding in bindings:
        by_gateway[namespace_of(binding.gateway), name_of(binding.gateway)].append(binding)
    return [_envoy_filter(job, namespace, name, own) for (namespace, name), own in by_gateway.items()]


def _envoy_filter(job: Job, namespace: str, gateway: str, bindings: list[Binding]) -> Json:
    service = job.processor
    # Under a DestinationRule with TLS, Istio expects the authority in the processors' certificate.
    authority = f"{service.name}.{service.namespace}.svc"
    http_filter = envoy.http_filter(job.policy, f"outbound|{service.port}||{service.host}", authority)
    patches = _insertion(http_filter, any(binding.has_backend("InferencePool") for binding in bindings))
    for name in dict.fromkeys(name for binding in bindings for name in _route_names(binding)):
        route = {"routeConfiguration": {"vhost": {"route": {"name": name}}}}
        own, namesakes = _named(job, bindings, name)
        only_if = predicates.taken_by(own, namesakes) if own and namesakes else None
        patches.append(_patch("HTTP_ROUTE", route, "MERGE", envoy.route_settings(job.policy, only_if)))
    spec = {"targetRefs": [{"group": GATEWAY_API, "kind": "Gateway", "name": gateway}], "configPatches": patches}
    made = job.make(ENVOY_FILTER, spec | {"priority": _PRIORITY}, namespace, [gateway])
    made["metadata"]["annotations"][_SERVICES_ANNOTATION] = f"{service.namespace}/{service.host}"
    return made


def _insertion(http_filter: Json, before_picker: bool) -> list[Json]:
    """A patch whose anchor is missing does nothing, and the picker's filter is there only while Istio knows a pool.

    So both places get a marker, the filter goes before the first marker, and the markers are removed.
    """
    if not before_picker:
        return [_patch("HTTP_FILTER", _at(_ROUTER), "INSERT_BEFORE", http_filter)]
    marks = (_patch("HTTP_FILTER", _at(anchor), "INSERT_BEFORE", {"name": _MARKER}) for anchor in (_PICKER, _ROUTER))
    insertion = _patch("HTTP_FILTER", _at(_MARKER), "INSERT_BEFORE", http_filter)
    return [*marks, insertion, _patch("HTTP_FILTER", _at(_MARKER), "REMOVE")]


def _at(name: str) -> Json:
    return {"listener": {"filterChain": {"filter": {"name": _CONNECTION_MANAGER, "subFilter": {"name": name}}}}}


def _patch(subject: str, match: Json, operation: str, value: Json | None = None) -> Json:
    patch = {"operation": operation} | ({"value": value} if value else {})
    return {"applyTo": subject, "match": {"context": "GATEWAY"} | match, "patch": patch}


def _route_name(route: Json, index: int, rule: Json) -> str:
    return rule.get("name") or f"{namespace_of(route)}.{name_of(route)}.{index}"


def _route_names(binding: Binding) -> list[str]:
    return [_route_name(binding.route, index, rule) for index, rule in binding.rules.items()]


def _named(job: Job, bindings: Sequence[Binding], name: str) -> tuple[list[Match], list[Match]]:
    """The matches that Envoy knows by this name: those of the bindings, which share a Gateway, and the others."""
    everyone = job.cluster.derived(_by_name, namespace_of(bindings[0].gateway), name_of(bindings[0].gateway))[name]
    own = [one for one in everyone if any(map(one.is_of, bindings))]
    return own, [one for one in everyone if one not in own]


def _by_name(cluster: Cluster, namespace: str, gateway: str) -> dict[str, list[Match]]:
    found = defaultdict(list)
    for match in cluster.derived(matches.on_gateway, namespace, gateway):
        found[_route_name(match.route, match.index, match.rule)].append(match)
    return found


def _refusals(job: Job, binding: Binding) -> Iterator[Refusal]:
    # Nobody copies a generated name by accident, and doing so must not detach another team's guard.
    for name in sorted({rule["name"] for rule in binding.rules.values() if rule.get("name")}):
        own, namesakes = _named(job, [binding], name)
        strangers = (other for other in namesakes if not job.targets(other.route, other.rule))
        if any(not predicates.can_tell_apart(one, other) for other in strangers for one in own):
            yield Refusal(
                "Conflicted",
                f"Another route on {title(binding.gateway)} also has a rule named {name}, and no hostname, plain path "
                f"or header tells the two apart. Rename that rule of {title(binding.route)}, or remove its name.",
            )


def _limits(_: Job, binding: Binding) -> Iterator[str]:
    yield "Before Envoy 1.38.3, a request over the listener's buffer limit (1 MiB by default) may get a 413."
    yield from base.picker_limits(binding)


TRANSLATOR = base.Translator(
    name="istio",
    controller_names=("istio.io/gateway-controller", "openshift.io/gateway-controller/v1"),
    creates=(ENVOY_FILTER,),
    reads=(),
    refusals=_refusals,
    objects=_objects,
    route_patterns=lambda _: (),  # The filter itself names the guard.
    rough_patterns=lambda *_: (),
    limits=_limits,
)
