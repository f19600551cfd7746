"""A processor's dealings with the quota store. Only reserving makes a request wait, and never for long."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Coroutine, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.quotas import claims
from inferenceguard_filters.quotas.claims import Demand, Ticket
from inferenceguard_filters.quotas.store import LEASE_SECONDS, SETTLED_SECONDS, Store, StoreError
from inferenceguard_filters.quotas.timeout import QueueAwareTimeout
from inferenceguard_filters.telemetry.metrics import Telemetry

_log = logging.getLogger(__name__)
T = TypeVar("T")

_REST_SECONDS = 1.0
"""After a failure a namespace's requests skip the store for this long, so an outage delays few of them."""
_FIRST_CONTACT_SECONDS = 5.0
_RESEND_SECONDS = SETTLED_SECONDS / 2
"""A settlement is sent again only while the store would know it for a repeat."""
_RESEND_PAUSE_SECONDS = 0.1, 2.0
"""The first pause and the longest."""
_CLOSING_SECONDS = 5.0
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
        self._tasks: set[asyncio.Task[Any]] = set()
        self._failed_at: dict[str, float] = {}
        """By namespace, since one node of a cluster can fail alone."""
        self._timeout = QueueAwareTimeout(store.timeout_seconds)
        self._resend_until = math.inf

    async def reserve(self, policy: Policy, headers: Mapping[str, str], demand: Demand) -> Reservation:
        """Raises StoreError. Under Observe it always reserves, and the fault is what enforcing would have said."""
        wanted, fault = claims.claims_for(policy, headers, demand)
        if fault and policy.enforce:
            return Reservation(None, fault)
        mark = claims.BACKGROUND_MARK if demand.is_background else ""
        ticket = Ticket(mark + secrets.token_hex(8), wanted, demand.background_tokens)
        self._check_rested(ticket)
        try:
            balances = await self._guarded(ticket, self._store.reserve(ticket, force=not policy.enforce))
        except BaseException:  # We have stopped waiting, but the store may have made the reservation, or may yet.
            self._in_background(self._resend(ticket, 0))
            raise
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
        too_large = Ticket("look", tuple(replace(claim, tokens=claim.limit + 1) for claim in wanted))
        self._check_rested(too_large)
        balances = await self._guarded(too_large, self._store.reserve(too_large, force=False))
        return Reservation(None, *claims.verdict(wanted, balances))

    def settle(self, guard: str, ticket: Ticket, tokens: int | Awaitable[int]) -> asyncio.Task[None]:
        """The task ends after the first try, so a retry of the request can wait for it."""
        self._held.pop(ticket.id, None)
        return self._in_background(self._settle(guard, ticket, tokens))

    async def check_store(self) -> None:
        """A wrong address or password is logged at start-up, before a request meets it."""
        try:
            async with QueueAwareTimeout(_FIRST_CONTACT_SECONDS).waiting():
                await self._store.ping()
        except (StoreError, TimeoutError) as error:
            _log_failure("", error)

    async def keep_leases(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            by_namespace = defaultdict(list)
            for ticket in self._held.values():
                by_namespace[ticket.namespace].append(ticket)
            await asyncio.gather(*map(self._renew, by_namespace.values()))

    async def close(self) -> None:
        self._resend_until = time.monotonic() + _CLOSING_SECONDS
        while self._tasks:
            await asyncio.wait(self._tasks)
        await self._store.close()

    def _check_rested(self, ticket: Ticket) -> None:
        if time.monotonic() - self._failed_at.get(ticket.namespace, -math.inf) < _REST_SECONDS:
            raise StoreError("it failed a moment ago")

    async def _settle(self, guard: str, ticket: Ticket, tokens: int | Awaitable[int]) -> None:
        charge = tokens if isinstance(tokens, int) else await tokens
        if await self._send(ticket, charge):
            self._count(guard, ticket, charge, charged=True)
        else:
            resending = self._in_background(self._resend(ticket, charge))
            resending.add_done_callback(
                lambda task: self._count(guard, ticket, charge, charged=not task.cancelled() and task.result())
            )

    async def _resend(self, ticket: Ticket, charge: int) -> bool:
        (pause, longest_pause), until = _RESEND_PAUSE_SECONDS, time.monotonic() + _RESEND_SECONDS
        while not await self._send(ticket, charge):
            if time.monotonic() + pause > min(until, self._resend_until):
                return False
            await asyncio.sleep(pause)
            pause = min(2 * pause, longest_pause)
        return True

    async def _send(self, ticket: Ticket, charge: int) -> bool:
        try:
            await self._guarded(ticket, self._store.settle(ticket, charge))
        except StoreError:
            return False
        return True

    def _count(self, guard: str, ticket: Ticket, charge: int, *, charged: bool) -> None:
        if not charged:
            self._telemetry.unjudged.labels(guard, "quota", "not_charged").inc()
            return
        for claim in ticket.claims:
            self._telemetry.charged(guard, claim.quota, claim.team, charge, has_override=claim.has_override)

    async def _renew(self, tickets: list[Ticket]) -> None:
        with contextlib.suppress(StoreError):  # A lease outlasts a round that fails.
            for start in range(0, len(tickets), _RENEWALS_AT_ONCE):
                await self._guarded(tickets[0], self._store.renew(tickets[start : start + _RENEWALS_AT_ONCE]))

    async def _guarded(self, ticket: Ticket, call: Awaitable[T]) -> T:
        try:
            async with self._timeout.waiting():
                result = await call
        except (StoreError, TimeoutError) as error:
            if ticket.namespace not in self._failed_at:
                _log_failure(f" for the namespace {ticket.namespace}", error)
            self._failed_at[ticket.namespace] = time.monotonic()
            raise StoreError from error
        if self._failed_at.pop(ticket.namespace, 0):
            _log.info("The quota store is answering again for the namespace %s.", ticket.namespace)
        return result

    def _in_background(self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _log_failure(for_whom: str, error: Exception) -> None:
    _log.error(
        "The quota store is not answering%s. Check its address and password: %s", for_whom, str(error) or "timed out"
    )
