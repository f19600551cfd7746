"""The processor's link to the control plane: policies come down over xDS, and reports go up."""

import asyncio
import contextlib
import functools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from envoy.service.discovery.v3 import ads_pb2_grpc, discovery_pb2
from pydantic import ValidationError

from inferenceguard_filters.contract import reports
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.processor.state import State

_log = logging.getLogger(__name__)

_RECONNECT_SECONDS = 0.5
_MIN_REPORT_GAP_SECONDS = 0.05
_HEARTBEAT_SECONDS = 5
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    ("grpc.enable_http_proxy", 0),
)


@dataclass(frozen=True)
class ControlPlane:
    target: str
    """A gRPC target: `HOST:PORT` or `unix:PATH`."""
    node: str
    tls_folder: Path | None = None
    """Holds ca.crt, tls.crt and tls.key for mutual TLS. They are read again at each connection."""

    def channel(self) -> grpc.aio.Channel:
        if self.tls_folder is None:
            return grpc.aio.insecure_channel(self.target, _OPTIONS)
        ca, key, certificate = ((self.tls_folder / name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt"))
        return grpc.aio.secure_channel(self.target, grpc.ssl_channel_credentials(ca, key, certificate), _OPTIONS)


async def follow(plane: ControlPlane, state: State) -> None:
    """Runs for ever. While the control plane is away, the last policies stay in force."""
    complained = False
    while True:
        version = state.version
        try:
            async with plane.channel() as channel, asyncio.TaskGroup() as tasks:
                tasks.create_task(_receive_policies(channel, plane.node, state))
                tasks.create_task(_send_reports(channel, plane.node, state))
        except* (grpc.RpcError, OSError, asyncio.InvalidStateError):
            if not complained or state.version != version:
                _log.warning("Cannot reach the control plane at %s. The last policies stay in force.", plane.target)
            complained = True
        await asyncio.sleep(_RECONNECT_SECONDS)


async def _receive_policies(channel: grpc.aio.Channel, node: str, state: State) -> None:
    call = ads_pb2_grpc.AggregatedDiscoveryServiceStub(channel).StreamAggregatedResources()
    request = functools.partial(discovery_pb2.DiscoveryRequest, type_url=reports.POLICY_TYPE_URL)
    await call.write(request(node={"id": node, "cluster": "processor"}))
    known: dict[bytes, Policy] = {}
    while (response := await call.read()) is not grpc.aio.EOF:
        refusal: dict[str, Any] = {}
        try:
            known = {item.value: known.get(item.value) or _read(item.value) for item in response.resources}
            state.apply(response.version_info, list(known.values()))
        except ValidationError as error:
            fields = ", ".join(".".join(map(str, problem["loc"])) for problem in error.errors())
            refusal = {"error_detail": {"message": f"This processor cannot read the policy fields {fields}."}}
        await call.write(request(version_info=state.version, response_nonce=response.nonce, **refusal))
    raise ConnectionResetError


def _read(raw: bytes) -> Policy:
    return Policy.model_validate_json(raw)


async def _send_reports(channel: grpc.aio.Channel, node: str, state: State) -> None:
    send: Any = channel.unary_unary(f"/{reports.SERVICE}/{reports.METHOD}")
    sent: object = None
    while True:
        state.news.clear()
        if state.version is not None:
            counting = {name: state.admitter.state(policy) for name, policy in state.policies.items()}
            outcomes = tuple(state.outcomes)
            state.outcomes.clear()
            news = counting if (state.version, counting) != sent else None
            sent = (state.version, counting)
            report = reports.Report(node=node, policy_version=state.version, counting=news, outcomes=outcomes)
            await send(report.model_dump_json().encode(), timeout=10)
        await asyncio.sleep(_MIN_REPORT_GAP_SECONDS)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(state.news.wait(), _HEARTBEAT_SECONDS)
