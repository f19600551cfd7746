"""The processor's link to the control plane: policies come down over xDS, and reports go up."""

import asyncio
import contextlib
import json
import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from envoy.service.discovery.v3 import ads_pb2_grpc, discovery_pb2
from pydantic import ValidationError

from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import reports
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.processor import tls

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
        return grpc.aio.secure_channel(self.target, tls.channel_credentials(self.tls_folder), _OPTIONS)


async def follow(plane: ControlPlane, state: ProcessorState) -> None:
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


async def _receive_policies(channel: grpc.aio.Channel, node: str, state: ProcessorState) -> None:
    """Joins each policy to its endpoints, which come apart from it because they change more often."""
    call = ads_pb2_grpc.AggregatedDiscoveryServiceStub(channel).StreamAggregatedResources()
    for type_url in (reports.ENDPOINTS_TYPE_URL, reports.POLICY_TYPE_URL, reports.FATES_TYPE_URL):
        await call.write(discovery_pb2.DiscoveryRequest(type_url=type_url, node={"id": node, "cluster": "processor"}))
    known: dict[bytes, Policy] = {}
    endpoints: dict[str, reports.Endpoints] = {}
    while (response := await call.read()) is not grpc.aio.EOF:
        resources, refusals = [item.value for item in response.resources], list[str]()
        version = None
        if response.type_url == reports.FATES_TYPE_URL:
            for news in map(reports.Fates.model_validate_json, resources):
                state.crashes.hear(news)
        elif response.type_url == reports.ENDPOINTS_TYPE_URL:
            endpoints |= {one.guard: one for one in map(reports.Endpoints.model_validate_json, resources)}
            version, policies = state.version, list(state.policies.values())
        else:
            known, refusals_by_guard = _read(resources, known)
            kept = [state.policies[name] for name in refusals_by_guard if name in state.policies]
            version, policies, refusals = response.version_info, [*known.values(), *kept], [*refusals_by_guard.values()]
            names = {policy.name for policy in policies} | refusals_by_guard.keys()
            endpoints = {name: one for name, one in endpoints.items() if name in names}
        if version is not None:
            state.apply(version, [_joined(policy, endpoints.get(policy.name)) for policy in policies])
        answer = {"error_detail": {"message": "\n".join(refusals)}} if refusals else {}
        echo = {"type_url": response.type_url, "version_info": response.version_info, "response_nonce": response.nonce}
        await call.write(discovery_pb2.DiscoveryRequest(**echo, **answer))
    raise ConnectionResetError


def _read(resources: list[bytes], known: dict[bytes, Policy]) -> tuple[dict[bytes, Policy], dict[str, str]]:
    """The policies that can be read, by their JSON, and a refusal for each of the others, by guard."""
    policies, refusals = {}, {}
    for raw in resources:
        try:
            policies[raw] = known.get(raw) or Policy.model_validate_json(raw)
        except ValidationError as error:
            name = json.loads(raw)["name"]
            fields = ", ".join(".".join(map(str, problem["loc"])) for problem in error.errors())
            # It names the guard as Envoy's refusals do, so that it shows only in that guard's status.
            refusals[name] = f"guard/{name}: A processor cannot read {fields}. Finish upgrading the gateway's pods."
    return policies, refusals


def _joined(policy: Policy, endpoints: reports.Endpoints | None) -> Policy:
    fields = {name: value for name, value in endpoints or () if name != "guard" and value != getattr(policy, name)}
    return policy.model_copy(update=fields) if fields else policy


async def _send_reports(channel: grpc.aio.Channel, node: str, state: ProcessorState) -> None:
    send: Any = channel.unary_unary(f"/{reports.SERVICE}/{reports.METHOD}")
    sent: object = None
    traffic_due = 0.0
    while True:
        state.news.clear()
        if state.version is not None:
            counting = {name: state.admitter.state(policy) for name, policy in state.policies.items()}
            outcomes = tuple(state.outcomes)
            fates = tuple(state.crashes.unreported)
            state.outcomes.clear()
            state.crashes.unreported.clear()
            news = counting if (state.version, counting) != sent else None
            sent = (state.version, counting)
            traffic: tuple[reports.Traffic, ...] = ()
            # A fault is weighed against the requests that came with it.
            is_due = time.monotonic() >= traffic_due or state.meters.has_woken
            if is_due or any(outcome.tenant is not None for outcome in outcomes):
                traffic, traffic_due = state.meters.report(), time.monotonic() + _HEARTBEAT_SECONDS / 2
            report = reports.Report(
                node=node, policy_version=state.version, counting=news, outcomes=outcomes, traffic=traffic, fates=fates
            )
            await send(report.model_dump_json().encode(), timeout=10)
        await asyncio.sleep(_MIN_REPORT_GAP_SECONDS)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(state.news.wait(), _HEARTBEAT_SECONDS)
