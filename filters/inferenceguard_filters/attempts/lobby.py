"""Where requests wait for their turn, so that the processor holds a bounded number of bytes, shared fairly.

A request's size is known from its headers. Its body is read only once it has its turn, and stays in Envoy until then.
While the processor is backed up, a caller has one request inside at a time. The rest of its burst then costs little
to set aside, and other callers' requests that came after it are reached sooner.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

MAX_BYTES = 64 << 20
CALLER_BYTES = 4 << 20
"""A caller may always have one request inside, and more of them up to this size together."""
_MODEST_BYTES = 1 << 20
_MODEST_RESERVE_BYTES = 32 << 20
"""Further room that only modest requests may use, so that a long chat never waits behind images."""
_SHORT_BYTES = 128 << 10
_LEAST_BYTES = 32 << 10
"""A smaller request counts as this size, for the memory that any request takes."""
MAX_CALLER_WAITING_BYTES = 512 << 20


@dataclass(eq=False)
class Place:
    caller: Hashable
    size: int
    turn: asyncio.Event = field(default_factory=asyncio.Event)


class Lobby:
    def __init__(self, backed_up: Callable[[], bool]) -> None:
        self._backed_up = backed_up
        self._queues: dict[Hashable, deque[Place]] = {}
        """By caller. The one that has gone longest without a turn is first."""
        self._waiting, self._inside = Counter[Hashable](), Counter[Hashable]()
        self._total = 0

    @property
    def empty(self) -> bool:
        return not self._total

    def join(self, caller: Hashable, size: int) -> Place | None:
        """None if this caller has too much waiting already. A place must be given up with `leave`."""
        # Many users may share one key, so a caller's short requests do not queue behind its long ones.
        caller, size = (caller, size > _SHORT_BYTES), max(size, _LEAST_BYTES)
        if self._waiting[caller] + size > MAX_CALLER_WAITING_BYTES:
            return None
        self._queues.setdefault(caller, deque()).append(place := Place(caller, size))
        self._waiting[caller] += size
        self._serve(caller)
        return place

    def leave(self, place: Place) -> None:
        if place.turn.is_set():
            self._total -= place.size
            _lower(self._inside, place)
        else:
            self._unqueue(place)
        for caller in list(self._queues):
            if self._total >= MAX_BYTES + _MODEST_RESERVE_BYTES - _MODEST_BYTES:
                break
            self._serve(caller)

    def _serve(self, caller: Hashable) -> None:
        while (queue := self._queues.get(caller)) and self._fits(place := queue[0]):
            self._unqueue(place)
            if queue:
                self._queues[caller] = self._queues.pop(caller)
            self._total += place.size
            self._inside[caller] += place.size
            place.turn.set()

    def _fits(self, place: Place) -> bool:
        own = self._inside[place.caller]
        room = MAX_BYTES + (_MODEST_RESERVE_BYTES if place.size <= _MODEST_BYTES else 0)
        may_have_more = own + place.size <= CALLER_BYTES and not self._backed_up()
        return (not own or may_have_more) and self._total + place.size <= room

    def _unqueue(self, place: Place) -> None:
        _lower(self._waiting, place)
        self._queues[place.caller].remove(place)
        if not self._queues[place.caller]:
            del self._queues[place.caller]


def _lower(bytes_by_caller: Counter[Hashable], place: Place) -> None:
    bytes_by_caller[place.caller] -= place.size
    if not bytes_by_caller[place.caller]:
        del bytes_by_caller[place.caller]
