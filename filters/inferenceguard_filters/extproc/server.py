"""The gRPC server. Envoy opens one stream for each attempt at a request."""

import asyncio
from typing import Any

import grpc
from envoy.service.ext_proc.v3.external_processor_pb2 import ProcessingRequest

from inferenceguard_filters.attempts.handovers import Handovers
from inferenceguard_filters.attempts.intake import CannotJudgeError
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import wire
from inferenceguard_filters.extproc import access_log
from inferenceguard_filters.extproc.attached import Attached
from inferenceguard_filters.extproc.attempt import Attempt
from inferenceguard_filters.extproc.exchange import Exchange
from inferenceguard_filters.extproc.link import Link
from inferenceguard_filters.extproc.model_name import ModelName
from inferenceguard_filters.extproc.picking import Pickers, Picking

_EOF = grpc.aio.EOF
_OPTIONS = (
    # Without these, large requests, bursts and streams older than a few pings silently fail open.
    ("grpc.max_receive_message_length", 2 * wire.MAX_REQUEST_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.server.max_pending_requests", 1_000_000),
    ("grpc.server.max_pending_requests_hard_limit", 1_000_000),
    ("grpc.server_max_unrequested_time_in_server", 2 * wire.BUSY_TIMEOUT_SECONDS),
)


def create_server(state: ProcessorState, handovers: Handovers | None) -> grpc.aio.Server:
    """With no `handovers` it is for other gateways. They get their own, as an attempt filter can convict a replica."""
    attached, pickers = handovers is None, Pickers()

    async def process(_: Any, context: Any) -> None:
        link = Link(context)
        exchange: Exchange
        metadata = dict(context.invocation_metadata())
        if handovers is None:
            exchange = Attached(state, link, metadata.get(wire.GUARD, ""))
        elif wire.NAME_THE_MODEL in metadata:
            exchange = ModelName(state, link)
        elif wire.PICKER in metadata:
            exchange = Picking(state, link, pickers, metadata)
        else:
            exchange = Attempt(state, link, handovers)
        try:
            await link.send(exchange.greeting)
            while not exchange.finished and (message := await context.read()) is not _EOF:
                await link.send(await exchange.handle(message.WhichOneof("request"), message))
                del message  # It may hold a large request, and the next one may be minutes away.
        except CannotJudgeError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        except grpc.aio.BaseError:
            pass  # Envoy went away, because the client did.
        except Exception as bug:
            arrival = exchange.arrival
            state.telemetry.bug(arrival.policy.name if arrival else "", arrival.request_id if arrival else "", bug)
            await context.abort(grpc.StatusCode.INTERNAL, "internal error")
        finally:
            link.close()
            asyncio.get_running_loop().call_soon(exchange.close)  # Envoy may be waiting for the stream's end.

    method: Any = grpc.stream_stream_rpc_method_handler(process, request_deserializer=ProcessingRequest.FromString)
    service = grpc.method_handlers_generic_handler("envoy.service.ext_proc.v3.ExternalProcessor", {"Process": method})
    # Other gateways know one port for a pod, so its workers all listen there, and the kernel deals out the connections.
    options = (*_OPTIONS, ("grpc.so_reuseport", int(attached)))
    return grpc.aio.server(handlers=[service] if attached else [service, access_log.service(state)], options=options)
