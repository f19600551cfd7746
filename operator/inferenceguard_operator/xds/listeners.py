"""The listeners. They hold nothing about any guard: a listener change drains its connections and long streams."""

from collections.abc import Sequence
from typing import Any

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.dialects import paths
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.xds import filters, routing, tls
from inferenceguard_operator.xds.access_logs import demand_log, departure_log, hang_up_logs
from inferenceguard_operator.xds.clusters import (
    ADS,
    ATTEMPT_LISTENER,
    HEADER_MARGIN,
    MAX_HEADERS,
    MAX_HEADERS_KIB,
    REPLICAS,
    TLS_ATTEMPT_LISTENER,
)
from inferenceguard_operator.xds.local_replies import local_reply_config
from inferenceguard_operator.xds.protos import extension, set_header, socket_address
from inferenceguard_operator.xds.routes import WRITES, matching

PUBLIC = "public"
WEBSOCKET = {"upgrade_type": "websocket"}

_HTTP_1 = {
    # nginx speaks HTTP/1.0 to its backends unless it is told otherwise.
    "accept_http_10": True,
    "default_host_for_http_10": "localhost",
    # Java clients offer TLS/1.2 or h2c unasked. An engine ignores any offer but a WebSocket, and so do we.
    "ignore_http_11_upgrade": [{"safe_regex": {"regex": "[^Ww].*"}}],
}


def public_listener(address: Address, name: str = PUBLIC) -> Json:
    """Its routes have the same name."""
    drop_headers = extension(
        "envoy.http.early_header_mutation.header_mutation",
        "http.early_header_mutation.header_mutation.v3.HeaderMutation",
        mutations=[
            {"remove_on_match": {"key_matcher": {"prefix": wire.PREFIX}}},
            *({"remove": name} for name in wire.STEERING_HEADERS),
        ],
    )
    # A guard's own port has no guard to choose, and each filter costs memory on each listener.
    model_filters = filters.model_filters() if name == PUBLIC else []
    chain = _chain(
        PUBLIC,
        rds=routes_named(name),
        http_filters=[filters.WHOLE_REQUEST, *model_filters, routing.routing_filter(), filters.ROUTER],
        early_header_mutation_extensions=[drop_headers],
        local_reply_config=local_reply_config(behind_router=False),
        access_log=[demand_log()],
        # Every client is external, so Envoy drops its x-envoy-* headers, which could change retries and timeouts.
        use_remote_address=True,
        preserve_external_request_id=True,
        always_set_request_id_in_response=True,
        strip_trailing_host_dot=True,
        normalize_path=True,
        merge_slashes=True,
        path_with_escaped_slashes_action="KEEP_UNCHANGED",  # The routes refuse them outside a model's name.
        http_protocol_options=_HTTP_1,
        **_header_limits(MAX_HEADERS, MAX_HEADERS_KIB),
        request_headers_timeout="60s",
    )
    return {
        "name": name,
        "stat_prefix": PUBLIC,
        "address": socket_address(address),
        "enable_reuse_port": False,
        "per_connection_buffer_limit_bytes": wire.BUFFER_BYTES,
        "filter_chains": [chain],
    }


def attempt_listener() -> Json:
    """Sits behind the router, so its filter runs once per attempt. As an upstream filter, ext_proc crashes Envoy."""
    return _attempt_listener(ATTEMPT_LISTENER, _attempt_routes(cluster=REPLICAS), filters.attempt_filter())


def tls_attempt_listener() -> Json:
    """Dials a replica through its guard's own cluster. Only the processor's proxy, on loopback, gets plain HTTP.

    The route is chosen again after the processor has replied, since only then is it known which of the two it will be.
    """
    to_the_proxy = _attempt_routes(cluster=REPLICAS)
    for route in to_the_proxy:
        route["match"]["headers"].append({"name": wire.HANDOVER, "present_match": True})
    routes = [*to_the_proxy, *_attempt_routes(cluster_header=wire.GUARD)]
    ext_proc = filters.attempt_filter()
    ext_proc["typed_config"]["route_cache_action"] = "CLEAR"
    return _attempt_listener(TLS_ATTEMPT_LISTENER, routes, ext_proc, [tls.host_filter()])


