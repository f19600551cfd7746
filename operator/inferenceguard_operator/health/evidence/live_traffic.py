"""Compares the answers that callers got, between replicas and between revisions. The methods are in `health/live`.

More faults than its peers convicts a group. More faults than the last revision holds the rest of a rollout. A change in
behaviour is only reported. Where spot checks are enforced, unlikely answers count as faults do.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from inferenceguard_filters.contract.reports import Outcome, Traffic, Traits
from inferenceguard_filters.contract.traits import Trait
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.evidence.base import Evidence, Findings, Remark
from inferenceguard_operator.health.live import engine_counters
from inferenceguard_operator.health.live.faults import FaultQueue
from inferenceguard_operator.health.live.peers import Manner, PeerComparison
from inferenceguard_operator.health.live.spread import Partners
from inferenceguard_operator.health.live.tenants import Once, Tenants
from inferenceguard_operator.health.live.trials import Trials, worse
from inferenceguard_operator.health.live.unlikely import CheckComparison, Checks
from inferenceguard_operator.health.machine import Objection
from inferenceguard_operator.health.roster import Member, Roster

_LOOK_SECONDS = 1
_TRAITS = frozenset(Trait)
_TAKEN = {Trait.ASKED.value: 1, Trait.TURNED_AWAY.value: -1}


@dataclass(slots=True)
class Counted:
    """What has been counted of one group."""

    totals: Counter[str] = field(default_factory=Counter)
    """By trait."""
    traits: Once = field(default_factory=lambda: Once(1024))
    faults: Once = field(default_factory=lambda: Once(256))
    """Apart, so that a busy group still remembers a conversation that fails once an hour."""
    pairs: Once = field(default_factory=lambda: Once(1024))
    readings: dict[str, engine_counters.Reading] = field(default_factory=dict)
    """By address."""


class LiveTrafficEvidence(Evidence):
    def __init__(self, roster: Roster) -> None:
        super().__init__(roster)
        self._tenants, self._partners = Tenants(), Partners()
        self._peers = PeerComparison(roster, self._tenants, self._partners)
        self._trials = Trials(roster, self._tenants)
        self._faults, self._checks = FaultQueue(), CheckComparison(roster, self._tenants)
        self._now, self._looked_at = 0.0, -math.inf

    def on_change(self) -> Findings:
        self._tenants.keep_only(self._roster.serving)
        self._partners.keep_only(self._roster.serving)
        self._trials.on_change()
        return ()

    def on_outcome(self, member: Member, outcome: Outcome, now: float) -> Findings:
        if outcome.code and outcome.attempt > 1:
            self._faults.add_retry(member, outcome, now)
        elif outcome.tenant is not None and member.file(Counted).faults.is_new(outcome.conversation):
            self._faults.add(member, self._tenants.row_of(outcome.tenant, now), outcome, now)
        return ()

    def on_traffic(self, member: Member, node: str, traffic: Traffic, now: float) -> Findings:
        self._count_traits(member, traffic.traits, now)
        for prefill, traits in traffic.prefills.items():
            self._note_partner(member, prefill, traits)
        return ()

    def on_prefills(self, member: Member, decode: str, traits: Traits, now: float) -> None:
        """Of the prompts that a prefill worker has read for the decode worker at that address."""
        self._count_traits(member, traits, now)
        self._note_partner(member, decode, traits)

    def _count_traits(self, member: Member, traits: Traits, now: float) -> None:
        once = member.file(Counted).traits
        for trait in (one for one in traits if one in _TRAITS):
            for tenant, conversations in traits[trait].items():
                if count := sum(once.is_new(one, trait) for one in conversations):
                    self._count(member, trait, self._tenants.row_of(tenant, now), count, now)

    def _note_partner(self, member: Member, partner: str, traits: Traits) -> None:
        once = member.file(Counted).pairs
        self._trials.note_partner(member, partner)
        for trait, sign in _TAKEN.items():
            conversations = chain.from_iterable(traits.get(trait, {}).values())
            self._partners.note(
                partner, member, sign * sum(once.is_new(one, (trait, partner)) for one in conversations)
            )

    def on_metrics(self, member: Member, address: str, page: bytes) -> None:
        counted, reading = member.file(Counted), engine_counters.read(page)
        for trait, count in engine_counters.traits_between(counted.readings.get(address, {}), reading).items():
            if member.is_in_rotation and member in self._roster.serving:
                self._count(member, trait, 0, count, self._now)
        kept = {one: counted.readings[one] for one in member.group.addresses if one in counted.readings}
        counted.readings = kept | {address: reading}

    def _count(self, member: Member, trait: str, tenant: int, count: float, now: float) -> None:
        member.file(Counted).totals[trait] += round(count)
        rates = member.file(Manner).rates
        rates.add(trait, tenant, count)
        rates.forget_idle(self._tenants.is_active)
        self._trials.count(member, trait, tenant, count, now)
        if trait in (Trait.CHECKED, Trait.UNLIKELY) and member.is_in_rotation:
            self._checks.count(member, trait, tenant, count)
        if trait in _TAKEN:
            self._tenants.note(tenant, member, count * _TAKEN[trait])

    def on_tick(self, now: float) -> Findings:
        self._now = now
        self._tenants.catch_up(now)
        self._partners.catch_up(now)
        for fault, fails_elsewhere in self._faults.due(now):
            member = fault.member
            if member.is_in_rotation and self._roster.members.get(member.group.uid) is member:
                self._count(member, Trait.FAULT, fault.tenant, 1, now)
                self._trials.on_fault(fault, now)
                yield from () if fails_elsewhere else self._peers.on_fault(fault, now)
        if now - self._looked_at >= _LOOK_SECONDS:
            self._looked_at = now
            yield from self._trials.on_look(now)
            yield from self._peers.on_look(now)
            yield from self._checks.on_look(now)

    def on_conviction(self, member: Member) -> Findings:
        self._peers.forget_faults(member)
        member.file(Checks).spell = None
        return ()

    def objections(self, member: Member, peers: Sequence[Member]) -> Iterator[Objection]:
        """Once no better revision serves, holding a group would only cost capacity."""
        evidence = worse(self._roster.revision_of(member))
        if evidence and not all(worse(self._roster.revision_of(peer)) for peer in peers):
            yield Objection(evidence, is_firm=True)

    def remark(self, member: Member) -> Remark | None:
        if evidence := worse(self._roster.revision_of(member)):
            return Remark(Reason.WORSE_THAN_LAST_REVISION, evidence, is_bad=True)
        differences = " ".join(member.file(Manner).differences.values())
        return Remark(Reason.BEHAVIOUR_CHANGED, differences, is_bad=False) if differences else None

    def notes(self) -> Iterator[str]:
        for revision in self._roster.revisions.present:
            yield from revision.live.changed.values() if revision.live else ()
