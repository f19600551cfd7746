"""Which of the requests that were open when replicas died is the one that kills them. It is pure.

Many requests are open when a replica dies, and all of them are retried. What marks the culprit is that it takes about
as long to kill the second replica as it took to kill the first.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from inferenceguard_filters.contract.reports import Fate

_SAME_CRASH_SECONDS = 5
DEAD_SECONDS = 30
"""A replica that was found dead is taken to be so for this long."""
_NOISE_SECONDS = 0.5
_MAX_MISMATCH = 0.7
_CLEAR_LEAD = 0.1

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


def trial_replica(crashes: Crashes, fates: Iterable[Fate], replicas: Iterable[str]) -> str | None:
    """The one replica for all copies of a suspect. It rests only on what all processors are told, so they agree.

    It is none that has died since shortly before the suspect's last crash, and none on which the suspect has failed.
    """
    last = crashes[-1]
    unfit = {
        fate.replica
        for fate in fates
        if fate.at > last.at - DEAD_SECONDS and (fate.died_after_seconds is not None or fate.request == last.request)
    }
    fit = (replica for replica in replicas if replica not in unfit)
    return min(fit, key=lambda replica: hashlib.sha256(f"{last.request} {replica}".encode()).digest(), default=None)


def is_culprit(request: str, crashes_by_request: Mapping[str, Crashes]) -> bool:
    """Where two requests explain two deaths equally well, neither is blamed until there is a third."""
    own = crashes_by_request.get(request, ())
    if len(own) < 2:
        return False
    rivals = (
        theirs
        for other, theirs in crashes_by_request.items()
        if other != request and all(any(_is_same_crash(mine, one) for one in theirs) for mine in own)
    )
    lead = min(map(_mismatch, rivals), default=float("inf")) - _mismatch(own)
    return lead > -_CLEAR_LEAD if len(own) > 2 else lead > _CLEAR_LEAD and _mismatch(own) <= _MAX_MISMATCH


def _is_same_crash(one: Fate, other: Fate) -> bool:
    return one.replica == other.replica and abs(one.at - other.at) < _SAME_CRASH_SECONDS


def _mismatch(crashes: Crashes) -> float:
    """From 0, if its last two deaths came equally long after it was sent, to nearly 1."""
    sooner, later = sorted(crash.died_after_seconds or 0 for crash in crashes[-2:])
    return (later - sooner) / (later + _NOISE_SECONDS)
