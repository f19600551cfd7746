"""The processor's worker processes, under `run` and in a pod.

Each has its own port, and Envoy gives a stream to the less busy. Their parent replaces one that dies or hangs, and
merges their metrics. With no quota store it also keeps their counters, so that no quota is multiplied.
"""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import aiohttp
import grpc

from inferenceguard_filters.contract import wire
from inferenceguard_filters.processor import quota_store
from inferenceguard_filters.programs import ports, web
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.children import Child, private_folder, reap_orphans, stop_on_signals
from inferenceguard_filters.quotas import parent

_log = logging.getLogger(__name__)

_SCRAPE_TIMEOUT = aiohttp.ClientTimeout(total=8)
_MAX_PAUSE_SECONDS = 0.5
"""Requests pass unjudged while a worker is down, so it is never left down for long."""
_REAP_SECONDS = 0.5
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
        bound = [ports.address_of(holder) for holder in self._holders]
        self.addresses, self._metrics = bound[:count], bound[count:]
        self._workers = workers
        self._counters = folder / "quotas" if count > 1 and not os.environ.get(quota_store.URL_VARIABLE) else None
        commands = map(self._command, range(count))
        self.children = [Child("A processor", one, workers.log, _MAX_PAUSE_SECONDS) for one in commands]

    @contextlib.asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        """On leaving, the workers get their time to finish open streams."""
        async with contextlib.AsyncExitStack() as stack:
            if self._counters:
                await stack.enter_async_context(parent.serving(quota_store.open_store(None), self._counters))
            stack.push_async_callback(self._stop)
            for child in self.children:
                await child.start()
            yield

    async def keep_running(self) -> None:
        """Runs for ever."""
        async with asyncio.TaskGroup() as tasks:
            for child, address in zip(self.children, self.addresses, strict=True):
                tasks.create_task(child.keep_running())
                tasks.create_task(_kill_when_hung(child, address))
            while True:
                await asyncio.sleep(_REAP_SECONDS)
                reap_orphans([child.process.pid for child in self.children if child.process])

    async def scrape(self) -> bytes:
        pages = await asyncio.gather(*map(_scrape, self._metrics))
        # Merging is slow, and requests wait for this loop when it keeps the counters.
        return pages[0] if len(pages) == 1 else await asyncio.to_thread(web.by_worker, pages)

    def _command(self, index: int) -> list[str]:
        workers = self._workers
        return [
            *(sys.executable, "-P", "-m", "inferenceguard_filters", "processor", "--as-worker"),
            *("--listen", str(self.addresses[index]), "--metrics", str(self._metrics[index])),
            *("--control-plane", workers.control_plane, f"--node={workers.node}-{index}"),
            *("--drain-seconds", str(workers.drain_seconds), *workers.flags),
            *([f"--quota-store={quota_store.PARENT}{self._counters}"] if self._counters else ()),
        ]

    async def _stop(self) -> None:
        await asyncio.gather(*(child.stop(self._workers.drain_seconds + _EXIT_SECONDS) for child in self.children))
        for holder in self._holders:
            holder.close()


async def supervise(workers: Workers, metrics_address: Address) -> None:
    """A pod's processor, until SIGTERM or SIGINT. Metrics and quota counters last until the workers have drained."""
    stop = stop_on_signals()
    with private_folder() as folder, ports.reserve(metrics_address, "--metrics") as port:
        processors = Processors(workers, folder)
        app = web.metrics_app(processors.scrape)
        async with web.serving(app, port), processors.started(), asyncio.TaskGroup() as tasks:
            keeper = tasks.create_task(processors.keep_running())
            await stop.wait()
            keeper.cancel()


async def _kill_when_hung(child: Child, address: Address) -> None:
    """A pod's liveness probe passes for as long as any one worker answers."""
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        if (process := child.process) and await _is_hung(address) and process.returncode is None:
            _log.error("A processor has not answered for %d s. Stopping it.", _HUNG_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                process.kill()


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
