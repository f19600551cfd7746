"""Counts what only Envoy can see, and sends here as an access log.

To a filter, a replica that hangs up looks just like a caller that leaves. A request that finds no replica never reaches
the filter. The log is in OpenTelemetry's form because each batch is then one short call. Envoy's own log service keeps
a stream open, which would hold up a processor that is stopping.
"""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any

import grpc
import orjson
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from inferenceguard_filters.attempts.departures import worker_of
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import as_count
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.contract.reports import Outcome

_CATCH_UP_SECONDS = 0.5
"""The filter gets this long to read what the replica sent last, which may be an error that it counts itself."""
# Paths of field numbers in OpenTelemetry's messages. Their generated classes would refuse a whole batch over one
# request id that is not UTF-8.
_RECORDS, _ATTRIBUTES, _KEY, _VALUE = (1, 2, 2), (6,), (1,), (2, 1)
_SERVICE = "opentelemetry.proto.collector.logs.v1.LogsService"
_DEPARTED = "Departed"
"""A method of our own, by which one worker passes receipts to another."""
_PASS_ON_SECONDS = 10


def service(state: ProcessorState) -> grpc.GenericRpcHandler:
    async def export(batch: bytes, _: Any) -> bytes:
        await asyncio.sleep(_CATCH_UP_SECONDS)
        receipts: dict[str, int] = {}
        for record in _fields(batch, _RECORDS):
            fields = {_text(one, _KEY): _text(one, _VALUE) for one in _fields(record, _ATTRIBUTES)}
            if cluster := fields.get("empty_cluster"):
                state.telemetry.demand.labels(cluster.partition("/")[2]).inc()
            elif receipt := fields.get(wire.RECEIPT_KEY):
                receipts[receipt] = as_count(fields.get("sent_bytes")) or 0
            else:
                _count_hang_up(state, fields)
        await asyncio.gather(*(_pass_on(worker, receipts) for worker in set(map(worker_of, receipts))))
        return b""

    async def departed(receipts: bytes, _: Any) -> bytes:
        for receipt, sent_bytes in orjson.loads(receipts).items():
            state.departures.ended(receipt, sent_bytes)
        return b""

    methods = {"Export": export, _DEPARTED: departed}
    handlers: Any = {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()}
    return grpc.method_handlers_generic_handler(_SERVICE, handlers)


async def _pass_on(worker: str, receipts: Mapping[str, int]) -> None:
    """The worker may be this one. One that has gone has forgotten its receipts."""
    with contextlib.suppress(grpc.aio.BaseError):
        async with grpc.aio.insecure_channel(worker, options=[("grpc.enable_http_proxy", 0)]) as channel:
            call: Any = channel.unary_unary(f"/{_SERVICE}/{_DEPARTED}")
            await call(orjson.dumps(receipts), timeout=_PASS_ON_SECONDS)


def _fields(message: bytes, path: tuple[int, ...]) -> list[bytes]:
    if not path:
        return [message]
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return [inner for field in fields if field.field_number == path[0] for inner in _fields(field.data, path[1:])]


def _text(message: bytes, path: tuple[int, ...]) -> str:
    return b"".join(_fields(message, path)).decode(errors="replace")


def _count_hang_up(state: ProcessorState, fields: Mapping[str, str]) -> None:
    # A prompt may be what crashed the replica, so a hang-up only sets off its canaries.
    outcome = Outcome.model_validate({**fields, "code": Code.INCOMPLETE_RESPONSE})
    policy = state.policies.get(outcome.guard)
    action = policy.responses.checks.get(Code.INCOMPLETE_RESPONSE, Action.OFF) if policy else Action.OFF
    if action is not Action.OFF:
        enforced = action is Action.ENFORCE
        state.telemetry.hang_up(outcome.guard, outcome.request_id, enforced, outcome.replica, outcome.attempt)
        state.record(outcome)
