"""How endpoint pickers are reached: a cluster for each guard's, and the listener by which the processor calls them."""

import sys

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.plan import Picker, PickerServer
from inferenceguard_operator.xds import clusters, filters, tls
from inferenceguard_operator.xds.protos import extension, set_header, socket_address

PICKERS = "pickers"

_CLUSTER_PREFIX = "picker/"
_LOST_SECONDS = 10
_TCP_USER_TIMEOUT = {"level": 6, "name": 18}
_HTTP_2_MOST = 2**31 - 1


def cluster_name(guard: str) -> str:
    return _CLUSTER_PREFIX + guard


def stat_name(guard: str) -> str:
    return cluster_name(guard).replace(".", "_")


def socket_name(public: Address) -> str:
    """No two Envoys in one network have the same public address."""
    return f"inferenceguard-pickers-{public}"


def listener(public: Address) -> Json:
    """It leads to no other cluster than a picker's."""
    match = {"prefix": "/", "headers": [{"name": wire.PICKER, "string_match": {"prefix": _CLUSTER_PREFIX}}]}
    by_key = [{"header": {"header_name": wire.PICKER_KEY}}]
    route = {"match": match, "route": {"cluster_header": wire.PICKER, "timeout": "0s", "hash_policy": by_key}}
    manager = extension(
        "envoy.filters.network.http_connection_manager",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix=PICKERS,
        codec_type="HTTP2",
        # Envoy takes a whole request even for a picker that does not read, so none stays in the processor, and no
        # guard's picker holds up another's.
        http2_protocol_options={
            "initial_stream_window_size": 2 * wire.MAX_REQUEST_BYTES,
            "initial_connection_window_size": _HTTP_2_MOST,
            "max_concurrent_streams": _HTTP_2_MOST,
        },
        stream_idle_timeout="0s",
        generate_request_id=False,
        route_config={
            "virtual_hosts": [{"name": PICKERS, "domains": ["*"], "routes": [route]}],
            "request_headers_to_remove": [wire.PICKER],
        },
        http_filters=[filters.ROUTER],
    )
    return {
        "name": PICKERS,
        "stat_prefix": PICKERS,
        "address": {"pipe": {"path": f"@{socket_name(public)}"}},
        "drain_type": "MODIFY_ONLY",  # A gateway that is draining still has requests to place.
        "bypass_overload_manager": True,
        "filter_chains": [{"filters": [manager]}],
    }


def cluster(guard: str, picker: Picker) -> Json:
    """Only the terms of trust in it depend on the picker, because Envoy resets its own gRPC streams at a change."""
    transports = {"": tls.unverified_transport_socket(alpn_protocols=["h2"])}
    for trusted in filter(None, (one.verified_as for one in picker.servers)):
        transports[trusted.server_name] = tls.transport_socket(trusted, alpn_protocols=["h2"])
    return {
        "name": cluster_name(guard),
        "alt_stat_name": stat_name(guard),
        "type": "EDS",
        "eds_cluster_config": {"eds_config": clusters.ADS},
        "connect_timeout": "2s",
        "lb_policy": "MAGLEV",
        "maglev_lb_config": {"table_size": 1009},  # A prime. The default is sized for hundreds of hosts.
        "transport_socket_matches": [
            {"name": f"tls/{name}", "match": {"tls": name}, "transport_socket": transport}
            for name, transport in transports.items()
        ],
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
    """It keeps new requests from a picker that hangs. extproc/picker_watch.py frees those that it already has."""
    call = {
        "host": wire.PICKER_AUTHORITY,
        "path": wire.PICKER_PROBE,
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


def endpoints(guard: str, picker: Picker) -> Json:
    found = [{"endpoint": {"address": socket_address(one.address)}} | _transport_of(one) for one in picker.servers]
    return {"cluster_name": cluster_name(guard), "endpoints": [{"lb_endpoints": found}]}


def _transport_of(server: PickerServer) -> Json:
    match = {"tls": server.verified_as.server_name if server.verified_as else ""}
    return {"metadata": {"filter_metadata": {"envoy.transport_socket_match": match}}} if server.uses_tls else {}
