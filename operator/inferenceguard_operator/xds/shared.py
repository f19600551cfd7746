"""The gateway of a cluster: one shared port where host and model choose the guard, and a port for each guard.

The shared port has a single virtual host whose routes match the Host header themselves. With a virtual host for
each hostname, every guard that takes any host would be repeated in all of them.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from inferenceguard_filters import dialects
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.dialects import paths
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds import filters, listeners, pickers, picking, protos, routes
from inferenceguard_operator.xds.clusters import cluster_name
from inferenceguard_operator.xds.local_replies import RETRY_AFTER
from inferenceguard_operator.xds.snapshot import Config

ANY_HOST = "*"
_MAX_MODEL_LIST_BYTES = 64 << 20
_NO_SUCH_MODEL = "No model of that name is served at this host. GET /v1/models lists them."
_NAMES_UNKNOWN = (
    "No model of that name is known at this host yet, but one guard's servers have not said what they serve. "
    "Try again once they are up, or set that guard's model.names."
)
_NO_MODEL_NAMED = "Several guards share this host, and this request names no model to choose one by."
_USE_ITS_SERVICE = "Send it to the guard's own Service, or give the guard a hostname."
_USE_A_HOSTNAME = "Give the guard a name of its own in spec.hostnames, and send that name in the Host header."
_SAFE_IN_A_SEGMENT = "!$&'()*+,;=:@"


@dataclass(frozen=True)
class Tenant:
    plan: Plan
    port: int
    claims: Mapping[str, tuple[str, ...]]
    """Model names by hostname. No two tenants have the same name on the same hostname."""
    seniority: Mapping[str, tuple[str, bool]]
    """For each of those hostnames, when it was claimed, and whether that was after the guard was made."""

    @property
    def namespace(self) -> str:
        return self.plan.policy.name.partition("/")[0]


def covers(pattern: str, host: str) -> bool:
    return pattern in (host, ANY_HOST) or (pattern.startswith("*.") and host.endswith(pattern[1:]))


def frontends(tenants: Sequence[Tenant], listen: Address, *, is_local: bool = False) -> Config:
    """`tenants` come oldest first. `is_local` is as in Settings."""
    own = {cluster_name(tenant.plan.policy.name): tenant for tenant in tenants}
    plans = {plan.policy.name: plan for one in tenants for plan in (one.plan.fallback, one.plan) if plan}
    return {
        protos.LISTENER: [
            listeners.attempt_listener(),
            *([listeners.tls_attempt_listener()] if any(tenant.plan.policy.tls for tenant in tenants) else []),
            picking.listener(),
            *([pickers.listener(listen)] if any(plan.picker for plan in plans.values()) else []),
            listeners.public_listener(listen),
            *(listeners.public_listener(Address(listen.host, tenant.port), name) for name, tenant in own.items()),
        ],
        protos.ROUTES: [
            # First, so that no route leads to it before it is ready.
            picking.route_table(list(plans.values()), listen),
            _shared_table(tenants, is_local),
            *(
                routes.route_config(name, [routes.virtual_host(name, (), routes.guard_routes(tenant.plan))])
                for name, tenant in own.items()
            ),
        ],
    }


def _shared_table(tenants: Sequence[Tenant], is_local: bool) -> Json:
    by_host: defaultdict[str, list[Tenant]] = defaultdict(list)
    for tenant in tenants:
        for host in tenant.claims:
            by_host[host].append(tenant)
    hosts = {host: by_host[host] for host in sorted(by_host, key=_narrowest_first)}
    sole = _sole_tenants(tenants, hosts)
    if list(hosts) == list(sole) == [ANY_HOST]:
        virtual_host = routes.virtual_host(listeners.PUBLIC, (), routes.guard_routes(sole[ANY_HOST].plan))
    else:
        virtual_host = routes.virtual_host(listeners.PUBLIC, (), list(_routes(tenants, hosts, sole, is_local)))
        virtual_host["typed_per_filter_config"] = dict.fromkeys(filters.MODEL_FILTERS, filters.enabled())
    table = routes.route_config(listeners.PUBLIC, [virtual_host])
    return table | {"max_direct_response_body_size_bytes": _MAX_MODEL_LIST_BYTES}


def _narrowest_first(host: str) -> tuple[bool, int, str]:
    return host.startswith("*"), -len(host), host


def _sole_tenants(tenants: Sequence[Tenant], hosts: Mapping[str, list[Tenant]]) -> dict[str, Tenant]:
    """Who takes a host's requests whatever model they name. It is never taken from an older claim elsewhere."""
    alone = {host: found[0] for host, found in hosts.items() if len(found) == 1}
    sole: dict[str, Tenant] = {}
    earlier: defaultdict[str, set[str]] = defaultdict(set)
    for tenant, host in _oldest_claim_first(tenants):
        rivals = (spaces for pattern, spaces in earlier.items() if covers(pattern, host))
        if host in alone and all(spaces == {tenant.namespace} for spaces in rivals):
            sole[host] = tenant
        if host.startswith("*"):
            earlier[host].add(tenant.namespace)
    return sole


def _oldest_claim_first(tenants: Sequence[Tenant]) -> list[tuple[Tenant, str]]:
    claims = ((tenant, host) for tenant in tenants for host in tenant.claims)
    return sorted(claims, key=lambda claim: claim[0].seniority[claim[1]])


