"""The HTTP filters of the bundled gateway, and their settings on a route."""

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.xds.clusters import PROCESSORS
from inferenceguard_operator.xds.protos import extension, typed

MODEL_FILTERS = ("inferenceguard.model", "inferenceguard.form_model", "inferenceguard.compressed_model")
ATTEMPT_FILTER = "inferenceguard.attempt"
_ENCODING_HEADERS = ("content-encoding", "x-body-compressed")
"""The second is SGLang's."""

ROUTER = extension("envoy.filters.http.router", "filters.http.router.v3.Router", suppress_envoy_headers=True)
WHOLE_REQUEST = extension(
    "envoy.filters.http.buffer", "filters.http.buffer.v3.Buffer", max_request_bytes=wire.MAX_REQUEST_BYTES
)
"""Keeps the attempt listener from answering while the router is still sending, which the router takes for a hang-up."""
KEEP_NAMES = extension(
    "envoy.filters.http.header_to_metadata",
    "filters.http.header_to_metadata.v3.Config",
    request_rules=[
        {"header": header, "on_header_present": {"metadata_namespace": wire.METADATA_NAMESPACE, "key": key}}
        for header, key in ((wire.GUARD, "guard"), (wire.FALLBACK_TO, "fallback"), (wire.REPEAT, "repeat"))
    ],
)
"""Keeps these for the access log and Envoy's own errors, since the router removes their headers."""

_MODEL_OF_A_FORM = rf"""
function envoy_on_request(request)
  local kind = request:headers():get("content-type") or ""
  local body = kind:lower():find("^multipart/form%-data") and request:body()
  if not body then return end
  local form = body:getBytes(0, body:length())
  local field = form:find('; name="model"\r\n', 1, true) or form:find('; name=model\r\n', 1, true)
  local model = field and form:sub(field, field + 2048):match("\r\n\r\n([^\r]*)\r\n")
  if model then
    request:streamInfo():dynamicMetadata():set("{wire.METADATA_NAMESPACE}", "model", model)
    request:clearRouteCache()
  end
end
"""


def model_filters() -> list[Json]:
    """They lift the body's `model` for routes to match: from JSON, plain or compressed, or from an upload's form.

    They read the whole body, so only hosts that need them enable them.
    """
    rule = {
        "selectors": [{"key": "model"}],
        "on_present": {"metadata_namespace": wire.METADATA_NAMESPACE, "key": "model", "type": "STRING"},
    }
    rules = {"rules": [rule], "allow_empty_content_type": True, "allow_content_types_regex": {"regex": ".*"}}
    of_json, of_form, of_compressed = MODEL_FILTERS
    lifts = (
        extension(of_json, "filters.http.json_to_metadata.v3.JsonToMetadata", request_rules=rules),
        extension(of_form, "filters.http.lua.v3.Lua", default_source_code={"inline_string": _MODEL_OF_A_FORM}),
        _model_of_a_compressed_body(of_compressed),
    )
    return [lift | {"disabled": True} for lift in lifts]


def _model_of_a_compressed_body(name: str) -> Json:
    """A processor reads it. Every other request skips this filter, and so is routed while the processors are down."""
    asks = {"key": wire.NAME_THE_MODEL, "value": "1"}
    ext_proc = extension(
        name,
        "filters.http.ext_proc.v3.ExternalProcessor",
        stat_prefix="compressed_model",
        grpc_service={"envoy_grpc": {"cluster_name": PROCESSORS}, "initial_metadata": [asks]},
        processing_mode={"request_body_mode": "BUFFERED", "response_header_mode": "SKIP"},
        metadata_options={"receiving_namespaces": {"untyped": [wire.METADATA_NAMESPACE]}},
        failure_mode_allow=True,
        message_timeout=f"{wire.BUSY_TIMEOUT_SECONDS}s",
    )
    codecs = [has_header(header, "(?i).*(gzip|deflate|zstd|br).*") for header in _ENCODING_HEADERS]
    return skipped_if({"not_matcher": {"or_matcher": {"predicate": codecs}}}, ext_proc)


def skipped_if(predicate: Json, wrapped: Json) -> Json:
    skip = {"action": extension("skip", "filters.common.matcher.action.v3.SkipFilter")}
    matcher = {"matcher_list": {"matchers": [{"predicate": predicate, "on_match": skip}]}}
    wrapper = "common.matching.v3.ExtensionWithMatcher"
    return extension(wrapped["name"], wrapper, extension_config=wrapped, xds_matcher=matcher)


def has_header(header: str, regex: str, of: str = "Request") -> Json:
    value = extension(header, f"envoy.type.matcher.v3.Http{of}HeaderMatchInput", header_name=header)
    return {"single_predicate": {"input": value, "value_match": {"safe_regex": {"google_re2": {}, "regex": regex}}}}


def attempt_filter() -> Json:
    return extension(
        ATTEMPT_FILTER,
        "filters.http.ext_proc.v3.ExternalProcessor",
        stat_prefix="attempt",
        grpc_service={"envoy_grpc": {"cluster_name": PROCESSORS}},
        processing_mode={"request_body_mode": "BUFFERED", "response_body_mode": "STREAMED"},
        send_body_without_waiting_for_header_response=True,
        request_attributes=[wire.REPLICA_ATTRIBUTE, wire.TIME_ATTRIBUTE],
        metadata_options={"receiving_namespaces": {"untyped": [wire.METADATA_NAMESPACE]}},
        # Time in the processor's queue counts against this. A paused processor is found by pings, far sooner.
        message_timeout=f"{wire.BUSY_TIMEOUT_SECONDS}s",
        max_message_timeout=f"{wire.MAX_MESSAGE_TIMEOUT_SECONDS}s",
    )


def enabled() -> Json:
    return typed("envoy.config.route.v3.FilterConfig", config={}, is_optional=True)


def ext_proc_off() -> Json:
    return typed("filters.http.ext_proc.v3.ExtProcPerRoute", disabled=True)


def ext_proc_on(*, fail_closed: bool) -> Json:
    return typed("filters.http.ext_proc.v3.ExtProcPerRoute", overrides={"failure_mode_allow": not fail_closed})
