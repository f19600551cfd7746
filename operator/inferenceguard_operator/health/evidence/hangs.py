"""Tells a group that is hung from one that is busy. Neither answers a canary, but a busy one shows that it works.

A sign of work is a canary that passes, a token or a finished answer for any caller, a change in the engine's counters,
or the engine's own word. A group is *unresponsive* when it has long shown none, while a peer works.

Reading a long prompt can show no sign, so the time allowed grows with the prompts that wait. An engine without counters
also shows nothing while it writes an answer that is not streamed. It is only *silent* until that answer is overdue.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from inferenceguard_filters.attempts.traffic import SLOWEST_PREFILL_TOKENS_PER_SECOND
from inferenceguard_filters.contract.reports import Traffic
from inferenceguard_operator.health.canaries import Canary, Like
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.evidence.base import Evidence, Findings
from inferenceguard_operator.health.evidence.canaries import CanaryEvidence, Streaks
from inferenceguard_operator.health.machine import FellSilent, Guilty, Spoke, Stage
from inferenceguard_operator.health.results import PASSED, CanaryRun, Verdict
from inferenceguard_operator.health.roster import Member, Roster

_ASK_SECONDS = 20
"""Callers who have had nothing for this long set off a canary, and no more often."""
_WITNESS_SECONDS = 30
_WITNESSES = 2
_WAIT_MEMORY_SECONDS = 6 * 3600
_PATIENCE_SECONDS = 90
_MAX_PATIENCE_SECONDS = 3600
_MIN_STILL_SECONDS = 40
_PREFILL_TOKENS_PER_SECOND = 1000
"""A GPU that reads a whole prompt in one step. An engine that takes many steps moves its counters at each."""


@dataclass(slots=True)
class Inactivity:
    """What has happened to one group since its last sign of work."""

    since: float = math.inf
    """When it last gave any answer. If it has given none, when it was first asked something."""
    worked_at: float = -math.inf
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

    @property
    def is_suspect(self) -> bool:
        return bool(self.unanswered) or self.asked_again_at > -math.inf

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


class HangEvidence(Evidence):
    def __init__(self, roster: Roster, canaries: CanaryEvidence) -> None:
        super().__init__(roster)
        self._canaries = canaries
        self._longest_waits: dict[int, float] = {}
        """The longest that a good answer showed nothing, in this period and in the one before."""

    def note_work(self, member: Member, now: float) -> None:
        member.files[Inactivity] = Inactivity(since=now, worked_at=now)

    def note_counters(self, member: Member, counters: bytes, now: float) -> None:
        if member.file(Inactivity).counters_moved(counters, now):
            self.note_work(member, now)
            member.file(Inactivity).counters_moved(counters, now)

    def forget(self, member: Member, since: float = math.inf) -> None:
        member.files[Inactivity] = Inactivity(since=since, worked_at=member.file(Inactivity).worked_at)

    def on_traffic(self, member: Member, node: str, traffic: Traffic, now: float) -> Findings:
        if traffic.worked:
            self.note_work(member, now)
        member.file(Inactivity).note_callers(traffic, now)
        period, waits = int(now // _WAIT_MEMORY_SECONDS), self._longest_waits
        longest = max(traffic.longest_wait_seconds, waits.get(period, 0))
        self._longest_waits = {period - 1: waits.get(period - 1, 0), period: longest}
        return ()

    def on_canary(self, member: Member, run: CanaryRun) -> Findings:
        """An engine can refuse a request without its model. A long one tells only if callers are waiting too."""
        canary, result, sent_at, now = run
        if result == PASSED:
            self.note_work(member, now)
        elif not result.unanswered and result.verdict is not Verdict.REFUSED:
            self.forget(member, since=now)
        elif result.unanswered and (short := self._short_canaries()):
            quiet = member.file(Inactivity)
            if canary in short or quiet.callers_since <= now - _ASK_SECONDS:
                quiet.since, quiet.unanswered = min(quiet.since, sent_at), short[0].name
        return ()

    def on_tick(self, now: float) -> Findings:
        for member in (one for one in self._roster.serving if not one.conviction):
            quiet = member.file(Inactivity)
            if self._is_unresponsive(member, quiet, now):
                guilty = Guilty(Reason.UNRESPONSIVE, quiet.evidence(now), quiet.unanswered)
                yield member, FellSilent() if quiet.is_explained(now) else guilty
            elif member.standing.stage is Stage.SILENT and not quiet.unanswered:
                yield member, Spoke()

    def _is_unresponsive(self, member: Member, quiet: Inactivity, now: float) -> bool:
        """Where it cannot yet tell, it makes due the canaries that would."""
        alone = len(self._roster.serving) == 1
        if quiet.unanswered and quiet.is_too_long(now, max(self._longest_waits.values(), default=0), alone=alone):
            peers = [one for one in self._roster.serving if one is not member and not one.conviction]
            peers.sort(key=lambda peer: -peer.file(Inactivity).worked_at)
            if (peers and now - peers[0].file(Inactivity).worked_at <= _WITNESS_SECONDS) or (
                alone and member.has_passed
            ):
                return True
            self._ask(quiet, peers[:_WITNESSES], now)
        elif quiet.callers_since <= now - _ASK_SECONDS or (quiet.unanswered and quiet.counters):
            self._ask(quiet, [member], now)
        return False

    def _ask(self, quiet: Inactivity, members: Iterable[Member], now: float) -> None:
        if now - quiet.asked_again_at >= _ASK_SECONDS:
            quiet.asked_again_at = now
            for member in members:
                for canary in self._short_canaries()[:1]:
                    member.file(Streaks)[canary.key].due_at = -math.inf

    def _short_canaries(self) -> list[Canary]:
        slow = (Like.LONG, Like.UNSTREAMED)
        return [one for one in self._canaries.in_use if self._canaries.counts(one) and one.like not in slow]
