"""The health of one guard's groups. It has no socket or clock: results and times go in, and decisions come out.

Each observation goes to every source of evidence, and each finding goes through `machine.step`. A conviction is made in
every mode. Which groups are out of rotation is worked out afresh after each change, so the limits hold whatever happens
to the pods.
"""

import functools
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from itertools import compress, count

from inferenceguard_filters.contract.policy.health import HealthPolicy
from inferenceguard_filters.contract.policy.workers import Workers
from inferenceguard_filters.contract.reports import Ending, Outcome, Traffic
from inferenceguard_operator.health import machine, ranks, rotation
from inferenceguard_operator.health.canaries import Canary, Like
from inferenceguard_operator.health.events import Event, Reason, Restart
from inferenceguard_operator.health.evidence.adapters import AdapterEvidence
from inferenceguard_operator.health.evidence.agreement import AgreementEvidence
from inferenceguard_operator.health.evidence.base import Evidence, Findings
from inferenceguard_operator.health.evidence.canaries import CanaryEvidence
from inferenceguard_operator.health.evidence.contract import ContractEvidence
from inferenceguard_operator.health.evidence.departed import DepartedEvidence
from inferenceguard_operator.health.evidence.hangs import HangEvidence, Inactivity, is_silent
from inferenceguard_operator.health.evidence.live_traffic import LiveTrafficEvidence
from inferenceguard_operator.health.evidence.losses import LossEvidence
from inferenceguard_operator.health.evidence.speed import SpeedEvidence, TrafficTotals
from inferenceguard_operator.health.evidence.spot_checks import SpotCheckEvidence
from inferenceguard_operator.health.evidence.topology import Topology
from inferenceguard_operator.health.incidents import Incidents
from inferenceguard_operator.health.machine import OUT, Finding, Objection, Stage, Standing
from inferenceguard_operator.health.results import UNREACHABLE, CanaryRun, Result
from inferenceguard_operator.health.revisions import Revisions
from inferenceguard_operator.health.roster import Member, Roster
from inferenceguard_operator.health.samples import Missing, Sample
from inferenceguard_operator.health.stored import History, Saved, Scorers
from inferenceguard_operator.spec.base import seconds
from inferenceguard_operator.spec.health import Health, WhenAllFail
from inferenceguard_operator.workloads.groups import Group

_MAY_RETURN_SECONDS = 600
_FOR_OTHER_RANKS = Objection("It waits for the other ranks of its group.")


