"""A timer that is cheap to put off, since every chunk does that."""

import asyncio
import math
from collections.abc import Callable

_SLACK_SECONDS = 0.002
"""The loop's clock counts whole milliseconds."""


class Deadline:
    def __init__(self, ring: Callable[[], None]) -> None:
        self.seconds = 0.0
        """As it was last set."""
        self._ring, self._loop = ring, asyncio.get_running_loop()
        self._due = self._wakes_at = 0.0
        self._handle: asyncio.TimerHandle | None = None

    def set(self, seconds: float) -> None:
        self.seconds, self._due = seconds, self._loop.time() + seconds
        if self._handle is None or self._due < self._wakes_at:
            self._arm()

    def restart(self) -> None:
        """If it is running, it waits its whole time again."""
        self._due = self._loop.time() + self.seconds

    def clear(self) -> None:
        """Cheaper than `cancel`, for a timer that may soon be set again."""
        self._due = math.inf

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()
        self._handle = None

    def _arm(self) -> None:
        self.cancel()
        self._wakes_at, self._handle = self._due, self._loop.call_at(self._due, self._wake)

    def _wake(self) -> None:
        self._handle = None
        if self._due <= self._loop.time() + _SLACK_SECONDS:
            self._ring()
        elif self._due < math.inf:
            self._arm()
