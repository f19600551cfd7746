"""Which of the requests that were open when replicas died is the one that kills them. It is pure.

Many requests are open when a replica dies, and all of them are retried. What marks the culprit is that it takes about
as long to kill the second replica as it took to kill the first. Requests that were sent together would all fit that,
so they are sent again some time apart.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from inferenceguard_filters.contract.reports import Fate

_SAME_CRASH_SECONDS = 5
DEAD_SECONDS = 30
"""A replica that was found dead is taken to be so for this long, unless it is found to be back."""
_NOISE_SECONDS = 0.5
_MAX_MISMATCH = 0.7
_CLEAR_LEAD = 0.1
_GAP_SECONDS, _GAP_SHARE = 0.25, 0.2
"""Of a suspect's age. Together they give the culprit about twice the lead that it needs."""

Crashes = Sequence[Fate]
"""One request's deaths, the oldest first."""


def crashes_of(fates: Iterable[Fate]) -> list[Fate]:
    """An answer clears a request of the deaths before it. Of copies that died together, the first to be sent counts."""
    crashes: list[Fate] = []
    for fate in sorted(fates, key=lambda fate: fate.at):
        if not fate.replica:
            crashes = []
        elif fate.died_after_seconds is not None:
            copies = [earlier for earlier in crashes if _is_same_crash(fate, earlier)]
            crashes = [earlier for earlier in crashes if earlier not in copies]
            crashes.append(max([*copies, fate], key=lambda copy: copy.died_after_seconds or 0))
    return crashes


def crashes_by_request(fates: Iterable[Fate]) -> dict[str, Crashes]:
    by_request = defaultdict[str, list[Fate]](list)
    for fate in fates:
        by_request[fate.request].append(fate)
    return {request: crashes_of(own) for request, own in by_request.items() if request}


def deaths_of(fates: Iterable[Fate], returns_until: float = math.inf) -> dict[str, float]:
    """When each replica last died, unless it has been found to be back since."""
    deaths: dict[str, float] = {}
    for fate in sorted(fates, key=lambda fate: fate.at):
        if fate.died_after_seconds is not None:
            deaths[fate.replica] = fate.at
        elif fate.is_return and fate.at <= returns_until:
            deaths.pop(fate.replica, None)
    return deaths


def trial_replica(crashes: Crashes, fates: Sequence[Fate], replicas: Iterable[str]) -> str | None:
    """The one replica for all copies of a suspect. It rests only on what all processors are told, so they agree.

    It is none that has died since shortly before the suspect's last crash, and none on which the suspect has failed.
    A return after that crash changes nothing, or it would part the copies.
    """
    last = crashes[-1]
    since = last.at - DEAD_SECONDS
    unfit = {replica for replica, at in deaths_of(fates, last.at).items() if at > since}
    unfit |= {fate.replica for fate in fates if fate.at > since and fate.request == last.request}
    fit = (replica for replica in replicas if replica not in unfit)
    return min(fit, key=lambda replica: _lot(last.request, replica), default=None)


def delay_seconds(own: Fate, last_crashes: Iterable[Fate], replica: str, others: Sequence[str]) -> float:
    """How long a suspect waits, so that if it kills `replica`, it does so at a time that fits no other suspect there.

    The youngest is the likeliest, so it goes first. `others` are the replicas to which a suspect may go instead.
    """
    ahead = (
        fate
        for fate in last_crashes
        if _is_same_crash(own, fate)
        and _turn(fate) < _turn(own)
        and all(_lot(fate.request, replica) <= _lot(fate.request, other) for other in others)
    )
    free_at = 0.0
    for age, _ in sorted(map(_turn, ahead)):
        free_at = max(free_at, age) + _GAP_SECONDS + _GAP_SHARE * age
    return max(0, free_at - (own.died_after_seconds or 0))


def is_culprit(request: str, suspects: Mapping[str, Crashes]) -> bool:
    """Where two requests explain two deaths equally well, neither is blamed until there is a third."""
    own = suspects.get(request, ())
    if len(own) < 2:
        return False
    others = [theirs for other, theirs in suspects.items() if other != request]
    if not any(_was_in(theirs, mine) for theirs in others for mine in own):
        return True  # Nothing else explains either death, and some crashes come at no fixed time.
    rivals = (theirs for theirs in others if all(_was_in(theirs, mine) for mine in own))
    lead = min(map(_mismatch, rivals), default=float("inf")) - _mismatch(own)
    return lead > -_CLEAR_LEAD if len(own) > 2 else lead > _CLEAR_LEAD and _mismatch(own) <= _MAX_MISMATCH


def _lot(request: str, replica: str) -> bytes:
    return hashlib.sha256(f"{request} {replica}".encode()).digest()


def _turn(crash: Fate) -> tuple[float, str]:
    return crash.died_after_seconds or 0, crash.request


def _was_in(crashes: Crashes, crash: Fate) -> bool:
    return any(_is_same_crash(crash, one) for one in crashes)


def _is_same_crash(one: Fate, other: Fate) -> bool:
    return one.replica == other.replica and abs(one.at - other.at) < _SAME_CRASH_SECONDS


def _mismatch(crashes: Crashes) -> float:
    """From 0, if its last two deaths came equally long after it was sent, to nearly 1."""
    sooner, later = sorted(crash.died_after_seconds or 0 for crash in crashes[-2:])
    return (later - sooner) / (later + _NOISE_SECONDS)