class Pool(Roster):
    def __init__(self) -> None:
        super().__init__()
        self.canaries = CanaryEvidence(self)
        self.hangs, self.agreement = HangEvidence(self, self.canaries), AgreementEvidence(self, self.canaries)
        self.adapters, self.losses = AdapterEvidence(self), LossEvidence(self, self.hangs)
        self.contract, self.incidents = ContractEvidence(self), Incidents(self, self.canaries)
        self.departures = DepartedEvidence(self, self.hangs)
        self.spot_checks = SpotCheckEvidence(self, self.canaries)
        self.topology, self._rank_counts = Topology(self), ranks.RankCounts()
        self._live_traffic = LiveTrafficEvidence(self)
        self.sources: list[Evidence] = [
            self.canaries,
            self.hangs,
            self.losses,
            self.departures,
            self.contract,
            self._live_traffic,
            self.spot_checks,
            self.adapters,
            self.agreement,
            SpeedEvidence(self),
            self.topology,
            self.incidents,
        ]
        self.events: list[Event] = []
        """For the caller to empty."""
        self.has_news = False
        """Its status may have changed. For the caller to reset."""
        self._by_address: dict[str, list[Member]] = {}
        self._wholes: dict[str, Group] = {}
        self._configure_again: Callable[[], None] = lambda: None
        self._waiting: list[Member] = []
        self._restarts = rotation.Restarts()
        self._away_since: dict[Member, float] = {}
        self._has_lost_replica = False
        self._shunned: object = ([], set())
        self._now = 0.0

    def configure(
        self,
        health: Health,
        enforce: bool,
        canaries: Sequence[Canary],
        groups: Sequence[Group],
        pod_uids: Container[str] = (),
    ) -> None:
        self._configure_again = functools.partial(self.configure, health, enforce, canaries, groups, pod_uids)
        self.health, self.interval, self.enforce = health, seconds(health.interval), enforce
        self.pod_uids = ranks.WithRanks(pod_uids)
        self._enrol(groups)
        for revision in self.canaries.follow(canaries, groups):
            self._accept(revision)
        for member in self.members.values():
            if member.group.was_admitted or (member.group.addresses and not member.group.gated):
                self._step(member, machine.Admitted())
        self._waiting = [member for member in self.serving if member.waits]
        for source in self.sources:
            self._hear(source.on_change())
        self._settle()

    def _enrol(self, groups: Sequence[Group]) -> None:
        """A group's ranks start from its standing. While they cannot be asked they keep their own, and are no peers."""
        self._wholes, known = {group.uid: group for group in groups}, self.members | self.unlisted
        self._rank_counts.keep_only(self.pod_uids, ranks.WithRanks(self._wholes))
        self.members = {
            group.uid: self._member_of(group, known.get(group.uid) or _heir(known.get(group.whole_uid)))
            for group in self._rank_counts.split(groups)
        }
        gone = self.members.keys() | self._wholes.keys()
        self.unlisted = {uid: one for uid, one in known.items() if uid not in gone and uid in self.pod_uids}
        for member in (one for one in self.unlisted.values() if one.group.whole_uid in self._wholes):
            member.group = replace(member.group, endpoints=())
        self.serving = [member for member in self.members.values() if member.group.addresses]
        self.ranks_of, self._by_address = ranks.by_group(self.serving), {}
        for member in self.serving:
            for address in member.group.addresses:
                self._by_address.setdefault(address, []).append(member)

    def serves_at(self, address: str) -> bool:
        return address in self._by_address

    def on_its_port(self, member: Member) -> list[Member]:
        """The member, and the ranks that share its port, in their order."""
        sharing = self._by_address.get(member.group.addresses[0], []) if member.group.shares_port else []
        return sharing if member in sharing else [member]

    def share_restarts(self, other: "Pool") -> None:
        """The hourly limit is the guard's."""
        self._restarts.times = other._restarts.times

    def restore(self, saved: Saved) -> None:
        """Follow it with `configure`, which drops what no longer applies."""
        self.agreement.safety.call_off()
        self.spot_checks.restore(saved.scorers or Scorers())
        self.losses.forget()
        self.departures.forget()
        self.canaries.proven, self.canaries.all_fail = list(saved.proven), set(saved.all_fail)
        self.revisions, self._restarts.times = Revisions(saved.revisions, saved.acceptances), list(saved.restarts)
        self._has_lost_replica = bool(saved.has_lost_replica)
        self.incidents.latest, self.incidents.blames = list(saved.incidents or ()), list(saved.blames or ())
        self.canaries.fails_with_tools = bool(saved.fails_with_tools)
        self._rank_counts = ranks.RankCounts(saved.ranks)
        self.adapters.restore(saved.bad_adapters or {})
        histories = {
            uid: History(uid=uid) for uid in (*saved.quarantined, *(saved.silent or ()), *(saved.losses or ()))
        }
        histories |= {one.uid: one for one in saved.groups}
        self.members, self.unlisted = {}, {uid: _restored(one, saved) for uid, one in histories.items()}

    def save(self) -> Saved:
        members = self.members | self.unlisted
        is_alone = len(ranks.by_group(members.values())) == 1
        return Saved(
            groups=[_history(one) for one in members.values() if one.standing.strikes or is_alone],
            quarantined=sorted(uid for uid, one in members.items() if one.is_out),
            silent=sorted(uid for uid, one in members.items() if one.standing.stage is Stage.SILENT) or None,
            losses={uid: one.standing.loss for uid, one in members.items() if one.standing.loss} or None,
            has_lost_replica=self._has_lost_replica or None,
            proven=self.canaries.proven,
            all_fail=sorted(self.canaries.all_fail),
            fails_with_tools=self.canaries.fails_with_tools or None,
            bad_adapters=self.adapters.save() or None,
            ranks=self._rank_counts.shown or None,
            incidents=self.incidents.latest or None,
            blames=self.incidents.blames or None,
            scorers=self.spot_checks.state if self.spot_checks.is_on else None,
            restarts=list(self._restarts.times),
            revisions=[one.model_copy(deep=True) for one in self.revisions.known.values()],
            acceptances=self.revisions.acceptances,
        )

    def note_canary(self, uid: str, canary: Canary, result: Result, sent_at: float, now: float) -> None:
        member = self.members.get(uid)
        if member is None or canary.key not in self.canaries.keys:
            return
        was_reachable, member.reachable = member.reachable, result != UNREACHABLE
        run, self._now, self.has_news = CanaryRun(canary, result, sent_at, now), now, True
        for source in self.sources:
            self._hear(source.on_canary(member, run))
        if self._waiting or member.conviction or member.reachable != was_reachable:
            self._settle()

    def note_more_questions(self, uid: str, has_failed: bool | None, now: float) -> None:
        if (member := self.members.get(uid)) and has_failed is not None:
            self._now, self.has_news = now, True
            self._hear(self.canaries.on_more_questions(member, has_failed))

    def note_adapter(self, uid: str, name: str, results: Sequence[Result], sent_at: float, now: float) -> None:
        if member := self.members.get(uid):
            self._now = now
            self._hear(self.adapters.on_check(member, name, results, sent_at, now))

    def due_samples(self, now: float) -> list[Member]:
        due = dict(self.agreement.due(now))
        for member, refusal in due.items():
            if refusal:
                self.note_sample(member.group.uid, refusal, now, now)
        return [member for member, refusal in due.items() if not refusal]

    def note_sample(self, uid: str, sample: Sample | Missing, sent_at: float, now: float) -> None:
        if member := self.members.get(uid):
            self._now, self.has_news = now, True
            self._hear(self.agreement.on_sample(member, sample, sent_at, now))
            if self._waiting:
                self._settle()

    def note_first_scoring(self, uid: str, ending: Ending, now: float) -> None:
        if member := self.members.get(uid):
            self._now, self.has_news = now, True
            self._hear(self.spot_checks.on_first_try(member, ending, now))

    def note_outcome(self, outcome: Outcome, now: float) -> None:
        """A port's answers are counted for one rank, and its other ranks are only suspected."""
        self._now, on_port = now, self._serving_first(outcome.replica)
        for member in on_port[:1]:
            for source in self.sources:
                self._hear(source.on_outcome(member, outcome, now))
        for member in (*on_port[1:], *self._by_address.get(outcome.prefill, ())):
            self._hear(self.canaries.on_outcome(member, outcome, now))
        for member in self._prefill_worker_at(outcome.prefill):
            self._hear(self._live_traffic.on_outcome(member, outcome, now))

    def _prefill_worker_at(self, address: str) -> list[Member]:
        """One at most. A worker that takes callers too is compared by its own callers alone."""
        return [one for one in self._serving_first(address)[:1] if not one.group.role.takes_callers]

    def _serving_first(self, address: str) -> list[Member]:
        return sorted(self._by_address.get(address, ()), key=lambda one: not one.is_in_rotation)

    def note_metrics(self, member: Member, address: str, page: bytes) -> None:
        if member not in (on_port := self._by_address.get(address, [])):
            return
        if self._rank_counts.note_metrics(self._wholes[member.group.whole_uid], on_port, address, page):
            self._configure_again()
            self.note_metrics(self._by_address[address][0], address, page)
        else:
            for source in self.sources:
                source.on_metrics(member, address, page)
        self.has_news = True

    def note_traffic(self, node: str, traffic: Traffic, now: float) -> None:
        for index, member in enumerate(self._serving_first(traffic.replica)):
            self._now = now
            for source in [self.hangs] if index else self.sources:
                self._hear(source.on_traffic(member, node, traffic, now))
        for prefill, traits in traffic.prefills.items():
            for member in self._prefill_worker_at(prefill):
                self._live_traffic.on_prefills(member, traffic.replica, traits, now)
        if not traffic.replica:
            self.hangs.note_unplaced(traffic)

    def advance(self, now: float) -> list[Restart]:
        """Convicts and releases the groups whose time has come, and returns the restarts to carry out."""
        self._now = now
        for source in self.sources:
            self._hear(source.on_tick(now))
        for member in self.members.values():
            if member.standing.strikes and (not member.conviction or all(one.clears(member) for one in self.sources)):
                self._hear([(member, machine.Cleared())])
        self.has_news, self.topology.has_news = self.has_news or self.topology.has_news, False
        self._note_absences(now)
        self.has_news |= self.spot_checks.catch_up(now)
        self._note_the_shunned()
        due = list(self._restarts.due(self, self.canaries.all_fail, now))
        self.events += [Event.about(group, Reason.RESTARTING, "is being restarted.") for group in due]
        return [Restart(group.name, group.to_delete, now) for group in due]

    @property
    def replicas(self) -> tuple[str, ...]:
        return tuple(sorted({address for one in rotation.taking_requests(self) for address in one.group.addresses}))

    @property
    def policy(self) -> HealthPolicy:
        if not self.enforce:
            return HealthPolicy(has_lost_replica=self._has_lost_replica)
        failing = self.canaries.failing_everywhere
        refused = failing if self.health.when_all_fail is WhenAllFail.REJECT else set()
        if self.health.when_all_fail is None and self.acts and self.canaries.fails_with_tools:
            refused = {Like.TOOLS}
        staying = [one.conviction or self.losses.is_down(one) for one in self.serving if one.is_in_rotation]
        return HealthPolicy(
            refuses_all=Like.ALL in refused,
            refuses_tools=Like.TOOLS in refused,
            all_bad=self.acts and bool(staying) and (Like.ALL in failing or all(staying)),
            has_lost_replica=self._has_lost_replica,
            hung=self._hung_addresses() if self.acts else (),
            spot_checks=self.spot_checks.policy,
        )

    @property
    def workers(self) -> Workers:
        in_rotation = ranks.flags(self.serving, set(rotation.taking_requests(self)))
        hung = ranks.flags(self.serving, self._hung() if self.acts else ())
        partly = {at: tuple(compress(count(), flags)) for at, flags in hung.items() if not all(flags)}
        return Workers(ranks=in_rotation, hung_ranks=partly)

    def _hung_addresses(self) -> tuple[str, ...]:
        hung = self._hung()
        wholly = (address for address, members in self._by_address.items() if hung.issuperset(members))
        return tuple(sorted(self.losses.dead_addresses.union(wholly, self.departures.hung_addresses)))

    def _hung(self) -> set[Member]:
        """Where requests wait in vain. The last group's are given up only when it has both lost a Pod and stalled."""
        hung, taking = set[Member](), set(rotation.taking_requests(self))
        for member in self.serving:
            if member in taking:
                is_hung = self.losses.is_down(member) and member.file(Inactivity).has_stalled
            else:
                is_unresponsive = member.is_convicted_as(Reason.UNRESPONSIVE) and is_silent(member)
                is_hung = is_unresponsive or self.losses.is_down(member)
            hung.update([member] if is_hung else ())
        return hung

    def _note_the_shunned(self) -> None:
        """Who gets requests, and whose are given up, can change with time alone, and with no change of standing."""
        troubled = (one for one in self.serving if one.conviction or one.standing.loss)
        signs = [(one, is_silent(one), self.losses.is_down(one), one.file(Inactivity).has_stalled) for one in troubled]
        before, self._shunned = self._shunned, (signs, self.losses.dead_addresses | self.departures.hung_addresses)
        self.has_news |= self._shunned != before

    def _note_absences(self, now: float) -> None:
        """A group that has served and has lately left may come back, and may hold a caller's stored response."""
        gone = (*OUT, Stage.SILENT)
        away = (
            one
            for one in self.members.values()
            if one.standing.stage in gone or one.standing.loss or not (one.group.addresses or one.waits)
        )
        self._away_since = {member: self._away_since.get(member, now) for member in away}
        has_lost = any(now - since < _MAY_RETURN_SECONDS for since in self._away_since.values())
        self.has_news, self._has_lost_replica = self.has_news or has_lost != self._has_lost_replica, has_lost

    def _member_of(self, group: Group, member: Member | None) -> Member:
        member = member or Member(Group("", group.uid, ()))
        before, member.group = member.group, group
        if not before.name and group.was_held:
            self._step(member, machine.AlreadyHeld())
        if before.name and group.quarantine_by_hand is False and before.quarantine_by_hand is not False:
            self._pardon(member, keeps_strikes=False)
        if before.name and group.addresses and before.addresses != group.addresses:
            self.hangs.forget(member)
        return member

    def _accept(self, revision: str) -> None:
        for member in (one for one in self.members.values() if one.group.revision == revision):
            member.has_passed = []
            self._pardon(member, keeps_strikes=True)
        message = f"The revision {revision} is accepted, so what is expected of it is learned afresh."
        self.events.append(Event(Reason.ACCEPTED, message))

    def _pardon(self, member: Member, *, keeps_strikes: bool) -> None:
        member.files = {TrafficTotals: member.file(TrafficTotals)}  # The metrics count on from these.
        self._step(member, machine.Pardoned(keeps_strikes))

    def _hear(self, findings: Findings) -> None:
        for found in findings:
            if isinstance(found, Event):
                self.events.append(found)
                continue
            (member, finding), before = found, found[0].standing
            if ranks.awaits_canaries(member, finding, self.on_its_port(member), self.canaries.failing, self._now):
                continue
            if self.adapters.delays(member, finding, self._now):
                continue
            self._step(member, self.topology.with_workers(member, finding))
            if member.conviction and not before.conviction:
                for source in self.sources:
                    self._hear(source.on_conviction(member))
                for rank in (one for one in self.on_its_port(member) if one is not member):
                    self._hear(self._live_traffic.on_conviction(rank))  # The port's faults so far were this rank's.
            if member.standing != before:
                self._settle()

    def _step(self, member: Member, finding: Finding) -> None:
        at = machine.Circumstances(member.group, self._now, self.interval, self.health.success_threshold, self.attached)
        standing, events = machine.step(member.standing, finding, at)
        self.has_news |= standing != member.standing
        member.standing = standing
        is_bystander = isinstance(finding, machine.TakenOut) and not (
            member.conviction or member.group.quarantine_by_hand
        )
        is_repeat = isinstance(finding, machine.LostPod | machine.Rejoined) and member is not self.whole(member)[0]
        self.events += [] if is_bystander or is_repeat else events  # One rank's Event speaks for its group.
        if isinstance(finding, machine.Admitted) and member.group.addresses:
            self.revision_of(member).has_served = True

    def _settle(self) -> None:
        """Draws what follows from the groups' standings: first who passes the gate, and then who is in rotation."""
        peers = [member for member in self.serving if not member.waits]
        for together in ranks.by_group(self._waiting).values():
            findings = {member: self._at_the_gate(member, peers) for member in together}
            objection = next((one for one in findings.values() if isinstance(one, Objection)), None)
            for member, finding in findings.items():
                self._step(member, finding if isinstance(finding, Objection) or not objection else _FOR_OTHER_RANKS)
        self._waiting = [member for member in self._waiting if member.waits]
        out = set(rotation.to_keep_out(self, self.canaries))
        for member in self.members.values():
            if member.is_out != (member in out):
                self._step(member, machine.TakenOut() if member in out else machine.PutBack())

    def _at_the_gate(self, member: Member, peers: Sequence[Member]) -> Finding:
        """Waiting protects only the groups that already serve. Where there are none, any answer admits a group."""
        group = member.group
        if not self.acts or group.quarantine_by_hand is False or group.serves_another_model:
            return machine.Admitted()
        if breach := self.contract.breach(member, peers):  # A lost window fails canaries too, but this is the cause.
            return breach
        objections = [objection for source in self.sources for objection in source.objections(member, peers)]
        objections += [Objection(member.conviction.evidence, is_firm=True)] if member.conviction else []
        is_alone = not peers and not self.has_unlisted_peers
        if not objections or (is_alone and any(objection.is_answered for objection in objections)):
            return machine.Admitted()
        return max(objections, key=lambda one: (one.is_firm, one.is_answered))


def _heir(whole: Member | None) -> Member | None:
    return whole and Member(Group("", "", ()), whole.standing, whole.has_passed, restarted_at=whole.restarted_at)


def _history(member: Member) -> History:
    standing = member.standing
    return History(
        uid=member.group.uid,
        conviction=standing.conviction,
        strikes=standing.strikes,
        recovered_at=standing.recovered_at,
        restarted_at=member.restarted_at,
        has_passed=member.has_passed,
    )


def _restored(history: History, saved: Saved) -> Member:
    """Any other group starts at the gate, where its Pod tells whether it has been let through."""
    stage = Stage.SILENT if history.uid in (saved.silent or ()) else Stage.VERIFYING
    if history.uid in saved.quarantined:
        stage = Stage.QUARANTINED if history.conviction else Stage.SET_ASIDE
    loss = (saved.losses or {}).get(history.uid)
    standing = Standing(stage, "", history.conviction, history.strikes, history.recovered_at, loss)
    return Member(Group("", history.uid, ()), standing, history.has_passed, restarted_at=history.restarted_at)
