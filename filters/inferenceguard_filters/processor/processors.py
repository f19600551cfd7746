"""The processor's worker processes, under `run` and in a pod.

Each has its own port, and Envoy gives a stream to the less busy. Their parent replaces one that dies or hangs, and
merges their metrics. With no quota store it also keeps their counters, so that no quota is multiplied.
"""

import asyncio
import contextlib
import logging
import os
import sys
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import aiohttp
import grpc

from inferenceguard_filters.contract import wire
from inferenceguard_filters.processor import quota_store
from inferenceguard_filters.programs import children, metrics, ports
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.exit_status import describe_exit
from inferenceguard_filters.quotas import parent

_log = logging.getLogger(__name__)

_SCRAPE_TIMEOUT = aiohttp.ClientTimeout(total=8)
_RESTART_SECONDS = 0.5
_CHECK_SECONDS = 10
_HUNG_SECONDS = 2 * wire.BUSY_TIMEOUT_SECONDS
"""Envoy sends it nothing for the second half of this time, so one that is only busy recovers."""
_EXIT_SECONDS = 3


@dataclass(frozen=True)
class Workers:
    listen: Sequence[Address]
    """One for each worker."""
    control_plane: str
    node: str = "worker"
    drain_seconds: float = 0
    flags: Sequence[str] = ()
    """More flags of the `processor` command."""
    log: IO[bytes] | None = None


class Processors:
    def __init__(self, workers: Workers, folder: Path) -> None:
        """No other user may be able to enter `folder`."""
        count = len(workers.listen)
        self._holders = [ports.reserve(address, "--listen") for address in (*workers.listen, *[ports.ANY_PORT] * count)]
        bound = [Address(*holder.getsockname()[:2]) for holder in self._holders]
        self.addresses, self._metrics = bound[:count], bound[count:]
        self._workers = workers
        self._counters = folder / "quotas" if count > 1 and not os.environ.get(quota_store.URL_VARIABLE) else None
        self._processes: dict[int, Process] = {}

    @contextlib.asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        """On leaving, the workers get their time to finish open streams."""
        async with contextlib.AsyncExitStack() as stack:
            if self._counters:
                await stack.enter_async_context(parent.serving(quota_store.open_store(None), self._counters))
            stack.push_async_callback(self._stop)
            await self._start_missing()
            yield

    async def keep_running(self) -> None:
        """Runs for ever."""
        async with asyncio.TaskGroup() as tasks:
            for index in self._processes:
                tasks.create_task(self._kill_when_hung(index))
            while True:
                await asyncio.sleep(_RESTART_SECONDS)
                await self._start_missing()
                children.reap_orphans([process.pid for process in self._processes.values()])

    def exit_statuses(self) -> list[int]:
        return [process.returncode for process in self._processes.values() if process.returncode is not None]

    async def scrape(self) -> bytes:
        pages = await asyncio.gather(*map(_scrape, self._metrics))
        # Merging is slow, and requests wait for this loop when it keeps the counters.
        return pages[0] if len(pages) == 1 else await asyncio.to_thread(metrics.by_worker, pages)

    async def _start_missing(self) -> None:
        for index in range(len(self.addresses)):
            if process := self._processes.get(index):
                if process.returncode is None:
                    continue
                _log.error("A processor stopped with %s. Starting another.", describe_exit(process.returncode))
            self._processes[index] = await children.start(self._command(index), self._workers.log)

    def _command(self, index: int) -> list[str]:
        workers = self._workers
        return [
            *(sys.executable, "-P", "-m", "inferenceguard_filters", "processor", "--as-worker"),
            *("--listen", str(self.addresses[index]), "--metrics", str(self._metrics[index])),
            *("--control-plane", workers.control_plane, f"--node={workers.node}-{index}"),
            *("--drain-seconds", str(workers.drain_seconds), *workers.flags),
            *([f"--quota-store={quota_store.PARENT}{self._counters}"] if self._counters else ()),
        ]

    async def _kill_when_hung(self, index: int) -> None:
        """A pod's liveness probe passes for as long as any one worker answers."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            process = self._processes[index]
            if await _is_hung(self.addresses[index]) and process.returncode is None:
                _log.error("A processor has not answered for %d s. Stopping it.", _HUNG_SECONDS)
                with contextlib.suppress(ProcessLookupError):
                    process.kill()

    async def _stop(self) -> None:
        patience = self._workers.drain_seconds + _EXIT_SECONDS
        await asyncio.gather(*(children.stop(process, patience) for process in self._processes.values()))
        for holder in self._holders:
            holder.close()


async def _is_hung(address: Address) -> bool:
    async with grpc.aio.insecure_channel(str(address), [("grpc.enable_http_proxy", 0)]) as channel:
        check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
        try:
            await check(b"", timeout=_HUNG_SECONDS, wait_for_ready=True)
        except grpc.aio.AioRpcError as error:
            return error.code() is grpc.StatusCode.DEADLINE_EXCEEDED
    return False


async def _scrape(address: Address) -> bytes:
    try:
        async with aiohttp.request("GET", f"http://{address}/metrics", timeout=_SCRAPE_TIMEOUT) as response:
            return await response.read()
    except (aiohttp.ClientError, TimeoutError):
        return b""
