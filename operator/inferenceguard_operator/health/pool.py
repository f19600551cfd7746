"""The health of one guard's groups. It has no socket or clock: results and times go in, and decisions come out.

A conviction is a finding, and is made in every mode. Which groups are out of rotation is worked out afresh from the
convictions after each change, so the limits hold whatever happens to the pods.
"""

import math
from collections.abc import Sequence

from inferenceguard_filters.contract.policy.health import HealthPolicy
from inferenceguard_filters.contract.reports import Outcome, Traffic
from inferenceguard_operator.health.agreement import Comparisons
from inferenceguard_operator.health.canaries import Canary, Like
from inferenceguard_operator.health.gate import Gatekeeper
from inferenceguard_operator.health.hangs import Hangs
from inferenceguard_operator.health.probe_safety import Ending, ProbeSafety
from inferenceguard_operator.health.quiet import Quiet
from inferenceguard_operator.health.records import Conviction, Event, History, Reason, Record, Restart, Sampling, Saved
from inferenceguard_operator.health.results import UNREACHABLE, Result
from inferenceguard_operator.health.retries import Rescues
from inferenceguard_operator.health.revisions import Revisions
from inferenceguard_operator.health.samples import Missing, Sample
from inferenceguard_operator.health.trials import Trials
from inferenceguard_operator.health.usage import compare_speeds
from inferenceguard_operator.spec.health import Agreement, Health, HealthAction, WhenAllFail
from inferenceguard_operator.workloads.groups import Group

_HOUR_SECONDS = 3600
_PROBATION_SECONDS = 24 * _HOUR_SECONDS
_BLIND_HOLD_INTERVALS = 10
"""For a group that only live traffic can show to be bad. Passing canaries says little of it, so time must pass."""
_MAX_HOLD_INTERVALS = 120
_DRAIN_SECONDS = 30
_COMPARE_SECONDS = 5
_ENDINGS = {Missing.UNSUPPORTED: Ending.REFUSED, Missing.FOR_NOW: Ending.UNANSWERED, Missing.DROPPED: Ending.DROPPED}


