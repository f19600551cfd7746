"""Finds the group whose token probabilities differ from everyone else's. It has no socket or clock.

A group is odd when even its nearest peer of the same revision is several times farther from it than the pool's noise.
So two camps accuse nobody. The noise is how far a group's samples are from its own last ones, and its peers' from one
another. Peers are sampled again before they count, since the whole pool may have changed.

Other hardware also sets a group apart, slightly and from its start. So an odd group is *certain* to be damaged only if
it has moved from its own past, or is farther off than hardware explains.
"""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from inferenceguard_filters.contract.reports import Ending
from inferenceguard_operator.health.events import Event, Reason
from inferenceguard_operator.health.evidence.base import Evidence, Findings, Remark
from inferenceguard_operator.health.evidence.canaries import CanaryEvidence
from inferenceguard_operator.health.machine import Guilty, Objection, Withdrawn
from inferenceguard_operator.health.probe_safety import ProbeSafety
from inferenceguard_operator.health.results import CanaryRun
from inferenceguard_operator.health.roster import Member, Roster
from inferenceguard_operator.health.samples import Missing, Sample
from inferenceguard_operator.spec.health import Agreement

_LEAST_LIMIT = 0.07
"""Idle replicas on one kind of hardware show no noise at all. This leaves room for other kernels and number formats."""
_BEYOND_HARDWARE = 0.2
_MARGIN = 3
_INTERVALS = 5
_UNSUPPORTED_INTERVALS = 60
_QUICK_SECONDS = 2
_RETRY_SECONDS = 5
_EXTRA_QUICK_ROUNDS = 5
_WITNESSES = 2
_NOISE_PEERS = 7
_DAY_SECONDS = 86400
_ENDINGS = {Missing.UNSUPPORTED: Ending.REFUSED, Missing.FOR_NOW: Ending.UNANSWERED, Missing.DROPPED: Ending.DROPPED}


class Disagreement(NamedTuple):
    evidence: str
    is_certain: bool


@dataclass(slots=True)
class Sampling:
    """One group's samples for agreement, and what they have shown."""

    due_at: float | None = None
    latest: Sample | None = None
    taken_at: float = -math.inf
    missing: Missing | None = None
    baseline: Sample | None = None
    repeat: float = 0
    """The distance between its last two samples."""
    nearest: float | None = None
    apart_since: float = math.inf
    rounds_apart: int = 0
    rounds_near: int = 0
    rounds_moved: int = 0
    steady_rounds: int = 0
    """Rounds in a row in which it was much closer to its last sample than to what it should match."""
    disagreement: Disagreement | None = None

    @property
    def is_left_out(self) -> bool:
        """No sample of it is to be expected."""
        return self.missing not in (None, Missing.FOR_NOW)

    @property
    def moved(self) -> float:
        return self.latest.distance(self.baseline) if self.latest and self.baseline else 0


