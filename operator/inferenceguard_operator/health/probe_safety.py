"""Keeps a risky kind of probe from harming a fleet. Logprobs, for one, have crashed engines that speculate.

On each revision, such a probe goes to one group first, and to the others only when that group has passed a canary
afterwards. If a group dies of it, or may have, the revision gets no more. Both findings are stored with the revision.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from inferenceguard_operator.health.canaries import Canary
from inferenceguard_operator.health.records import Event, FirstTry, Reason, Record
from inferenceguard_operator.health.results import PASSED, UNREACHABLE, Result, Verdict
from inferenceguard_operator.health.samples import Missing
from inferenceguard_operator.health.trials import Trials

_SURVIVAL_SECONDS = 10
"""An engine may answer a request, and die of it a moment later."""


class Ending(Enum):
    ANSWERED = auto()
    REFUSED = auto()
    """A dying engine may answer with a 500 too."""
    UNANSWERED = auto()
    DROPPED = auto()


class _Watch(NamedTuple):
    """A group that has yet to show that it survived a probe."""

    revision: str
    until: float = math.inf
    was_answered: bool = False


class ProbeSafety:
    """For one `kind` of probe in one pool."""

    def __init__(self, kind: str, trials: Trials) -> None:
        self._kind, self._trials = kind, trials
        self._watched: dict[str, _Watch] = {}
        self.enforce, self.speculates = True, False

    def refusal(self, record: Record, serving: Sequence[Record]) -> Missing | None:
        """Why this group is not to get the probe at all."""
        first_try = self._first_try(record.group.revision)
        if not self.enforce:
            return Missing.OBSERVING
        if first_try.is_stopped:
            return Missing.STOPPED
        if first_try.is_safe or not self.speculates:
            return None
        has_peer = any(one is not record and not one.waits and self._is_sound(one) for one in serving)
        return None if has_peer else Missing.LONE_SPECULATOR

    def take_turn(self, record: Record) -> bool:
        """Whether the group may get the probe now. If it is the first of its revision, it is chosen for the try."""
        uid, revision = record.group.uid, record.group.revision
        first_try = self._first_try(revision)
        if first_try.is_safe:
            return uid not in self._watched
        others = (watch for key, watch in self._watched.items() if key != uid)
        is_taken = any(not self._first_try(watch.revision).is_safe for watch in others)
        has_had_it = uid in self._watched and self._watched[uid].until < math.inf
        if is_taken or has_had_it or not self._is_sound(record):
            return False
        self._store(revision, FirstTry(group=uid))
        self._watched[uid] = _Watch(revision)
        return True

    def note_probe(self, record: Record, ending: Ending, now: float) -> Iterator[Event]:
        uid, revision = record.group.uid, record.group.revision
        if ending is Ending.DROPPED:
            yield from self._stop(revision, record.group.title)
        elif uid in self._watched or (ending is not Ending.ANSWERED and self._is_sound(record)):
            until = now + min(_SURVIVAL_SECONDS, self._trials.interval)
            self._watched[uid] = _Watch(revision, until, ending is not Ending.UNANSWERED)
            for track in [track for track in record.tracks.values() if track.passes][:1]:
                track.due_at = until

    def note_canary(self, record: Record, canary: Canary, result: Result, sent_at: float) -> Iterator[Event]:
        if (watch := self._watched.get(record.group.uid)) is None:
            return
        if result == UNREACHABLE or (result.verdict is Verdict.BROKEN and self._trials.expects(record, canary)):
            yield from self._stop(watch.revision, record.group.title)
        elif result == PASSED and sent_at >= watch.until:
            del self._watched[record.group.uid]
            if not self._first_try(watch.revision).is_safe:
                self._store(watch.revision, FirstTry(is_safe=watch.was_answered))

    def review(self, records: Mapping[str, Record]) -> Iterator[Event]:
        """Stops the probe where a watched group is gone, unready or hung. It takes over an earlier operator's try."""
        for name in self._trials.revisions.known:
            if uid := self._first_try(name).group:
                self._watched.setdefault(uid, _Watch(name))
        for uid, watch in list(self._watched.items()):
            record = records.get(uid)
            if record is None or not record.group.addresses or record.is_unresponsive:
                yield from self._stop(watch.revision, record.group.title if record else "A replica")

    def call_off(self) -> None:
        """The probe is no longer sent, so what happens to a group from now on is not its doing."""
        for watch in self._watched.values():
            if self._first_try(watch.revision).group:
                self._store(watch.revision, _UNTRIED)
        self._watched.clear()

    def _stop(self, revision: str, title: str) -> Iterator[Event]:
        self._watched = {uid: watch for uid, watch in self._watched.items() if watch.revision != revision}
        if revision in self._trials.revisions.known and not self._first_try(revision).is_stopped:
            self._store(revision, FirstTry(is_stopped=True))
            message = f"{title} failed during or just after the {self._kind} probe, so its revision gets no more."
            yield Event(Reason.PROBE_STOPPED, message)

    def _is_sound(self, record: Record) -> bool:
        has_passed = any(track.passes for track in record.tracks.values())
        may_be_hung = record.quiet.unanswered or record.quiet.asked_again_at > -math.inf
        return has_passed and record.reachable and not may_be_hung and not self._trials.failing(record)

    def _first_try(self, revision: str) -> FirstTry:
        known = self._trials.revisions.known.get(revision)
        return ((known and known.probes) or {}).get(self._kind, _UNTRIED)

    def _store(self, revision: str, first_try: FirstTry) -> None:
        known = self._trials.revisions.known[revision]
        known.probes = {**(known.probes or {}), self._kind: first_try}


_UNTRIED = FirstTry()
