"""The processor's worker processes. Each has its own port, and Envoy gives a stream to the less busy."""

import asyncio
import logging
import sys
from asyncio.subprocess import Process
from typing import IO

import aiohttp

from inferenceguard_operator.addresses import Address
from inferenceguard_operator.exit_status import describe_exit
from inferenceguard_operator.local import children, metrics, network

_log = logging.getLogger(__name__)

_SCRAPE_TIMEOUT = aiohttp.ClientTimeout(total=8)


class Processors:
    def __init__(self, count: int, control_plane: str, log: IO[bytes] | None) -> None:
        self._holders = [network.reserve(Address("127.0.0.1", 0), "--workers") for _ in range(2 * count)]
        ports = [Address(*holder.getsockname()) for holder in self._holders]
        self.addresses, self._metrics = ports[:count], ports[count:]
        self._control_plane, self._log = control_plane, log
        self._processes: dict[int, Process] = {}

    async def start_missing(self) -> None:
        for index, address in enumerate(self.addresses):
            if process := self._processes.get(index):
                if process.returncode is None:
                    continue
                _log.error("A processor stopped with %s. Starting another.", describe_exit(process.returncode))
            command = [sys.executable, "-P", "-m", "inferenceguard_operator", "processor", "--drain-seconds", "0"]
            command += ["--listen", str(address), "--metrics", str(self._metrics[index]), "--node", f"worker-{index}"]
            self._processes[index] = await children.start([*command, "--control-plane", self._control_plane], self._log)

    def exit_statuses(self) -> list[int]:
        return [process.returncode for process in self._processes.values() if process.returncode is not None]

    async def scrape(self) -> bytes:
        pages = await asyncio.gather(*map(_scrape, self._metrics))
        return pages[0] if len(pages) == 1 else metrics.by_worker(pages)

    async def stop(self) -> None:
        await asyncio.gather(*map(children.stop, self._processes.values()))
        for holder in self._holders:
            holder.close()


async def _scrape(address: Address) -> bytes:
    try:
        async with aiohttp.request("GET", f"http://{address}/metrics", timeout=_SCRAPE_TIMEOUT) as response:
            return await response.read()
    except (aiohttp.ClientError, TimeoutError):
        return b""
