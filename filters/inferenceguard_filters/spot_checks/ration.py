"""Which answers are drawn, who scores them, and what one processor may spend on them for one guard."""

import math
import random
from collections.abc import Container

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


def scorers_for(policy: SpotCheckPolicy, replica: str, available: Container[str]) -> list[str]:
    """At most two, in the order in which to ask them.

    A lone peer could be the one that is wrong. Its word is enough only on a replica that is convicted already, which
    scores nothing itself, and whose conviction would lapse without checks.
    """
    kin = policy.kin_of(replica)
    able = [one for one in kin.scorers if one in available]
    peers = [one for one in able if one != replica]
    chosen = [*random.sample(peers, min(2, len(peers))), *(one for one in able if one == replica)][:2]
    return chosen if len(chosen) == 2 or replica in (*chosen, *kin.convicted) else []


class Ration:
    """A bucket that holds a minute's tokens. A check may overdraw it, so that a small one still admits long prompts."""

    def __init__(self) -> None:
        self.open = 0
        self._spent, self._spent_at, self._rests_until = 0.0, 0.0, -math.inf
        self._passed_over_until: dict[str, float] = {}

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
        """After a check that may have harmed its scorer, until the control plane has heard of it and decided."""
        self._rests_until = now + _REST_SECONDS

    def pass_over(self, scorer: str, now: float) -> None:
        """It was not working before it was asked to score, so the others may go on."""
        self._passed_over_until[scorer] = now + _REST_SECONDS

    def passed_over(self, now: float) -> Container[str]:
        self._passed_over_until = {one: until for one, until in self._passed_over_until.items() if until > now}
        return self._passed_over_until
