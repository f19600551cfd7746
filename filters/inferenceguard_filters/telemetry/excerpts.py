"""Short quotations of bad answers, for guards that ask for them in their logs."""

from collections import deque
from collections.abc import Callable

from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.dialects.answer import Choice

EXCERPT_CHARS = 200
EXCERPTS_A_MINUTE = 6


class Excerpts:
    """One guard's allowance. A replica that fails every request must not copy all its answers into the log."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._taken_at: deque[float] = deque(maxlen=EXCERPTS_A_MINUTE)

    def take(self, fault: Fault, choice: Choice | None) -> str | None:
        """The start of the engine's error, or else the end of the output, which is where an answer goes wrong."""
        text = fault.engine_said[:EXCERPT_CHARS] or (choice.latest.tail(EXCERPT_CHARS) if choice else "")
        now = self._clock()
        if not text or (len(self._taken_at) == EXCERPTS_A_MINUTE and now - self._taken_at[0] < 60):
            return None
        self._taken_at.append(now)
        return text
