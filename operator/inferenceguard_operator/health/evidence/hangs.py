"""Tells a group that is hung from one that is busy. Neither answers a canary, but a busy one shows that it works.

A sign of work is a token or a finished answer for any caller or canary, a change in the engine's counters, or the
engine's own word. A group *owes* one from the moment that a caller or a canary waits, and only a sign or an answer
stops that clock. The longer it owes, the more is done:

     5 s   Its counters are read, and again every 5 s.
    10 s   It is asked a short canary, unless its counters have moved.
    15 s   It has *stalled*. If a peer works, it gets no new requests, and keeps those that it has.
    90 s   After its last sign of work, it is convicted as *unresponsive* if a peer works.

Reading a long prompt can show no sign, so the time to a conviction grows with the prompts that wait. An engine without
counters also shows nothing while it writes an answer that is not streamed, and is not convicted until that is overdue.
A server that has *frozen*, and answers no page at all, is judged as one whose counters stand still.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from inferenceguard_filters.attempts.traffic import SLOWEST_PREFILL_TOKENS_PER_SECOND
from inferenceguard_filters.contract.reports import Traffic
from inferenceguard_operator.health.canaries import Canary, Like
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.evidence.base import Evidence, Findings
from inferenceguard_operator.health.evidence.canaries import CanaryEvidence, Streaks
from inferenceguard_operator.health.machine import FellSilent, Guilty, Spoke, Stage
from inferenceguard_operator.health.ranks import OwnCounters
from inferenceguard_operator.health.results import PASSED, TOO_SLOW, CanaryRun, Verdict
from inferenceguard_operator.health.roster import Member, Roster

LOOK_SECONDS = 5
ASK_SECONDS = 10
ASK_AGAIN_SECONDS = 20
_STALL_SECONDS = 15
_STALL_PROOF_SECONDS = 4
"""For a stall, counters must have stood still this long, and a short canary must have waited as long."""
_HANG_STILL_SECONDS = 35
_HANG_UNANSWERED_SECONDS = 30
"""The same for a conviction. An idle group, which is asked every 60 s, is convicted 100 s after its last work."""
_CALLERS_GONE_SECONDS = 12
"""Over two of the processors' reports."""
_WITNESS_SECONDS = 30
_WITNESSES = 2
_WAIT_MEMORY_SECONDS = 6 * 3600
_PATIENCE_SECONDS = 90
_MAX_PATIENCE_SECONDS = 3600
_PREFILL_TOKENS_PER_SECOND = 1000
"""A GPU that reads a whole prompt in one step. An engine that takes many steps moves its counters at each."""


class _Debt(NamedTuple):
    """A canary that has had no token since then."""

    since: float
    is_short: bool
    is_open: bool = True


