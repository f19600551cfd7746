"""Clusters and their endpoints."""

from collections.abc import Sequence
from typing import Any

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds import routing, tls
from inferenceguard_operator.xds.protos import extension, set_header, socket_address, typed

PROCESSORS = "processors-2"
"""Envoy resets a cluster's gRPC streams when that cluster changes, which would cut answers during an upgrade. So a new
definition needs a new name, and the old cluster must be served unchanged while old pods drain."""
REPLICAS = "replicas"
ATTEMPT_LISTENER = "attempt"
TLS_ATTEMPT_LISTENER = "attempt-tls"
PICKING = "picking"
"""The hop on which endpoint pickers are asked: its cluster, its listener and its routes."""
ADS = {"ads": {}, "resource_api_version": "V3"}
MAX_HEADERS = 1000
MAX_HEADERS_KIB = 1024
HEADER_MARGIN = 100
"""Each hop adds a few headers, so the next one takes this many more, and this many more KiB."""

_ORIGINAL_DST = "envoy.filters.listener.original_dst"
_UNLIMITED = dict.fromkeys(("max_connections", "max_pending_requests", "max_requests"), 1_000_000)
MAX_OPEN_REQUESTS = 10_000
"""For each guard. It keeps the processor's queue short enough to empty before Envoy gives up on it."""
GUARD_LIMITS = _UNLIMITED | dict.fromkeys(("max_pending_requests", "max_requests"), MAX_OPEN_REQUESTS)
# Concurrent retries in a pool. When every replica fails, they at most double its load, whatever `retries` says.
_RETRY_BUDGET = {"budget_percent": {"value": 50}, "min_retry_concurrency": 64}
# A prompt can cause a fault anywhere, so only a replica that cannot be reached is ejected here.
# The processor's own refusals have the same code, but ask for no retry.
_UNREACHABLE = [
    {"name": wire.ERROR, "string_match": {"exact": Code.NO_HEALTHY_REPLICA}},
    {"name": wire.RETRY, "present_match": True},
]
_EJECTING_OPTIONS = {"outlier_detection": {"error_matcher": {"http_response_headers_match": {"headers": _UNREACHABLE}}}}
_EJECTING = {
    "consecutive_5xx": 2,
    "interval": "1s",
    "base_ejection_time": "3s",
    "max_ejection_time": "30s",
    "max_ejection_percent": 100,
    "enforcing_success_rate": 0,
    # Our own cut of a bad stream reaches this cluster as a reset, which says nothing about the replica.
    "split_external_local_origin_errors": True,
    "enforcing_consecutive_local_origin_failure": 0,
    "enforcing_local_origin_success_rate": 0,
}
_CHOICES = f"%REQ({wire.CHOSEN})% %UPSTREAM_METADATA({_ORIGINAL_DST}:local)%"
_NOTE_THE_CHOICE = extension(
    "envoy.filters.http.header_mutation",
    "filters.http.header_mutation.v3.HeaderMutation",
    mutations={"request_mutations": [{"append": set_header(wire.CHOSEN, _CHOICES)}]},
)
_CODEC = extension("envoy.filters.http.upstream_codec", "filters.http.upstream_codec.v3.UpstreamCodec")


def cluster_name(guard: str) -> str:
    return f"guard/{guard}"


def search_cluster_name(guard: str) -> str:
    return f"search/{guard}"


def guard_clusters(plan: Plan) -> list[Json]:
    """The first balances. The second asks each replica in turn for what only one of them has.

    A search needs its own cluster: affinity would never offer a busy replica, the retry budget would cut it short,
    and a replica that was ejected would not be known to be missing.
    """
    guard = plan.policy.name
    balancing = {
        "load_balancing_policy": routing.balancing(plan),
        "common_lb_config": {"healthy_panic_threshold": {"value": 1}},
    }
    return [
        _of_replicas(cluster_name(guard), guard, {"retry_budget": _RETRY_BUDGET}, _NOTE_THE_CHOICE, **_EJECTING_OPTIONS)
        | balancing
        | {"outlier_detection": _EJECTING},
        _of_replicas(search_cluster_name(guard), guard, {"max_retries": 1_000_000}, routing.search_filter()),
        *_over_tls(plan),
    ]


def _over_tls(plan: Plan) -> list[Json]:
    """It bears the guard's own name, by which the listener finds it. Without it, requests get a 503.

    A guard that trusts nobody has none, because Envoy reads an empty list of authorities as leave to trust anyone.
    """
    guard, wanted = plan.policy.name, plan.policy.tls
    if wanted is None or wanted.authorities == "":
        return []
    names = {"name": guard, "alt_stat_name": f"tls/{guard}".replace(".", "_")}
    transport = {"transport_socket": tls.transport_socket(wanted), "connect_timeout": f"{wire.TLS_CONNECT_SECONDS}s"}
    return [replicas_cluster(**tls.name_from_host(wanted)) | names | transport]


