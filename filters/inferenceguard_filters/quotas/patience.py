"""Tells a store that has stopped answering from a processor that is too busy to hear it.

A plain timeout would count our own queueing against the store, and a burst would then switch the quotas off.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

_LOOKS = 10
"""The wait is made of this many timers in a row. A late event loop gets at least that many turns to read a reply."""


class Patience:
    """Calls wait while the store answers any of them. All give up once it has been silent for `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._waiting: set[asyncio.Timeout] = set()
        self._silent_looks = 0
        self._timer: asyncio.TimerHandle | None = None

    @contextlib.asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        """Raises TimeoutError."""
        async with asyncio.timeout(None) as deadline:
            if not self._waiting:
                self._silent_looks = 0
            self._waiting.add(deadline)
            self._timer = self._timer or self._look_later()
            try:
                yield
                self._silent_looks = 0
            finally:
                self._waiting.discard(deadline)

    def _look_later(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(self._seconds / _LOOKS, self._look)

    def _look(self) -> None:
        self._silent_looks += 1
        while self._waiting and self._silent_looks > _LOOKS:
            self._waiting.pop().reschedule(0)
        self._timer = self._look_later() if self._waiting else None
