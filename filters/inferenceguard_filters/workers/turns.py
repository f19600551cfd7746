"""The order in which requests are read, and in which jobs get a process.

It is self-clocked fair queueing, between guards and then within each guard. Whoever joins a line is due when the
line's clock has moved on by the cost of their job. So a short job passes long ones, and a long one is passed by no
more work than its own cost from each of the others.
"""

import asyncio
import heapq
import itertools
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar


class Waiter(Protocol):
    @property
    def guard(self) -> Hashable: ...

    @property
    def cost(self) -> float: ...


T = TypeVar("T")
W = TypeVar("W", bound=Waiter)


class _Line(Generic[T]):
    def __init__(self) -> None:
        self._clock = 0.0
        self._due: list[tuple[float, int, T]] = []
        self._arrivals = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._due)

    def join(self, who: T, cost: float) -> None:
        heapq.heappush(self._due, (self._clock + cost, next(self._arrivals), who))

    def first(self) -> T:
        return self._due[0][2]

    def pop(self) -> T:
        self._clock, _, who = heapq.heappop(self._due)
        return who


class Turns(asyncio.Queue[W]):
    """It overrides what asyncio's own PriorityQueue does."""

    def first(self) -> W | None:
        """The one that `get` would give."""
        return self._queue[self._guards.first()].first() if self._queue else None

    def _init(self, maxsize: int) -> None:
        self._guards: _Line[Hashable] = _Line()
        self._queue: dict[Hashable, _Line[W]] = {}

    def _put(self, item: W) -> None:
        if item.guard not in self._queue:
            self._queue[item.guard] = _Line()
            self._guards.join(item.guard, item.cost)
        self._queue[item.guard].join(item, item.cost)

    def _get(self) -> W:
        guard = self._guards.pop()
        item = self._queue[guard].pop()
        if self._queue[guard]:
            self._guards.join(guard, item.cost)
        else:
            del self._queue[guard]
        return item
