"""Envoy Gateway runs the guard before its authorization rules and rate limits, unless an EnvoyProxy says otherwise.

That order is the Gateway's owner's to change: it moves every external processor, and some feed a rate limit.
"""

from collections.abc import Iterator, Sequence

from inferenceguard_filters.contract.jsontext import Json, as_objects
from inferenceguard_operator.attach.base import Binding
from inferenceguard_operator.attach.cluster import GATEWAY_CLASS, Cluster, Kind, dig, name_of, namespace_of, title

SECURITY_POLICY = Kind("gateway.envoyproxy.io", "v1alpha1", "SecurityPolicy", "securitypolicies")
PROXY = Kind("gateway.envoyproxy.io", "v1alpha1", "EnvoyProxy", "envoyproxies")

_EXT_PROC = "envoy.filters.http.ext_proc"
_DENIERS = {
    "envoy.filters.http.rbac": ("authorization",),
    "envoy.filters.http.local_ratelimit": ("rateLimit", "local"),
    "envoy.filters.http.ratelimit": ("rateLimit", "global"),
}
"""In their usual order, each with the field of a policy that turns it on."""


def limits(cluster: Cluster, binding: Binding, traffic_policies: Sequence[Json]) -> Iterator[str]:
    """This is only advice, so a kind that cannot be listed does not hold the guard up."""
    policies = [*binding.under(cluster.last_seen(SECURITY_POLICY)), *traffic_policies]
    deniers = {name: one for name, field in _DENIERS.items() for one in policies if dig(one, "spec", *field)}
    order = _reordered([_EXT_PROC, *deniers], proxy_of(cluster, binding.gateway))
    if late := dict.fromkeys(title(deniers[name]) for name in order[order.index(_EXT_PROC) + 1 :]):
        yield (
            f"A request is counted, and briefly holds quota, before {' or '.join(late)} can deny it. In the Gateway's "
            f"EnvoyProxy, set filterOrder: [{{name: {_EXT_PROC}, after: {order[-1]}}}]."
        )


def _reordered(order: list[str], proxy: Json | None) -> list[str]:
    for move in as_objects(dig(proxy, "spec", "filterOrder")):
        name, anchor = move.get("name"), move.get("before") or move.get("after")
        if name in order and anchor in order and name != anchor:
            order.remove(name)
            order.insert(order.index(anchor) + ("after" in move), name)
    return order


def proxy_of(cluster: Cluster, gateway: Json) -> Json | None:
    """The Gateway's own, or else its class's."""
    class_name = dig(gateway, "spec", "gatewayClassName")
    gateway_class = next((one for one in cluster.last_seen(GATEWAY_CLASS) if name_of(one) == class_name), None)
    shared = dig(gateway_class, "spec", "parametersRef")
    own = dig(gateway, "spec", "infrastructure", "parametersRef", "name")
    wanted = (namespace_of(gateway), own) if own else (dig(shared, "namespace"), dig(shared, "name"))
    return next((one for one in cluster.last_seen(PROXY) if (namespace_of(one), name_of(one)) == wanted), None)
