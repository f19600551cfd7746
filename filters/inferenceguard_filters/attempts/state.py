"""What the streams of one processor share."""

import asyncio
import functools
import re
from collections import deque

from inferenceguard_filters.attempts.crashes import Crashes
from inferenceguard_filters.attempts.departures import Departures
from inferenceguard_filters.attempts.liveness import Liveness
from inferenceguard_filters.attempts.load import Load
from inferenceguard_filters.attempts.request_queue import RequestQueue
from inferenceguard_filters.attempts.spot_checks import SpotChecks
from inferenceguard_filters.attempts.traffic import Meters
from inferenceguard_filters.budget.admission import Admitter
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.reports import Outcome
from inferenceguard_filters.quotas.accounts import Accounts
from inferenceguard_filters.quotas.store import Store
from inferenceguard_filters.telemetry.metrics import Telemetry

_MAX_UNSENT_OUTCOMES = 2000
_MAX_CACHED_ROUTES = 10_000
_GIVE_UP_EVERY_SECONDS = 0.25


class ProcessorState:
    def __init__(self, telemetry: Telemetry, store: Store) -> None:
        self.telemetry = telemetry
        self.news = asyncio.Event()
        """Set when there is something to report."""
        self.admitter = Admitter(self.news.set)
        self.accounts = Accounts(store, telemetry)
        self.crashes = Crashes(self.news.set)
        self.meters = Meters()
        self.liveness, self.load = Liveness(meters=self.meters), Load()
        self.request_queue = RequestQueue(lambda: self.load.backed_up)
        telemetry.load.set_function(lambda: self.load.level)
        self.departures = Departures()
        self.policy_for_route = functools.lru_cache(_MAX_CACHED_ROUTES)(self._find_route)
        self.policies: dict[str, Policy] = {}
        self.spot_checks = SpotChecks(telemetry, self.admitter, self.meters, self.load)
        self.version: str | None = None
        self.outcomes: deque[Outcome] = deque(maxlen=_MAX_UNSENT_OUTCOMES)
        self._giving_up: asyncio.Task[None] | None = None

    def apply(self, version: str, policies: list[Policy]) -> None:
        if self._giving_up:
            self._giving_up.cancel()
        hung = [policy for policy in policies if policy.health.hung or policy.workers.has_hung]
        self._giving_up = asyncio.create_task(self._give_up_on(hung)) if hung else None
        self.policies, self.version = {policy.name: policy for policy in policies}, version
        self.policy_for_route.cache_clear()
        self.admitter.prepare(policies)
        self.telemetry.keep_only(policies)
        self.spot_checks.follow(self.policies)
        self.news.set()

    def record(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self.news.set()

    @property
    def loaded(self) -> bool:
        states = (self.admitter.state(policy) for policy in self.policies.values())
        return self.version is not None and all(state.reason != "Loading" for state in states)

    async def _give_up_on(self, policies: list[Policy]) -> None:
        """It goes on, since a request may have been on its way to the replica when the news came."""
        while True:
            for policy in policies:
                for replica in policy.health.hung:
                    self.meters.give_up(policy.name, replica)
                self.meters.give_up_on_workers(policy)
            await asyncio.sleep(_GIVE_UP_EVERY_SECONDS)

    async def close(self) -> None:
        if self._giving_up:
            self._giving_up.cancel()
        await self.spot_checks.close()
        self.departures.close()
        await self.accounts.close()
        await self.admitter.close()

    def _find_route(self, route: str) -> Policy | None:
        policies = self.policies.values()
        return next((policy for policy in policies if any(re.fullmatch(one, route) for one in policy.routes)), None)
