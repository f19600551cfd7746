"""Which answers are drawn, and what one processor may spend on them for one guard."""

import math

from inferenceguard_filters.contract.policy.health import SpotCheckPolicy

_MAX_OPEN = 2
"""Checks in flight. The second is kept for a suspect's answer."""
_REST_SECONDS = 30


def chance(policy: SpotCheckPolicy, replica: str) -> float:
    """Suspects get half of their revision's checks, and the total stays. Their peers' half is the comparison."""
    kin = policy.kin_of(replica)
    suspects = sum(one in policy.suspects for one in kin.replicas)
    if not 0 < 2 * suspects < len(kin.replicas):
        return policy.share
    alike = suspects if replica in policy.suspects else len(kin.replicas) - suspects
    return policy.share * len(kin.replicas) / (2 * alike)


class Ration:
    """A bucket that holds a minute's tokens. A check may overdraw it, so that a small one still admits long prompts."""

    def __init__(self) -> None:
        self.open = 0
        self._spent, self._spent_at, self._rests_until = 0.0, 0.0, -math.inf

    def has_tokens(self, policy: SpotCheckPolicy, now: float, *, for_suspect: bool) -> bool:
        """While there are suspects, half of the bucket is kept for them."""
        self._spent = max(0, self._spent - (now - self._spent_at) * policy.tokens_per_minute / 60)
        self._spent_at = now
        return self._spent < policy.tokens_per_minute / (2 if policy.suspects and not for_suspect else 1)

    def has_room(self, now: float, *, for_suspect: bool) -> bool:
        return now >= self._rests_until and self.open < _MAX_OPEN - (not for_suspect)

    def spend(self, tokens: int) -> None:
        self._spent += tokens

    def rest(self, now: float) -> None:
        """After a scorer has failed, until the control plane has heard of it and decided."""
        self._rests_until = now + _REST_SECONDS
