"""What Envoy tells of that the processor's filter cannot see: which side hung up, and a pool with no replica."""

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import HANG_UP_MESSAGE, Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.xds.clusters import PROCESSORS
from inferenceguard_operator.xds.local_replies import HANG_UP
from inferenceguard_operator.xds.protos import extension

_FIELDS = {
    "guard": f"%DYNAMIC_METADATA({wire.METADATA_NAMESPACE}:guard)%",
    "replica": "%UPSTREAM_REMOTE_ADDRESS%",
    "request_id": "%REQ(x-request-id):128%",
}


def hang_up_logs() -> list[Json]:
    """Envoy writes the log line itself, so that there is one with the processor down. The processor only counts."""
    line = {"time": "%START_TIME%", "level": "warning", "message": HANG_UP_MESSAGE, "code": Code.INCOMPLETE_RESPONSE}
    to_stderr = extension(
        "envoy.access_loggers.stderr",
        "access_loggers.stream.v3.StderrAccessLog",
        log_format={"json_format": line | _FIELDS},
    )
    to_processor = _to_processor("hang-ups", _FIELDS | {"attempt": f"%REQ({wire.ATTEMPT_COUNT})%"})
    return [log | {"filter": HANG_UP} for log in (to_stderr, to_processor)]


def departure_log() -> Json:
    """The end of an attempt that its caller or the processor has left, if a quota pays for it and gave it a receipt."""
    was_left = {"or_filter": {"filters": [{"response_flag_filter": {"flags": ["DC"]}}, _has_note(wire.SHED_KEY)]}}
    when = {"and_filter": {"filters": [_has_note(wire.RECEIPT_KEY), was_left]}}
    receipt = f"%DYNAMIC_METADATA({wire.METADATA_NAMESPACE}:{wire.RECEIPT_KEY})%"
    return _to_processor("departures", {wire.RECEIPT_KEY: receipt, "sent_bytes": "%BYTES_SENT%"}) | {"filter": when}


def _has_note(key: str) -> Json:
    matcher = {"filter": wire.METADATA_NAMESPACE, "path": [{"key": key}], "value": {"present_match": True}}
    return {"metadata_filter": {"matcher": matcher, "match_if_key_not_found": False}}


def demand_log() -> Json:
    """Only a POST is demand. A health check must not wake a model."""
    is_post = {"header_filter": {"header": {"name": ":method", "string_match": {"exact": "POST"}}}}
    when = {"and_filter": {"filters": [{"response_flag_filter": {"flags": ["UH"]}}, is_post]}}
    return _to_processor("demand", {"empty_cluster": "%UPSTREAM_CLUSTER_RAW%"}) | {"filter": when}


def _to_processor(name: str, fields: dict[str, str]) -> Json:
    return extension(
        "envoy.access_loggers.open_telemetry",
        "access_loggers.open_telemetry.v3.OpenTelemetryAccessLogConfig",
        common_config={
            "log_name": name,
            "grpc_service": {"envoy_grpc": {"cluster_name": PROCESSORS}},
            "transport_api_version": "V3",
            "buffer_flush_interval": "0.25s",
        },
        attributes={"values": [{"key": key, "value": {"string_value": value}} for key, value in fields.items()]},
    )