class AgreementEvidence(Evidence):
    def __init__(self, roster: Roster, canaries: CanaryEvidence) -> None:
        super().__init__(roster)
        self._canaries, self.safety = canaries, ProbeSafety("agreement", roster, canaries)
        self._last: dict[str, Sample] = {}
        """A sound sample of each revision, which outlasts its groups."""

    @property
    def is_on(self) -> bool:
        """Until some canary has passed, the engine may not take our requests at all."""
        return self._roster.health.agreement is not Agreement.OFF and not self._canaries.keys.isdisjoint(
            self._canaries.proven
        )

    @property
    def is_enforced(self) -> bool:
        return self._roster.health.agreement is Agreement.ENFORCE and self.is_on

    def on_change(self) -> Findings:
        self._last = {name: sample for name, sample in self._last.items() if name in self._roster.revisions.known}
        for member in () if self.is_on else self._roster.members.values():
            member.files.pop(Sampling, None)
        self.safety.review()
        if not self._roster.enforce or self._roster.health.agreement is Agreement.OFF:
            self.safety.call_off()
        return ()

    def on_canary(self, member: Member, run: CanaryRun) -> Findings:
        self.safety.note_canary(member, run)
        return ()

    def on_conviction(self, member: Member) -> Findings:
        self.safety.review()
        return ()

    def on_tick(self, now: float) -> Findings:
        yield from self.safety.on_tick(now)
        lapsed = () if self.is_enforced else self._roster.members.values()
        yield from [(member, Withdrawn()) for member in lapsed if member.is_convicted_as(Reason.DISAGREES)]

    def due(self, now: float) -> Iterator[tuple[Member, Missing | None]]:
        """The groups to sample now, each with the reason why it must not be, if there is one."""
        for member in self._roster.serving if self.is_on else ():
            own = member.file(Sampling)
            if own.due_at is None:  # The first sample waits, so that it does not slow a new replica's canaries.
                own.due_at = now + self._roster.interval
            elif own.due_at <= now and self._canaries.model_embeds:  # Its sample is a request like any other.
                yield member, None
            elif own.due_at <= now and ((refusal := self.safety.refusal(member)) or self.safety.take_turn(member)):
                yield member, refusal

    def on_sample(self, member: Member, sample: Sample | Missing, sent_at: float, now: float) -> Findings:
        if not self.is_on:
            return
        ending = _ENDINGS.get(sample) if isinstance(sample, Missing) else Ending.ANSWERED
        if ending and not self._canaries.model_embeds:
            self.safety.note_probe(member, ending, now)
        events, own = list(self._compare(member, sample, sent_at, now)), member.file(Sampling)
        if (
            own.disagreement
            and own.disagreement.is_certain
            and own.rounds_apart
            and self.is_enforced
            and not member.conviction
        ):
            yield member, Guilty(Reason.DISAGREES, own.disagreement.evidence)
        else:  # A conviction has Events of its own.
            yield from (one for one in events if not (member.conviction and one.reason is Reason.RECOVERED))

    def clears(self, member: Member) -> bool:
        return not member.is_convicted_as(Reason.DISAGREES) or self._agrees_again(member)

    def remark(self, member: Member) -> Remark | None:
        found = member.file(Sampling).disagreement
        return Remark(Reason.DISAGREES, found.evidence, is_bad=True) if found else None

    def notes(self) -> Iterator[str]:
        samplings, present = [member.file(Sampling) for member in self._roster.serving], self._roster.revisions.present
        if stopped := [one.name for one in present if self.safety.first_try(one.name).is_stopped]:
            where = f" on the revision {stopped[-1]}" if stopped[-1] else ""
            yield f"Agreement is not checked{where}, because {Missing.STOPPED.value}."
        elif samplings and all(one.is_left_out for one in samplings) and (why := samplings[0].missing):
            yield f"Agreement is not checked, because {why.value}."
        elif (sample := next((one.latest for one in samplings if one.latest), None)) and sample.is_blind:
            yield "Agreement shows little, because this model always begins with the same token."
        if present and present[-1].distance is not None:
            yield f"The revision {present[-1].name} is {present[-1].distance} from the one before it."

    def _compare(self, member: Member, sample: Sample | Missing, sent_at: float, now: float) -> Iterator[Event]:
        own = member.file(Sampling)
        if isinstance(sample, Missing):
            own.missing, own.due_at = (
                sample,
                now + min(self._roster.interval, _RETRY_SECONDS if member.waits else math.inf),
            )
            if own.is_left_out:
                intervals = _UNSUPPORTED_INTERVALS if sample is Missing.UNSUPPORTED else 1
                member.files[Sampling] = Sampling(missing=sample, due_at=now + self._roster.interval * intervals)
            return
        # Some chat templates hold the date, so yesterday's samples say nothing of today's.
        is_new_day = own.latest is not None and sent_at // _DAY_SECONDS != own.taken_at // _DAY_SECONDS
        if own.baseline is None or is_new_day:
            own.baseline = sample
        own.repeat = sample.distance(own.latest) if own.latest else 0
        own.latest, own.missing, own.taken_at, own.due_at = (
            sample,
            None,
            sent_at,
            now + self._roster.interval * _INTERVALS,
        )
        kin = (one for one in self._roster.serving if one is not member and one.group.revision == member.group.revision)
        peers = [one.file(Sampling) for one in kin if not one.file(Sampling).is_left_out]
        limit = _limit(peers)
        nearest = own.nearest = min((sample.distance(peer.latest) for peer in peers if peer.latest), default=None)
        if nearest is not None and nearest > limit:
            yield from self._stands_apart(member, peers, nearest, limit, now)
            return
        own.rounds_apart, own.apart_since = 0, math.inf
        own.rounds_near += nearest is not None or not peers
        if own.disagreement and own.rounds_near >= self._roster.health.success_threshold:
            own.disagreement = None
            yield Event.about(member.group, Reason.RECOVERED, "no longer differs from its peers.")
        if own.disagreement or (member.conviction and not self._agrees_again(member)):
            own.due_at = now + self._roster.interval
        yield from self._compare_with_past(member, sample, limit, now)
        yield from self._compare_revisions(member, sample, limit)

    def _agrees_again(self, member: Member) -> bool:
        own = member.file(Sampling)
        return own.is_left_out or own.rounds_near >= self._roster.health.success_threshold

    def objections(self, member: Member, peers: Sequence[Member]) -> Iterator[Objection]:
        """Against the first group of a new revision, until it is as good as one of the `peers` that serve."""
        own, revision = member.file(Sampling), self._roster.revision_of(member)
        if not self.is_enforced or revision.has_served or revision.is_accepted or own.is_left_out:
            return
        samplings = [one.file(Sampling) for one in peers]
        known = [one.latest for one in samplings if one.latest]
        unasked = [] if known else [one for one in samplings if one.missing is None]
        if own.latest and known:
            distance = min(map(own.latest.distance, known))
            if distance > _limit(samplings):
                yield Objection(
                    f"Its token probabilities are {distance:.2f} from the serving revision's.", is_firm=True
                )
        elif known or unasked:
            for one in (own, *unasked):
                one.due_at = -math.inf if one.latest is None and one.missing is None else one.due_at
            yield Objection("Its token probabilities are being compared with the last revision's.", is_answered=False)

    def _stands_apart(
        self, member: Member, peers: Sequence[Sampling], nearest: float, limit: float, now: float
    ) -> Iterator[Event]:
        own = member.file(Sampling)
        own.rounds_near, own.rounds_apart = 0, own.rounds_apart + 1
        own.apart_since = min(own.apart_since, own.taken_at)
        own.steady_rounds = own.steady_rounds + 1 if nearest > _MARGIN * own.repeat and own.rounds_apart > 1 else 0
        if own.disagreement:
            own.due_at, own.baseline = now + self._roster.interval, own.latest
            return
        witnesses = [peer for peer in peers if peer.latest and peer.taken_at >= own.apart_since]
        if own.rounds_apart < self._roster.health.failure_threshold + _EXTRA_QUICK_ROUNDS:
            own.due_at = now + min(_QUICK_SECONDS, self._roster.interval)
            for peer in sorted(peers, key=lambda one: -one.taken_at)[: _WITNESSES * (len(witnesses) < _WITNESSES)]:
                peer.due_at = now if peer.taken_at < own.apart_since else peer.due_at
        unasked = [peer for peer in peers if peer.latest is None and peer.missing is None]
        for peer in unasked:  # It may be in the same camp.
            peer.due_at = now
        is_witnessed = len(witnesses) >= min(len(peers), _WITNESSES) and not unasked
        if own.steady_rounds < self._roster.health.failure_threshold or not is_witnessed:
            return
        has_moved = own.moved > limit and all(peer.moved <= limit for peer in witnesses)
        if has_moved or len(witnesses) >= _WITNESSES:
            evidence = (
                f"Its token probabilities are {nearest:.3f} from its nearest peer's, where {limit:.3f} is allowed."
            )
            if has_moved:
                evidence += f" They have moved {own.moved:.3f} from its own past."
            is_certain = has_moved or nearest > _BEYOND_HARDWARE
            evidence += "" if is_certain else " Other hardware could explain that, so it is only reported."
            own.disagreement, own.due_at = Disagreement(evidence, is_certain), now + self._roster.interval
            yield Event.about(member.group, Reason.DISAGREES, f"is the odd one out. {evidence}")
        elif own.moved > limit:  # So has its only peer.
            own.baseline = own.latest

    def _compare_with_past(self, member: Member, sample: Sample, limit: float, now: float) -> Iterator[Event]:
        """A lone group, or a whole pool that has changed alike. It is told of once, and is then the new standard."""
        own = member.file(Sampling)
        moved = own.moved
        if moved <= limit or own.disagreement or member.conviction:
            own.rounds_moved, own.steady_rounds = 0, 0
            own.baseline = own.baseline if moved <= limit else sample
            return
        own.rounds_moved += 1
        own.steady_rounds = own.steady_rounds + 1 if moved > _MARGIN * own.repeat else 0
        if own.steady_rounds >= self._roster.health.failure_threshold:
            own.baseline, own.rounds_moved = sample, 0
            text = (
                f"has changed: its token probabilities are {moved:.3f} from its own past, and no peer contradicts it."
            )
            yield Event.about(member.group, Reason.PROBABILITIES_CHANGED, text)
        elif own.rounds_moved < self._roster.health.failure_threshold + _EXTRA_QUICK_ROUNDS:
            own.due_at = now + min(_QUICK_SECONDS, self._roster.interval)

    def _compare_revisions(self, member: Member, sample: Sample, limit: float) -> Iterator[Event]:
        revision = self._roster.revision_of(member)
        self._last[revision.name] = sample
        before = self._roster.revisions.before(revision.name)
        if before is None or before.name not in self._last or revision.distance is not None:
            return
        old = [one.file(Sampling) for one in self._roster.serving if one.group.revision == before.name]
        distance = min(map(sample.distance, [self._last[before.name], *(one.latest for one in old if one.latest)]))
        revision.distance = round(distance, 3)
        differs = distance > max(limit, _limit(old))
        text = f"The revision {revision.name} is {distance:.3f} from {before.name} in its token probabilities."
        yield Event(Reason.REVISION_DIFFERS if differs else Reason.REVISION_AGREES, text, member.group)


def _limit(peers: Sequence[Sampling]) -> float:
    sampled = [peer for peer in peers if peer.latest][:_NOISE_PEERS]
    pairs = itertools.combinations([peer.latest for peer in sampled if peer.latest], 2)
    spreads = [one.distance(other) for one, other in pairs]
    noises = (statistics.median_low(some or [0]) for some in (spreads, [peer.repeat for peer in sampled]))
    return max(_LEAST_LIMIT, _MARGIN * max(noises))