@dataclass(slots=True)
class Inactivity:
    """What has happened to one group since its last sign of work."""

    since: float = math.inf
    """When it last gave any answer. If it has given none, when it was first asked something."""
    worked_at: float = -math.inf
    is_known: bool = False
    """False until this operator has heard from it."""
    canaries: dict[str, _Debt] = field(default_factory=dict)
    """By key."""
    callers_since: float = math.inf
    callers_until: float = -math.inf
    prompt_tokens: int = 0
    unseen_seconds: float = 0
    counters: bytes = b""
    """The engine's last reading of them. Empty if it has none."""
    is_frozen: bool = False
    still_since: float = math.inf
    still_until: float = -math.inf
    looked_at: float = -math.inf
    asked_at: float = -math.inf
    asked_peers_at: float = -math.inf
    needs_short_canary: bool = False
    """A slow one is in the way, so the next is to be sent alongside it."""
    has_stalled: bool = False
    turns_us_away: bool = False
    """It has left the pool and takes no canary. Some engines' counters move only as an answer ends."""

    @property
    def is_suspect(self) -> bool:
        return self.asked_at > -math.inf or any(debt.is_short and not debt.is_open for debt in self.canaries.values())

    @property
    def owes_since(self) -> float:
        return min([self.callers_since, *(debt.since for debt in self.canaries.values())])

    @property
    def unanswered_since(self) -> float:
        return min((debt.since for debt in self.canaries.values() if debt.is_short), default=math.inf)

    @property
    def would_show_work(self) -> bool:
        """If it were working, its counters would move, or its server would at least answer."""
        return (bool(self.counters) and not self.turns_us_away) or self.is_frozen

    @property
    def still_seconds(self) -> float:
        return self.still_until - self.still_since if self.would_show_work else 0

    def afresh(self, at: float, *, worked: bool) -> "Inactivity":
        """Canaries that are still open are owed anew."""
        canaries = {key: one._replace(since=max(one.since, at)) for key, one in self.canaries.items() if one.is_open}
        return Inactivity(at, max(at, self.worked_at) if worked else self.worked_at, True, canaries)

    def note_callers(self, traffic: Traffic, now: float) -> None:
        if traffic.in_flight or (traffic.requests and not traffic.worked):
            began = max(now - traffic.quiet_seconds, self.since if self.is_known and self.since <= now else -math.inf)
            self.since, self.callers_since = min(self.since, began), min(self.callers_since, began)
            self.callers_until = now
        self.prompt_tokens = max(self.prompt_tokens, traffic.longest_prompt_tokens)
        self.unseen_seconds = max(self.unseen_seconds, traffic.unseen_seconds)

    def counters_moved(self, counters: bytes, now: float) -> bool:
        before, self.counters, self.is_frozen = self.counters, counters, False
        self.still_since, self.still_until = self.still_since if before == counters else now, now
        return bool(before and counters) and before != counters

    def note_frozen(self, asked_at: float, now: float) -> None:
        self.still_since = self.still_since if self.is_frozen else max(asked_at, self.worked_at)
        self.counters, self.is_frozen, self.still_until = b"", True, now

    def seems_idle(self, now: float) -> bool:
        """Without counters only callers can tell, since an engine's other callers may go round the guard."""
        return self.still_seconds >= _STALL_PROOF_SECONDS if self.would_show_work else self.callers_since <= now

    def is_stalled(self, now: float, *, can_ask: bool) -> bool:
        has_ignored_us = now - self.unanswered_since >= _STALL_PROOF_SECONDS if can_ask else self.would_show_work
        return now - self.owes_since >= _STALL_SECONDS and self.seems_idle(now) and has_ignored_us

    def is_too_long(self, now: float, longest_wait_seconds: float, *, alone: bool) -> bool:
        """`longest_wait_seconds` is how long good answers of this pool have lately shown nothing.

        A group that is alone has no peer to be compared with. Only its counters can tell against it, and later.
        """
        if now - self.unanswered_since < _HANG_UNANSWERED_SECONDS:
            return False
        reading, callers_waited = self.prompt_tokens / SLOWEST_PREFILL_TOKENS_PER_SECOND, now - self.callers_since
        if self.still_seconds >= _HANG_STILL_SECONDS:
            one_step = max(min(reading, _PATIENCE_SECONDS), self.prompt_tokens / _PREFILL_TOKENS_PER_SECOND)
            return now - self.since >= _PATIENCE_SECONDS * (1 + alone) and not 0 <= callers_waited < one_step
        patience = min(max(_PATIENCE_SECONDS, reading, 2 * longest_wait_seconds), _MAX_PATIENCE_SECONDS)
        return not (alone or self.would_show_work) and callers_waited >= patience

    def is_explained(self, now: float) -> bool:
        """A request that came just before the group stopped getting new ones still gets all of its time."""
        reading = self.prompt_tokens / SLOWEST_PREFILL_TOKENS_PER_SECOND
        patience = max(_PATIENCE_SECONDS, reading) + self.unseen_seconds
        return bool(self.unseen_seconds) and not self.would_show_work and now - self.callers_since < patience

    def evidence(self, now: float) -> str:
        counters = ", and its own counters stood still" if self.counters else ""
        sign = ", and its server answered nothing at all" if self.is_frozen else counters
        return f"For {now - self.since:.0f} s it answered no canary and sent no caller a token{sign}."


