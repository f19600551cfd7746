"""The errors that Envoy makes by itself, in the same form as ours."""

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import HANG_UP_MESSAGE, OVERLOAD_MESSAGE, Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.dialects import paths
from inferenceguard_operator.xds.clusters import MAX_HEADERS, MAX_HEADERS_KIB
from inferenceguard_operator.xds.error_body import error_body
from inferenceguard_operator.xds.protos import extension, set_header

HANG_UP = {"response_flag_filter": {"flags": ["UC", "UR", "UPE"]}}
_RETRIED = {"header_filter": {"header": {"name": wire.ATTEMPT_COUNT, "range_match": {"start": 2, "end": 100}}}}
# Without these a browser hides our error from its page. They are never added to an answer of the engine's.
_CORS = [set_header("access-control-allow-origin", "*"), set_header("access-control-expose-headers", "*")]
_DO_NOT_RETRY = set_header(wire.SHOULD_RETRY, "false")
_MAY_ACT = {"name": ":path", "string_match": {"safe_regex": {"regex": rf"{paths.MAY_ACT}(\?.*)?"}}}
_CANNOT_ACT = {"header_filter": {"header": _MAY_ACT | {"invert_match": True}}}
_PICKER_LOST = "The pool's endpoint picker stopped answering after a replica had been sent the request."
RETRY_AFTER = set_header("retry-after", "5")


def local_reply_config(*, behind_router: bool) -> Json:
    """Behind the router, a replica that cannot be reached is worth a retry, and so is a hang-up that is safe to repeat.

    The processor's errors and the routes' direct responses are local replies too, and the last mapper takes them.
    """
    retry = [set_header(wire.RETRY, "1")] if behind_router else []
    too_large = f"The request is larger than {wire.MAX_REQUEST_BYTES >> 20} MiB. Send less."
    too_many = f"The request has more than {MAX_HEADERS} headers, or {MAX_HEADERS_KIB} KiB of them. Send less."
    unavailable = "The guard cannot judge requests now, and its failurePolicy is FailClosed. Try again shortly."
    unreachable = {"response_flag_filter": {"flags": ["UH", "UF", "NC"]}}
    overloaded = {"or_filter": {"filters": [{"response_flag_filter": {"flags": ["UO", "OM"]}}, _details("overload")]}}
    retry_after = set_header("retry-after", str(wire.RETRY_AFTER_SECONDS))
    hang_up = (Code.INCOMPLETE_RESPONSE, 502, HANG_UP_MESSAGE)
    enforced = _all(HANG_UP, _has_note("repeat"))
    repeatable = _all(enforced, {"or_filter": {"filters": [_CANNOT_ACT, _has_note(wire.HARMLESS_KEY)]}})
    no_replica = (Code.NO_HEALTHY_REPLICA, 503, "No model server can be reached.")
    retries = [
        _redirect(unreachable, Code.NO_HEALTHY_REPLICA),
        _redirect(repeatable, Code.INCOMPLETE_RESPONSE),
        # The prompt may be what crashes them, so an SDK should not try it on yet more.
        _mapper(_all(repeatable, _RETRIED), *hang_up, [*retry, _DO_NOT_RETRY]),
        _mapper(repeatable, *hang_up, retry),
        _mapper(enforced, *hang_up, [_DO_NOT_RETRY]),
    ]
    return {
        "mappers": [
            _mapper(_details("ext_proc_error"), Code.GUARD_UNAVAILABLE, 503, unavailable),
            _mapper(overloaded, Code.GUARD_UNAVAILABLE, 503, OVERLOAD_MESSAGE, [retry_after]),
            _mapper(_details("request_payload_too_large"), Code.REQUEST_TOO_LARGE, 413, too_large),
            _mapper(_status("EQ", 431), Code.REQUEST_TOO_LARGE, 431, too_many),
            *(retries if behind_router else ()),
            _mapper(unreachable, *no_replica, [*retry, RETRY_AFTER]),
            _mapper(HANG_UP, *hang_up),
            {"filter": _status("GE", 0), "headers_to_add": _CORS},
        ]
    }


def picking_reply_config() -> Json:
    """A picker's failure asks the public router for a retry, unless a replica may have acted on the request by then."""
    failed = {"or_filter": {"filters": [_details(wire.PICKER_FAILED), _details("ext_proc_error")]}}
    may_act = {"header_filter": {"header": _MAY_ACT}}
    may_have_acted = _all(failed, _has_note(wire.PICKED_KEY), may_act)
    error = (Code.GUARD_UNAVAILABLE, 503, "The pool's endpoint picker does not answer. Try again shortly.")
    mappers = [
        _mapper(may_have_acted, Code.GUARD_UNAVAILABLE, 503, _PICKER_LOST, [_DO_NOT_RETRY]),
        # The replica had begun its answer, whose head was still with the picker.
        _mapper(_all(HANG_UP, may_act), Code.INCOMPLETE_RESPONSE, 502, HANG_UP_MESSAGE, [_DO_NOT_RETRY]),
        _redirect(failed, Code.GUARD_UNAVAILABLE),
        _mapper(failed, *error, [set_header(wire.RETRY, "1"), RETRY_AFTER]),
    ]
    return {"mappers": [*mappers, *local_reply_config(behind_router=False)["mappers"]]}


def _redirect(when: Json, code: Code) -> Json:
    """As the processor's does, it asks first for a retry and then for the guard's fallback."""
    headers = {"location": "http://%REQ(:authority)%%REQ(:path)%", wire.RETRY: "1", wire.FALLBACK: "1"}
    when = _all(when, _has_note("fallback"))
    message = "The request failed, and could not be sent to the guard's fallback."
    return _mapper(when, code, wire.FALLBACK_STATUS, message, [set_header(*header) for header in headers.items()])


def _all(*filters: Json) -> Json:
    return {"and_filter": {"filters": list(filters)}}


def _has_note(key: str) -> Json:
    matcher = {"filter": wire.METADATA_NAMESPACE, "path": [{"key": key}], "value": {"present_match": True}}
    return {"metadata_filter": {"matcher": matcher, "match_if_key_not_found": False}}


def _status(operator: str, status: int) -> Json:
    value = {"default_value": status, "runtime_key": "inferenceguard.unused"}
    return {"status_code_filter": {"comparison": {"op": operator, "value": value}}}


def _details(prefix: str) -> Json:
    expression = f"response.code_details.startsWith('{prefix}')"
    name = "envoy.access_loggers.extension_filters.cel"
    return {
        "extension_filter": extension(name, "access_loggers.filters.cel.v3.ExpressionFilter", expression=expression)
    }


def _mapper(when: Json, code: Code, status: int, message: str, headers: list[Json] | None = None) -> Json:
    as_json = {"text_format_source": {"inline_string": "%LOCAL_REPLY_BODY%"}, "content_type": "application/json"}
    return {
        "filter": when,
        "status_code": status,
        "body": {"inline_string": error_body(code, status, message)},
        "body_format_override": as_json,
        "headers_to_add": [set_header(wire.ERROR, code), *_CORS, *(headers or [])],
    }
