"""How long a group may show no sign of work.

Reading a long prompt can show none, so the time grows with the prompts that wait. For an engine without counters it
grows much more, and runs only while callers are waiting. Such an engine also shows nothing while it writes an answer
that is not streamed, so its silence is *explained* for as long as such an answer could take.
"""

import math
from dataclasses import dataclass

from inferenceguard_filters.attempts.traffic import SLOWEST_PREFILL_TOKENS_PER_SECOND
from inferenceguard_filters.contract.reports import Traffic

_PATIENCE_SECONDS = 90
_MAX_PATIENCE_SECONDS = 3600
_MIN_STILL_SECONDS = 40
_PREFILL_TOKENS_PER_SECOND = 1000
"""A GPU that reads a whole prompt in one step. An engine that takes many steps moves its counters at each."""


@dataclass(slots=True)
class Quiet:
    """What has happened to one group since its last sign of work."""

    since: float = math.inf
    """When that was, or else when it was first asked something."""
    unanswered: str | None = None
    """Once a canary has timed out or been turned away, the name of one that it must pass to be cleared."""
    callers_since: float = math.inf
    prompt_tokens: int = 0
    unseen_seconds: float = 0
    counters: bytes = b""
    """The engine's last reading of them. Empty if it has none."""
    still_since: float = math.inf
    still_until: float = -math.inf
    asked_again_at: float = -math.inf

    def note_callers(self, traffic: Traffic, now: float) -> None:
        if traffic.in_flight or (traffic.requests and not traffic.worked):
            self.since, self.callers_since = min(self.since, now), min(self.callers_since, now)
        self.prompt_tokens = max(self.prompt_tokens, traffic.longest_prompt_tokens)
        self.unseen_seconds = max(self.unseen_seconds, traffic.unseen_seconds)

    def counters_moved(self, counters: bytes, now: float) -> bool:
        before, self.counters = self.counters, counters
        self.still_since, self.still_until = self.still_since if before == counters else now, now
        return bool(before and counters) and before != counters

    @property
    def counters_stand_still(self) -> bool:
        return bool(self.counters) and self.still_until - self.still_since >= _MIN_STILL_SECONDS

    def is_too_long(self, now: float, longest_wait_seconds: float, *, alone: bool) -> bool:
        """`longest_wait_seconds` is how long good answers of this pool have lately shown nothing.

        A group that is alone has no peer to be compared with. Only its counters can tell against it, and later.
        """
        if self.counters_stand_still:
            patience = max(_PATIENCE_SECONDS * (1 + alone), self.prompt_tokens / _PREFILL_TOKENS_PER_SECOND)
            return now - self.since >= patience
        reading = self.prompt_tokens / SLOWEST_PREFILL_TOKENS_PER_SECOND
        patience = min(max(_PATIENCE_SECONDS, reading, 2 * longest_wait_seconds), _MAX_PATIENCE_SECONDS)
        return not (alone or self.counters) and now - self.callers_since >= patience

    def is_explained(self, now: float) -> bool:
        """A request that came just before the group stopped getting new ones still gets all of its time."""
        reading = self.prompt_tokens / SLOWEST_PREFILL_TOKENS_PER_SECOND
        patience = max(_PATIENCE_SECONDS, reading) + self.unseen_seconds
        return bool(self.unseen_seconds) and not self.counters and now - self.callers_since < patience

    def evidence(self, now: float) -> str:
        counters = ", and its own counters stood still" if self.counters else ""
        return f"For {now - self.since:.0f} s it answered no canary and sent no caller a token{counters}."
