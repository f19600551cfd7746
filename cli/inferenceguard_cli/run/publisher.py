"""The operator's publisher, for one Envoy and its processors on this machine."""

import asyncio
import itertools
from collections.abc import Sequence

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.programs.children import Child
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.controller.publisher import Publisher
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.xds import routes, snapshot
from inferenceguard_operator.xds.clusters import cluster_name
from inferenceguard_operator.xds.error_body import error_body
from inferenceguard_operator.xds.listeners import PUBLIC
from inferenceguard_operator.xds.protos import LISTENER, ROUTES, set_header
from inferenceguard_operator.xds.shared import Tenant

_POLL_SECONDS = 0.02
_NO_LISTENERS = snapshot.Resources.of({})


class LocalPublisher(Publisher):
    linger_seconds = 0
    """There is no other Envoy that might still have the old routes."""

    def __init__(self, settings: Settings, processors: Sequence[Child]) -> None:
        super().__init__(settings)
        self.listeners, self.may_listen = _NO_LISTENERS, False
        self.starting = processors
        """Until `run` is up, the death of one of these ends it."""
        self._policies: list[Policy] = []
        self._trials: dict[str, Policy] = {}
        self._numbers = itertools.count(1)

    def allow_listening(self, allowed: bool) -> None:
        self.may_listen = allowed
        self.xds.publish({LISTENER: self.listeners if allowed else _NO_LISTENERS})

    async def try_out(self, policies: Sequence[Policy]) -> list[str | None]:
        """Loads their tokenizers beside the live ones, which keep serving. Says of each why it failed, if it did."""
        trials = {f"{policy.name}/trial-{next(self._numbers)}": policy for policy in policies}
        self._trials |= {name: policy.model_copy(update={"name": name}) for name, policy in trials.items()}
        self._send_policies()
        try:
            return [await self._problem_of(name) for name in trials]
        finally:  # They stay loaded until the next model is published, which may well want them.
            self._trials = {name: policy for name, policy in self._trials.items() if name not in trials}
            self._published = None
            self.rebuild()

    async def until_accepted(self) -> None:
        while not self.xds.acknowledged():
            self.raise_any_refusal()
            await self.pause()

    def raise_any_refusal(self) -> None:
        """Only once everyone has answered, since until then a refusal may be of an earlier configuration."""
        if self.xds.answered() and (refusals := self.xds.refusals()):
            raise UserError(f"Envoy refused its configuration: {refusals[0]}")

    def refuse_requests(self) -> None:
        """Requests that have begun keep the routes that they began with."""
        body = error_body(Code.GUARD_UNAVAILABLE, 503, "The gateway is shutting down. Try again.")
        route = routes.direct({"prefix": "/"}, 503, body)
        route["response_headers_to_add"].append(set_header(wire.ERROR, Code.GUARD_UNAVAILABLE))
        table = routes.route_config(PUBLIC, [routes.virtual_host("draining", (), [route])])
        self.xds.publish(snapshot.serialised({ROUTES: [table]}))

    async def pause(self) -> None:
        """Between two looks at the data plane."""
        for child in self.starting:
            if child.ending:
                raise UserError(f"The processor stopped with {child.ending} as it started.")
        await asyncio.sleep(_POLL_SECONDS)

    async def _problem_of(self, trial: str) -> str | None:
        while True:
            for state in (states[trial] for states in self.delivery().counting if trial in states):
                if state.reason != "Loading":
                    return state.message if state.reason == "TokenizerFailed" else None
            await self.pause()

    def _send_policies(self) -> None:
        self.xds.publish(snapshot.policy_snapshot([*self._policies, *self._trials.values()]))

    def _send_backends(self, plans: Sequence[Plan]) -> None:
        super()._send_backends(plans)
        self._policies = [plan.policy for plan in plans]
        if self._trials:
            self._send_policies()

    def _frontends(self, tenants: Sequence[Tenant]) -> snapshot.Config:
        """No guard has a port of its own."""
        own = {cluster_name(tenant.plan.policy.name) for tenant in tenants}
        config = super()._frontends(tenants)
        return {kind: [one for one in resources if one["name"] not in own] for kind, resources in config.items()}

    def _send_frontends(self, frontends: snapshot.Snapshot) -> None:
        self.listeners = frontends.pop(LISTENER)
        super()._send_frontends(frontends)
        self.allow_listening(self.may_listen)
