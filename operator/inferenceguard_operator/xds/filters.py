"""The HTTP filters of the bundled gateway, and their settings on a route."""

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.xds.clusters import PROCESSORS
from inferenceguard_operator.xds.protos import extension, typed
from inferenceguard_operator.xds.routing import METADATA_NAMESPACE

MODEL_FILTERS = ("inferenceguard.model", "inferenceguard.form_model")
ATTEMPT_FILTER = "inferenceguard.attempt"

ROUTER = extension("envoy.filters.http.router", "filters.http.router.v3.Router", suppress_envoy_headers=True)
WHOLE_REQUEST = extension(
    "envoy.filters.http.buffer", "filters.http.buffer.v3.Buffer", max_request_bytes=wire.MAX_REQUEST_BYTES
)
"""Keeps the attempt listener from answering while the router is still sending, which the router takes for a hang-up."""
KEEP_GUARD = extension(
    "envoy.filters.http.header_to_metadata",
    "filters.http.header_to_metadata.v3.Config",
    request_rules=[
        {"header": wire.GUARD, "on_header_present": {"metadata_namespace": METADATA_NAMESPACE, "key": "guard"}}
    ],
)
"""Keeps the guard's name for the access log, since the router removes the header that holds it."""

_MODEL_OF_A_FORM = rf"""
function envoy_on_request(request)
  local kind = request:headers():get("content-type") or ""
  local body = kind:lower():find("^multipart/form%-data") and request:body()
  if not body then return end
  local form = body:getBytes(0, body:length())
  local field = form:find('; name="model"\r\n', 1, true) or form:find('; name=model\r\n', 1, true)
  local model = field and form:sub(field, field + 2048):match("\r\n\r\n([^\r]*)\r\n")
  if model then
    request:streamInfo():dynamicMetadata():set("{METADATA_NAMESPACE}", "model", model)
    request:clearRouteCache()
  end
end
"""


def model_filters() -> list[Json]:
    """They lift the body's `model` for routes to match: from JSON, or from the form that uploads audio or an image.

    They read the whole body, so only hosts that need them enable them.
    """
    rule = {
        "selectors": [{"key": "model"}],
        "on_present": {"metadata_namespace": METADATA_NAMESPACE, "key": "model", "type": "STRING"},
    }
    rules = {"rules": [rule], "allow_empty_content_type": True, "allow_content_types_regex": {"regex": ".*"}}
    of_json, of_form = MODEL_FILTERS
    lifts = (
        extension(of_json, "filters.http.json_to_metadata.v3.JsonToMetadata", request_rules=rules),
        extension(of_form, "filters.http.lua.v3.Lua", default_source_code={"inline_string": _MODEL_OF_A_FORM}),
    )
    return [lift | {"disabled": True} for lift in lifts]


def attempt_filter() -> Json:
    return extension(
        ATTEMPT_FILTER,
        "filters.http.ext_proc.v3.ExternalProcessor",
        stat_prefix="attempt",
        grpc_service={"envoy_grpc": {"cluster_name": PROCESSORS}},
        processing_mode={"request_body_mode": "BUFFERED", "response_body_mode": "STREAMED"},
        send_body_without_waiting_for_header_response=True,
        request_attributes=[wire.REPLICA_ATTRIBUTE],
        # Short, or a hung processor would freeze fail-open traffic. The processor asks for more when it needs it.
        message_timeout=f"{wire.MESSAGE_TIMEOUT_SECONDS}s",
        max_message_timeout=f"{wire.MAX_MESSAGE_TIMEOUT_SECONDS}s",
    )


def enabled() -> Json:
    return typed("envoy.config.route.v3.FilterConfig", config={}, is_optional=True)


def ext_proc_off() -> Json:
    return typed("filters.http.ext_proc.v3.ExtProcPerRoute", disabled=True)


def ext_proc_on(*, fail_closed: bool) -> Json:
    return typed("filters.http.ext_proc.v3.ExtProcPerRoute", overrides={"failure_mode_allow": not fail_closed})
