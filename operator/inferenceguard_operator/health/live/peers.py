"""Compares each group with its peers: its faults one by one as they come, and its behaviour now and then.

A fault of a prefill and a decode worker counts for both, each among its own role. A worker is expected to meet a
partner's faults as often as it has that partner's requests, so a bad partner does not tell against it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from inferenceguard_filters.contract.traits import Trait
from inferenceguard_operator.health.events import Event, Reason
from inferenceguard_operator.health.live.faults import LiveFault
from inferenceguard_operator.health.live.rates import Rates, changes
from inferenceguard_operator.health.live.sequential import DISCOUNT_FOR_THE_REST, ODDS, Score
from inferenceguard_operator.health.live.spread import Partners, share_of
from inferenceguard_operator.health.live.tenants import Fading, Tenants
from inferenceguard_operator.health.machine import Guilty
from inferenceguard_operator.health.roster import Member, Roster

_DISCOUNT_ON_PROBATION = 10
"""For a day after a conviction."""
_SURCHARGE_FOR_THE_BETTER_HALF = 10
_NOISE_HALF_LIFE_SECONDS = 6 * 3600
_NOISE_POWER = 1.5
"""Each fault of a peer may start the score again. Above 1, the chances of all those starts have a finite sum."""
_BEHAVIOUR_SECONDS = 86400
_GROWTH_BETWEEN_LOOKS = 1.25


@dataclass(slots=True)
class AgainstPeers:
    of_all: Score = field(default_factory=Score)
    of_the_better_half: Score = field(default_factory=Score)
    """Where most groups are bad, none is much worse than the average."""
    faults: int = 0
    """Since both scores were zero."""
    noise: Fading = field(default_factory=lambda: Fading(_NOISE_HALF_LIFE_SECONDS))


@dataclass(slots=True)
class Manner:
    """One group's behaviour, over a time in which all of its peers have served too."""

    rates: Rates = field(default_factory=Rates)
    next_look: float = 32
    differences: dict[Trait, str] = field(default_factory=dict)


class PeerComparison:
    def __init__(self, roster: Roster, tenants: Tenants, partners: Partners) -> None:
        self._roster, self._tenants, self._partners = roster, tenants, partners
        self._compared: set[Member] = set()
        self._compared_since = -math.inf

    def on_fault(self, fault: LiveFault, now: float) -> Iterator[tuple[Member, Guilty]]:
        failed, code = fault.member, fault.code
        pool = [one for one in self._roster.serving if one.is_in_rotation and self._are_alike(one, failed)]
        noise = {one: one.file(AgainstPeers).noise.at(now) for one in pool if not one.conviction}
        sound = sorted(noise, key=noise.__getitem__)
        own = failed.file(AgainstPeers)
        self._weigh(fault, pool, sound, "of_all")
        if len(pool) > 2:
            self._weigh(fault, pool, sound[: len(pool) // 2], "of_the_better_half")
        own.faults += 1
        if not failed.conviction:
            own.noise.add(1, now)
        odds = ODDS * (1 + sum(count for one, count in noise.items() if one is not failed)) ** _NOISE_POWER
        odds /= _DISCOUNT_ON_PROBATION if failed.standing.strikes else 1
        bars = ((own.of_all, odds), (own.of_the_better_half, odds * _SURCHARGE_FOR_THE_BETTER_HALF))
        is_one = self._tenants.is_one(now)
        if any(score.is_decisive(bar, has_one_tenant=is_one, discount=DISCOUNT_FOR_THE_REST) for score, bar in bars):
            evidence = f"{own.faults} conversations had a fault on it, far more than on its peers. The last was {code}."
            self.forget_faults(failed)
            yield failed, Guilty(Reason.WORSE_THAN_PEERS, evidence)

    def _are_alike(self, one: Member, other: Member) -> bool:
        """An accepted revision is meant to differ from the others."""
        first, second = map(self._roster.revision_of, (one, other))
        return first is second or not (first.is_accepted or second.is_accepted)

    def _weigh(self, fault: LiveFault, pool: Sequence[Member], peers: Sequence[Member], which: str) -> None:
        """A fault tells against its own group, and for each group that is compared with that one."""
        failed, tenant, standard = fault.member, fault.tenant, set(peers)
        spreads = [partial(self._tenants.taken_by, tenant), partial(self._partners.taken_by, fault.partner)]
        by_peers = [taken_by(peers) for taken_by in spreads]
        for member in pool:
            books = member.file(AgainstPeers)
            score: Score = getattr(books, which)
            if member is failed or (score and failed in standard):
                is_extra, own = member not in standard, (taken_by((member,)) for taken_by in spreads)
                share = max(
                    share_of(taken, theirs + taken * is_extra, 1 / (len(peers) + is_extra))
                    for taken, theirs in zip(own, by_peers, strict=True)
                )
                score.add(tenant, member is failed, member is not failed, share)
                score.forget_credit()
                books.faults *= bool(books.of_all or books.of_the_better_half)

    def forget_faults(self, member: Member) -> None:
        member.files.pop(AgainstPeers, None)

    def on_look(self, now: float) -> Iterator[Event]:
        pool = [one for one in self._roster.serving if one.is_in_rotation]
        if set(pool) != self._compared or now - self._compared_since > _BEHAVIOUR_SECONDS:
            self._compared, self._compared_since = set(pool), now
            for member in self._roster.members.values():
                member.files.pop(Manner, None)
        for member in pool:
            own = member.file(Manner)
            if (size := own.rates.size) < own.next_look:
                continue
            own.next_look = size * _GROWTH_BETWEEN_LOOKS
            peers = (one for one in pool if one is not member and one.group.revision == member.group.revision)
            theirs = Rates.sum_of(one.file(Manner).rates for one in peers)
            for trait, evidence in changes(own.rates, theirs, "its peers", has_one_tenant=self._tenants.is_one(now)):
                if trait not in own.differences:
                    own.differences[trait] = evidence
                    yield Event.about(member.group, Reason.BEHAVIOUR_CHANGED, f"behaves unlike its peers. {evidence}")
            return  # One group at a time, so that a large pool does not hold up the event loop.
