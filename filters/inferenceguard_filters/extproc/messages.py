"""Reading and building ext_proc messages."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from envoy.config.core.v3.base_pb2 import HeaderValueOption
from envoy.service.ext_proc.v3.external_processor_pb2 import ProcessingResponse

from inferenceguard_filters.attempts.ledger import Ledger
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.dialects import DIALECTS
from inferenceguard_filters.dialects.base import Dialect

Message = Any
"""The generated protobuf classes have no type information."""
Reply = bytes
"""Serialised, so that the replies that never change are built once."""


def _reply(**fields: Any) -> Reply:
    serialised: bytes = ProcessingResponse(**fields).SerializeToString()
    return serialised


def proceed(phase: str, headers: Mapping[str, str] | None = None, body: bytes | None = None) -> Reply:
    """Answers the message of that phase, setting these headers and replacing its body."""
    common: dict[str, Any] = {}
    if headers:
        common["header_mutation"] = _mutation(headers)
    if body is not None:
        common["body_mutation"] = {"body": body} if body else {"clear_body": True}
    return _reply(**{phase: {"response": common}})


def request_body(replacement: bytes | None, headers: Mapping[str, str] | None = None) -> Reply:
    if replacement is not None:
        headers = {**(headers or {}), "content-length": str(len(replacement))}
    return proceed("request_body", headers, replacement) if headers else _REQUEST_BODY_OK


def with_request_headers(reply: Reply, headers: Mapping[str, str]) -> Reply:
    """Adds to the answer to a request's body. A header with an empty value is removed."""
    if not headers:
        return reply
    mutation = _mutation({name: value for name, value in headers.items() if value})
    mutation["remove_headers"] = [name for name, value in headers.items() if not value]
    return reply + _reply(request_body={"response": {"header_mutation": mutation}})


def with_notes(reply: Reply, notes: Mapping[str, str]) -> Reply:
    """Adds metadata for Envoy's own use. Joining two messages merges them."""
    return reply + _reply(dynamic_metadata={wire.METADATA_NAMESPACE: notes}) if notes else reply


def route_by_model(name: str) -> Reply:
    """Answers the request's body. Envoy chooses the route again only after a header mutation, even an empty one."""
    return _reply(
        request_body={"response": {"header_mutation": {}, "clear_route_cache": True}},
        dynamic_metadata={wire.METADATA_NAMESPACE: {"model": name}},
    )


def response_headers(added: Mapping[str, str]) -> Reply:
    return proceed("response_headers", added) if added else _RESPONSE_HEADERS_OK


def start(remove_headers: Sequence[str], response_body_mode: str | None = None) -> Reply:
    """Answers the request headers. This is the only reply that can change how the response body is sent to us."""
    reply: dict[str, Any] = {"request_headers": {"response": {"header_mutation": {"remove_headers": remove_headers}}}}
    if response_body_mode:
        reply["mode_override"] = {
            "request_body_mode": "BUFFERED",
            "response_header_mode": "SEND",
            "response_body_mode": response_body_mode,
            "response_trailer_mode": "SEND",
        }
    return _reply(**reply)


def duplex_chunk(body: bytes, end: bool) -> Reply:
    mutation = {"streamed_response": {"body": body, "end_of_stream": end}}
    return _reply(response_body={"response": {"body_mutation": mutation}})


def error(dialect: Dialect, fault: Fault, request_id: str, headers: Mapping[str, str]) -> Reply:
    """Ends the exchange and cancels the generation. Once headers have gone out, Envoy cuts the connection instead."""
    headers = {"content-type": "application/json", wire.ERROR: fault.code, **headers}
    return _reply(
        immediate_response={
            "status": {"code": fault.status},
            "headers": _mutation(headers),
            "body": orjson.dumps(dialect.error_body(fault, request_id)),
            "details": f"inferenceguard_{fault.code}",
        }
    )


def failure(ledger: Ledger, fault: Fault, headers: Mapping[str, str]) -> Reply:
    """The error that ends a failed attempt, or the redirect to the guard's fallback."""
    fault, headers = ledger.retries.diverted(fault, headers)
    return error(DIALECTS[ledger.facts.api], fault, ledger.request_id, headers)


def headers_of(message: Message) -> dict[str, str]:
    return {header.key: header.raw_value.decode(errors="replace") for header in message.headers.headers}


def attribute(message: Message, name: str) -> str:
    for attributes in message.attributes.values():
        if name in attributes.fields:
            return str(attributes.fields[name].string_value)
    return ""


def _mutation(headers: Mapping[str, str]) -> dict[str, Any]:
    overwrite = HeaderValueOption.OVERWRITE_IF_EXISTS_OR_ADD
    return {
        "set_headers": [
            {"header": {"key": key, "raw_value": value.encode()}, "append_action": overwrite}
            for key, value in headers.items()
        ]
    }


REQUEST_HEADERS_OK = proceed("request_headers")
_REQUEST_BODY_OK = proceed("request_body")
_RESPONSE_HEADERS_OK = proceed("response_headers")
REQUEST_TRAILERS_OK = _reply(request_trailers={})
RESPONSE_TRAILERS_OK = _reply(response_trailers={})
CHUNK_OK = proceed("response_body")
DROP_CHUNK = proceed("response_body", body=b"")
MORE_TIME = _reply(override_message_timeout={"seconds": wire.MAX_MESSAGE_TIMEOUT_SECONDS})
