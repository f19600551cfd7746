"""Which of a quota's keys have series of their own. Callers choose their keys, so the number must be bounded."""

from collections import OrderedDict
from collections.abc import Callable

MAX_TEAMS = 100
OTHER = "(other)"
_IDLE_SECONDS = 3600


class Teams:
    """A team keeps its place while it is active, so a flood of new keys cannot break the series of the old ones."""

    def __init__(self, clock: Callable[[], float], drop_series: Callable[[str], None]) -> None:
        self._clock, self._drop_series = clock, drop_series
        self._seen_at: OrderedDict[str, float] = OrderedDict()

    def label(self, team: str) -> str:
        now = self._clock()
        if team not in self._seen_at and len(self._seen_at) >= MAX_TEAMS:
            idlest, seen_at = next(iter(self._seen_at.items()))
            if now - seen_at < _IDLE_SECONDS:
                return OTHER
            del self._seen_at[idlest]
            self._drop_series(idlest)
        self._seen_at[team] = now
        self._seen_at.move_to_end(team)
        return team
