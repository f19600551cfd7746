"""Counts of conversations by trait and tenant, and how two such tables compare."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, Self

from inferenceguard_filters.contract.traits import Trait
from inferenceguard_operator.health.live.sequential import BEHAVIOUR_FACTORS, FAULT_FACTORS, ODDS, Score

_MAX_TENANTS = 128
_SIZES = (Trait.ASKED, Trait.CHECKED, Trait.ENGINE_FINISHED, Trait.DRAFTED)


class Measure(NamedTuple):
    trait: Trait
    words: str
    among: Trait = Trait.ASKED
    fewer_is_news: bool = False

    @property
    def counts_from_the_start(self) -> bool:
        """Its chances include the requests that were then turned away."""
        return self.among in (Trait.ASKED, Trait.TOOLS_OFFERED)

    @property
    def has_tenants(self) -> bool:
        return self.counts_from_the_start or self.among is Trait.CHECKED


FAULTS = Measure(Trait.FAULT, "conversations had a fault")
UNLIKELY = Measure(Trait.UNLIKELY, "checked answers were unlikely", Trait.CHECKED)
BEHAVIOUR = (
    Measure(Trait.TOOL_CALL, "conversations with tools had a tool call", Trait.TOOLS_OFFERED),
    Measure(Trait.NO_TOOL_CALL, "conversations with tools had an answer with no tool call", Trait.TOOLS_OFFERED),
    Measure(Trait.SCHEMA_SLIP, "conversations had an answer that slipped from its schema"),
    Measure(Trait.AT_LIMIT, "conversations had an answer that ended at its limit"),
    Measure(Trait.SHORT, "conversations had a short answer"),
    Measure(Trait.LONG, "conversations had a long answer"),
    Measure(Trait.STRAY_SCRIPT, "conversations had a stray character of another script"),
    Measure(Trait.NAN_LOGITS, "requests had NaN logits, by the engine's count", Trait.ENGINE_FINISHED),
    Measure(Trait.DRAFT_ACCEPTED, "draft tokens were accepted", Trait.DRAFTED, fewer_is_news=True),
)
"""A request counts from its start and its traits at its end, so of an answer's traits only a rise can be trusted."""


class Rates:
    def __init__(self, counts: Mapping[str, Mapping[int, float]] | None = None) -> None:
        self.counts: defaultdict[str, dict[int, float]] = defaultdict(dict)
        self.counts.update({trait: dict(by_tenant) for trait, by_tenant in (counts or {}).items()})

    @classmethod
    def sum_of(cls, tables: Iterable["Rates"]) -> Self:
        whole = cls()
        for table in tables:
            for trait, by_tenant in table.counts.items():
                for tenant, count in by_tenant.items():
                    whole.add(trait, tenant, count)
        return whole

    def add(self, trait: str, tenant: int, count: float) -> None:
        by_tenant = self.counts[trait]
        by_tenant[tenant] = by_tenant.get(tenant, 0) + count

    def total(self, trait: Trait) -> float:
        return sum(self.counts[trait].values())

    @property
    def size(self) -> float:
        return max(map(self.total, _SIZES))

    def of(self, measure: Measure, tenant: int) -> tuple[float, float]:
        """How many had the trait, and how many could have."""
        count, chances = (self.counts[trait].get(tenant, 0) for trait in (measure.trait, measure.among))
        if measure.counts_from_the_start and (asked := self.counts[Trait.ASKED].get(tenant)):
            chances *= 1 - self.counts[Trait.TURNED_AWAY].get(tenant, 0) / asked
        return count, max(count, chances)

    def halve_beyond(self, most: float) -> None:
        """So that the distant past of a busy tenant fades."""
        sizes = [self.counts[trait] for trait in _SIZES]
        for tenant in {tenant for by_tenant in sizes for tenant, size in by_tenant.items() if size > most}:
            for by_tenant in (one for one in self.counts.values() if tenant in one):
                by_tenant[tenant] /= 2

    def forget_idle(self, is_active: Callable[[int], bool]) -> None:
        """Where there are too many tenants, it keeps the active ones and the largest of the others."""
        if len(asked := self.counts[Trait.ASKED] or self.counts[Trait.CHECKED]) > _MAX_TENANTS:
            kept = set(sorted(asked, key=lambda one: (is_active(one), asked[one]))[-_MAX_TENANTS:])
            for by_tenant in self.counts.values():
                for tenant in [one for one in by_tenant if not (one in kept or is_active(one))]:
                    del by_tenant[tenant]

    def rounded(self) -> dict[str, dict[int, int]]:
        tables = {
            str(trait): {key: round(n) for key, n in row.items() if n > 0.5} for trait, row in self.counts.items()
        }
        return {trait: row for trait, row in tables.items() if row}


class Comparison:
    """Of one measure, over the tenants that both sides have had."""

    def __init__(self, measure: Measure, own: Rates, others: Rates) -> None:
        self._measure = measure
        self.score = Score(FAULT_FACTORS if measure in (FAULTS, UNLIKELY) else BEHAVIOUR_FACTORS)
        self._count = self._chances = self._expected = 0.0
        for tenant in own.counts[measure.among]:
            (count, chances), (theirs, their_chances) = own.of(measure, tenant), others.of(measure, tenant)
            if not (chances and their_chances):
                continue
            share = chances / (chances + their_chances)
            self.score.add(tenant, *((theirs, count, 1 - share) if measure.fewer_is_news else (count, theirs, share)))
            self._count, self._chances = self._count + count, self._chances + chances
            self._expected += chances * theirs / their_chances

    def evidence(self, others: str) -> str:
        rate, usual = self._count / self._chances, self._expected / self._chances
        return f"{rate:.1%} of {self._measure.words}, against {usual:.1%} for the same callers on {others}."


def changes(own: Rates, others: Rates, name: str, *, has_one_tenant: bool) -> Iterator[tuple[Trait, str]]:
    """Each way in which one side behaves unlike the others, who are called `name`, with the evidence."""
    for measure in BEHAVIOUR:
        if not (own.counts[measure.trait] or measure.fewer_is_news):
            continue
        comparison = Comparison(measure, own, others)
        if comparison.score.is_decisive(ODDS, has_one_tenant=has_one_tenant or not measure.has_tenants):
            yield measure.trait, comparison.evidence(name)