def _routes(
    tenants: Sequence[Tenant], hosts: Mapping[str, list[Tenant]], sole: Mapping[str, Tenant], is_local: bool
) -> Iterator[Json]:
    for host, found in hosts.items():
        if host != ANY_HOST:
            yield from (route for tenant in found for route in _by_model(tenant, host))
    # In order of age, so that a new claim cannot take what an older one has been getting.
    for tenant, host in _oldest_claim_first(tenants):
        if host == ANY_HOST:
            yield from _by_model(tenant, host)
        elif not host.startswith("*") and sole.get(host) is tenant:
            yield from (_on(host, route) for route in routes.guard_routes(tenant.plan))
    # On a cluster, one tenant's outage must neither show in the errors that others get, nor have their slips retried.
    nameless = {host for tenant in tenants for host, names in tenant.claims.items() if is_local and not names}
    advice = _USE_A_HOSTNAME if is_local else _USE_ITS_SERVICE
    for host, found in ({**hosts} | {ANY_HOST: hosts.get(ANY_HOST, [])}).items():
        if host not in sole:
            knows_all = not any(covers(pattern, host) for pattern in nameless)
            yield from (_on(host, route) for route in _unmatched(host, found, advice, knows_all))
        elif host.startswith("*"):
            yield from (_on(host, route) for route in routes.guard_routes(sole[host].plan))


def _by_model(tenant: Tenant, host: str) -> Iterator[Json]:
    names = [{"string_match": {"exact": name}} for name in tenant.claims.get(host, ())]
    value = names[0] if len(names) == 1 else {"or_match": {"value_matchers": names}}
    model = {"filter": wire.METADATA_NAMESPACE, "path": [{"key": "model"}], "value": value}
    for route in routes.body_routes(tenant.plan) if names else ():
        tests = [model, *route["match"].get("dynamic_metadata", [])]
        yield _on(host, route | {"match": route["match"] | {"dynamic_metadata": tests}})


def _unmatched(host: str, tenants: Sequence[Tenant], advice: str, knows_all: bool) -> Iterator[Json]:
    """Where several guards share a host, the gateway itself answers the requests that are about all of them."""
    names = sorted(name for tenant in tenants for name in tenant.claims[host])
    models = [{"id": name, "object": "model", "created": 0, "owned_by": "inferenceguard"} for name in names]
    yield _page(paths.any_of("/v1/models"), {"object": "list", "data": models})
    yield _page("/api/tags", {"models": [{"name": name, "model": name} for name in names]})
    yield _page(paths.HEALTH, {})
    for name, model in zip(names, models, strict=True):
        for spelling in dict.fromkeys((name, quote(name, _SAFE_IN_A_SEGMENT), quote(name, ""))):
            match = {"path": re.sub("//+", "/", f"/v1/models/{spelling}"), "headers": [routes.method(routes.READS)]}
            yield routes.direct(match, 200, json.dumps(model))
    yield _preflight()
    for pattern in (dialects.routed_paths(None), paths.UNJUDGED_WRITES):
        yield _unknown_model(routes.matching(pattern, routes.WRITES), knows_all)
    yield _unknown_model(routes.matching(paths.any_of("/v1/models/.+"), routes.READS), knows_all)
    of_one_guard = "|".join((paths.DESCRIPTIONS, paths.STORED, paths.CANCEL, paths.REALTIME))
    yield routes.refusal(routes.matching(of_one_guard, ".*"), Code.MODEL_NOT_FOUND, f"{_NO_MODEL_NAMED} {advice}")
    yield routes.no_such_path()


def _unknown_model(match: Json, knows_all: bool) -> Json:
    """Until every guard's names are known, the model may well be one of theirs. SDKs retry a 503, and never a 404."""
    if knows_all:
        return routes.refusal(match, Code.MODEL_NOT_FOUND, _NO_SUCH_MODEL)
    route = routes.refusal(match, Code.NO_HEALTHY_REPLICA, _NAMES_UNKNOWN, 503)
    route["response_headers_to_add"].append(RETRY_AFTER)
    return route


def _page(path: str, content: Json) -> Json:
    return routes.direct(routes.matching(path, routes.READS), 200, json.dumps(content))


def _preflight() -> Json:
    """A browser's preflight names no model, so it is allowed here. The engine still decides who may read its answer."""
    allowed = {
        "access-control-allow-methods": "%REQ(access-control-request-method)%",
        "access-control-allow-headers": "%REQ(access-control-request-headers)%",
        "access-control-max-age": "600",
    }
    asks = {"name": "access-control-request-method", "present_match": True}
    return {
        "match": {"prefix": "/", "headers": [routes.method("OPTIONS"), asks]},
        "direct_response": {"status": 200},
        "response_headers_to_add": [protos.set_header(*header) for header in allowed.items()],
    }


def _on(host: str, route: Json) -> Json:
    if host == ANY_HOST:
        return route
    # The port stays in the Host header, since an engine builds its redirects from it.
    name = re.escape(host).replace(r"\*", ".*")
    authority = {"name": ":authority", "string_match": {"safe_regex": {"regex": rf"(?i){name}(:\d*)?"}}}
    return route | {"match": route["match"] | {"headers": [authority, *route["match"].get("headers", [])]}}
