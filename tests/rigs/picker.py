"""A stand-in for an InferencePool's endpoint picker: full duplex both ways, and it changes nothing."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from envoy.service.ext_proc.v3 import external_processor_pb2 as messages
from envoy.service.ext_proc.v3 import external_processor_pb2_grpc as service

from inferenceguard_operator.xds.protos import extension


class _Picker(service.ExternalProcessorServicer):
    def Process(self, requests, context):
        for request in requests:
            phase, reply = request.WhichOneof("request"), {}
            if phase.endswith("_body"):
                chunk = getattr(request, phase)
                echo = {"body": chunk.body, "end_of_stream": chunk.end_of_stream}
                reply = {"response": {"body_mutation": {"streamed_response": echo}}}
            yield messages.ProcessingResponse(**{phase: reply})


@contextmanager
def picker():
    """Yields its filter, and its address for a cluster named picker."""
    server = grpc.server(ThreadPoolExecutor(16))
    service.add_ExternalProcessorServicer_to_server(_Picker(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    modes = {"header_mode": "SEND", "body_mode": "FULL_DUPLEX_STREAMED", "trailer_mode": "SEND"}
    http_filter = extension(
        "envoy.filters.http.ext_proc",
        "filters.http.ext_proc.v3.ExternalProcessor",
        grpc_service={"envoy_grpc": {"cluster_name": "picker"}},
        processing_mode={f"{way}_{part}": mode for way in ("request", "response") for part, mode in modes.items()},
        message_timeout="1000s",
    )
    server.start()
    try:
        yield http_filter, address
    finally:
        server.stop(0).wait()
