"""Tells a group that is hung from one that is busy. Neither answers a canary, but a busy one shows that it works.

A sign of work is a canary that passes, a token or a finished answer for any caller, a change in the engine's counters,
or the engine's own word. A group is *unresponsive* when it has long shown none, while a peer works.
"""

import math
from collections.abc import Iterable, Sequence

from inferenceguard_filters.contract.reports import Traffic
from inferenceguard_operator.health.canaries import Canary, Like
from inferenceguard_operator.health.quiet import Quiet
from inferenceguard_operator.health.records import Record
from inferenceguard_operator.health.results import PASSED, Result, Verdict
from inferenceguard_operator.health.trials import Trials

_ASK_SECONDS = 20
"""Callers who have had nothing for this long set off a canary, and no more often."""
_WITNESS_SECONDS = 30
_WITNESSES = 2
_WAIT_MEMORY_SECONDS = 6 * 3600


class Hangs:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._longest_waits: dict[int, float] = {}
        """The longest that a good answer showed nothing, in this period and in the one before."""

    def note_work(self, record: Record, now: float) -> None:
        record.worked_at, record.quiet = now, Quiet(since=now)

    def note_traffic(self, record: Record, traffic: Traffic, now: float) -> None:
        if traffic.worked:
            self.note_work(record, now)
        record.quiet.note_callers(traffic, now)
        period, waits = int(now // _WAIT_MEMORY_SECONDS), self._longest_waits
        longest = max(traffic.longest_wait_seconds, waits.get(period, 0))
        self._longest_waits = {period - 1: waits.get(period - 1, 0), period: longest}

    def note_counters(self, record: Record, counters: bytes, now: float) -> None:
        if record.quiet.counters_moved(counters, now):
            self.note_work(record, now)
            record.quiet.counters_moved(counters, now)

    def note_canary(self, record: Record, canary: Canary, result: Result, sent_at: float, now: float) -> None:
        """An engine can refuse a request without its model. A long one tells only if callers are waiting too."""
        if result == PASSED:
            self.note_work(record, now)
        elif not result.unanswered and result.verdict is not Verdict.REFUSED:
            record.quiet = Quiet(since=now)
        elif result.unanswered and (short := self._short_canaries()):
            quiet = record.quiet
            if canary in short or quiet.callers_since <= now - _ASK_SECONDS:
                quiet.since, quiet.unanswered = min(quiet.since, sent_at), short[0].name

    def is_unresponsive(self, record: Record, serving: Sequence[Record], now: float) -> bool:
        """Where it cannot yet tell, it makes due the canaries that would."""
        quiet, alone = record.quiet, len(serving) == 1
        if quiet.unanswered and quiet.is_too_long(now, max(self._longest_waits.values(), default=0), alone=alone):
            peers = [one for one in serving if one is not record and not one.history.conviction]
            if any(now - peer.worked_at <= _WITNESS_SECONDS for peer in peers) or (alone and record.history.has_passed):
                return True
            self._ask(quiet, sorted(peers, key=lambda peer: -peer.worked_at)[:_WITNESSES], now)
        elif quiet.callers_since <= now - _ASK_SECONDS or (quiet.unanswered and quiet.counters):
            self._ask(quiet, [record], now)
        return False

    def _ask(self, quiet: Quiet, records: Iterable[Record], now: float) -> None:
        if now - quiet.asked_again_at >= _ASK_SECONDS:
            quiet.asked_again_at = now
            for record in records:
                for canary in self._short_canaries()[:1]:
                    record.tracks[canary.key].due_at = -math.inf

    def _short_canaries(self) -> list[Canary]:
        slow = (Like.LONG, Like.UNSTREAMED)
        return [one for one in self._trials.canaries if self._trials.counts(one) and one.like not in slow]
