"""Keeps a risky kind of probe from harming a fleet. Logprobs, for one, have crashed engines that speculate.

On each revision, such a probe goes to one group first, and to the others only when that group has passed a canary
afterwards. If a group dies of it, or may have, the revision gets no more. Both findings are stored with the revision.

A caller's request may have killed the group instead. That shows when the request kills a second, and lifts the stop.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from inferenceguard_filters.contract.reports import FATE_SECONDS, Ending
from inferenceguard_operator.health.events import Event, Reason
from inferenceguard_operator.health.evidence.canaries import CanaryEvidence, Streaks
from inferenceguard_operator.health.evidence.hangs import Inactivity
from inferenceguard_operator.health.results import PASSED, UNREACHABLE, CanaryRun, Verdict
from inferenceguard_operator.health.roster import Member, Roster
from inferenceguard_operator.health.samples import Missing
from inferenceguard_operator.health.stored import FirstTry

_UNTRIED = FirstTry()
_SURVIVAL_SECONDS = 10
"""An engine may answer a request, and die of it a moment later."""
_INQUEST_SECONDS = 10
"""A stop takes effect at once, and is told of after this long, unless a caller's request turns out to be the cause."""


class _Watch(NamedTuple):
    """A group that has yet to show that it survived a probe."""

    revision: str
    addresses: Sequence[str]
    until: float = math.inf
    was_answered: bool = False


class _Failure(NamedTuple):
    title: str
    addresses: Sequence[str]
    noticed_at: float


@dataclass
class _Stop:
    was_safe: bool
    failures: list[_Failure] = field(default_factory=list)
    is_told: bool = False


class ProbeSafety:
    """For one `kind` of probe in one pool."""

    def __init__(self, kind: str, roster: Roster, canaries: CanaryEvidence) -> None:
        self.kind, self._roster, self._canaries = kind, roster, canaries
        self._watched: dict[str, _Watch] = {}
        self._stops: dict[str, _Stop] = {}
        """By revision, those that may yet be lifted."""
        self._now = 0.0

    def refusal(self, member: Member) -> Missing | None:
        """Why this group is not to get the probe at all."""
        first_try = self.first_try(member.group.revision)
        if not self._roster.enforce:
            return Missing.OBSERVING
        if first_try.is_stopped:
            return Missing.STOPPED
        if first_try.is_safe or not self._roster.speculates:
            return None
        has_peer = any(one is not member and not one.waits and self._is_sound(one) for one in self._roster.serving)
        return None if has_peer else Missing.LONE_SPECULATOR

    def take_turn(self, member: Member) -> bool:
        """Whether the group may get the probe now. If it is the first of its revision, it is chosen for the try."""
        uid, revision = member.group.uid, member.group.revision
        first_try = self.first_try(revision)
        if first_try.is_safe:
            return uid not in self._watched
        others = (watch for key, watch in self._watched.items() if key != uid)
        is_taken = any(not self.first_try(watch.revision).is_safe for watch in others)
        has_had_it = uid in self._watched and self._watched[uid].until < math.inf
        if is_taken or has_had_it or not self._is_sound(member):
            return False
        self._store(revision, FirstTry(group=uid))
        self._watched[uid] = _Watch(revision, member.group.addresses)
        return True

    def watches(self, member: Member) -> bool:
        """It has yet to show that it survived a probe."""
        return member.group.uid in self._watched

    def note_probe(self, member: Member, ending: Ending, now: float) -> None:
        uid, revision = member.group.uid, member.group.revision
        if ending is Ending.DROPPED:
            self._stop(revision, member.group.title, member.group.addresses)
        elif uid in self._watched or (ending is not Ending.ANSWERED and self._is_sound(member)):
            until = now + min(_SURVIVAL_SECONDS, self._roster.interval)
            self._watched[uid] = _Watch(revision, member.group.addresses, until, ending is not Ending.UNANSWERED)
            for streak in [streak for streak in member.file(Streaks).values() if streak.passes][:1]:
                streak.due_at = until

    def note_canary(self, member: Member, run: CanaryRun) -> None:
        if (watch := self._watched.get(member.group.uid)) is None:
            return
        canary, result, sent_at, _ = run
        if result == UNREACHABLE or (result.verdict is Verdict.BROKEN and self._canaries.expects(member, canary)):
            self._stop(watch.revision, member.group.title, watch.addresses)
        elif result == PASSED and sent_at >= watch.until:
            del self._watched[member.group.uid]
            if not self.first_try(watch.revision).is_safe:
                self._store(watch.revision, FirstTry(is_safe=watch.was_answered))

    def review(self) -> None:
        """Stops the probe where a watched group is gone, unready or hung. It takes over an earlier operator's try."""
        for name in self._roster.revisions.known:
            if uid := self.first_try(name).group:
                member = self._roster.members.get(uid)
                self._watched.setdefault(uid, _Watch(name, member.group.addresses if member else ()))
        for uid, watch in list(self._watched.items()):
            if (member := self._roster.members.get(uid)) is None:
                if uid not in self._roster.pod_uids:
                    self._stop(watch.revision, "A replica", watch.addresses)
            elif not member.group.addresses or member.is_convicted_as(Reason.UNRESPONSIVE):
                self._stop(watch.revision, member.group.title, watch.addresses)

    def on_tick(self, now: float) -> Iterator[Event]:
        self._now = now
        for revision, stop in list(self._stops.items()):
            title, _, noticed_at = stop.failures[0]
            if not self.first_try(revision).is_stopped or (stop.is_told and now > noticed_at + FATE_SECONDS):
                del self._stops[revision]
            elif all(self._roster.caller_crashes.explain(one.addresses, one.noticed_at) for one in stop.failures):
                self._store(revision, FirstTry(is_safe=stop.was_safe))
                yield Event(Reason.RECOVERED, f"{title} died of a caller's request, so the {self.kind} probe goes on.")
            elif not stop.is_told and now >= noticed_at + min(_INQUEST_SECONDS, self._roster.interval):
                stop.is_told = True
                message = f"{title} failed during or just after the {self.kind} probe, so its revision gets no more."
                yield Event(Reason.PROBE_STOPPED, message)

    def call_off(self) -> None:
        """The probe is no longer sent, so what happens to a group from now on is not its doing."""
        for watch in self._watched.values():
            if self.first_try(watch.revision).group:
                self._store(watch.revision, _UNTRIED)
        self._watched.clear()
        self._stops.clear()

    def _stop(self, revision: str, title: str, addresses: Sequence[str]) -> None:
        self._watched = {uid: watch for uid, watch in self._watched.items() if watch.revision != revision}
        if revision in self._roster.revisions.known and not self.first_try(revision).is_stopped:
            self._stops[revision] = _Stop(self.first_try(revision).is_safe)
            self._store(revision, FirstTry(is_stopped=True))
        if revision in self._stops:
            self._stops[revision].failures.append(_Failure(title, addresses, self._now))

    def _is_sound(self, member: Member) -> bool:
        works = member.reachable and any(streak.passes for streak in member.file(Streaks).values())
        return works and not member.file(Inactivity).is_suspect and not self._canaries.failing(member)

    def first_try(self, revision: str) -> FirstTry:
        known = self._roster.revisions.known.get(revision)
        return ((known and known.probes) or {}).get(self.kind, _UNTRIED)

    def _store(self, revision: str, first_try: FirstTry) -> None:
        known = self._roster.revisions.known[revision]
        known.probes = {**(known.probes or {}), self.kind: first_try}
