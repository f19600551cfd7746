"""Envoy's start-up file: where the control plane is, and little else."""

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.xds.clusters import ADS, http_options, load_assignment
from inferenceguard_operator.xds.protos import extension

_RUNTIME = {
    "re2.max_program_size.error_level": 2000,
    "overload.global_downstream_max_connections": 1_000_000,
    # A reset would discard what the processor has yet to read. It would then charge callers for a replica's hang-up.
    "envoy.reloadable_features.ext_proc_graceful_grpc_close": True,
    "envoy.filters.http.ext_proc.remote_close_timeout_milliseconds": 10_000,
}
# Envoy frees a gRPC client that has started no stream for 50 s, and the graceful close of an older stream then
# crashes it. So the client is kept for ten years.
_GRPC_CLIENTS = {"max_cached_entry_idle_duration": f"{10 * 365 * 86400}s"}


def bootstrap(control_plane: Json, admin: Json) -> Json:
    """Both arguments are Envoy addresses."""
    # With no first config Envoy waits, unready, rather than serve 404s.
    wait = ADS | {"initial_fetch_timeout": "0s"}
    cluster = {
        "name": "control-plane",
        "load_assignment": load_assignment("control-plane", [control_plane]),
        **http_options(explicit_http_config={"http2_protocol_options": {}}),
    }
    return {
        "node": {"id": "envoy", "cluster": "gateway"},
        "admin": {"address": admin},
        "bootstrap_extensions": [
            extension("envoy.bootstrap.internal_listener", "bootstrap.internal_listener.v3.InternalListener")
        ],
        "layered_runtime": {"layers": [{"name": "static", "static_layer": _RUNTIME}]},
        "grpc_async_client_manager_config": _GRPC_CLIENTS,
        "dynamic_resources": {
            "ads_config": {
                "api_type": "GRPC",
                "transport_api_version": "V3",
                "set_node_on_first_message_only": True,
                "grpc_services": [{"envoy_grpc": {"cluster_name": "control-plane"}}],
            },
            "cds_config": wait,
            "lds_config": wait,
        },
        "static_resources": {"clusters": [cluster]},
    }
