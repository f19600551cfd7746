"""A stand-in for an InferencePool's endpoint picker. As llm-d's does, it reads the whole request before it answers."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import grpc
from envoy.service.ext_proc.v3 import external_processor_pb2 as messages
from envoy.service.ext_proc.v3 import external_processor_pb2_grpc as service
from google.protobuf.json_format import MessageToDict

from inferenceguard_operator.xds.protos import extension
from rigs.processes import free_port

DESTINATION = "x-gateway-destination-endpoint"
_PIECE_BYTES = 62_000


@dataclass
class Asked:
    headers: dict
    body: bytes = b""
    offered: list | None = None
    served: str | None = None
    answer: bytes = b""
    pieces: int = 0
    """How many messages the answer came in."""
    is_open: bool = True

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Choice:
    endpoints: list = field(default_factory=list)
    """Engines, or their addresses."""
    headers: dict = field(default_factory=dict)
    body: bytes | None = None
    status: int = 0
    """To refuse the request with."""
    silent_from: str | None = None
    """The phase from which it reads on, and replies to nothing."""
    answer_headers: dict = field(default_factory=dict)
    evicts: Callable[[], object] | None = None
    """Once this returns, it refuses the request that it has placed."""


class Picker(service.ExternalProcessorServicer):
    """`script` is a Choice, or a function from an Asked to one. `tls` is a key and a certificate, in PEM."""

    def __init__(self, script=None, tls=None):
        self.script, self.asked, self._tls = script or Choice(), [], tls
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"

    def __enter__(self):
        self._server = grpc.server(ThreadPoolExecutor(64))
        service.add_ExternalProcessorServicer_to_server(self, self._server)
        if self._tls:
            self._server.add_secure_port(self.address, grpc.ssl_server_credentials([self._tls]))
        else:
            self._server.add_insecure_port(self.address)
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()

    def play(self, script):
        self.script, self.asked = script, []

    def Process(self, requests, context):
        asked, is_silent = Asked({}), False
        context.add_callback(lambda: setattr(asked, "is_open", False))
        for phase, choice, reply in self._replies(requests, asked):
            is_silent |= phase == choice.silent_from
            if not is_silent:
                yield reply

    def _replies(self, requests, asked):
        choice = Choice()
        for request in requests:
            phase, metadata = request.WhichOneof("request"), MessageToDict(request.metadata_context)
            namespaces = metadata.get("filterMetadata", {})
            if phase == "request_headers":
                asked.headers = {one.key: one.raw_value.decode() for one in request.request_headers.headers.headers}
                if request.request_headers.end_of_stream:
                    yield phase, choice, messages.ProcessingResponse(request_headers={})
            elif phase == "request_body":
                asked.body += request.request_body.body
                if request.request_body.end_of_stream:
                    asked.offered = namespaces.get("envoy.lb.subset_hint", {}).get(f"{DESTINATION}-subset")
                    self.asked.append(asked)
                    choice = self.script(asked) if callable(self.script) else self.script
                    yield from ((phase, choice, reply) for reply in _placing(choice, asked))
            elif phase == "response_body":
                asked.answer += request.response_body.body
                asked.pieces += 1
                yield phase, choice, _piece(phase, request.response_body.body, request.response_body.end_of_stream)
            else:
                asked.served = namespaces.get("envoy.lb", {}).get(f"{DESTINATION}-served")
                changes = {"response": {"header_mutation": _setting(choice.answer_headers)}}
                yield phase, choice, messages.ProcessingResponse(**{phase: changes if "headers" in phase else {}})


def _setting(headers):
    return {"set_headers": [{"header": {"key": key, "raw_value": text.encode()}} for key, text in headers.items()]}


def _placing(choice, asked):
    listed = ",".join(getattr(one, "address", one) for one in choice.endpoints)
    headers = ({DESTINATION: listed} if listed else {}) | choice.headers
    mutation = _setting(headers)
    if choice.status:
        refusal = {"status": {"code": choice.status}, "headers": mutation, "body": choice.body}
        yield messages.ProcessingResponse(immediate_response=refusal)
        return
    yield messages.ProcessingResponse(
        request_headers={"response": {"header_mutation": mutation, "clear_route_cache": bool(listed)}},
        dynamic_metadata={"envoy.lb": {DESTINATION: listed}} if listed else None,
    )
    body = choice.body or asked.body
    for start in range(0, len(body), _PIECE_BYTES):
        yield _piece("request_body", body[start : start + _PIECE_BYTES], start + _PIECE_BYTES >= len(body))
    if choice.evicts:
        choice.evicts()
        yield messages.ProcessingResponse(immediate_response={"status": {"code": 429}, "body": b"evicted"})


def _piece(phase, body, is_last):
    mutation = {"streamed_response": {"body": body, "end_of_stream": is_last}}
    return messages.ProcessingResponse(**{phase: {"response": {"body_mutation": mutation}}})


def picker_filter():
    """As other gateways have it, for a cluster named picker."""
    modes = {"header_mode": "SEND", "body_mode": "FULL_DUPLEX_STREAMED", "trailer_mode": "SEND"}
    return extension(
        "envoy.filters.http.ext_proc",
        "filters.http.ext_proc.v3.ExternalProcessor",
        grpc_service={"envoy_grpc": {"cluster_name": "picker"}},
        processing_mode={f"{way}_{part}": mode for way in ("request", "response") for part, mode in modes.items()},
        message_timeout="1000s",
    )


@contextmanager
def picker():
    """One that changes nothing. Yields its filter, and its address for a cluster named picker."""
    with Picker() as running:
        yield picker_filter(), running.address
