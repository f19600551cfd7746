"""Counters in this process, for when there is no store. They end with it."""

import heapq
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from inferenceguard_filters.quotas.claims import BACKGROUND_MARK, Balance, Claim, Ticket
from inferenceguard_filters.quotas.store import LEASE_SECONDS, SETTLED_SECONDS, TIMEOUT_SECONDS

MAX_COUNTERS = 100_000


@dataclass(slots=True)
class _Counter:
    limit: int = 1
    spent: int = 0
    reserved: int = 0
    background: int = 0
    resets_at: float = 0
    leases: OrderedDict[str, tuple[int, float]] = field(default_factory=OrderedDict)
    """Tokens and expiry by ticket, the soonest to lapse first."""

    def lease(self, ticket: str, tokens: int, now: float) -> None:
        self.end_lease(ticket)
        self.leases[ticket] = (tokens, now + LEASE_SECONDS)
        self._add(ticket, tokens)

    def end_lease(self, ticket: str) -> None:
        self._add(ticket, -self.leases.pop(ticket, (0, 0))[0])

    def _add(self, ticket: str, tokens: int) -> None:
        self.reserved += tokens
        self.background += tokens if ticket.startswith(BACKGROUND_MARK) else 0

    def balance(self, now: float) -> Balance:
        while self.leases and (oldest := next(iter(self.leases.items())))[1][1] <= now:
            self.end_lease(oldest[0])
        return Balance(self.spent, self.reserved, self.resets_at - now, self.background)


class MemoryStore:
    timeout_seconds = TIMEOUT_SECONDS

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._counters: dict[str, _Counter] = {}
        self._settled = OrderedDict[tuple[str, str], tuple[int, float]]()
        """The charge and when it is forgotten, by first counter and ticket, the oldest first."""

    async def ping(self) -> None:
        pass

    async def reserve(self, ticket: Ticket, *, force: bool) -> list[Balance]:
        counters, now = self._counters_of(ticket), self._clock()
        balances = [counter.balance(now) for counter in counters]
        if self._charged(ticket) is None and (force or all(map(Balance.fits, balances, ticket.claims))):
            for counter, claim in zip(counters, ticket.claims, strict=True):
                counter.lease(ticket.id, claim.tokens, now)
        return balances

    async def renew(self, tickets: Sequence[Ticket]) -> None:
        for ticket in tickets:
            for counter, claim in zip(self._counters_of(ticket), ticket.claims, strict=True):
                if ticket.id in counter.leases:
                    counter.lease(ticket.id, claim.tokens, self._clock())

    async def settle(self, ticket: Ticket, tokens: int) -> None:
        if self._charged(ticket) == tokens:
            return
        self._settled[ticket.claims[0].counter, ticket.id] = tokens, self._clock() + SETTLED_SECONDS
        for counter in self._counters_of(ticket):
            counter.end_lease(ticket.id)
            counter.spent += tokens

    async def close(self) -> None:
        pass

    def _charged(self, ticket: Ticket) -> int | None:
        while self._settled and next(iter(self._settled.values()))[1] <= self._clock():
            self._settled.popitem(last=False)
        return self._settled.get((ticket.claims[0].counter, ticket.id), (None, 0))[0]

    def _counters_of(self, ticket: Ticket) -> list[_Counter]:
        now = self._clock()
        if len(self._counters) >= MAX_COUNTERS:
            self._make_room(now)
        return [self._counter(claim, now) for claim in ticket.claims]

    def _counter(self, claim: Claim, now: float) -> _Counter:
        counter = self._counters.get(claim.counter) or self._counters.setdefault(claim.counter, _Counter())
        counter.limit = claim.limit
        if now >= counter.resets_at:
            counter.spent, counter.resets_at = 0, now + claim.per_seconds
        return counter

    def _make_room(self, now: float) -> None:
        """Forgets the tenth of the counters that have used the least of their quota, which forgives the least."""

        def used(key: str) -> tuple[bool, float]:
            counter = self._counters[key]
            return counter.reserved > 0, counter.spent / max(counter.limit, 1) if now < counter.resets_at else 0

        for key in heapq.nsmallest(MAX_COUNTERS // 10, self._counters, key=used):
            del self._counters[key]
