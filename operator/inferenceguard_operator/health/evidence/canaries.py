"""Conviction by canary, and when each canary is next due.

A group is convicted when it keeps failing a canary that a peer passed *in the meantime*. An older pass proves nothing:
the whole deployment may have broken since. A canary that every group fails convicts nobody. A built-in one that this
model has never passed counts for nothing, and one that fails now and then needs a longer run of failures.

A group can also be its own control. If it answers a question, and makes no sense of the same question with one thing
changed, then the failure counts although no replica has ever passed that canary.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from inferenceguard_filters.contract.reports import Outcome
from inferenceguard_operator.health.canaries import WITH_TOOLS, Canary, Like
from inferenceguard_operator.health.events import Event, Reason
from inferenceguard_operator.health.evidence.base import Evidence, Findings, Remark
from inferenceguard_operator.health.machine import Guilty, Objection, Withdrawn
from inferenceguard_operator.health.results import LEAKED, SENSELESS, UNABLE, UNREACHABLE, CanaryRun, Result, Verdict
from inferenceguard_operator.health.roster import Member, Roster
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


@dataclass(slots=True)
class Streak:
    """One canary on one group. A result that is neither a pass nor a failure breaks no streak."""

    due_at: float = -math.inf
    last: Result | None = None
    passes: int = 0
    passed_at: float = -math.inf
    """When its last pass was sent."""
    failures: int = 0
    failing_since: float = math.inf
    misses: int = 0
    """Results in a row that were not passes."""
    not_before: float = -math.inf
    """Suspicion does not bring it forward past this."""


class Streaks(defaultdict[str, Streak]):
    """One group's, by the canary's key."""

    def __init__(self) -> None:
        super().__init__(Streak)
        self.suspicion_paid_until = -math.inf
        self.has_failed_with_tools = False


class CanaryEvidence(Evidence):
    def __init__(self, roster: Roster) -> None:
        super().__init__(roster)
        self.proven: list[str] = []
        """The keys of the canaries that some replica has passed."""
        self.all_fail: set[str] = set()
        self.fails_with_tools = False
        """Every replica fails `answer-with-tools`, and one has failed against itself on other questions too."""
        self.in_use: list[Canary] = []
        self.keys: set[str] = set()
        self._given: Sequence[Canary] = ()
        self._interval = self._quick = 0.0
        self._compared_at = -math.inf
        self._reliability: defaultdict[str, _Reliability] = defaultdict(_Reliability)

    def follow(self, canaries: Sequence[Canary], groups: Sequence[Group]) -> set[str]:
        """Returns the revisions that have just been accepted. With no groups, all that was learned is kept."""
        roster, accepted = self._roster, set[str]()
        if groups:
            accepted = roster.revisions.follow(groups, self.proven)
            before, self.proven = self.proven, roster.revisions.proven
            self.all_fail -= self.all_fail if accepted else set(before) - set(self.proven)
        self._given = canaries
        self._choose()
        for streaks in (member.file(Streaks) for member in roster.members.values()):
            for key in streaks.keys() - {canary.key for canary in canaries}:
                del streaks[key]
            for streak in streaks.values() if roster.interval < self._interval else ():
                streak.due_at = -math.inf
        self._interval, self._quick = roster.interval, min(_QUICK_SECONDS, roster.interval / 20)
        return accepted

    def _choose(self) -> None:
        """A fallback is dropped once the canary that it stands in for has passed."""
        proven = {canary.name for canary in self._given if canary.key in self.proven}
        self.in_use = [canary for canary in self._given if canary.until_proven not in proven]
        self.keys = {canary.key for canary in self.in_use}
        self.all_fail &= self.keys
        self.fails_with_tools &= WITH_TOOLS in self.all_fail
        for key in self._reliability.keys() - self.keys:
            del self._reliability[key]

    def next_due(self, member: Member) -> float:
        streaks = member.file(Streaks)
        return min([streaks[canary.key].due_at for canary in self.in_use], default=math.inf)

    def due(self, member: Member, now: float) -> list[Canary]:
        return [canary for canary in self.in_use if member.file(Streaks)[canary.key].due_at <= now]

    def most_urgent(self, member: Member, now: float) -> Canary | None:
        """First one whose failure may convict this group, and then one whose pass may convict a peer."""

        def urgency(canary: Canary) -> tuple[bool, bool, float]:
            streak, is_open = member.file(Streaks)[canary.key], canary.key not in self.all_fail
            may_convict = is_open and streak.failures and self.expects(member, canary) and not member.conviction
            may_witness = is_open and self._reliability[canary.key].someone_fails and self.counts(canary)
            return not may_convict, not may_witness, streak.due_at

        return min(self.due(member, now), key=urgency, default=None)

    @property
    def names_failed_by_all(self) -> str:
        return ", ".join(canary.name for canary in self.in_use if canary.key in self.all_fail)

    @property
    def failing_everywhere(self) -> set[Like]:
        """The kinds of request that no replica answers. A plain one that fails only when streamed is not among them."""
        alarms = (canary for canary in self.in_use if canary.key in self.all_fail)
        return {canary.like for canary in alarms if canary.like is not Like.ALL or self.counts(canary)}

    @property
    def model_embeds(self) -> bool:
        """It has passed the canary for embeddings, and none for chat."""
        return "embedding" in self.proven and not {"answer", "any-answer"}.intersection(self.proven)

    @property
    def model_chats(self) -> bool:
        return "completion" not in self.proven or bool({"answer", "any-answer"}.intersection(self.proven))

    def takes_more_questions(self, member: Member, run: CanaryRun) -> bool:
        """One question is too little on which to refuse requests. At most one group an interval is asked more.

        A new group is asked even while requests are refused, since it may have another model.
        """
        is_suspect = run.canary.key == WITH_TOOLS and WITH_TOOLS in self.all_fail and run.result in SENSELESS
        is_known = self.fails_with_tools and member.file(Streaks).has_failed_with_tools
        if not is_suspect or is_known or run.sent_at < self._compared_at + self._interval:
            return False
        self._compared_at = run.sent_at
        return True

    def on_more_questions(self, member: Member, has_failed: bool) -> Findings:
        was_known, self.fails_with_tools = self.fails_with_tools, has_failed and WITH_TOOLS in self.all_fail
        member.file(Streaks).has_failed_with_tools = has_failed
        if self.fails_with_tools and not was_known:
            message = "With tools, a replica makes no sense of several questions that it answers without them."
            yield Event(Reason.ALL_REPLICAS_FAIL, message)

    def counts(self, canary: Canary) -> bool:
        return not canary.built_in or canary.key in self.proven

    def expects(self, member: Member, canary: Canary) -> bool:
        """Whether it counts against this group."""
        return not canary.built_in or canary.key in self._roster.revision_of(member).expected

    def on_outcome(self, member: Member, outcome: Outcome, now: float) -> Findings:
        if outcome.code and not member.conviction:
            self._suspect(member, now)
        return ()

    def _suspect(self, member: Member, now: float) -> None:
        """Brings its canaries forward. A tenant can cause faults at will, so that is rationed."""
        streaks = member.file(Streaks)
        start = max(now, streaks.suspicion_paid_until - (_SUSPICION_BURST - 1) * _SUSPICION_GAP_SECONDS)
        counted = [streaks[canary.key] for canary in self.in_use if self.counts(canary)]
        if later := [streak for streak in counted if streak.due_at > start and streak.not_before <= start]:
            streaks.suspicion_paid_until = max(now, streaks.suspicion_paid_until) + _SUSPICION_GAP_SECONDS
            for streak in later:
                streak.due_at = start

    def on_canary(self, member: Member, run: CanaryRun) -> Findings:
        canary, result, _, now = run
        streak, was_alarm = member.file(Streaks)[canary.key], canary.key in self.all_fail
        streak.last, streak.due_at = result, now + self._interval
        streak.misses = 0 if result.verdict is Verdict.PASSED else streak.misses + 1
        if result.verdict is Verdict.PASSED:
            self._passed(member, streak, run)
        elif result == LEAKED:  # It needs no peer to show that, and may not happen twice in a row.
            yield member, Guilty(Reason.CANARY_FAILED, f"It failed the canary {canary.name} ({result.reason}).")
        elif result.failed:
            if self._failure_convicts(member, streak, run):
                text = f"It failed the canary {canary.name} {streak.failures} times in a row ({result.reason})"
                yield member, Guilty(Reason.CANARY_FAILED, f"{text}; a peer passed.", canary.name)
        elif member.waits and self.expects(member, canary):
            streak.due_at = now + min(_WAITING_SECONDS * streak.misses, self._interval)
        elif result.verdict is Verdict.REFUSED and not self.counts(canary):
            streak.due_at = now + self._interval * _REFUSED_INTERVALS
        if canary.key == WITH_TOOLS:  # An engine that now refuses tools itself needs no help with that.
            self.fails_with_tools &= WITH_TOOLS in self.all_fail and result.verdict is not Verdict.REFUSED
        if canary.key in self.all_fail and not was_alarm:
            message = f"Every replica fails the canary {canary.name} ({result.reason}). Nobody is quarantined for it."
            yield Event(Reason.ALL_REPLICAS_FAIL, message)
        elif was_alarm and canary.key not in self.all_fail:
            yield Event(Reason.CANARY_PASSES_AGAIN, f"A replica passes the canary {canary.name} again.")

    def on_tick(self, now: float) -> Findings:
        for member in self._roster.members.values() if self.all_fail else ():
            failing = self.failing(member) if member.conviction and member.conviction.canary else []
            if failing and all(canary.key in self.all_fail for canary in failing):
                yield member, Withdrawn()  # It is no worse than its peers after all.

    def on_conviction(self, member: Member) -> Findings:
        for streak in member.file(Streaks).values():
            streak.passes = 0
        return ()

    def objections(self, member: Member, peers: Sequence[Member]) -> Iterator[Objection]:
        """It must pass all that is expected of its revision, but nothing that the serving groups cannot."""
        for canary in self.in_use:
            streak = member.file(Streaks)[canary.key]
            if (
                streak.passes
                or streak.last == UNABLE
                or not self.expects(member, canary)
                or canary.key in self.all_fail
            ):
                continue
            if streak.last is None:
                yield Objection("It is being asked the canaries.", is_answered=False)
            # A stale API key or a NetworkPolicy keeps canaries from every group alike.
            elif streak.failures or {peer.file(Streaks)[canary.key].last for peer in peers} != {streak.last}:
                # An engine with no readiness probe cannot be reached for as long as it loads.
                is_firm = streak.misses >= self._roster.health.failure_threshold and streak.last != UNREACHABLE
                yield Objection(f"It does not pass the canary {canary.name} ({streak.last.reason}).", is_firm=is_firm)

    def clears(self, member: Member) -> bool:
        convicted_by = member.conviction and member.conviction.canary
        for canary in self.in_use:
            streak = member.file(Streaks)[canary.key]
            tells = streak.last is None or streak.last.verdict is Verdict.PASSED or streak.failures > 0
            needed = canary.name == convicted_by or (self.expects(member, canary) and tells)
            if needed and canary.key not in self.all_fail and streak.passes < self._roster.health.success_threshold:
                return False
        return True

    def remark(self, member: Member) -> Remark | None:
        message = f"Like every replica, it fails the canary {self.names_failed_by_all}."
        return Remark(Reason.ALL_REPLICAS_FAIL, message, is_bad=True) if self.all_fail else None

    def notes(self) -> Iterator[str]:
        unproven = []
        for canary in (one for one in self.in_use if one.key not in self.proven and one.key not in self.all_fail):
            results = (member.file(Streaks)[canary.key].last for member in self._roster.serving)
            unproven += [f"{canary.name} ({last.reason})" for last in results if last][:1]
        if unproven:
            yield f"Never passed by this model, so held against nobody: {', '.join(unproven)}."

    def has_only_failed(self, member: Member) -> bool:
        streaks = [member.file(Streaks)[canary.key] for canary in self.in_use]
        return all(streak.last for streak in streaks) and any(streak.failures for streak in streaks)

    def failing(self, member: Member) -> list[Canary]:
        return [one for one in self.in_use if member.file(Streaks)[one.key].failures and self._is_held_to(member, one)]

    def _is_held_to(self, member: Member, canary: Canary) -> bool:
        """It is expected of the group, or the group makes no sense of it and yet passes its control."""
        streaks = member.file(Streaks)
        control = streaks.get(canary.control or "")
        return self.expects(member, canary) or bool(
            streaks[canary.key].last in SENSELESS and control and control.passes
        )

    def _put_off_unstreamed(self, member: Member, now: float) -> None:
        """A broken answer that is not streamed cannot be cut short, and the conviction would wait behind it."""
        for streak in (member.file(Streaks)[one.key] for one in self.in_use if one.like is Like.UNSTREAMED):
            streak.due_at = streak.not_before = max(streak.due_at, now + self._interval)

    def _passed(self, member: Member, streak: Streak, run: CanaryRun) -> None:
        canary, _, sent_at, now = run
        key, reliability, serving = canary.key, self._reliability[canary.key], self._roster.serving
        reliability.passes += 1
        if streak.failures and not member.conviction:
            reliability.flakes += 1
        if reliability.passes > _REMEMBERED_PASSES:
            reliability.passes, reliability.flakes = reliability.passes // 2, reliability.flakes / 2
        if streak.failures >= self._roster.health.failure_threshold:
            _forgive_shared_failures(serving, key)
        streak.passes, streak.passed_at, streak.failures, streak.failing_since = streak.passes + 1, sent_at, 0, math.inf
        if key not in member.has_passed:
            member.has_passed = [*member.has_passed, key][-_MAX_PASSED:]
        if streak.passes == 1 or key not in self._roster.revision_of(member).expected:
            self._roster.revisions.prove(member.group.revision, key)
        if key not in self.proven:
            self.proven = self._roster.revisions.proven
            self._choose()
        if key in self.all_fail and streak.passes < self._roster.health.success_threshold:
            streak.due_at = now + self._quick
            return
        self.all_fail.discard(key)
        if reliability.someone_fails:
            failing = [peer for peer in serving if peer.file(Streaks)[key].failures]
            reliability.someone_fails = bool(failing)
            for theirs in (peer.file(Streaks)[key] for peer in failing if not peer.conviction):
                theirs.due_at = min(theirs.due_at, now + self._quick)

    def _failure_convicts(self, member: Member, streak: Streak, run: CanaryRun) -> bool:
        canary, result, sent_at, now = run
        streak.passes, streak.failures, streak.failing_since = 0, streak.failures + 1, min(streak.failing_since, now)
        self._reliability[canary.key].someone_fails = True
        if streak.failures == 1 and canary.like is Like.ALL:
            self._put_off_unstreamed(member, now)
        if not self._is_held_to(member, canary):
            return False
        key, needed = canary.key, self._run_needed(canary, result)
        peers = [peer.file(Streaks)[key] for peer in self._roster.serving if peer is not member]
        seems_alone = (member.waits or member.conviction) and self._roster.has_unlisted_peers
        if not seems_alone and all(one.failures >= needed for one in (streak, *peers)):
            self.all_fail.add(key)
        if key in self.all_fail or member.conviction:
            return False
        witnessed = any(peer.passes and streak.failing_since <= peer.passed_at <= sent_at for peer in peers)
        if streak.failures >= needed and witnessed:
            return True
        if streak.failures < needed + _EXTRA_QUICK_TRIES or witnessed:
            streak.due_at = now + self._quick
            for peer in sorted((peer for peer in peers if not peer.failures), key=lambda one: one.due_at)[:_WITNESSES]:
                peer.due_at = min(peer.due_at, now)
        for peer in peers:  # One that is already convicted is otherwise asked too seldom to complete "all fail".
            if 0 < peer.failures < needed:
                peer.due_at = min(peer.due_at, now + self._quick)
        return False

    def _run_needed(self, canary: Canary, result: Result) -> int:
        reliability = self._reliability[canary.key]
        # A few lucky passes do not show that the model knows the answer to a question of ours.
        doubted = reliability.flakes or (canary.built_in and result.verdict is Verdict.WRONG)
        rate = (reliability.flakes + 1) / (reliability.passes + 2) if doubted else 0
        by_chance = math.ceil(math.log(_CHANCE) / math.log(rate)) if rate else 0
        return max(self._roster.health.failure_threshold, min(by_chance, _MAX_RUN))


def _forgive_shared_failures(serving: Sequence[Member], key: str) -> None:
    """When an outage ends, one unlucky answer must not convict a group on the failures that its peers had too."""
    for member in serving:
        streak = member.file(Streaks)[key]
        streak.failures = min(streak.failures, 1)
