"""Where counters live. Each operation is atomic across all the counters of a ticket."""

from collections.abc import Sequence
from typing import Protocol

from inferenceguard_filters.quotas.claims import Balance, Ticket

LEASE_SECONDS = 15.0
TIMEOUT_SECONDS = 0.5


class StoreError(Exception):
    pass


class Store(Protocol):
    timeout_seconds: float
    """How long a request may wait for its reservation."""

    async def ping(self) -> None: ...

    async def reserve(self, ticket: Ticket, *, force: bool) -> list[Balance]:
        """Reserves every claim if all of them fit, or if forced. Returns the balances from before."""

    async def renew(self, tickets: Sequence[Ticket]) -> None:
        """Extends the leases that still stand."""

    async def settle(self, ticket: Ticket, tokens: int) -> None:
        """Ends the reservation, if it still stands, and charges the tokens either way."""

    async def close(self) -> None: ...
