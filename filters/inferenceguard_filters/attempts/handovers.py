"""Streams that the filter has admitted, on their way to this worker's proxy.

The proxy learns the replica from the handover, never from the request. All that the request carries is a random key,
which is good once.
"""

import asyncio
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from inferenceguard_filters.attempts.ledger import Ledger
from inferenceguard_filters.contract.errors import Fault

MAX_KEPT_BYTES = 256 << 20
"""A stream's request is kept until it ends. Past this, large ones go round the proxy."""
_SMALL_BYTES = 64 << 10


@dataclass(eq=False)
class Handover:
    ledger: Ledger
    size: int
    address: str
    """The proxy's."""
    key: str = field(default_factory=secrets.token_hex)
    # Envoy takes a request for a retry only from its filter. So the proxy leaves these for the filter to send.
    refusal: Fault | None = None
    """The error to send in place of the proxy's answer."""
    headers: Mapping[str, str] = field(default_factory=dict)


class Handovers:
    def __init__(self) -> None:
        self.wanted = asyncio.Event()
        """The proxy starts with the first stream that needs it, so other guards pay nothing for it."""
        self._listening = asyncio.Event()
        self._address = ""
        self._unclaimed: dict[str, Handover] = {}
        self.kept_bytes = 0

    def listening_at(self, address: str) -> None:
        self._address = address
        self._listening.set()

    async def offer(self, ledger: Ledger, size: int) -> Handover | None:
        """None if there is no room to keep the request."""
        self.wanted.set()
        await self._listening.wait()
        if size > _SMALL_BYTES and self.kept_bytes + size > MAX_KEPT_BYTES:
            return None
        handover = Handover(ledger, size, self._address)
        self._unclaimed[handover.key] = handover
        self.kept_bytes += size
        return handover

    def claim(self, key: str) -> Handover | None:
        """Whoever gets it must close its ledger, and call `release`."""
        return self._unclaimed.pop(key, None)

    def release(self, handover: Handover) -> None:
        self.kept_bytes -= handover.size
