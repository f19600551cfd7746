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
_HEAP = "envoy.resource_monitors.fixed_heap"
_MEMORY_BYTES = {"default_value": 2 << 30, "runtime_key": "inferenceguard.memory_bytes"}
"""The chart sets the key to the container's limit."""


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
        "overload_manager": _overload_manager(),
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


def _overload_manager() -> Json:
    """Short of memory, Envoy refuses new requests, and then those that are still uploading. Answers carry on.

    A request that has been let in is copied twice more, so the thresholds leave room.
    """

    def at(name: str, share: float) -> Json:
        return {"name": name, "triggers": [{"name": _HEAP, "threshold": {"value": share}}]}

    heap = "resource_monitors.fixed_heap.v3.FixedHeapConfig"
    return {
        "refresh_interval": "0.05s",
        "resource_monitors": [extension(_HEAP, heap, max_heap_size_bytes_runtime=_MEMORY_BYTES)],
        "actions": [at("envoy.overload_actions.stop_accepting_requests", 0.7)],
        "loadshed_points": [at("envoy.load_shed_points.http1_server_abort_dispatch", 0.75)],
    }
