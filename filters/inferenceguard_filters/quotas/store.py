"""Where counters live. Each operation is atomic across all the counters of a ticket.

A call that failed may have been applied, or may yet be. So its ticket is settled until the store confirms it.
"""

from collections.abc import Sequence
from typing import Protocol

from inferenceguard_filters.quotas.claims import Balance, Ticket

LEASE_SECONDS = 15.0
TIMEOUT_SECONDS = 0.5
SETTLED_SECONDS = 60.0
"""How long a store remembers that a ticket was settled."""


class StoreError(Exception):
    pass


class Store(Protocol):
    timeout_seconds: float
    """How long a request may wait for its reservation."""

    async def ping(self) -> None: ...

    async def reserve(self, ticket: Ticket, *, force: bool) -> list[Balance]:
        """Reserves every claim if all of them fit, or if forced. Returns the balances from before.

        It reserves nothing for a ticket that is settled already.
        """

    async def renew(self, tickets: Sequence[Ticket]) -> None:
        """Extends the leases that still stand."""

    async def settle(self, ticket: Ticket, tokens: int) -> None:
        """Ends the reservation, if it still stands, and charges the tokens either way. A repeat does nothing."""

    async def close(self) -> None: ...