def is_silent(member: Member) -> bool:
    """A conviction does not end that, since the pool may have no room to quarantine the group."""
    if not member.conviction:
        return member.standing.stage is Stage.SILENT
    quiet = member.file(Inactivity)
    return quiet.has_stalled or (member.is_convicted_as(Reason.UNRESPONSIVE) and not quiet.is_known)


class HangEvidence(Evidence):
    def __init__(self, roster: Roster, canaries: CanaryEvidence) -> None:
        super().__init__(roster)
        self._canaries = canaries
        self._longest_waits: dict[int, float] = {}
        """The longest that a good answer showed nothing, in this period and in the one before."""

    @property
    def can_ask(self) -> bool:
        return bool(self.short_canaries())

    def note_work(self, member: Member, at: float) -> None:
        member.files[Inactivity] = member.file(Inactivity).afresh(at, worked=True)

    def note_sent(self, member: Member, canary: Canary, now: float) -> None:
        """Any canary starts the clock. Only a short one can convict."""
        quiet = member.file(Inactivity)
        since = quiet.canaries[canary.key].since if canary.key in quiet.canaries else now
        quiet.canaries[canary.key] = _Debt(since, canary in self.short_canaries())
        quiet.since = min(quiet.since, now)

    def note_excused(self, member: Member, canary: Canary) -> None:
        """From now on the canary may be waiting for another worker."""
        member.file(Inactivity).canaries.pop(canary.key, None)

    def note_counters(self, member: Member, counters: bytes, now: float) -> bool:
        """Returns whether they have moved."""
        if has_moved := member.file(Inactivity).counters_moved(counters, now):
            self.note_work(member, now)
            member.file(Inactivity).counters_moved(counters, now)
        return has_moved

    def note_unplaced(self, traffic: Traffic) -> None:
        """Another gateway names a request's replica only when the answer begins. Until then it may be on any group."""
        for quiet in (member.file(Inactivity) for member in self._roster.followed):
            quiet.unseen_seconds = max(quiet.unseen_seconds, traffic.unseen_seconds)

    def forget(self, member: Member) -> None:
        member.files[Inactivity] = Inactivity(worked_at=member.file(Inactivity).worked_at, is_known=True)

    def due_looks(self, now: float) -> Iterator[Member]:
        """The groups whose counters are to be read. The caller sets `looked_at`."""
        for member in self._roster.followed:
            quiet = member.file(Inactivity)
            if now - max(quiet.owes_since, quiet.looked_at) >= LOOK_SECONDS:
                yield member

    def take_canaries_alongside(self) -> Iterator[tuple[Member, Canary]]:
        for member in self._roster.serving:
            if (quiet := member.file(Inactivity)).needs_short_canary:
                quiet.needs_short_canary = False
                yield from ((member, canary) for canary in self.short_canaries()[:1])

    def ask_now(self, member: Member) -> None:
        """Sees to it that the group has a short canary to answer."""
        quiet = member.file(Inactivity)
        in_flight = [debt for debt in quiet.canaries.values() if debt.is_open]
        if in_flight and not any(debt.is_short for debt in in_flight):
            quiet.needs_short_canary = True
        else:
            for canary in self.short_canaries()[:1]:
                member.file(Streaks)[canary.key].due_at = -math.inf

    def on_traffic(self, member: Member, node: str, traffic: Traffic, now: float) -> Findings:
        # Another processor, or a canary, may have seen later work.
        vouches = not (member.group.shares_port and member.file(OwnCounters).exist)
        if traffic.worked and vouches and now - traffic.quiet_seconds >= member.file(Inactivity).worked_at:
            self.note_work(member, now - traffic.quiet_seconds)
        member.file(Inactivity).note_callers(traffic, now)
        period, waits = int(now // _WAIT_MEMORY_SECONDS), self._longest_waits
        longest = max(traffic.longest_wait_seconds, waits.get(period, 0))
        self._longest_waits = {period - 1: waits.get(period - 1, 0), period: longest}
        return ()

    def on_canary(self, member: Member, run: CanaryRun) -> Findings:
        """An engine can refuse a request without its model, so that is no answer. Nor is half of one, long ago."""
        canary, result, sent_at, now = run
        quiet = member.file(Inactivity)
        debt = quiet.canaries.pop(canary.key, None)
        since = debt.since if debt else max(sent_at, quiet.worked_at)
        if result.unanswered or (result == TOO_SLOW and now - since >= LOOK_SECONDS):
            if short := self.short_canaries():
                quiet.canaries[canary.key] = _Debt(since, canary in short, is_open=False)
                quiet.since = min(quiet.since, since)
        elif result.verdict is not Verdict.REFUSED:
            member.files[Inactivity] = quiet.afresh(now, worked=result == PASSED)
        return ()

    def on_tick(self, now: float) -> Findings:
        short = self.short_canaries()
        for member in self._roster.serving:
            quiet = member.file(Inactivity)
            if not short and quiet.callers_since <= quiet.callers_until < now - _CALLERS_GONE_SECONDS:
                quiet = member.files[Inactivity] = quiet.afresh(now, worked=False)  # Nothing else would stop the clock.
            for key in quiet.canaries.keys() - self._canaries.keys if quiet.canaries else ():
                del quiet.canaries[key]  # Its result will not be heard.
            if now - quiet.owes_since >= ASK_SECONDS:
                quiet.has_stalled = quiet.has_stalled or quiet.is_stalled(now, can_ask=bool(short))
                yield from () if member.conviction else self._judge(member, quiet, now)
            if member.standing.stage is Stage.SILENT and not quiet.has_stalled and (quiet.is_known or not short):
                yield member, Spoke()

    def is_hung(self, quiet: Inactivity, now: float, *, alone: bool) -> bool:
        is_too_long = quiet.is_too_long(now, max(self._longest_waits.values(), default=0), alone=alone)
        return is_too_long and not quiet.is_explained(now)

    def _judge(self, member: Member, quiet: Inactivity, now: float) -> Findings:
        """Where it cannot yet tell, it asks for the canaries that would."""
        if not quiet.seems_idle(now):
            return
        peers = [one for one in self._roster.serving if one is not member and not one.conviction]
        peers.sort(key=lambda peer: -peer.file(Inactivity).worked_at)
        peers_quiet_seconds = now - peers[0].file(Inactivity).worked_at if peers else math.inf
        # The ranks of a mixture of experts hang together, and are then no peers of one another.
        alone = len(self._roster.ranks_of) == 1 and all(one.file(Inactivity).has_stalled for one in peers)
        is_hung = self.is_hung(quiet, now, alone=alone)
        if is_hung and (peers_quiet_seconds <= _WITNESS_SECONDS or (alone and member.has_passed)):
            quiet.has_stalled = True
            name = next((canary.name for canary in self.short_canaries()), None)
            yield member, Guilty(Reason.UNRESPONSIVE, quiet.evidence(now), name)
            return
        is_serving = member.standing.stage is Stage.SERVING
        if is_serving and quiet.has_stalled and peers_quiet_seconds <= ASK_SECONDS:
            yield member, FellSilent()
        if now - quiet.asked_at >= ASK_AGAIN_SECONDS and now - quiet.owes_since >= ASK_SECONDS * (1 + alone):
            quiet.asked_at = now
            self.ask_now(member)
        needs_witness = (is_serving or is_hung) and peers_quiet_seconds > LOOK_SECONDS
        if needs_witness and now - quiet.asked_peers_at >= ASK_AGAIN_SECONDS:
            quiet.asked_peers_at = now
            for peer in peers[:_WITNESSES]:
                self.ask_now(peer)

    def short_canaries(self) -> list[Canary]:
        slow = (Like.LONG, Like.UNSTREAMED)
        return [one for one in self._canaries.in_use if self._canaries.counts(one) and one.like not in slow]
