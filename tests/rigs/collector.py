"""An OpenTelemetry collector that keeps the spans that it gets."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Collector:
    address: str
    spans: list = field(default_factory=list)
    """Each is its attributes, with its `name`, `trace` and `id`."""

    def export(self, batch, _):
        for resource in ExportTraceServiceRequest.FromString(batch).resource_spans:
            for span in (span for scope in resource.instrumentation_library_spans for span in scope.spans):
                names = {"name": span.name, "trace": span.trace_id.hex(), "id": span.span_id.hex()}
                self.spans.append({one.key: one.value.string_value for one in span.attributes} | names)
        return b""

    def attempts(self, trace):
        found = (span for span in self.spans if span["trace"] == trace and span["name"] == "attempt")
        return sorted(found, key=lambda span: span["inferenceguard.attempt"])


@contextlib.contextmanager
def collector():
    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads)
        running = Collector(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
        methods = {"Export": grpc.unary_unary_rpc_method_handler(running.export)}
        service = "opentelemetry.proto.collector.trace.v1.TraceService"
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
        server.start()
        try:
            yield running
        finally:
            server.stop(None).wait()