class Pool:
    def __init__(self) -> None:
        self.health, self.enforce = Health(), True
        self.attached = False
        """The guard is on another gateway, which sends traffic even to the groups that are `out`."""
        self.trials = Trials()
        self._comparisons = Comparisons(self.trials)
        self._gatekeeper = Gatekeeper(self.trials, self._comparisons)
        self.hangs = Hangs(self.trials)
        self.safety = ProbeSafety("agreement", self.trials)
        self.records: dict[str, Record] = {}
        self.serving: list[Record] = []
        self.out: set[str] = set()
        """The UIDs of the groups that are out of rotation."""
        self.silent: set[str] = set()
        """The UIDs of those that may be hung or busy. They get no new requests, and keep the ones that they have."""
        self.has_news = False
        """Something has changed of which no Event tells. For the caller to reset."""
        self.events: list[Event] = []
        """For the caller to empty."""
        self._by_address: dict[str, Record] = {}
        self._rescues = Rescues()
        self._restarts: list[float] = []
        self._compared_at = -math.inf

    def configure(self, health: Health, enforce: bool, canaries: Sequence[Canary], groups: Sequence[Group]) -> None:
        self.health, self.enforce = health, enforce
        before = self.trials.interval
        accepted = self.trials.follow(groups)
        self.trials.configure(health, canaries)
        self._comparisons.configure(health)
        self.records = {group.uid: self._record_of(group) for group in groups}
        self.serving = [record for record in self.records.values() if record.group.addresses]
        self._by_address = {address: record for record in self.serving for address in record.group.addresses}
        keys = {canary.key for canary in canaries}
        for record in self.records.values():
            for key in record.tracks.keys() - keys:
                del record.tracks[key]
            for track in record.tracks.values() if self.trials.interval < before else ():
                track.due_at = -math.inf
            if not self._comparisons.is_on:
                record.sampling = Sampling()
        for revision in accepted:
            self._accept(revision)
        self.safety.enforce = enforce
        self.events += self.safety.review(self.records)
        if not enforce or health.agreement is Agreement.OFF:
            self.safety.call_off()
        self._gatekeeper.configure(health, enforce, self.serving)
        self._review_gates()
        self._rotate()

    def restore(self, saved: Saved) -> None:
        """Follow it with `configure`, which drops what no longer applies."""
        self.safety.call_off()
        self.trials.proven, self.trials.all_fail = list(saved.proven), set(saved.all_fail)
        self.trials.revisions = Revisions(saved.revisions, saved.acceptances)
        self._restarts, self.out = list(saved.restarts), set(saved.quarantined)
        self.silent = set(saved.silent or ())
        self.records = {one.uid: Record(Group("", one.uid, ()), one.model_copy(deep=True)) for one in saved.groups}

    def save(self) -> Saved:
        histories = [record.history for record in self.records.values()]
        return Saved(
            groups=[history.model_copy(deep=True) for history in histories if history.strikes or len(histories) == 1],
            quarantined=sorted(self.out),
            silent=sorted(self.silent) or None,
            proven=self.trials.proven,
            all_fail=sorted(self.trials.all_fail),
            restarts=self._restarts,
            revisions=[one.model_copy(deep=True) for one in self.trials.revisions.known.values()],
            acceptances=self.trials.revisions.acceptances,
        )

    def next_due(self, record: Record) -> float:
        return min([record.tracks[canary.key].due_at for canary in self.trials.canaries], default=math.inf)

    def due(self, record: Record, now: float) -> list[Canary]:
        return [canary for canary in self.trials.canaries if record.tracks[canary.key].due_at <= now]

    def most_urgent(self, record: Record, now: float) -> Canary | None:
        def urgency(canary: Canary) -> tuple[bool, bool, float]:
            may_convict, may_witness = self.trials.is_contested(record, canary), self.trials.needs_witness(canary)
            return not may_convict, not may_witness, record.tracks[canary.key].due_at

        return min(self.due(record, now), key=urgency, default=None)

    def note_canary(self, uid: str, canary: Canary, result: Result, sent_at: float, now: float) -> None:
        record = self.records.get(uid)
        if record is None or canary.key not in self.trials.keys:
            return
        self.hangs.note_canary(record, canary, result, sent_at, now)
        self.events += self.safety.note_canary(record, canary, result, sent_at)
        alarmed = canary.key in self.trials.all_fail
        if self.trials.note(record, self.serving, canary, result, sent_at, now):
            failures = record.tracks[canary.key].failures
            evidence = f"It failed the canary {canary.name} {failures} times in a row ({result.reason}); a peer passed."
            self._convict(record, Reason.CANARY_FAILED, evidence, now, canary.name)
        if alarmed != (canary.key in self.trials.all_fail):
            self._announce(canary, result)
        was_reachable, record.reachable = record.reachable, result != UNREACHABLE
        if self._review_gates() or record.history.conviction or record.reachable != was_reachable:
            self._rotate()

    def due_samples(self, now: float) -> list[Record]:
        sampled = self.serving if self._comparisons.is_on else ()
        return [record for record in sampled if self._comparisons.is_due(record, now) and self._may_sample(record, now)]

    def _may_sample(self, record: Record, now: float) -> bool:
        if self.trials.model_embeds:  # Its sample is a request like any other.
            return True
        if refusal := self.safety.refusal(record, self.serving):
            self.has_news = True
            self.note_sample(record.group.uid, refusal, now, now)
        revision = self.trials.revisions.known[record.group.revision]
        before, may = revision.probes, not refusal and self.safety.take_turn(record)
        self.has_news |= revision.probes != before
        return may

    def note_sample(self, uid: str, sample: Sample | Missing, sent_at: float, now: float) -> None:
        record = self.records.get(uid)
        if record is None or not self._comparisons.is_on:
            return
        ending = _ENDINGS.get(sample) if isinstance(sample, Missing) else Ending.ANSWERED
        if ending and not self.trials.model_embeds:
            self.events += self.safety.note_probe(record, ending, now)
        events = list(self._comparisons.note(record, self.serving, sample, sent_at, now))
        oddity, conviction = record.sampling.oddity, record.history.conviction
        is_new = record.sampling.rounds_apart > 0 and not conviction
        if oddity and oddity.is_certain and is_new and self._comparisons.is_enforced:
            self._convict(record, Reason.DISAGREES, oddity.evidence, now)
        else:  # A conviction has Events of its own.
            self.events += [one for one in events if not (conviction and one.reason is Reason.RECOVERED)]
        if self._review_gates():
            self._rotate()

    def note_outcome(self, outcome: Outcome, now: float) -> None:
        record = self._by_address.get(outcome.replica)
        if record is None:
            return
        if outcome.code and not record.history.conviction:
            self.trials.suspect(record, now)
        for uid, code in self._rescues.losers(outcome, record.group.uid).items():
            if uid in self.records and uid not in self.out:
                self._lose(self.records[uid], code, now)

    def note_traffic(self, node: str, traffic: Traffic, now: float) -> None:
        if record := self._by_address.get(traffic.replica):
            record.usage.add(node, traffic, now)
            self.hangs.note_traffic(record, traffic, now)

    def advance(self, now: float) -> list[Restart]:
        """Convicts and releases the groups whose time has come, and returns the restarts to carry out."""
        if now - self._compared_at >= _COMPARE_SECONDS:
            self._compare_speeds(now)
        was_silent, self.silent = self.silent, set()
        for record in self.records.values():
            history = record.history
            if (
                not history.conviction
                and record.group.addresses
                and self.hangs.is_unresponsive(record, self.serving, now)
            ):
                if record.quiet.is_explained(now):
                    self.silent.add(record.group.uid)
                else:
                    self._convict(record, Reason.UNRESPONSIVE, record.quiet.evidence(now), now, record.quiet.unanswered)
                    self.events += self.safety.review(self.records)
            elif not history.conviction and record.group.uid in was_silent and record.quiet.unanswered:
                self.silent.add(record.group.uid)  # Its peers have only been idle for a while.
            if history.conviction and self._has_recovered(record, history.conviction, now):
                history.conviction, history.recovered_at = None, now
                self._tell(Reason.RECOVERED, record, "is no longer held to be bad.")
                self._review_gates()
                self._rotate()
            elif history.strikes and not history.conviction and now - history.recovered_at > _PROBATION_SECONDS:
                history.strikes = 0
        self.has_news |= self.silent != was_silent
        if not self.enforce or self.health.action is not HealthAction.RESTART:
            return []
        for uid, record in self.records.items():
            record.out_since = (record.out_since or now) if uid in self.out or record.is_held else None
        return [self._restart(record, now) for record in self.serving if self._should_restart(record, now)]

    @property
    def replicas(self) -> tuple[str, ...]:
        kept = [record for record in self.serving if self.is_in_rotation(record)]
        if self.silent and self.enforce and self.health.action is not HealthAction.REPORT:
            others = [one for one in kept if one.group.uid not in self.silent or one.group.quarantine_by_hand is False]
            kept = others if any(one.reachable and one.group.is_ready for one in others) else kept
        return tuple(sorted({address for record in kept for address in record.group.addresses}))

    def is_in_rotation(self, record: Record) -> bool:
        return record.group.uid not in self.out and not record.waits

    @property
    def policy(self) -> HealthPolicy:
        if not self.enforce:
            return HealthPolicy()
        alarms = (canary for canary in self.trials.canaries if canary.key in self.trials.all_fail)
        # A plain question that fails only against its control is answered when it is not streamed.
        failing = {canary.like for canary in alarms if canary.like is not Like.ALL or self.trials.counts(canary)}
        refused = failing if self.health.when_all_fail is WhenAllFail.REJECT else set()
        staying = [one.history.conviction for one in self.serving if self.is_in_rotation(one)]
        hung = (one for one in self.serving if one.group.uid in self.out and one.is_unresponsive)
        return HealthPolicy(
            refuses_all=Like.ALL in refused,
            refuses_tools=Like.TOOLS in refused,
            all_bad=self.health.action is not HealthAction.REPORT
            and bool(staying)
            and (Like.ALL in failing or all(staying)),
            hung=tuple(address for one in hung for address in one.group.addresses),
        )

    def _compare_speeds(self, now: float) -> None:
        self._compared_at, were_slow = now, [bool(record.usage.slowness) for record in self.serving]
        for record in self.records.values():
            record.usage.forget_old(now)
        compare_speeds([record.usage for record in self.serving])
        for record, was_slow in zip(self.serving, were_slow, strict=True):
            if record.usage.slowness and not was_slow:
                self._tell(Reason.SLOW, record, f"is slow. {record.usage.slowness}")
            elif was_slow and not record.usage.slowness:
                self._tell(Reason.RECOVERED, record, "is no longer held to be slow.")

    def _record_of(self, group: Group) -> Record:
        record = self.records.get(group.uid) or Record(group, History(uid=group.uid))
        restored = not record.group.name
        if group.quarantine_by_hand is False and record.group.quarantine_by_hand is not False and not restored:
            record = Record(group, History(uid=group.uid, has_passed=record.history.has_passed), usage=record.usage)
        record.quiet = record.quiet if group.addresses == record.group.addresses else Quiet()
        record.is_admitted = record.is_admitted or group.was_admitted
        record.group = group
        return record

    def _accept(self, revision: str) -> None:
        for record in (one for one in self.records.values() if one.group.revision == revision):
            record.tracks.clear()
            record.history.conviction, record.history.has_passed, record.sampling = None, [], Sampling()
            record.is_held = False
        message = f"The revision {revision} is accepted, so what is expected of it is learned afresh."
        self.events.append(Event(Reason.ACCEPTED, message))

    def _review_gates(self) -> bool:
        """Returns whether any group has been let through."""
        before = len(self._gatekeeper.waiting)
        self.events += self._gatekeeper.review()
        return len(self._gatekeeper.waiting) < before

    def _lose(self, record: Record, code: str, now: float) -> None:
        history, size = record.history, max(2, len(self.serving) - len(self.out))
        for peer in self.serving if not history.conviction else ():
            if peer is not record and peer.group.uid not in self.out:
                peer.tally.see_a_peer_lose(size, now)
        if not record.tally.lose(size, now, on_probation=history.strikes > 0):
            return
        if history.conviction:  # It is still in rotation, and still failing.
            blind_hold = _BLIND_HOLD_INTERVALS * self.trials.interval
            if history.conviction.held_until < now + blind_hold / 2:
                history.conviction.held_until = now + blind_hold
            record.tally.clear()
        else:
            evidence = f"{record.tally.losses} requests failed on it ({code}) and succeeded when retried on a peer."
            self._convict(record, Reason.RETRIES_SUCCEED_ELSEWHERE, evidence, now)

    def _convict(self, record: Record, reason: Reason, evidence: str, now: float, canary: str | None = None) -> None:
        history = record.history
        relapse = self.health.success_threshold if history.strikes else 0
        intervals = (relapse if canary else _BLIND_HOLD_INTERVALS) * 2 ** min(history.strikes, 8)
        held_until = now + min(intervals, _MAX_HOLD_INTERVALS) * self.trials.interval
        history.conviction = Conviction(
            reason=reason, evidence=evidence, since=now, held_until=held_until, canary=canary
        )
        history.strikes += 1
        record.tally.clear()
        for track in record.tracks.values():
            track.passes = 0
        self._tell(reason, record, f"has gone bad. {evidence}")
        self._rotate()

    def _has_recovered(self, record: Record, conviction: Conviction, now: float) -> bool:
        if conviction.reason is Reason.DISAGREES:
            if not self._comparisons.is_enforced:
                return True
            if not self._comparisons.clears(record):
                return False
        failing = self.trials.failing(record)
        if conviction.canary and failing and all(canary.key in self.trials.all_fail for canary in failing):
            return True  # It is no worse than its peers after all.
        return now >= conviction.held_until and self.trials.clears(record, conviction.canary)

    def _rotate(self) -> None:
        out = {record.group.uid for record in self._to_keep_out()}
        for uid, record in self.records.items():
            is_used = self.attached and not record.group.gated
            where = " at the guard's own Service, though your gateway uses it throughout" if is_used else ""
            if uid in out and uid not in self.out:
                conviction = record.history.conviction
                why = conviction.evidence if conviction else "Its annotation asks for that."
                self._tell(Reason.QUARANTINED, record, f"is out of rotation{where}. {why}")
            elif uid in self.out and uid not in out and record.group.addresses:
                self._tell(Reason.RELEASED, record, f"is back in rotation{where}.")
        self.out = out

    def _to_keep_out(self) -> list[Record]:
        if not self.enforce:
            return []
        admitted = [record for record in self.serving if not record.waits]
        share, size = self.health.max_quarantined, len(admitted)
        limit = share if isinstance(share, int) else max(1, size * int(share[:-1]) // 100)
        by_hand = [record for record in admitted if record.group.quarantine_by_hand]
        convicted = [one for one in admitted if one.history.conviction and one.group.quarantine_by_hand is None]
        # Where there is not room for all, one that fails canaries goes before one that is only serving its time.
        convicted.sort(key=lambda one: (not self.trials.failing(one), one.group.uid not in self.out, one.group.name))
        # An annotation takes none of that room, or it would put a bad group back in rotation.
        by_hand.sort(key=lambda one: not one.history.conviction)
        out = (convicted[: 0 if self.health.action is HealthAction.REPORT else limit] + by_hand)[: max(0, size - 1)]
        reachable = [record for record in out if record.reachable]
        working = {one.group.uid for one in admitted if one.reachable and one.group.is_ready}
        # A peer that is down, or not Ready yet, does not stop this one from being the last.
        if reachable and working <= {record.group.uid for record in out}:
            out.remove(max(reversed(reachable), key=lambda one: one.group.is_ready))
        return out

    def _should_restart(self, record: Record, now: float) -> bool:
        group, history = record.group, record.history
        if len(self.records) == 1 and record.is_unresponsive:
            wanted = True
        elif history.conviction:
            drain = min(_DRAIN_SECONDS, self.trials.interval)
            wanted = record.out_since is not None and now - record.out_since >= drain
        else:
            wanted = len(self.records) == 1 and not self.trials.all_fail.isdisjoint(history.has_passed)
        if not wanted or not group.to_delete or group.quarantine_by_hand is not None:
            return False
        just_tried = history.restarted_at is not None and now - history.restarted_at < _HOUR_SECONDS
        recent = sum(now - at < _HOUR_SECONDS for at in self._restarts)
        return not just_tried and recent < self.health.max_restarts_per_hour

    def _restart(self, record: Record, now: float) -> Restart:
        record.history.restarted_at = now
        self._restarts = [at for at in self._restarts if now - at < _HOUR_SECONDS] + [now]
        self._tell(Reason.RESTARTING, record, "is being restarted.")
        return Restart(record.group.name, record.group.to_delete, now)

    def _announce(self, canary: Canary, result: Result) -> None:
        if canary.key in self.trials.all_fail:
            message = f"Every replica fails the canary {canary.name} ({result.reason}). Nobody is quarantined for it."
            self.events.append(Event(Reason.ALL_REPLICAS_FAIL, message))
        else:
            self.events.append(Event(Reason.CANARY_PASSES_AGAIN, f"A replica passes the canary {canary.name} again."))

    def _tell(self, reason: Reason, record: Record, text: str) -> None:
        self.events.append(Event(reason, f"{record.group.title} {text}", record.group))
