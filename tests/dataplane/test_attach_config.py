"""What a processor is told by Envoy under each gateway's config. The processor here only takes notes."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import httpx
import pytest
from envoy.service.ext_proc.v3 import external_processor_pb2 as messages
from envoy.service.ext_proc.v3 import external_processor_pb2_grpc as service

from inferenceguard_filters.contract import wire
from rigs.engine import Engine, json_reply
from rigs.foreign_envoy import FLAVOURS, UNGUARDED_PREFIX, foreign_gateway, serving
from rigs.processes import free_port


class Notes(service.ExternalProcessorServicer):
    def __init__(self):
        self.calls = []

    def Process(self, requests, context):
        call = SimpleNamespace(metadata=dict(context.invocation_metadata()), phases=[], attributes={})
        self.calls.append(call)
        for request in requests:
            call.phases.append(phase := request.WhichOneof("request"))
            for group in request.attributes.values():
                call.attributes |= dict(group.items())
            yield messages.ProcessingResponse(**{phase: {}})


@contextmanager
def taking_notes():
    notes = Notes()
    server = grpc.server(ThreadPoolExecutor(4), options=[("grpc.max_receive_message_length", -1)])
    service.add_ExternalProcessorServicer_to_server(notes, server)
    notes.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield notes
    finally:
        server.stop(0).wait()


def post(url, size=100):
    return httpx.post(url, content=b"x" * size, timeout=60, trust_env=False).status_code


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_the_processor_hears_of_the_guards_route_only_and_can_name_the_guard(flavour):
    with Engine(json_reply({})) as engine, taking_notes() as notes:
        foreign = foreign_gateway(flavour, notes.address, [engine.address], fail_closed=True)
        with serving(foreign) as url:
            assert post(f"{url}{UNGUARDED_PREFIX}") == post(f"{url}/v1/completions") == 200
            (call,) = notes.calls
            assert post(f"{url}/v1/completions", 3 << 20) == (413 if flavour == "kgateway" else 200)

    assert call.phases[:4] == ["request_headers", "request_body", "response_headers", "response_body"]
    assert call.attributes.get("upstream.address") == (None if flavour == "kgateway" else engine.address)
    if flavour in ("istio", "by-hand"):
        assert call.metadata[wire.GUARD] == "team/llama"
    else:
        assert any(re.fullmatch(pattern, call.attributes["xds.route_name"]) for pattern in foreign.route_patterns)


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_fail_open_passes_traffic_with_no_processor(flavour):
    with Engine(json_reply({})) as engine:
        foreign = foreign_gateway(flavour, f"127.0.0.1:{free_port()}", [engine.address])
        with serving(foreign) as url:
            assert post(f"{url}/v1/completions") == 200
