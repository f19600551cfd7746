"""How the latest conversations fell on the groups: those of each tenant, or those of each worker of the other role."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import Generic, TypeVar

from inferenceguard_operator.health.roster import Member

_REMEMBERED_CONVERSATIONS = 256
_PARTNER_IDLE_SECONDS = 3600

_Source = TypeVar("_Source", bound=Hashable)


class Spread(Generic[_Source]):
    def __init__(self) -> None:
        self._taken: dict[_Source, dict[Member, float]] = {}
        self._new: defaultdict[_Source, defaultdict[Member, float]] = defaultdict(lambda: defaultdict(float))

    def note(self, source: _Source, member: Member, conversations: float) -> None:
        """A negative number takes back those that were turned away."""
        self._new[source][member] += conversations

    def catch_up(self, now: float) -> None:
        """A report names one group after another, so they are all taken in together."""
        for source, new in self._new.items():
            size = max(0, sum(new.values()))
            self._on_more(source, size, now)
            kept = math.exp(-size / _REMEMBERED_CONVERSATIONS)
            taken = {member: count * kept for member, count in self._taken.get(source, {}).items()}
            taken |= {member: taken.get(member, 0) + count for member, count in new.items()}
            self._taken[source] = {member: count for member, count in taken.items() if count > 0.01}
        self._new.clear()

    def _on_more(self, source: _Source, conversations: float, now: float) -> None:
        """For a subclass that keeps more of each source."""

    def keep_only(self, members: Collection[Member]) -> None:
        for taken in self._taken.values():
            for member in taken.keys() - members:
                del taken[member]

    def taken_by(self, source: _Source, members: Collection[Member]) -> float:
        taken = self._taken.get(source, {})
        return sum(taken.get(member, 0) for member in members)


class Partners(Spread[str]):
    """By address: the prefill workers of a pool of decode workers, or the reverse."""

    def __init__(self) -> None:
        super().__init__()
        self._seen_at: dict[str, float] = {}

    def _on_more(self, source: str, conversations: float, now: float) -> None:
        is_new, self._seen_at[source] = source not in self._seen_at, now
        for gone in [one for one, at in self._seen_at.items() if now - at > _PARTNER_IDLE_SECONDS] if is_new else ():
            del self._seen_at[gone], self._taken[gone]


def share_of(taken: float, taken_by_all: float, even_share: float) -> float:
    """One side's share of a source's requests: an even one, unless it has had more than chance would give it.

    Too high a share only slows the test. The request that is being judged is left out.
    """
    own, total = max(0, taken - 1), taken_by_all - 1
    return max(even_share, (own - math.sqrt(own * max(0, 1 - own / total))) / total) if total > 0 else even_share
