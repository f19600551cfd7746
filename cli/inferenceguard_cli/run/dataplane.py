"""A real Envoy and its processors on this machine, fed over xDS."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import IO

from inferenceguard_cli.run.envoy import Envoy
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.reports import POLICY_TYPE_URL, Report
from inferenceguard_filters.processor.processors import Processors, Workers
from inferenceguard_filters.programs import children
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.exit_status import describe_exit
from inferenceguard_filters.programs.ports import ANY_PORT
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds import routes, snapshot
from inferenceguard_operator.xds.clusters import PROCESSORS
from inferenceguard_operator.xds.listeners import PUBLIC
from inferenceguard_operator.xds.local_replies import error_body
from inferenceguard_operator.xds.protos import LISTENER, ROUTES, set_header
from inferenceguard_operator.xds.server import XdsServer

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_DRAIN_POLL_SECONDS = 0.2
"""A drain may last minutes, and at each look Envoy goes through all its statistics."""
_FIRST_BACK_OFF_SECONDS = 0.1
_MAX_BACK_OFF_SECONDS = 10
_STABLE_SECONDS = 60
"""Once an Envoy has served for this long, the back-off starts afresh."""
_MAX_FAILED_STARTS = 5
_NO_LISTENERS = snapshot.Resources.of({})


class DataPlane:
    """xDS and Envoy's admin API are on Unix sockets in a private folder, so other users cannot reach them."""

    def __init__(self, folder: Path, listen: Address, log: IO[bytes] | None, workers: int) -> None:
        self.trace_collector: Address | None = None
        self.on_report: Callable[[Report], None] = lambda _: None
        self._listen = listen
        self._envoy = Envoy(folder, folder / "xds", workers, log)
        self._processors = Processors(Workers([ANY_PORT] * workers, f"unix:{folder}/xds", log=log), folder)
        self._xds = XdsServer(self._on_report)
        self._xds.grpc.add_insecure_port(f"unix:{folder}/xds")
        self._plan: Plan | None = None
        """The last plan that was accepted. None until the first has been."""
        self._listeners = _NO_LISTENERS
        self._may_listen = False
        self._counting: tuple[str, dict[str, CountingState]] = ("", {})

    @classmethod
    @contextlib.asynccontextmanager
    async def started(
        cls, listen: Address, log: IO[bytes] | None = None, workers: int = 1
    ) -> AsyncIterator["DataPlane"]:
        async with contextlib.AsyncExitStack() as stack:
            plane = cls(stack.enter_context(children.private_folder()), listen, log, workers)
            stack.push_async_callback(plane._xds.grpc.stop, None)
            await plane._xds.grpc.start()
            await stack.enter_async_context(plane._processors.started())
            stack.push_async_callback(plane._envoy.close)
            yield plane

    async def try_out(self, policy: Policy) -> CountingState:
        """Has the processor load a policy's tokenizer beside the live one, which keeps serving."""
        trial = policy.model_copy(update={"name": f"{policy.name}/trial"})
        self._xds.publish(snapshot.policy_snapshot([self._plan.policy, trial] if self._plan else [trial]))
        version = self._xds.snapshot[POLICY_TYPE_URL].version
        while self._counting[0] != version or self._counting[1][trial.name].reason == "Loading":
            await self._pause()
        return self._counting[1][trial.name]

    async def open(self, plan: Plan) -> None:
        """Starts Envoy with the first plan, and returns once it listens."""
        self._publish(plan)
        await self._start_envoy()
        self._plan = plan

    async def apply(self, plan: Plan) -> None:
        """Returns once Envoy and the processors have accepted it. If one refuses, the last plan is put back."""
        assert self._plan
        self._publish(plan)
        while not self._xds.acknowledged():
            if refusal := self._refusal():
                self._publish(self._plan)
                raise refusal
            await self._pause()
        self._plan = plan

    async def keep_processors_running(self) -> None:
        await self._processors.keep_running()

    async def keep_envoy_running(self) -> None:
        """Replaces an Envoy that dies. Raises when several in a row fail to start."""
        back_off, failed_starts = _FIRST_BACK_OFF_SECONDS, 0
        while True:
            since = time.monotonic()
            status = await self._envoy.wait()
            if time.monotonic() - since > _STABLE_SECONDS:
                back_off = _FIRST_BACK_OFF_SECONDS
            _log.error("Envoy stopped with %s. Starting another in %g s.", describe_exit(status), back_off)
            await asyncio.sleep(back_off)
            back_off = min(2 * back_off, _MAX_BACK_OFF_SECONDS)
            try:
                await self._start_envoy()
            except UserError:
                if (failed_starts := failed_starts + 1) == _MAX_FAILED_STARTS:
                    raise
                await self._envoy.stop()
            else:
                failed_starts = 0
                _log.info("Envoy is serving again.")

    async def drain(self) -> None:
        """Takes no more requests, and returns when the open ones have been answered in full."""
        await self._envoy.post("/healthcheck/fail")  # From here, each answer closes its connection.
        # Envoy leaves idle connections open, so a request that comes on one is refused by its route.
        self._xds.publish(_refusing_routes())
        while self._may_listen and self._envoy.exit_status is None and not self._xds.answered():
            await self._pause()
        await self._envoy.post("/drain_listeners")
        for gauge in ("downstream_rq_active", "downstream_cx_tx_bytes_buffered"):
            while await self._envoy.stat(f"http.{PUBLIC}.{gauge}"):
                await asyncio.sleep(_DRAIN_POLL_SECONDS)

    async def scrape(self) -> bytes:
        return await self._envoy.scrape() + await self._processors.scrape()

    def _publish(self, plan: Plan) -> None:
        config = snapshot.build([plan], self._listen, self._processors.addresses, self.trace_collector)
        self._listeners = config.pop(LISTENER)
        self._xds.publish(config)
        self._allow_listening(self._may_listen)

    def _allow_listening(self, allowed: bool) -> None:
        self._may_listen = allowed
        self._xds.publish({LISTENER: self._listeners if allowed else _NO_LISTENERS})

    async def _start_envoy(self) -> None:
        """Envoy gets its listeners only once it finds the processors healthy, so no request passes unjudged."""
        self._allow_listening(False)
        await self._envoy.start()
        for stat in ("health_check.success", "membership_healthy"):
            await self._await_start_up(f"cluster.{PROCESSORS}.{stat}", len(self._processors.addresses))
        await self._await_start_up("listener_manager.workers_started", 1)
        self._allow_listening(True)
        await self._await_start_up("listener_manager.total_listeners_active", len(self._listeners.by_name))

    async def _await_start_up(self, stat: str, at_least: int) -> None:
        while await self._envoy.stat(stat) < at_least:
            if (status := self._envoy.exit_status) is not None:
                raise UserError(
                    f"Envoy cannot start: {self._envoy.program} stopped with {describe_exit(status)}. "
                    "Anything that it printed is above."
                )
            if refusal := self._refusal():
                raise refusal
            await self._pause()

    def _refusal(self) -> UserError | None:
        """Only once everyone has answered, since until then a refusal may be of an earlier configuration."""
        refusals = self._xds.refusals() if self._xds.answered() else []
        return UserError(f"Envoy refused its configuration: {refusals[0]}") if refusals else None

    async def _pause(self) -> None:
        if self._plan is None and (statuses := self._processors.exit_statuses()):
            raise UserError(f"The processor stopped with {describe_exit(statuses[0])} as it started.")
        await asyncio.sleep(_POLL_SECONDS)

    def _on_report(self, report: Report) -> None:
        if report.counting is not None:
            self._counting = (report.policy_version, report.counting)
        self.on_report(report)


def _refusing_routes() -> snapshot.Snapshot:
    """Requests that have begun keep the routes that they began with."""
    body = error_body(Code.GUARD_UNAVAILABLE, 503, "The gateway is shutting down. Try again.")
    route = routes.direct({"prefix": "/"}, 503, body)
    route["response_headers_to_add"].append(set_header(wire.ERROR, Code.GUARD_UNAVAILABLE))
    return snapshot.serialised({ROUTES: [routes.route_config(PUBLIC, [routes.virtual_host("draining", (), [route])])]})
