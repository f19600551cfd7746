"""Counters in this process, for when there is no store. They end with it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from inferenceguard_filters.quotas.claims import Balance, Claim, Ticket
from inferenceguard_filters.quotas.store import LEASE_SECONDS, TIMEOUT_SECONDS, StoreError

MAX_COUNTERS = 100_000


@dataclass(slots=True)
class _Counter:
    spent: int = 0
    resets_at: float = 0
    leases: dict[str, tuple[int, float]] = field(default_factory=dict)
    """Tokens and expiry, by ticket."""

    def balance(self, now: float) -> Balance:
        self.leases = {ticket: lease for ticket, lease in self.leases.items() if lease[1] > now}
        return Balance(self.spent, sum(tokens for tokens, _ in self.leases.values()), self.resets_at - now)


class MemoryStore:
    timeout_seconds = TIMEOUT_SECONDS

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._counters: dict[str, _Counter] = {}
        self._swept_at = 0.0

    async def ping(self) -> None:
        pass

    async def reserve(self, ticket: Ticket, *, force: bool) -> list[Balance]:
        counters, now = [self._counter(claim) for claim in ticket.claims], self._clock()
        balances = [counter.balance(now) for counter in counters]
        if force or all(map(Balance.fits, balances, ticket.claims)):
            for counter, claim in zip(counters, ticket.claims, strict=True):
                counter.leases[ticket.id] = (claim.tokens, now + LEASE_SECONDS)
        return balances

    async def renew(self, tickets: Sequence[Ticket]) -> None:
        for ticket in tickets:
            for claim in ticket.claims:
                if ticket.id in (leases := self._counter(claim).leases):
                    leases[ticket.id] = (claim.tokens, self._clock() + LEASE_SECONDS)

    async def settle(self, ticket: Ticket, tokens: int) -> None:
        for counter in map(self._counter, ticket.claims):
            counter.leases.pop(ticket.id, None)
            counter.spent += tokens

    async def close(self) -> None:
        pass

    def _counter(self, claim: Claim) -> _Counter:
        now = self._clock()
        if claim.counter not in self._counters:
            self._make_room(now)
        counter = self._counters.setdefault(claim.counter, _Counter())
        if now >= counter.resets_at:
            counter.spent, counter.resets_at = 0, now + claim.per_seconds
        return counter

    def _make_room(self, now: float) -> None:
        if now - self._swept_at > 60:
            self._swept_at = now
            self._counters = {
                key: one for key, one in self._counters.items() if now < one.resets_at or one.balance(now).reserved
            }
        if len(self._counters) >= MAX_COUNTERS:
            raise StoreError(f"more than {MAX_COUNTERS} keys are in use")
