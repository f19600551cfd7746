"""Who has lately sent requests, and where they went."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Hashable

from inferenceguard_operator.health.live.spread import Spread

_HALF_LIFE_SECONDS = 3600
_FEWEST_OF_OTHER_TENANTS = 5
_MAX_OWN_ROWS = 64
_SHARED_ROWS = 32
_IDLE_SECONDS = 3600


class Fading:
    """A count of what has happened lately."""

    def __init__(self, half_life_seconds: float = _HALF_LIFE_SECONDS) -> None:
        self._half_life_seconds, self._count, self._at = half_life_seconds, 0.0, 0.0

    def at(self, now: float) -> float:
        return self._count * math.pow(0.5, max(0, now - self._at) / self._half_life_seconds)

    def add(self, count: float, now: float) -> None:
        self._count, self._at = self.at(now) + count, now


class Once:
    """Affinity sends every turn of a conversation to one group. Conversations do fall evenly, so each counts once."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._seen: OrderedDict[int, None] = OrderedDict()

    def is_new(self, conversation: str, about: Hashable = None) -> bool:
        """A request that affinity did not place is a conversation of its own."""
        if not conversation:
            return True
        key = hash((conversation, about))
        is_new = self._seen.pop(key, True)
        self._seen[key] = None
        if len(self._seen) > self._size:
            self._seen.popitem(last=False)
        return bool(is_new)


class Tenants(Spread[int]):
    def __init__(self) -> None:
        super().__init__()
        self._seen_at: OrderedDict[int, float] = OrderedDict()
        """Of the tenants that have a row of their own, the idlest first."""
        self._sizes: defaultdict[int, Fading] = defaultdict(Fading)

    def row_of(self, bucket: int, now: float) -> int:
        """The tenant as which it is counted. Callers choose their keys, so beyond a number they share a few rows."""
        row = _SHARED_ROWS + bucket
        if row not in self._seen_at and len(self._seen_at) >= _MAX_OWN_ROWS:
            idlest, seen_at = next(iter(self._seen_at.items()))
            if now - seen_at < _IDLE_SECONDS:
                return bucket % _SHARED_ROWS
            for books in (self._seen_at, self._sizes, self._taken):
                books.pop(idlest, None)
        self._seen_at[row] = now
        self._seen_at.move_to_end(row)
        return row

    def is_active(self, tenant: int) -> bool:
        return tenant < _SHARED_ROWS or tenant in self._seen_at

    def _on_more(self, source: int, conversations: float, now: float) -> None:
        self._sizes[source].add(conversations, now)

    def is_one(self, now: float) -> bool:
        """Nobody could bear out the largest tenant. That is so behind a gateway that has one key for all."""
        sizes = sorted(size.at(now) for size in self._sizes.values())
        return sum(sizes[:-1]) < _FEWEST_OF_OTHER_TENANTS
