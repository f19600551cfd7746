"""Compares how often spot checks find each group's answers unlikely.

Few answers are checked, so a group's peers alone would take too long to show a difference. An unlikely answer therefore
opens a *spell*, in which the group is compared with all that its revision has shown outside spells. Callers may have
changed since then, so it is to blame only if it also does worse than its peers do during the spell.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from inferenceguard_filters.contract.traits import Trait
from inferenceguard_operator.health.events import Event, Reason
from inferenceguard_operator.health.live.rates import UNLIKELY, Comparison, Rates
from inferenceguard_operator.health.live.sequential import DISCOUNT_FOR_THE_REST, ODDS, ODDS_SIDE_BY_SIDE_IN_CHECKS
from inferenceguard_operator.health.live.tenants import Tenants
from inferenceguard_operator.health.machine import Guilty
from inferenceguard_operator.health.roster import Member, Roster

_REMEMBERED_CHECKS = 5000
"""For each tenant."""
_SUSPICIOUS_ODDS = 3
_QUIET_CHECKS = 100
_ODDS_TO_END = 0.1
"""A spell ends after so many checks with nothing unlikely, or when the odds have fallen to this."""
_CHECKS_WITHOUT_PEERS = 20
"""After so many of its own, and none of a peer's to compare them with, a group is as good as alone."""


@dataclass(slots=True)
class Spell:
    opening: Rates = field(default_factory=Rates)
    """The unlikely answer that opened it. Every spell begins with one, so it is weighed with the past."""
    own: Rates = field(default_factory=Rates)
    peers: Rates = field(default_factory=Rates)
    quiet_checks: float = 0
    has_news: bool = False
    has_credit: bool = False
    """So far, it tells against the group."""
    finding: Guilty | None = None


@dataclass(slots=True)
class Checks:
    """One group's."""

    past: Rates = field(default_factory=Rates)
    spell: Spell | None = None

    @property
    def is_suspect(self) -> bool:
        return bool(self.spell and self.spell.has_credit)

    @property
    def until_spell(self) -> list[Rates]:
        return [self.past, self.spell.opening] if self.spell else [self.past]

    @property
    def usual(self) -> list[Rates]:
        """All of its checks but those of a spell that tells against it."""
        return [*self.until_spell, self.spell.own] if self.spell and not self.is_suspect else self.until_spell


class CheckComparison:
    def __init__(self, roster: Roster, tenants: Tenants) -> None:
        self._roster, self._tenants = roster, tenants

    def count(self, member: Member, trait: str, tenant: int, count: float) -> None:
        checks = member.file(Checks)
        tables = [checks.spell.own if checks.spell else checks.past]
        if trait == Trait.UNLIKELY and not checks.spell:
            checks.spell = Spell()
            tables = [checks.spell.opening]
        for one in self._kin(member):
            if spell := one.file(Checks).spell:
                tables += [] if one is member else [spell.peers]
                spell.has_news = True
        for table in tables:
            table.add(trait, tenant, count)
            table.halve_beyond(_REMEMBERED_CHECKS)
            table.forget_idle(self._tenants.is_active)
        if checks.spell:
            checks.spell.quiet_checks = 0 if trait == Trait.UNLIKELY else checks.spell.quiet_checks + count

    def on_look(self, now: float) -> Iterator[tuple[Member, Guilty] | Event]:
        for member in self._roster.serving:
            if (spell := member.file(Checks).spell) and spell.has_news:
                spell.has_news = False
                yield from self._judge(member, spell, now)

    def _judge(self, member: Member, spell: Spell, now: float) -> Iterator[tuple[Member, Guilty] | Event]:
        checks, kin, group = member.file(Checks), self._kin(member), member.group
        others = (one.file(Checks) for one in kin if one is not member)
        past = Rates.sum_of([*checks.until_spell, *(table for one in others for table in one.usual)])
        against_past = Comparison(UNLIKELY, spell.own, past)
        if spell.quiet_checks >= _QUIET_CHECKS or not against_past.score.reaches(_ODDS_TO_END):
            checks.spell = None
            if spell.finding:
                yield Event.about(group, Reason.RECOVERED, "no longer gives unlikely answers.")
            else:
                checks.past = Rates.sum_of((checks.past, spell.opening, spell.own))
            return
        spell.has_credit = against_past.score.reaches(_SUSPICIOUS_ODDS)
        is_one = self._tenants.is_one(now)
        if not against_past.score.is_decisive(ODDS, has_one_tenant=is_one, discount=DISCOUNT_FOR_THE_REST):
            return
        against_peers, before = Comparison(UNLIKELY, spell.own, spell.peers), spell.finding
        is_alone = len(kin) == 1 or (not against_peers.score and spell.own.size >= _CHECKS_WITHOUT_PEERS)
        if against_peers.score.reaches(ODDS_SIDE_BY_SIDE_IN_CHECKS):
            evidence = against_peers.evidence("its peers at the same time")
            spell.finding = Guilty(Reason.WORSE_THAN_PEERS, f"Spot checks find it far worse than its peers: {evidence}")
            if self._roster.health.enforces_spot_checks:
                yield member, spell.finding
                if member.conviction:  # On a port that ranks share, it may have to wait for the canaries.
                    checks.spell = None
                    return
        elif is_alone or Comparison(UNLIKELY, spell.peers, past).score.reaches(ODDS_SIDE_BY_SIDE_IN_CHECKS):
            outside_spells = Comparison(UNLIKELY, spell.own, Rates.sum_of(one.file(Checks).past for one in kin))
            evidence = (outside_spells if outside_spells.score else against_past).evidence("its revision before")
            text = f"Spot checks find that it has changed, and no peer does better: {evidence}"
            spell.finding = spell.finding or Guilty(Reason.UNLIKELY_ANSWERS, text)
        if spell.finding and (not before or before.reason is not spell.finding.reason):
            yield Event.about(group, spell.finding.reason, f"gives unlikely answers. {spell.finding.evidence}")

    def _kin(self, member: Member) -> list[Member]:
        alike = (one for one in self._roster.serving if one.group.revision == member.group.revision)
        return [one for one in alike if one.is_in_rotation or one is member]
