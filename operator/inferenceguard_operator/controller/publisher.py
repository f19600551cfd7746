"""Hands the model to the data plane in an order that breaks no request, and keeps what the data plane says back.

Policies and clusters go first, and routes only when those are acknowledged. A guard that is gone loses its routes
at once, and its cluster and policy a while later.
"""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.reports import POLICY_TYPE_URL, Report
from inferenceguard_operator.model import Model
from inferenceguard_operator.model.delivery import Delivery
from inferenceguard_operator.plan import Picker, Plan
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.xds import protos, shared, snapshot, tracing
from inferenceguard_operator.xds.server import XdsServer

_MAX_ACK_SECONDS = 5
"""One hung pod must not hold up the others for longer."""


class Publisher:
    linger_seconds: float = 10
    """How long the cluster and the policy of a guard that is gone outlast its routes."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.xds = settings, XdsServer(self._on_report, self._on_ack)
        self.on_news: Callable[[], None] = lambda: None
        self.on_traffic: Callable[[Report], None] = lambda report: None
        self.rebuild: Callable[[], None] = lambda: None
        self._acked = asyncio.Event()
        self._published: object = None
        self._live: dict[str, Plan] = {}
        self._deleted: dict[str, tuple[Plan, float]] = {}
        self._had_picker: set[str] = set()
        self._reports: dict[str, tuple[str, Mapping[str, CountingState]]] = {}

    async def publish(self, model: Model) -> None:
        plans, tenants = self._with_former_pickers(self._with_deleted(model.plans)), model.tenants
        if (plans, tenants) == self._published:
            return
        self._send_backends(plans)
        await asyncio.sleep(0.001)  # Lets those go out, so the data plane works on them while we build the rest.
        frontends = self._serialised(self._frontends(tenants))
        await self._until_answered()
        self._send_frontends(frontends)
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

    def _send_backends(self, plans: Sequence[Plan]) -> None:
        policies = snapshot.policy_snapshot([plan.policy for plan in plans])
        self.xds.publish(policies | self._serialised(snapshot.backends(plans, self.settings.processors)))

    def _frontends(self, tenants: Sequence[shared.Tenant]) -> snapshot.Config:
        return shared.frontends(tenants, self.settings.gateway, is_local=self.settings.is_local)

    def _send_frontends(self, frontends: snapshot.Snapshot) -> None:
        self.xds.publish(frontends)

    def _serialised(self, config: snapshot.Config) -> snapshot.Snapshot:
        return snapshot.serialised(tracing.traced(config, self.settings.trace_collector))

    def _with_deleted(self, live: dict[str, Plan]) -> list[Plan]:
        loop = asyncio.get_running_loop()
        now = loop.time()
        if gone := {key: (plan, now + self.linger_seconds) for key, plan in self._live.items() if key not in live}:
            loop.call_later(self.linger_seconds + 0.1, self.rebuild)
        self._deleted = {key: one for key, one in self._deleted.items() if key not in live and one[1] > now} | gone
        self._live = live
        return [*live.values(), *(plan for plan, _ in self._deleted.values())]

    def _with_former_pickers(self, plans: Sequence[Plan]) -> list[Plan]:
        """A guard that leaves its picker keeps that cluster, empty. Its removal would cut the answers that are open."""
        self._had_picker = {one.policy.name for one in plans if one.picker or one.policy.name in self._had_picker}
        return [
            replace(one, picker=one.picker or Picker()) if one.policy.name in self._had_picker else one for one in plans
        ]

    async def _until_answered(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MAX_ACK_SECONDS):
                while not self.xds.answered():
                    self._acked.clear()
                    await self._acked.wait()

    def _on_ack(self) -> None:
        self._acked.set()
        self.on_news()

    def _on_report(self, report: Report) -> None:
        if report.counting is not None:
            self._reports[report.node] = (report.policy_version, report.counting)
            self.on_news()
        self.on_traffic(report)
