"""Asking a pool's endpoint picker, on a hop of its own between the public listener and the attempts.

    public router ─► picking: offer, the picker, obey, router ─► attempt listener ─► replica

The picker is asked once. The router of this hop retries along its list, and then balances as any guard does.

The picker holds the only copy of the request that its own hop has, so Envoy cannot fail open there. The public router
still has the request as the caller sent it. It sends that again, past the picker, if the picker fails and the pool is
FailOpen, or else on to the guard's fallback, with none of the picker's changes.

A picker belongs to a tenant. It neither sees nor sets our headers, and can choose only among its guard's replicas.
"""

import sys
from collections.abc import Iterator, Sequence

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.dialects import paths
from inferenceguard_operator.plan import Picker, Plan
from inferenceguard_operator.xds import clusters, filters, listeners, routes, routing
from inferenceguard_operator.xds.clusters import PICKING
from inferenceguard_operator.xds.error_body import error_body
from inferenceguard_operator.xds.local_replies import picking_reply_config
from inferenceguard_operator.xds.protos import extension, set_header, socket_address, typed

_OFFER, _ASK, _OBEY = "inferenceguard.offer", "inferenceguard.picker", "inferenceguard.obey"
_PROTOCOL = {
    "BALANCER": "envoy.lb",
    "DESTINATION": "x-gateway-destination-endpoint",
    "DESTINATION_SERVED": "x-gateway-destination-endpoint-served",
    "SUBSET_NAMESPACE": "envoy.lb.subset_hint",
    "SUBSET": "x-gateway-destination-endpoint-subset",
}
_AUTHORITY = "picker"
_PIECE_BYTES = 1 << 20
"""A request goes to the picker in pieces of about this size. gRPC servers refuse a message of over 4 MiB."""
_LOST_SECONDS = 10
_TCP_USER_TIMEOUT = {"level": 6, "name": 18}
_OVER_TLS = {"tls": True}
_CHANGED = "The guard was changed while this request arrived. Send it again."


def listener() -> Json:
    names = _PROTOCOL | {"MODEL": wire.MODEL, "SERVED": wire.SERVED, "PICKED_KEY": wire.PICKED_KEY}
    offer, obey = (
        routing.lua_filter(name, "picking.lua", SIDE=side, **names)
        for name, side in ((_OFFER, "before"), (_OBEY, "after"))
    )
    return listeners.internal_listener(
        PICKING,
        _PIECE_BYTES,
        rds=listeners.routes_named(PICKING),
        http_filters=[filters.KEEP_NAMES, offer, _ask(), obey, filters.ROUTER],
        local_reply_config=picking_reply_config(),
        # This hop may refuse a request that is still arriving. Closing at once would pass for a hang-up.
        delayed_close_timeout="0.05s",
    )


def _ask() -> Json:
    """It is off but on the routes that name their own picker."""
    modes = {"header_mode": "SEND", "body_mode": "FULL_DUPLEX_STREAMED", "trailer_mode": "SEND"}
    balancer = _PROTOCOL["BALANCER"]
    ask = extension(
        _ASK,
        "filters.http.ext_proc.v3.ExternalProcessor",
        stat_prefix="picker",
        grpc_service=_service("nobody"),
        processing_mode={f"{way}_{part}": mode for way in ("request", "response") for part, mode in modes.items()},
        metadata_options={
            "forwarding_namespaces": {"untyped": [balancer, _PROTOCOL["SUBSET_NAMESPACE"]]},
            "receiving_namespaces": {"untyped": [balancer]},
        },
        forward_rules={"disallowed_headers": {"patterns": [{"prefix": wire.PREFIX}]}},
        mutation_rules={"disallow_expression": {"regex": f"(?i){wire.PREFIX}.*|:path|:status"}},
        route_cache_action="RETAIN",
        # It may keep a request in its queue. A shorter time would bound nothing: Envoy starts no such timer for a
        # full-duplex body, and stops the listener's request_timeout as soon as the request has arrived.
        message_timeout=f"{wire.MAX_MESSAGE_TIMEOUT_SECONDS}s",
    )
    return ask | {"disabled": True}


def _service(guard: str) -> Json:
    return {"envoy_grpc": {"cluster_name": _cluster_name(guard), "authority": _AUTHORITY}}


def _cluster_name(guard: str) -> str:
    return f"picker/{guard}"


def route_table(plans: Sequence[Plan]) -> Json:
    changed = routes.direct({"prefix": "/"}, 503, error_body(Code.GUARD_UNAVAILABLE, 503, _CHANGED))
    changed["response_headers_to_add"].append(set_header(wire.ERROR, Code.GUARD_UNAVAILABLE))
    picked = [route for plan in plans if plan.picker for route in _routes(plan)]
    return {
        "name": PICKING,
        "virtual_hosts": [routes.virtual_host(PICKING, (), ()) | {"routes": [*picked, changed]}],
        "response_headers_to_remove": [wire.RETRY],  # These retries are spent. Only a picker's failure asks for more.
    }


