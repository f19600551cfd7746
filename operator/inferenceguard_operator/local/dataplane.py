"""A real Envoy and a processor on this machine, fed over xDS."""

import asyncio
import contextlib
import json
import os
import tempfile
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import IO

import aiohttp

from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.reports import POLICY_TYPE_URL, Outcome, Report
from inferenceguard_operator import quota_store
from inferenceguard_operator.addresses import Address
from inferenceguard_operator.local import children
from inferenceguard_operator.local.processors import Processors
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.problems import UserError
from inferenceguard_operator.xds import snapshot
from inferenceguard_operator.xds.bootstrap import bootstrap
from inferenceguard_operator.xds.clusters import PROCESSORS
from inferenceguard_operator.xds.protos import LISTENER
from inferenceguard_operator.xds.server import XdsServer

_POLL_SECONDS = 0.02
_ENVOY_METRICS = (
    r"ext_proc\..*(failure_mode_allowed|message_timeouts)$|public\.downstream_rq_[2-5]xx$"
    r"|^cluster\.replicas\.upstream_cx_destroy_remote_with_active_rq$"
)
_MAX_SOCKET_FOLDER_CHARS = 60
"""A Unix socket's whole path must fit in about 100 bytes."""


class DataPlane:
    """xDS and Envoy's admin API are on Unix sockets in a private folder, so other users cannot reach them."""

    def __init__(self, folder: Path, listen: Address, log: IO[bytes] | None, workers: int) -> None:
        self.on_outcomes: Callable[[Sequence[Outcome]], None] = lambda _: None
        self._folder, self._listen, self._log = folder, listen, log
        self._processors = Processors(workers, f"unix:{folder}/xds", log)
        self._xds = XdsServer(self._on_report)
        self._admin = aiohttp.ClientSession("http://envoy", connector=aiohttp.UnixConnector(str(folder / "admin")))
        self._live: list[Policy] = []
        self._counting: tuple[str, dict[str, CountingState]] = ("", {})
        self._envoy: Process | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def started(
        cls, listen: Address, log: IO[bytes] | None = None, workers: int = 1
    ) -> AsyncIterator["DataPlane"]:
        envoy = children.find_envoy()
        parent = None if len(tempfile.gettempdir()) < _MAX_SOCKET_FOLDER_CHARS else "/tmp"
        with tempfile.TemporaryDirectory(prefix="inferenceguard-", dir=parent) as folder:
            plane = cls(Path(folder), listen, log, workers)
            try:
                await plane._start(envoy)
                yield plane
            finally:
                await plane._stop()

    async def try_out(self, policy: Policy) -> CountingState:
        """Has the processor load a policy's tokenizer beside the live one, which keeps serving."""
        trial = policy.model_copy(update={"name": f"{policy.name}/trial"})
        self._xds.publish(snapshot.policy_snapshot([*self._live, trial]))
        version = self._xds.snapshot[POLICY_TYPE_URL].version
        await self._until(lambda: self._counting[0] == version and self._counting[1][trial.name].reason != "Loading")
        return self._counting[1][trial.name]

    async def apply(self, plan: Plan) -> None:
        """Returns once Envoy and the processor have both accepted it."""
        if plan.policy.quotas and len(self._processors.addresses) > 1 and not os.environ.get(quota_store.URL_VARIABLE):
            raise UserError(
                "Several workers cannot share quotas in memory. Give --quota-store, or leave out --workers."
            )
        self._live = [plan.policy]
        self._xds.publish(snapshot.build([plan], self._listen, self._processors.addresses))
        await self._until(lambda: self._xds.acknowledged() or bool(self._xds.refusals()))
        if refusals := self._xds.refusals():
            raise UserError(f"Envoy refused its configuration: {refusals[0]}")

    async def open(self, plan: Plan, release_port: Callable[[], None]) -> None:
        """Envoy gets its listeners only once it finds the processor healthy, so no request arrives unjudged."""
        config = snapshot.build([plan], self._listen, self._processors.addresses)
        self._xds.publish({type_url: resources for type_url, resources in config.items() if type_url != LISTENER})
        for stat in ("health_check.success", "membership_healthy"):
            await self._until_stat(f"cluster.{PROCESSORS}.{stat}", len(self._processors.addresses))
        release_port()
        await self.apply(plan)
        await self._until_stat("listener_manager.workers_started")

    async def supervise(self) -> None:
        """Restarts the processor whenever it dies. Raises if Envoy does."""
        while True:
            await asyncio.sleep(0.5)
            self._check_envoy()
            await self._processors.start_missing()

    async def drain(self) -> None:
        """Stops taking connections, and returns when the open requests have finished."""
        with contextlib.suppress(aiohttp.ClientError):
            async with self._admin.post("/drain_listeners"):
                pass
        while await self._stat("http.public.downstream_rq_active"):
            await asyncio.sleep(_POLL_SECONDS)

    async def scrape(self) -> bytes:
        """The processor's metrics, and Envoy's count of requests that passed while the processor did not answer."""
        wanted = {"filter": _ENVOY_METRICS}
        text = b""
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with self._admin.get("/stats/prometheus", params=wanted) as response:
                text = await response.read()
        return text + await self._processors.scrape()

    async def _start(self, envoy: str) -> None:
        self._xds.grpc.add_insecure_port(f"unix:{self._folder}/xds")
        await self._xds.grpc.start()
        await self._processors.start_missing()
        config = self._folder / "envoy.json"
        xds, admin = ({"pipe": {"path": str(self._folder / name)}} for name in ("xds", "admin"))
        config.write_text(json.dumps(bootstrap(xds, admin)))
        threads = str(len(self._processors.addresses))
        flags = ["--log-level", "error", "--disable-hot-restart", "--concurrency", threads]
        flags += ["--file-flush-interval-msec", "500"]
        self._envoy = await children.start((envoy, "-c", str(config), *flags), self._log)

    async def _stop(self) -> None:
        if self._envoy:
            await children.stop(self._envoy)
        await self._processors.stop()
        await self._xds.grpc.stop(None)
        await self._admin.close()

    def _on_report(self, report: Report) -> None:
        if report.counting is not None:
            self._counting = (report.policy_version, report.counting)
        if report.outcomes:
            self.on_outcomes(report.outcomes)

    def _check_envoy(self) -> None:
        if self._envoy and self._envoy.returncode is not None:
            raise UserError(f"Envoy stopped with status {self._envoy.returncode}. It must be version 1.40 or later.")

    async def _until(self, done: Callable[[], bool]) -> None:
        while not done():
            await self._pause()

    async def _until_stat(self, name: str, at_least: int = 1) -> None:
        while (await self._stat(name) or 0) < at_least:
            await self._pause()

    async def _pause(self) -> None:
        self._check_envoy()
        if not self._live and (statuses := self._processors.exit_statuses()):
            raise UserError(f"The processor stopped with status {statuses[0]} as it started.")
        if not self._live and (refusals := self._xds.refusals()):
            raise UserError(f"Envoy refused its configuration: {refusals[0]}")
        await asyncio.sleep(_POLL_SECONDS)

    async def _stat(self, name: str) -> int | None:
        try:
            async with self._admin.get("/stats", params={"filter": f"^{name}$"}) as response:
                return int((await response.text()).partition(": ")[2])
        except (aiohttp.ClientError, ValueError):
            return None
