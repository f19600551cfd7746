"""A processor's dealings with the quota store. Only reserving makes a request wait, and never for long."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Awaitable, Coroutine, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.quotas import claims
from inferenceguard_filters.quotas.claims import Balance, Demand, Ticket
from inferenceguard_filters.quotas.patience import Patience
from inferenceguard_filters.quotas.store import LEASE_SECONDS, Store, StoreError
from inferenceguard_filters.telemetry.metrics import Telemetry

_log = logging.getLogger(__name__)
T = TypeVar("T")

_REST_SECONDS = 1.0
"""After a failure the store is left alone for this long, so an outage delays few requests."""
_BACKGROUND_TIMEOUT_SECONDS = 5.0
_RENEWALS_AT_ONCE = 200


@dataclass(frozen=True, slots=True)
class Reservation:
    ticket: Ticket | None
    fault: Fault | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


class Accounts:
    def __init__(self, store: Store, telemetry: Telemetry) -> None:
        self._store, self._telemetry = store, telemetry
        self._held: dict[str, Ticket] = {}
        """By id. Their leases are kept alive until they are settled."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._failed_at: float | None = None
        self._for_requests = Patience(store.timeout_seconds)
        self._for_background = Patience(_BACKGROUND_TIMEOUT_SECONDS)

    async def reserve(self, policy: Policy, headers: Mapping[str, str], demand: Demand) -> Reservation:
        """Raises StoreError. Under Observe it always reserves, and the fault is what enforcing would have said."""
        wanted, fault = claims.claims_for(policy, headers, demand)
        if fault and policy.enforce:
            return Reservation(None, fault)
        ticket = Ticket(secrets.token_hex(8), wanted, demand.background_tokens)
        balances = await self._balances(ticket, force=not policy.enforce)
        shortage, rate_headers = claims.verdict(wanted, balances)
        if shortage and policy.enforce:
            return Reservation(None, shortage, rate_headers)
        self._held[ticket.id] = ticket
        return Reservation(ticket, fault or shortage, rate_headers)

    async def look(self, policy: Policy, headers: Mapping[str, str], demand: Demand) -> Reservation:
        """The refusal that `reserve` would give, if any. It reserves nothing. Raises StoreError."""
        wanted, fault = claims.claims_for(policy, headers, demand)
        if fault:
            return Reservation(None, fault)
        too_large = tuple(replace(claim, tokens=claim.limit + 1) for claim in wanted)
        return Reservation(None, *claims.verdict(wanted, await self._balances(Ticket("look", too_large), force=False)))

    def settle(self, guard: str, ticket: Ticket, tokens: int | Awaitable[int]) -> asyncio.Task[None]:
        del self._held[ticket.id]
        return self._in_background(self._settle(guard, ticket, tokens))

    async def check_store(self) -> None:
        """A wrong address or password is logged at start-up, before a request meets it."""
        with contextlib.suppress(StoreError):
            await self._guarded(self._store.ping(), self._for_background)

    async def keep_leases(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            tickets = list(self._held.values())
            for start in range(0, len(tickets), _RENEWALS_AT_ONCE):
                await self._renew(tickets[start : start + _RENEWALS_AT_ONCE])

    async def close(self) -> None:
        await asyncio.gather(*self._tasks)
        await self._store.close()

    async def _balances(self, ticket: Ticket, *, force: bool) -> list[Balance]:
        if self._failed_at is not None and time.monotonic() - self._failed_at < _REST_SECONDS:
            raise StoreError("it failed a moment ago")
        return await self._guarded(self._store.reserve(ticket, force=force), self._for_requests)

    async def _settle(self, guard: str, ticket: Ticket, tokens: int | Awaitable[int]) -> None:
        charge = tokens if isinstance(tokens, int) else await tokens
        try:
            await self._guarded(self._store.settle(ticket, charge), self._for_background)
        except StoreError:
            self._telemetry.unjudged.labels(guard, "quota", "not_charged").inc()
        else:
            for claim in ticket.claims:
                self._telemetry.charged(guard, claim.quota, claim.team, charge, has_override=claim.has_override)

    async def _renew(self, tickets: list[Ticket]) -> None:
        with contextlib.suppress(StoreError):
            await self._guarded(self._store.renew(tickets), self._for_background)

    async def _guarded(self, call: Awaitable[T], patience: Patience) -> T:
        try:
            async with patience.waiting():
                result = await call
        except (StoreError, TimeoutError) as error:
            if self._failed_at is None:
                _log.error(
                    "The quota store is not answering. Check its address and password: %s", str(error) or "timed out"
                )
            self._failed_at = time.monotonic()
            raise StoreError from error
        if self._failed_at is not None:
            _log.info("The quota store is answering again.")
            self._failed_at = None
        return result

    def _in_background(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