def _routes(plan: Plan) -> Iterator[Json]:
    """The first asks the picker. The second is for a request that it has failed on, or could not read."""
    policy = plan.policy
    of_guard, is_first = (
        {"name": name, "string_match": {"exact": value}}
        for name, value in ((wire.GUARD, policy.name), (wire.ATTEMPT_COUNT, "1"))
    )
    action = {
        "cluster": clusters.cluster_name(policy.name),
        "timeout": "0s",
        "retry_policy": routes.retry_policy(plan.retries),
        "hash_policy": [{"header": {"header_name": wire.CONVERSATION}}],
    }
    asks = typed("filters.http.ext_proc.v3.ExtProcPerRoute", overrides={"grpc_service": _service(policy.name)})
    helpers = [one for one in offered(plan) if one not in policy.replicas]
    holders = {name: [*held, *helpers] for name in policy.holders if (held := policy.replicas_for(name))}
    for_lua = {
        _OFFER: {"offered": list(offered(plan)), "holders": holders},
        _OBEY: {"host_prefix": f"envoy://{clusters.attempt_listener_of(plan)}/"},
    }
    yield {
        "match": {"safe_regex": {"regex": paths.PICKED}, "headers": [of_guard, is_first]},
        "route": action,
        "metadata": {"filter_metadata": for_lua},
        "typed_per_filter_config": {_ASK: asks},
    }
    yield {"match": {"prefix": "/", "headers": [of_guard]}, "route": action}


def offered(plan: Plan) -> tuple[str, ...]:
    """The picker chooses the prefill and encode workers from the same offer."""
    workers = plan.policy.workers
    return (*plan.policy.replicas, *(workers.prefillers or ()), *workers.encoders)


def picker_cluster(guard: str) -> Json:
    """Nothing in it depends on the picker, because Envoy resets a cluster's gRPC streams when that cluster changes.

    A picker makes its own certificate at each start, unless it is given one, so there is nothing to verify it by.
    """
    tls = {"alpn_protocols": ["h2"], "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"}}
    transport = extension(
        "envoy.transport_sockets.tls", "transport_sockets.tls.v3.UpstreamTlsContext", common_tls_context=tls
    )
    name = _cluster_name(guard)
    return {
        "name": name,
        "alt_stat_name": name.replace(".", "_"),
        "type": "EDS",
        "eds_cluster_config": {"eds_config": clusters.ADS},
        "connect_timeout": "2s",
        "transport_socket_matches": [{"name": "tls", "match": _OVER_TLS, "transport_socket": transport}],
        "health_checks": [_health_check()],
        "ignore_health_on_host_removal": True,
        "common_lb_config": {"healthy_panic_threshold": {"value": 0}},
        "circuit_breakers": {"thresholds": [clusters.GUARD_LIMITS]},
        **clusters.http_options(explicit_http_config={"http2_protocol_options": {}}),
        **_noticing_a_lost_node(),
    }


def _noticing_a_lost_node() -> Json:
    """Ends the streams of a picker that has vanished. It is left to TCP, since pickers hang up on frequent pings."""
    keepalive = {"keepalive_time": 2, "keepalive_interval": 1, "keepalive_probes": _LOST_SECONDS}
    settings: Json = {"upstream_connection_options": {"tcp_keepalive": keepalive}}
    if sys.platform == "linux":  # Keepalive does not cover a connection with data in flight.
        option = _TCP_USER_TIMEOUT | {"int_value": _LOST_SECONDS * 1000}
        settings["upstream_bind_config"] = {"socket_options": [option]}
    return settings


def _health_check() -> Json:
    """It keeps new requests from a picker that hangs.

    Pickers serve gRPC's own health check on another port. But any gRPC server answers a call to a method that it lacks,
    with the HTTP status 200.
    """
    call = {
        "host": _AUTHORITY,
        "path": "/inferenceguard.Probe/IsAlive",
        "method": "POST",
        "codec_client_type": "HTTP2",
        "request_headers_to_add": [set_header("content-type", "application/grpc"), set_header("te", "trailers")],
    }
    return {
        "http_health_check": call,
        "timeout": "2s",
        "interval": "1s",
        "no_traffic_interval": "1s",
        "unhealthy_interval": "0.25s",
        "unhealthy_threshold": 3,
        "healthy_threshold": 1,
    }


def picker_endpoints(guard: str, picker: Picker) -> Json:
    over_tls = {"metadata": {"filter_metadata": {"envoy.transport_socket_match": _OVER_TLS}}}
    endpoints = [
        {"endpoint": {"address": socket_address(one.address)}} | (over_tls if one.uses_tls else {})
        for one in picker.servers
    ]
    return {"cluster_name": _cluster_name(guard), "endpoints": [{"lb_endpoints": endpoints}]}
