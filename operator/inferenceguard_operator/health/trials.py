"""Conviction by canary, and when each canary is next due.

A group is convicted when it keeps failing a canary that a peer passed *in the meantime*. An older pass proves nothing:
the whole deployment may have broken since. A canary that every group fails convicts nobody. A built-in one that this
model has never passed counts for nothing, and one that fails now and then needs a longer run of failures.

A group can also be its own control. If it answers a question, and makes no sense of the same question with one thing
changed, then the failure counts although no replica has ever passed that canary.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from inferenceguard_operator.health.canaries import Canary, Like
from inferenceguard_operator.health.records import Record, Track
from inferenceguard_operator.health.results import SENSELESS, Result, Verdict
from inferenceguard_operator.health.revisions import Revisions
from inferenceguard_operator.spec.base import seconds
from inferenceguard_operator.spec.health import Health
from inferenceguard_operator.workloads.groups import Group

_QUICK_SECONDS = 0.5
_WAITING_SECONDS = 2
_WITNESSES = 2
_CHANCE = 1e-10
"""How unlikely a run of failures must be, at the rate at which the canary fails by chance."""
_MAX_RUN = 32
_EXTRA_QUICK_TRIES = 8
_REMEMBERED_PASSES = 20_000
_MAX_PASSED = 64
_REFUSED_INTERVALS = 10
_SUSPICION_GAP_SECONDS = 10
_SUSPICION_BURST = 3


@dataclass(slots=True)
class _Reliability:
    passes: int = 0
    flakes: float = 0
    """Runs of failures that ended by themselves."""
    someone_fails: bool = False
    """While it is false, a pass need not look at every peer, which in a large pool is most of the work."""


class Trials:
    def __init__(self) -> None:
        self.revisions = Revisions()
        self.proven: list[str] = []
        self.all_fail: set[str] = set()
        self.canaries: list[Canary] = []
        """The ones in use."""
        self._given: Sequence[Canary] = ()
        self._reliability: defaultdict[str, _Reliability] = defaultdict(_Reliability)
        self.configure(Health(), ())

    def configure(self, health: Health, canaries: Sequence[Canary]) -> None:
        self._health, self._given = health, canaries
        self.interval = seconds(health.interval)
        self._quick = min(_QUICK_SECONDS, self.interval / 20)
        proven = {canary.name for canary in canaries if canary.key in self.proven}
        self.canaries = [canary for canary in canaries if canary.until_proven not in proven]
        self.keys = {canary.key for canary in self.canaries}
        self.all_fail &= self.keys
        for key in self._reliability.keys() - self.keys:
            del self._reliability[key]

    def follow(self, groups: Sequence[Group]) -> set[str]:
        """Returns the revisions that have just been accepted. With no groups, all that was learned is kept."""
        if not groups:
            return set()
        accepted = self.revisions.follow(groups, self.proven)
        before, self.proven = self.proven, self.revisions.proven
        self.all_fail -= self.all_fail if accepted else set(before) - set(self.proven)
        return accepted

    @property
    def model_embeds(self) -> bool:
        """It has passed the canary for embeddings, and none for chat."""
        return "embedding" in self.proven and not {"answer", "any-answer"}.intersection(self.proven)

    def counts(self, canary: Canary) -> bool:
        return not canary.built_in or canary.key in self.proven

    def expects(self, record: Record, canary: Canary) -> bool:
        """Whether it counts against this group."""
        return not canary.built_in or canary.key in self.revisions.known[record.group.revision].expected

    def suspect(self, record: Record, now: float) -> None:
        """A tenant can raise suspicion at will, so the canaries that it buys are rationed."""
        start = max(now, record.suspicion_paid_until - (_SUSPICION_BURST - 1) * _SUSPICION_GAP_SECONDS)
        tracks = [record.tracks[canary.key] for canary in self.canaries if self.counts(canary)]
        if later := [track for track in tracks if track.due_at > start and track.not_before <= start]:
            record.suspicion_paid_until = max(now, record.suspicion_paid_until) + _SUSPICION_GAP_SECONDS
            for track in later:
                track.due_at = start

    def note(
        self, record: Record, serving: Sequence[Record], canary: Canary, result: Result, sent_at: float, now: float
    ) -> bool:
        """Whether this result convicts the group."""
        track = record.tracks[canary.key]
        track.last, track.due_at = result, now + self.interval
        track.misses = 0 if result.verdict is Verdict.PASSED else track.misses + 1
        if result.verdict is Verdict.PASSED:
            self._passed(record, track, serving, canary, sent_at, now)
        elif result.failed:
            track.passes, track.failures = 0, track.failures + 1
            track.failing_since = min(track.failing_since, now)
            self._reliability[canary.key].someone_fails = True
            if track.failures == 1 and canary.like is Like.ALL:
                self._put_off_unstreamed(record, now)
            counts = self.expects(record, canary) or self._fails_its_control(record, canary, result)
            return counts and self._failed(record, serving, canary, result, sent_at, now)
        elif record.waits and self.expects(record, canary):
            track.due_at = now + min(_WAITING_SECONDS * track.misses, self.interval)
        elif result.verdict is Verdict.REFUSED and not self.counts(canary):
            track.due_at = now + self.interval * _REFUSED_INTERVALS
        return False

    def clears(self, record: Record, convicted_by: str | None) -> bool:
        """Whether the canaries have nothing left against a convicted group."""
        for canary in self.canaries:
            track = record.tracks[canary.key]
            tells = track.last is None or track.last.verdict is Verdict.PASSED or track.failures > 0
            needed = canary.name == convicted_by or (self.expects(record, canary) and tells)
            if needed and canary.key not in self.all_fail and track.passes < self._health.success_threshold:
                return False
        return True

    def is_contested(self, record: Record, canary: Canary) -> bool:
        """Whether this canary's next result may convict the group."""
        settled = record.history.conviction or canary.key in self.all_fail
        return bool(record.tracks[canary.key].failures) and self.expects(record, canary) and not settled

    def needs_witness(self, canary: Canary) -> bool:
        """Whether a pass of this canary may be what a peer's conviction is waiting for."""
        return self._reliability[canary.key].someone_fails and self.counts(canary) and canary.key not in self.all_fail

    def failing(self, record: Record) -> list[Canary]:
        return [one for one in self.canaries if record.tracks[one.key].failures and self._is_held_to(record, one)]

    def _is_held_to(self, record: Record, canary: Canary) -> bool:
        return self.expects(record, canary) or self._fails_its_control(record, canary, record.tracks[canary.key].last)

    def _fails_its_control(self, record: Record, canary: Canary, result: Result | None) -> bool:
        control = record.tracks.get(canary.control or "")
        return result in SENSELESS and control is not None and control.passes > 0

    def _put_off_unstreamed(self, record: Record, now: float) -> None:
        """A broken answer that is not streamed cannot be cut short, and the conviction would wait behind it."""
        for track in (record.tracks[one.key] for one in self.canaries if one.like is Like.UNSTREAMED):
            track.due_at = track.not_before = max(track.due_at, now + self.interval)

    def _passed(
        self, record: Record, track: Track, serving: Sequence[Record], canary: Canary, sent_at: float, now: float
    ) -> None:
        key, reliability = canary.key, self._reliability[canary.key]
        reliability.passes += 1
        if track.failures and not record.history.conviction:
            reliability.flakes += 1
        if reliability.passes > _REMEMBERED_PASSES:
            reliability.passes, reliability.flakes = reliability.passes // 2, reliability.flakes / 2
        if track.failures >= self._health.failure_threshold:
            _forgive_shared_failures(serving, key)
        track.passes, track.passed_at, track.failures, track.failing_since = track.passes + 1, sent_at, 0, math.inf
        if key not in record.history.has_passed:
            record.history.has_passed = [*record.history.has_passed, key][-_MAX_PASSED:]
        if track.passes == 1 or key not in self.revisions.known[record.group.revision].expected:
            self.revisions.prove(record.group.revision, key)
        if key not in self.proven:
            self.proven = self.revisions.proven
            self.configure(self._health, self._given)
        if key in self.all_fail and track.passes < self._health.success_threshold:
            track.due_at = now + self._quick
            return
        self.all_fail.discard(key)
        if reliability.someone_fails:
            failing = [peer for peer in serving if peer.tracks[key].failures]
            reliability.someone_fails = bool(failing)
            for theirs in (peer.tracks[key] for peer in failing if not peer.history.conviction):
                theirs.due_at = min(theirs.due_at, now + self._quick)

    def _failed(
        self, record: Record, serving: Sequence[Record], canary: Canary, result: Result, sent_at: float, now: float
    ) -> bool:
        key, run = canary.key, self._run_needed(canary, result)
        track = record.tracks[key]
        peers = [peer.tracks[key] for peer in serving if peer is not record]
        if track.failures >= run and all(peer.failures >= run for peer in peers):
            self.all_fail.add(key)
        if key in self.all_fail or record.history.conviction:
            return False
        witnessed = any(peer.passes and track.failing_since <= peer.passed_at <= sent_at for peer in peers)
        if track.failures >= run and witnessed:
            return True
        if track.failures < run + _EXTRA_QUICK_TRIES or witnessed:
            track.due_at = now + self._quick
            for peer in sorted((peer for peer in peers if not peer.failures), key=lambda one: one.due_at)[:_WITNESSES]:
                peer.due_at = min(peer.due_at, now)
        for peer in peers:  # One that is already convicted is otherwise asked too seldom to complete "all fail".
            if 0 < peer.failures < run:
                peer.due_at = min(peer.due_at, now + self._quick)
        return False

    def _run_needed(self, canary: Canary, result: Result) -> int:
        reliability = self._reliability[canary.key]
        # A few lucky passes do not show that the model knows the answer to a question of ours.
        doubted = reliability.flakes or (canary.built_in and result.verdict is Verdict.WRONG)
        rate = (reliability.flakes + 1) / (reliability.passes + 2) if doubted else 0
        by_chance = math.ceil(math.log(_CHANCE) / math.log(rate)) if rate else 0
        return max(self._health.failure_threshold, min(by_chance, _MAX_RUN))


def _forgive_shared_failures(serving: Sequence[Record], key: str) -> None:
    """When an outage ends, one unlucky answer must not convict a group on the failures that its peers had too."""
    for record in serving:
        track = record.tracks[key]
        track.failures = min(track.failures, 1)