def _of_replicas(name: str, guard: str, retry_limit: Json, per_attempt: Json, **options: Json) -> Json:
    """Each endpoint is the internal listener, told which replica to dial. `per_attempt` is an HTTP filter."""
    transport = extension(
        "envoy.transport_sockets.internal_upstream",
        "transport_sockets.internal_upstream.v3.InternalUpstreamTransport",
        passthrough_metadata=[{"kind": {"host": {}}, "name": _ORIGINAL_DST}],
        transport_socket=extension("envoy.transport_sockets.raw_buffer", "transport_sockets.raw_buffer.v3.RawBuffer"),
    )
    return {
        "name": name,
        "alt_stat_name": name.replace(".", "_"),  # A dot would end the label of its metrics.
        "type": "EDS",
        "eds_cluster_config": {"eds_config": ADS, "service_name": cluster_name(guard)},
        "transport_socket": transport,
        "per_connection_buffer_limit_bytes": wire.BUFFER_BYTES,
        "circuit_breakers": {"thresholds": [GUARD_LIMITS | retry_limit]},
        **http_options(
            explicit_http_config={"http_protocol_options": {}},
            common_http_protocol_options=_response_header_limits(HEADER_MARGIN),
            http_filters=[per_attempt, _CODEC],
            **options,
        ),
    }


def attempt_listener_of(plan: Plan) -> str:
    return TLS_ATTEMPT_LISTENER if plan.policy.tls else ATTEMPT_LISTENER


def guard_endpoints(plan: Plan) -> Json:
    listener = attempt_listener_of(plan)
    endpoints = [
        {
            "endpoint": {
                "address": {"envoy_internal_address": {"server_listener_name": listener, "endpoint_id": replica}}
            },
            "metadata": {
                "filter_metadata": {_ORIGINAL_DST: {"local": replica}} | routing.endpoint_metadata(plan, replica)
            },
        }
        for replica in plan.policy.replicas
    ]
    return {"cluster_name": cluster_name(plan.policy.name), "endpoints": [{"lb_endpoints": endpoints}]}


def replicas_cluster(**options: Json) -> Json:
    """It dials the replica that the router chose, unless the processor has named another, or its own proxy."""
    return {
        "name": REPLICAS,
        "type": "ORIGINAL_DST",
        "lb_policy": "CLUSTER_PROVIDED",
        "original_dst_lb_config": {"metadata_key": {"key": wire.METADATA_NAMESPACE, "path": [{"key": wire.DIAL_KEY}]}},
        "connect_timeout": "3s",
        "cleanup_interval": "60s",
        "per_connection_buffer_limit_bytes": wire.BUFFER_BYTES,
        "circuit_breakers": {"thresholds": [_UNLIMITED]},
        # uvicorn and llama.cpp close an idle connection after 5 s. Closing first avoids a race with them.
        **http_options(
            explicit_http_config={"http_protocol_options": {}},
            common_http_protocol_options={"idle_timeout": "4s"} | _response_header_limits(0),
            **options,
        ),
    }


def picking_cluster() -> Json:
    """All guards share it. Each one's limits are on its picker's cluster, and on its own."""
    return {
        "name": PICKING,
        "load_assignment": load_assignment(PICKING, [{"envoy_internal_address": {"server_listener_name": PICKING}}]),
        "per_connection_buffer_limit_bytes": wire.BUFFER_BYTES,
        "circuit_breakers": {"thresholds": [_UNLIMITED | {"max_retries": 1_000_000}]},
        **http_options(
            explicit_http_config={"http_protocol_options": {}},
            common_http_protocol_options=_response_header_limits(HEADER_MARGIN),
        ),
    }


def _response_header_limits(margin: int) -> Json:
    return {"max_headers_count": MAX_HEADERS + margin, "max_response_headers_kb": MAX_HEADERS_KIB + margin}


def processors_cluster() -> Json:
    # gRPC's own threads answer the pings, however busy the processor is, and a missed ping fails the health check.
    # The check itself waits in the processor's queue.
    check = {
        "grpc_health_check": {},
        "timeout": f"{wire.BUSY_TIMEOUT_SECONDS}s",
        "interval": "1s",
        "no_traffic_interval": "0.2s",
        "no_traffic_healthy_interval": "1s",
        "unhealthy_interval": "0.2s",
        "unhealthy_threshold": 1,
        "healthy_threshold": 1,
    }
    http2 = {"connection_keepalive": {"interval": "1s", "timeout": "4s"}}
    return {
        "name": PROCESSORS,
        "type": "EDS",
        "eds_cluster_config": {"eds_config": ADS},
        "connect_timeout": "1s",
        # Streams last very different times, so taking turns would not keep the workers even.
        "lb_policy": "LEAST_REQUEST",
        "health_checks": [check],
        "ignore_health_on_host_removal": True,
        "common_lb_config": {"healthy_panic_threshold": {"value": 0}},
        "circuit_breakers": {"thresholds": [_UNLIMITED]},
        **http_options(explicit_http_config={"http2_protocol_options": http2}),
    }


def processor_endpoints(processors: Sequence[Address]) -> Json:
    return load_assignment(PROCESSORS, [_processor_address(address) for address in sorted(processors)])


def _processor_address(address: Address) -> Json:
    name = wire.socket_name(str(address))
    return {"pipe": {"path": f"@{name}"}} if name else socket_address(address)


def load_assignment(cluster: str, addresses: Sequence[Json]) -> Json:
    endpoints = [{"endpoint": {"address": address}} for address in addresses]
    return {"cluster_name": cluster, "endpoints": [{"lb_endpoints": endpoints}]}


def http_options(**settings: Any) -> Json:
    name = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
    return {"typed_extension_protocol_options": {name: typed(name, **settings)}}
