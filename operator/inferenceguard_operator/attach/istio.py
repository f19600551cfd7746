"""Istio: an EnvoyFilter beside each Gateway, which inserts the filter switched off and switches it on by route name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from inferenceguard_filters.contract.jsontext import Json, as_objects
from inferenceguard_operator.attach import base, envoy
from inferenceguard_operator.attach.base import Binding, Job, Refusal
from inferenceguard_operator.attach.cluster import (
    GATEWAY_API,
    HTTP_ROUTE,
    Cluster,
    Kind,
    dig,
    name_of,
    namespace_of,
    rules_of,
    title,
)
from inferenceguard_operator.attach.parents import has_accepted, parent_key

ENVOY_FILTER = Kind("networking.istio.io", "v1alpha3", "EnvoyFilter", "envoyfilters")

_PICKER, _ROUTER = "envoy.filters.http.ext_proc", "envoy.filters.http.router"
_CONNECTION_MANAGER = "envoy.filters.network.http_connection_manager"


def _objects(job: Job, bindings: Sequence[Binding]) -> list[Json]:
    by_gateway = defaultdict(list)
    for binding in bindings:
        by_gateway[namespace_of(binding.gateway), name_of(binding.gateway)].append(binding)
    return [_envoy_filter(job, namespace, name, own) for (namespace, name), own in by_gateway.items()]


def _envoy_filter(job: Job, namespace: str, gateway: str, bindings: list[Binding]) -> Json:
    # The picker's filter exists only on a Gateway with a pool, and a patch whose anchor is missing does nothing.
    anchor = _PICKER if any(binding.has_backend("InferencePool") for binding in bindings) else _ROUTER
    place = {"listener": {"filterChain": {"filter": {"name": _CONNECTION_MANAGER, "subFilter": {"name": anchor}}}}}
    http_filter = envoy.http_filter(job.policy, f"outbound|{job.processor.port}||{job.processor.host}")
    patches = [_patch("HTTP_FILTER", place, "INSERT_BEFORE", http_filter)]
    for name in dict.fromkeys(name for binding in bindings for name in _route_names(binding)):
        route = {"routeConfiguration": {"vhost": {"route": {"name": name}}}}
        patches.append(_patch("HTTP_ROUTE", route, "MERGE", envoy.route_settings(job.policy)))
    spec = {"targetRefs": [{"group": GATEWAY_API, "kind": "Gateway", "name": gateway}], "configPatches": patches}
    return job.make(ENVOY_FILTER, spec, namespace, [gateway])


def _patch(subject: str, match: Json, operation: str, value: Json) -> Json:
    patch = {"operation": operation, "value": value}
    return {"applyTo": subject, "match": {"context": "GATEWAY"} | match, "patch": patch}


def _route_name(route: Json, index: int, rule: Json) -> str:
    return rule.get("name") or f"{namespace_of(route)}.{name_of(route)}.{index}"


def _route_names(binding: Binding) -> list[str]:
    return [_route_name(binding.route, index, rule) for index, rule in binding.rules.items()]


def _refusals(job: Job, binding: Binding) -> Iterator[Refusal]:
    """A named rule gives Envoy its bare name, so patching it would also put the guard on any namesake."""
    gateway = ("Gateway", namespace_of(binding.gateway), name_of(binding.gateway))
    # Nobody copies a generated name by accident, and doing so must not detach another team's guard.
    ours = {rule["name"] for rule in binding.rules.values() if rule.get("name")}
    for name in sorted(ours):
        if any(other is not binding.route for other in job.cluster.derived(_routes_by_name)[gateway, name]):
            yield Refusal(
                "Conflicted",
                f"Another route on {title(binding.gateway)} also has a rule named {name}, and Istio tells rules "
                f"apart by name alone. Rename that rule of {title(binding.route)}, or remove its name.",
            )


def _routes_by_name(cluster: Cluster) -> dict[tuple[tuple[str, str, str], str], list[Json]]:
    """By the parent that has accepted them, and Envoy's name for one of their rules."""
    found = defaultdict(list)
    for route in cluster.all(HTTP_ROUTE):
        for parent in as_objects(dig(route, "spec", "parentRefs")):
            for index, rule in enumerate(rules_of(route) if has_accepted(route, parent) else ()):
                found[parent_key(route, parent), _route_name(route, index, rule)].append(route)
    return found


def _limits(_: Job, binding: Binding) -> Iterator[str]:
    yield "Before Envoy 1.38.3, a request over the listener's buffer limit (1 MiB by default) may get a 413."
    yield from base.picker_limits(binding)


TRANSLATOR = base.Translator(
    controller_name="istio.io/gateway-controller",
    creates=(ENVOY_FILTER,),
    reads=(),
    refusals=_refusals,
    objects=_objects,
    route_patterns=lambda _: (),  # The filter itself names the guard.
    rough_patterns=lambda *_: (),
    limits=_limits,
)
