"""Hands the model to the data plane in an order that breaks no request, and keeps what the data plane says back.

Policies and clusters go first, and routes only when those are acknowledged. A guard that is gone loses its routes
at once, and its cluster and policy a while later.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.reports import POLICY_TYPE_URL, Outcome, Report
from inferenceguard_operator.kube.model import Guarded
from inferenceguard_operator.kube.settings import Settings
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds import protos, shared, snapshot
from inferenceguard_operator.xds.server import XdsServer

_MAX_ACK_SECONDS = 5
"""One hung pod must not hold up the others for longer."""
_LINGER_SECONDS = 10


@dataclass(frozen=True)
class Delivery:
    """Where the data plane stands with the model that was last published."""

    connected: bool = False
    """At least one Envoy and one processor."""
    answered: bool = False
    policies_accepted: bool = False
    """By every processor, and there is one."""
    refusals: Sequence[str] = ()
    counting: Sequence[Mapping[str, CountingState]] = field(default_factory=tuple)
    """From each processor that has reported on these policies, by guard."""


class Publisher:
    def __init__(self, settings: Settings, on_news: Callable[[], None], rebuild: Callable[[], None]) -> None:
        self.xds = XdsServer(self._on_report, self._on_ack)
        self.on_outcomes: Callable[[Sequence[Outcome]], None] = lambda _: None
        self._settings, self._on_news, self._rebuild = settings, on_news, rebuild
        self._acked = asyncio.Event()
        self._published: object = None
        self._live: dict[str, Plan] = {}
        self._leaving: dict[str, tuple[Plan, float]] = {}
        self._reports: dict[str, tuple[str, Mapping[str, CountingState]]] = {}

    async def publish(self, model: Sequence[Guarded], remnants: Sequence[Plan] = ()) -> None:
        """`remnants` are of guards that are gone, whose requests another gateway may still send."""
        tenants = [guarded.tenant for guarded in model if guarded.tenant]
        live = (guarded.plan for guarded in model if guarded.plan)
        plans = self._with_leavers({plan.policy.name: plan for plan in (*live, *remnants)})
        if (plans, tenants) == self._published:
            return
        policies = snapshot.policy_snapshot([plan.policy for plan in plans])
        self.xds.publish(policies | snapshot.serialised(snapshot.backends(plans, self._settings.processors)))
        await asyncio.sleep(0.001)  # Lets those go out, so the data plane works on them while we build the rest.
        frontends = snapshot.serialised(shared.frontends(tenants, self._settings.gateway))
        await self._until_answered()
        self.xds.publish(frontends)
        await self._until_answered()
        self._published = (plans, tenants)

    def delivery(self) -> Delivery:
        processors = self.xds.subscribers(POLICY_TYPE_URL)
        self._reports = {node: report for node, report in self._reports.items() if node in processors}
        current = self.xds.snapshot[POLICY_TYPE_URL].version
        return Delivery(
            connected=bool(processors and self.xds.subscribers(protos.ROUTES)),
            answered=self.xds.answered(),
            policies_accepted=self.xds.accepted(POLICY_TYPE_URL),
            refusals=self.xds.refusals(),
            counting=[counting for _, (version, counting) in sorted(self._reports.items()) if version == current],
        )

    def _with_leavers(self, live: dict[str, Plan]) -> list[Plan]:
        now = time.monotonic()
        if gone := {key: (plan, now + _LINGER_SECONDS) for key, plan in self._live.items() if key not in live}:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS + 0.1, self._rebuild)
        self._leaving = {key: one for key, one in (self._leaving | gone).items() if key not in live and one[1] > now}
        self._live = live
        return [*live.values(), *(plan for plan, _ in self._leaving.values())]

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
        if report.outcomes:
            self.on_outcomes(report.outcomes)