def _attempt_listener(name: str, routes: list[Json], ext_proc: Json, before_router: Sequence[Json] = ()) -> Json:
    host = {"name": "replicas", "domains": ["*"], "routes": routes}
    # An empty value leaves a header as it is, so the second counts only if the processor has moved the attempt.
    served = ("%DOWNSTREAM_LOCAL_ADDRESS%", f"%DYNAMIC_METADATA({wire.METADATA_NAMESPACE}:{wire.REPLICA_KEY})%")
    listener = internal_listener(
        ATTEMPT_LISTENER,
        wire.BUFFER_BYTES,
        of_websockets=before_router,
        route_config={
            "virtual_hosts": [host | {"request_body_buffer_limit": wire.MAX_REQUEST_BYTES}],
            "request_headers_to_remove": list(wire.FOR_THE_ATTEMPT),
            "response_headers_to_remove": [wire.RETRY],
            "response_headers_to_add": [set_header(wire.SERVED, value) for value in served],
        },
        http_filters=[filters.KEEP_NAMES, filters.WHOLE_REQUEST, ext_proc, *before_router, filters.ROUTER],
        local_reply_config=local_reply_config(behind_router=True),
        access_log=[*hang_up_logs(), departure_log()],
    )
    original_dst = extension("envoy.filters.listener.original_dst", "filters.listener.original_dst.v3.OriginalDst")
    return listener | {"name": name, "listener_filters": [original_dst]}


def internal_listener(name: str, buffer_bytes: int, **settings: Any) -> Json:
    limits = _header_limits(MAX_HEADERS + HEADER_MARGIN, MAX_HEADERS_KIB + HEADER_MARGIN)
    return {
        "name": name,
        "internal_listener": {},
        "bypass_overload_manager": True,  # Its requests have been let in already.
        "per_connection_buffer_limit_bytes": buffer_bytes,
        "filter_chains": [_chain(name, stream_idle_timeout="0s", generate_request_id=False, **limits, **settings)],
    }


def routes_named(name: str) -> Json:
    return {"route_config_name": name, "config_source": ADS | {"initial_fetch_timeout": "0s"}}


def _attempt_routes(**target: str) -> list[Json]:
    routes = [
        _attempt_route("open", filters.ext_proc_on(fail_closed=False), **target),
        _attempt_route("closed", filters.ext_proc_on(fail_closed=True), **target),
        _attempt_route("off", filters.ext_proc_off(), upgrade_configs=[WEBSOCKET], **target),
    ]
    return [*map(_for_paths_that_act, routes), *routes]


def _for_paths_that_act(route: Json) -> Json:
    """It keeps an SDK from repeating work that may have run, even where no processor has read the request."""
    notes = f"metadata.filter_metadata['{wire.METADATA_NAMESPACE}']"
    may_have_run = "response.code >= 500 && response.code != 503"
    must_not_repeat = f"'repeat' in {notes} && !('{wire.HARMLESS_KEY}' in {notes})"
    advice = f"%CEL({may_have_run} && {must_not_repeat} ? 'false' : '')%"
    acts = matching(paths.MAY_ACT, WRITES)
    return route | {
        "match": acts | {"headers": [*route["match"]["headers"], *acts["headers"]]},
        "response_headers_to_add": [set_header(wire.SHOULD_RETRY, advice)],
    }


def _attempt_route(judge: str, ext_proc: Json, **settings: Any) -> Json:
    return {
        "match": {"prefix": "/", "headers": [{"name": wire.JUDGE, "string_match": {"exact": judge}}]},
        "route": {"timeout": "0s", **settings},
        # Only here, after the quotas have seen the caller's own key. An empty value leaves a header as it is.
        "request_headers_to_add": [set_header(name, f"%REQ({wire.SWAPPED}{name})%") for name in wire.KEY_HEADERS],
        "typed_per_filter_config": {filters.ATTEMPT_FILTER: ext_proc},
    }


def _header_limits(count: int, kib: int) -> Json:
    return {"common_http_protocol_options": {"max_headers_count": count}, "max_request_headers_kb": kib}


def _chain(
    stat_prefix: str, of_websockets: Sequence[Json] = (), delayed_close_timeout: str = "0s", **settings: Any
) -> Json:
    manager = extension(
        "envoy.filters.network.http_connection_manager",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix=stat_prefix,
        server_header_transformation="PASS_THROUGH",
        # Any delay truncates the answers of slow readers that sent `Connection: close`.
        delayed_close_timeout=delayed_close_timeout,
        # A WebSocket has no whole request to wait for. It skips our filters, so only an unjudged route may pass it on.
        # The public listener takes any, so that its routes can say why they refuse one.
        upgrade_configs=[WEBSOCKET | {"enabled": stat_prefix == PUBLIC, "filters": [*of_websockets, filters.ROUTER]}],
        **settings,
    )
    return {"filters": [manager]}
