"""Tells a call that the store will not answer from one that is in a queue, or whose reply we are too busy to hear.

A plain timeout would count our own queueing against the store, and a burst would then switch the quotas off.
"""

import asyncio
import contextlib
import itertools
import math
from collections.abc import AsyncIterator
from dataclasses import dataclass

_LOOKS = 40
"""The wait is made of this many timers in a row. A late event loop gets that many turns to connect and read a reply."""


@dataclass(slots=True)
class _Call:
    deadline: asyncio.Timeout
    silent_looks: int = 0


class QueueAwareTimeout:
    """A call waits while calls that began before it are being answered, and for `seconds` more.

    An answer to a later call does not count: it may come from another node, or over another connection.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._numbers = itertools.count()
        self._waiting: dict[int, _Call] = {}
        self._earliest_answered = math.inf
        """The lowest number among the calls that were answered since the last look."""
        self._timer: asyncio.TimerHandle | None = None

    @contextlib.asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        """Raises TimeoutError."""
        async with asyncio.timeout(None) as deadline:
            self._waiting[number := next(self._numbers)] = _Call(deadline)
            self._timer = self._timer or self._look_later()
            try:
                yield
                self._earliest_answered = min(self._earliest_answered, number)
            finally:
                self._waiting.pop(number, None)

    def _look_later(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(self._seconds / _LOOKS, self._look)

    def _look(self) -> None:
        for number, call in list(self._waiting.items()):
            call.silent_looks = 0 if self._earliest_answered < number else call.silent_looks + 1
            if call.silent_looks > _LOOKS:
                self._waiting.pop(number).deadline.reschedule(0)
        self._earliest_answered = math.inf
        self._timer = self._look_later() if self._waiting else None
