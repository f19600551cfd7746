"""Envoy's spans, sent to an OpenTelemetry collector. It is laid over a finished config, and absent unless asked for."""

import copy

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.xds import protos
from inferenceguard_operator.xds.clusters import PICKING, http_options, load_assignment
from inferenceguard_operator.xds.pickers import PICKERS
from inferenceguard_operator.xds.protos import extension, socket_address, typed

COLLECTOR = "trace-collector"

_OURS = f"metadata.filter_metadata['{wire.METADATA_NAMESPACE}']"
# The processor names the faults that it sees. A refusal, and a failure before the head, are in the error's header.
_VERDICT = (
    f"'{wire.METADATA_NAMESPACE}' in metadata.filter_metadata && '{wire.VERDICT_KEY}' in {_OURS}"
    f" ? {_OURS}['{wire.VERDICT_KEY}']"
    f" : response.code != 0 && '{wire.ERROR}' in response.headers ? response.headers['{wire.ERROR}']"
    f" : response.code_details.startsWith('upstream_reset') ? '{Code.INCOMPLETE_RESPONSE}' : 'no_fault'"
)
_REPLICA = (
    f"'{wire.METADATA_NAMESPACE}' in metadata.filter_metadata && '{wire.REPLICA_KEY}' in {_OURS}"
    f" ? {_OURS}['{wire.REPLICA_KEY}'] : {wire.REPLICA_ATTRIBUTE}"
)
_TAGS = {"http.url": "%PATH(NQ)%"}
"""Envoy's own has the query, where some clients put their API key."""
_ATTEMPT_TAGS = {
    "inferenceguard.guard": f"%DYNAMIC_METADATA({wire.METADATA_NAMESPACE}:guard)%",
    "inferenceguard.replica": f"%CEL({_REPLICA})%",
    "inferenceguard.attempt": f"%REQ({wire.ATTEMPT_COUNT})%",
    "inferenceguard.verdict": f"%CEL({_VERDICT})%",
}


def traced(config: dict[str, list[Json]], collector: Address | None) -> dict[str, list[Json]]:
    """`config` may have the clusters, the listeners, or both."""
    config = dict(config)
    if collector and protos.CLUSTER in config:
        config[protos.CLUSTER] = [*config[protos.CLUSTER], _cluster(collector)]
    if collector and protos.LISTENER in config:
        config[protos.LISTENER] = [
            one if one["name"] == PICKERS else _with_spans(one) for one in config[protos.LISTENER]
        ]
    return config


def _cluster(collector: Address) -> Json:
    return {
        "name": COLLECTOR,
        "type": "STRICT_DNS",
        "dns_lookup_family": "V4_PREFERRED",
        "wait_for_warm_on_init": False,  # A collector that cannot be found must not hold up traffic.
        "connect_timeout": "3s",
        "load_assignment": load_assignment(COLLECTOR, [socket_address(collector)]),
        **http_options(explicit_http_config={"http2_protocol_options": {}}),
    }


def _with_spans(listener: Json) -> Json:
    listener = copy.deepcopy(listener)
    manager = listener["filter_chains"][0]["filters"][0]["typed_config"]
    is_picking = listener["name"] == PICKING
    is_attempt = "internal_listener" in listener and not is_picking
    tags = _TAGS | _ATTEMPT_TAGS if is_attempt else _TAGS
    manager["tracing"] = {
        "provider": extension(
            "envoy.tracers.opentelemetry",
            "envoy.config.trace.v3.OpenTelemetryConfig",
            grpc_service={"envoy_grpc": {"cluster_name": COLLECTOR}, "timeout": "5s"},
            service_name="inferenceguard",
        ),
        "operation": "attempt" if is_attempt else "pick" if is_picking else "request",
        "custom_tags": [{"tag": tag, "value": value} for tag, value in tags.items()],
    }
    # By default Envoy writes its sampling decision into the request id, which may be the caller's own.
    ids = {"pack_trace_reason": False, "use_request_id_for_trace_sampling": False}
    manager["request_id_extension"] = {"typed_config": typed("request_id.uuid.v3.UuidRequestIdConfig", **ids)}
    if is_attempt:
        mark = extension(
            "envoy.http.early_header_mutation.header_mutation",
            "http.early_header_mutation.header_mutation.v3.HeaderMutation",
            mutations=[{"append": protos.set_header(wire.TRACED, "1")}],
        )
        manager["early_header_mutation_extensions"] = [mark]
        manager["route_config"]["request_headers_to_remove"].append(wire.TRACED)
    return listener
