"""Hands the model to the data plane in an order that breaks no request, and keeps what the data plane says back.

Policies and clusters go first, and routes only when those are acknowledged. A guard that is gone loses its routes
at once, and its cluster and policy a while later.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping

from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.reports import POLICY_TYPE_URL, Report
from inferenceguard_operator.model import Model
from inferenceguard_operator.model.delivery import Delivery
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.xds import protos, shared, snapshot, tracing
from inferenceguard_operator.xds.server import XdsServer

_MAX_ACK_SECONDS = 5
"""One hung pod must not hold up the others for longer."""
_LINGER_SECONDS = 10


class Publisher:
    def __init__(
        self,
        settings: Settings,
        on_news: Callable[[], None],
        on_traffic: Callable[[Report], None],
        rebuild: Callable[[], None],
    ) -> None:
        self.xds = XdsServer(self._on_report, self._on_ack)
        self._settings, self._on_news, self._on_traffic, self._rebuild = settings, on_news, on_traffic, rebuild
        self._acked = asyncio.Event()
        self._published: object = None
        self._live: dict[str, Plan] = {}
        self._deleted: dict[str, tuple[Plan, float]] = {}
        self._reports: dict[str, tuple[str, Mapping[str, CountingState]]] = {}

    async def publish(self, model: Model) -> None:
        plans, tenants = self._with_deleted(model.plans), model.tenants
        if (plans, tenants) == self._published:
            return
        policies = snapshot.policy_snapshot([plan.policy for plan in plans])
        self.xds.publish(policies | self._serialised(snapshot.backends(plans, self._settings.processors)))
        await asyncio.sleep(0.001)  # Lets those go out, so the data plane works on them while we build the rest.
        frontends = self._serialised(shared.frontends(tenants, self._settings.gateway))
        await self._until_answered()
        self.xds.publish(frontends)
        await self._until_answered()
        self._published = (plans, tenants)

    def delivery(self) -> Delivery:
        processors = self.xds.subscribers(POLICY_TYPE_URL)
        self._reports = {node: report for node, report in self._reports.items() if node in processors}
        return Delivery(
            connected=bool(processors and self.xds.subscribers(protos.ROUTES)),
            answered=self.xds.answered(),
            policies_answered=bool(processors) and self.xds.answered(POLICY_TYPE_URL),
            envoy_refusals=self.xds.refusals(protos.CLUSTER, protos.ENDPOINTS, protos.LISTENER, protos.ROUTES),
            policy_refusals=[line for refusal in self.xds.refusals(POLICY_TYPE_URL) for line in refusal.splitlines()],
            counting=[states for node, (held, states) in sorted(self._reports.items()) if held == processors[node]],
        )

    def _serialised(self, config: snapshot.Config) -> snapshot.Snapshot:
        return snapshot.serialised(tracing.traced(config, self._settings.trace_collector))

    def _with_deleted(self, live: dict[str, Plan]) -> list[Plan]:
        now = time.monotonic()
        if gone := {key: (plan, now + _LINGER_SECONDS) for key, plan in self._live.items() if key not in live}:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS + 0.1, self._rebuild)
        self._deleted = {key: one for key, one in (self._deleted | gone).items() if key not in live and one[1] > now}
        self._live = live
        return [*live.values(), *(plan for plan, _ in self._deleted.values())]

    async def _until_answered(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MAX_ACK_SECONDS):
                while not self.xds.answered():
                    self._acked.clear()
                    await self._acked.wait()

    def _on_ack(self) -> None:
        self._acked.set()
        self._on_news()

    def _on_report(self, report: Report) -> None:
        if report.counting is not None:
            self._reports[report.node] = (report.policy_version, report.counting)
            self._on_news()
        self._on_traffic(report)
