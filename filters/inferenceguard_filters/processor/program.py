"""The processor as a program: an ext_proc server, its metrics, and its link to the control plane."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

from inferenceguard_filters.attempts.handovers import Handovers
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import wire
from inferenceguard_filters.extproc.server import create_server
from inferenceguard_filters.processor import control, tls
from inferenceguard_filters.processor.tasks import cancel_and_wait
from inferenceguard_filters.programs.children import stop_on_signals
from inferenceguard_filters.proxy.server import Proxy
from inferenceguard_filters.quotas.store import Store
from inferenceguard_filters.telemetry.metrics import Telemetry

_MAX_LOADING_SECONDS = 60
"""One guard's slow download must not keep a new processor from serving the others."""


@dataclass(frozen=True)
class ProcessorSettings:
    listen: str
    metrics: tuple[str, int]
    plane: control.ControlPlane
    drain_seconds: float
    store: Store
    attached_listen: str | None = None
    attached_tls_folder: Path | None = None


async def serve(settings: ProcessorSettings) -> None:
    """Serves until SIGTERM or SIGINT, then lets open streams finish."""
    stop = stop_on_signals()
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    start_http_server(settings.metrics[1], settings.metrics[0], registry)
    state, status = ProcessorState(Telemetry(registry), settings.store), health.aio.HealthServicer()
    await status.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
    proxy = Proxy(state)
    servers = [_own_server(state, proxy.handovers, settings.listen)]
    await _start(servers[0], status)

    async def open_to_other_gateways() -> None:
        """They check no worker's health, so one that has no policies yet must leave their connections to the rest."""
        if address := settings.attached_listen:
            await _until_it_has_policies(state)
            if not stop.is_set():
                servers.append(_attached_server(state, address, settings.attached_tls_folder))
                await _start(servers[-1], status)

    async with asyncio.TaskGroup() as group:
        jobs = (
            control.follow(settings.plane, state),
            state.accounts.keep_leases(),
            state.load.follow(),
            _report_healthy(state, status),
            open_to_other_gateways(),
            proxy.start_when_wanted(),
            state.accounts.check_store(),
        )
        tasks = [group.create_task(job) for job in jobs]
        await stop.wait()
        await status.enter_graceful_shutdown()
        deadline = asyncio.get_running_loop().time() + settings.drain_seconds
        await asyncio.gather(*(server.stop(settings.drain_seconds) for server in servers))
        await proxy.stop(deadline)  # Until here, a filter could still hand a stream over.
        await cancel_and_wait(tasks)
    await state.close()


async def _start(server: grpc.aio.Server, status: health.aio.HealthServicer) -> None:
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    await server.start()


def _own_server(state: ProcessorState, handovers: Handovers, address: str) -> grpc.aio.Server:
    server, state.departures.address = create_server(state, handovers), address
    server.add_insecure_port(address)
    if name := wire.socket_name(address):
        server.add_insecure_port(f"unix-abstract:{name}")
    return server


def _attached_server(state: ProcessorState, address: str, tls_folder: Path | None) -> grpc.aio.Server:
    server = create_server(state, handovers=None)
    if tls_folder:
        server.add_secure_port(address, tls.server_credentials(tls_folder))
    else:
        server.add_insecure_port(address)
    return server


async def _until_it_has_policies(state: ProcessorState) -> None:
    while state.version is None:
        await asyncio.sleep(0.02)


async def _report_healthy(state: ProcessorState, status: health.aio.HealthServicer) -> None:
    """Reports health once there are policies and their tokenizers have loaded."""
    await _until_it_has_policies(state)
    give_up = asyncio.get_running_loop().time() + _MAX_LOADING_SECONDS
    while not state.loaded and asyncio.get_running_loop().time() < give_up:
        await asyncio.sleep(0.02)
    await status.set("", health_pb2.HealthCheckResponse.SERVING)
