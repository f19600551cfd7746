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

from inferenceguard_operator.health.records import Event, Objection, Oddity, Reason, Record, Sampling
from inferenceguard_operator.health.samples import Missing, Sample
from inferenceguard_operator.health.trials import Trials
from inferenceguard_operator.spec.health import Agreement, Health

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


class Comparisons:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._last: dict[str, Sample] = {}
        """A sound sample of each revision, which outlasts its groups."""
        self.configure(Health())

    def configure(self, health: Health) -> None:
        self._health, self._revisions, self._interval = health, self._trials.revisions, self._trials.interval
        self._last = {name: sample for name, sample in self._last.items() if name in self._revisions.known}

    @property
    def is_on(self) -> bool:
        """Until some canary has passed, the engine may not take our requests at all."""
        return self._health.agreement is not Agreement.OFF and not self._trials.keys.isdisjoint(self._trials.proven)

    @property
    def is_enforced(self) -> bool:
        return self._health.agreement is Agreement.ENFORCE and self.is_on

    def is_due(self, record: Record, now: float) -> bool:
        """The first sample waits an interval, so that it does not slow a new replica's canaries."""
        own = record.sampling
        own.due_at = now + self._interval if own.due_at is None else own.due_at
        return own.due_at <= now

    def note(
        self, record: Record, serving: Sequence[Record], sample: Sample | Missing, sent_at: float, now: float
    ) -> Iterator[Event]:
        own = record.sampling
        if isinstance(sample, Missing):
            own.missing, own.due_at = sample, now + min(self._interval, _RETRY_SECONDS if record.waits else math.inf)
            if own.is_left_out:
                intervals = _UNSUPPORTED_INTERVALS if sample is Missing.UNSUPPORTED else 1
                record.sampling = Sampling(missing=sample, due_at=now + self._interval * intervals)
            return
        # Some chat templates hold the date, so yesterday's samples say nothing of today's.
        is_new_day = own.latest is not None and sent_at // _DAY_SECONDS != own.taken_at // _DAY_SECONDS
        if own.baseline is None or is_new_day:
            own.baseline = sample
        own.repeat = sample.distance(own.latest) if own.latest else 0
        own.latest, own.missing, own.taken_at, own.due_at = sample, None, sent_at, now + self._interval * _INTERVALS
        kin = (one for one in serving if one is not record and one.group.revision == record.group.revision)
        peers = [one.sampling for one in kin if not one.sampling.is_left_out]
        limit = _limit(peers)
        nearest = own.nearest = min((sample.distance(peer.latest) for peer in peers if peer.latest), default=None)
        if nearest is not None and nearest > limit:
            yield from self._stands_apart(record, peers, nearest, limit, now)
            return
        own.rounds_apart, own.apart_since = 0, math.inf
        own.rounds_near += nearest is not None or not peers
        if own.oddity and own.rounds_near >= self._health.success_threshold:
            own.oddity = None
            yield _event(Reason.RECOVERED, record, "no longer differs from its peers.")
        if own.oddity or (record.history.conviction and not self.clears(record)):
            own.due_at = now + self._interval
        yield from self._compare_with_past(record, sample, limit, now)
        yield from self._compare_revisions(record, serving, sample, limit)

    def clears(self, record: Record) -> bool:
        own = record.sampling
        return own.is_left_out or own.rounds_near >= self._health.success_threshold

    def objections(self, record: Record, peers: Sequence[Record]) -> Iterator[Objection]:
        """Against the first group of a new revision, until it is as good as one of the `peers` that serve."""
        own, revision = record.sampling, self._revisions.known[record.group.revision]
        if not self.is_enforced or revision.has_served or revision.is_accepted or own.is_left_out:
            return
        samplings = [one.sampling for one in peers]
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
        self, record: Record, peers: Sequence[Sampling], nearest: float, limit: float, now: float
    ) -> Iterator[Event]:
        own = record.sampling
        own.rounds_near, own.rounds_apart = 0, own.rounds_apart + 1
        own.apart_since = min(own.apart_since, own.taken_at)
        own.steady_rounds = own.steady_rounds + 1 if nearest > _MARGIN * own.repeat and own.rounds_apart > 1 else 0
        if own.oddity:
            own.due_at, own.baseline = now + self._interval, own.latest
            return
        witnesses = [peer for peer in peers if peer.latest and peer.taken_at >= own.apart_since]
        if own.rounds_apart < self._health.failure_threshold + _EXTRA_QUICK_ROUNDS:
            own.due_at = now + min(_QUICK_SECONDS, self._interval)
            for peer in sorted(peers, key=lambda one: -one.taken_at)[: _WITNESSES * (len(witnesses) < _WITNESSES)]:
                peer.due_at = now if peer.taken_at < own.apart_since else peer.due_at
        unasked = [peer for peer in peers if peer.latest is None and peer.missing is None]
        for peer in unasked:  # It may be in the same camp.
            peer.due_at = now
        is_witnessed = len(witnesses) >= min(len(peers), _WITNESSES) and not unasked
        if own.steady_rounds < self._health.failure_threshold or not is_witnessed:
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
            own.oddity, own.due_at = Oddity(evidence, is_certain), now + self._interval
            yield _event(Reason.DISAGREES, record, f"is the odd one out. {evidence}")
        elif own.moved > limit:  # So has its only peer.
            own.baseline = own.latest

    def _compare_with_past(self, record: Record, sample: Sample, limit: float, now: float) -> Iterator[Event]:
        """A lone group, or a whole pool that has changed alike. It is told of once, and is then the new standard."""
        own = record.sampling
        moved = own.moved
        if moved <= limit or own.oddity or record.history.conviction:
            own.rounds_moved, own.steady_rounds = 0, 0
            own.baseline = own.baseline if moved <= limit else sample
            return
        own.rounds_moved += 1
        own.steady_rounds = own.steady_rounds + 1 if moved > _MARGIN * own.repeat else 0
        if own.steady_rounds >= self._health.failure_threshold:
            own.baseline, own.rounds_moved = sample, 0
            text = (
                f"has changed: its token probabilities are {moved:.3f} from its own past, and no peer contradicts it."
            )
            yield _event(Reason.PROBABILITIES_CHANGED, record, text)
        elif own.rounds_moved < self._health.failure_threshold + _EXTRA_QUICK_ROUNDS:
            own.due_at = now + min(_QUICK_SECONDS, self._interval)

    def _compare_revisions(
        self, record: Record, serving: Sequence[Record], sample: Sample, limit: float
    ) -> Iterator[Event]:
        revision = self._revisions.known[record.group.revision]
        self._last[revision.name] = sample
        before = self._revisions.before(revision.name)
        if before is None or before.name not in self._last or revision.distance is not None:
            return
        old = [one.sampling for one in serving if one.group.revision == before.name]
        distance = min(map(sample.distance, [self._last[before.name], *(one.latest for one in old if one.latest)]))
        revision.distance = round(distance, 3)
        differs = distance > max(limit, _limit(old))
        text = f"The revision {revision.name} is {distance:.3f} from {before.name} in its token probabilities."
        yield Event(Reason.REVISION_DIFFERS if differs else Reason.REVISION_AGREES, text, record.group)


def _limit(peers: Sequence[Sampling]) -> float:
    sampled = [peer for peer in peers if peer.latest][:_NOISE_PEERS]
    pairs = itertools.combinations([peer.latest for peer in sampled if peer.latest], 2)
    spreads = [one.distance(other) for one, other in pairs]
    noises = (statistics.median_low(some or [0]) for some in (spreads, [peer.repeat for peer in sampled]))
    return max(_LEAST_LIMIT, _MARGIN * max(noises))


def _event(reason: Reason, record: Record, text: str) -> Event:
    return Event(reason, f"{record.group.title} {text}", record.group)
