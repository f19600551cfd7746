"""Compares each new revision with the one that it replaces, for as long as it is on trial.

The baseline is all that the old revision has lately served. Callers may have changed since, so while old groups still
serve, the new ones must also be doing worse than those are now.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from inferenceguard_filters.contract.traits import Trait
from inferenceguard_operator.health.events import Event, Reason
from inferenceguard_operator.health.live.faults import LiveFault
from inferenceguard_operator.health.live.rates import FAULTS, UNLIKELY, Comparison, Measure, Rates, changes
from inferenceguard_operator.health.live.sequential import ODDS, ODDS_SIDE_BY_SIDE_IN_CHECKS, Score
from inferenceguard_operator.health.live.spread import share_of
from inferenceguard_operator.health.live.tenants import Tenants
from inferenceguard_operator.health.roster import Member, Roster
from inferenceguard_operator.health.stored import Revision
from inferenceguard_operator.health.stored_traffic import LiveRecord

_TRIAL_SECONDS = 86400
_TRIAL_CONVERSATIONS = 100_000
_ODDS_SIDE_BY_SIDE = 300
_ODDS_WITHOUT_THE_WORST_GROUP = 10
_REMEMBERED_CONVERSATIONS = 50_000
_LATEST_CONVERSATIONS = 1000
"""Both are for each tenant."""
_SAVE_SECONDS = 3600
_FEWEST_TO_SAVE = 64
_GROWTH_BETWEEN_LOOKS = 1.1
_MAX_GONE_BASELINES = 2
_ADVICE = "Roll back, or accept the revision."


class OnTrial(Rates):
    """One group's counts, since its revision's trial began."""

    def __init__(self) -> None:
        super().__init__()
        self.faults_with: defaultdict[str, Counter[int]] = defaultdict(Counter)
        """For each worker of the other role that it has served with, their faults by tenant."""


@dataclass
class _Books:
    """One revision's."""

    rates: Rates
    latest: Rates = field(default_factory=Rates)
    conversations: float = 0
    """Since this operator began to count."""
    next_save: float = _FEWEST_TO_SAVE
    saved_at: float = math.inf
    is_saved: bool = True
    next_look: float = 0
    has_new_faults: bool = False
    side_by_side: Score | None = None
    """While groups of the last revision still serve."""
    has_new_checks: bool = False
    checks_alongside: Rates = field(default_factory=Rates)
    """The last revision's spot checks, since this one began to serve."""

    @property
    def baseline(self) -> Rates:
        """A tenant whose faults have lately risen is expected to go on that way."""
        rates = Rates(self.rates.counts)
        for tenant in self.latest.counts[Trait.FAULT]:
            (faults, chances), (usual, usual_chances) = (one.of(FAULTS, tenant) for one in (self.latest, self.rates))
            if usual_chances and faults > 2 + 2 * chances * usual / usual_chances:
                for trait, by_tenant in rates.counts.items():
                    by_tenant[tenant] = self.latest.counts[trait].get(tenant, 0)
        return rates


class Trials:
    def __init__(self, roster: Roster, tenants: Tenants) -> None:
        self._roster, self._tenants = roster, tenants
        self._revisions = roster.revisions
        self._books: dict[str, _Books] = {}

    def on_change(self) -> None:
        if self._revisions is not self._roster.revisions:  # They were read from status, which now knows best.
            self._revisions, self._books = self._roster.revisions, {}
        known, present = self._revisions.known, {one.name for one in self._revisions.present}
        self._books = {name: books for name, books in self._books.items() if name in known}
        gone = [one for one in known.values() if one.name not in present and one.live and not one.live.worse]
        for revision in known.values():
            if revision.is_accepted:
                _amend(revision, worse=None)
            if revision.name not in present and revision not in gone[-_MAX_GONE_BASELINES:]:
                _amend(revision, counts={})
                self._books.pop(revision.name, None)
            elif revision.name not in present:
                self._save(revision)

    def count(self, member: Member, trait: str, tenant: int, count: float, now: float) -> None:
        revision = self._roster.revision_of(member)
        if revision.live is None:
            if trait != Trait.ASKED:
                return
            revision.live = LiveRecord(since=now)
            if last := self._last_before(revision):
                self._save(last)
        books = self._books_of(revision)
        for rates in (books.rates, books.latest, member.file(OnTrial)):
            rates.add(trait, tenant, count)
            rates.forget_idle(self._tenants.is_active)
        books.conversations += count * (trait == Trait.ASKED)
        books.is_saved, books.saved_at = False, min(books.saved_at, now)
        if trait in (Trait.CHECKED, Trait.UNLIKELY):
            books.has_new_checks = True
            for newer in (self._books_of(one) for one, last in self._on_trial(now) if last is revision):
                newer.checks_alongside.add(trait, tenant, count)
                newer.checks_alongside.forget_idle(self._tenants.is_active)

    def note_partner(self, member: Member, partner: str) -> None:
        member.file(OnTrial).faults_with.setdefault(partner, Counter())

    def on_fault(self, fault: LiveFault, now: float) -> None:
        failed, tenant = fault.member, fault.tenant
        if fault.partner:
            failed.file(OnTrial).faults_with[fault.partner][tenant] += 1
        self._books_of(self._roster.revision_of(failed)).has_new_faults = True
        for revision, last in self._on_trial(now):
            new, old = self._serving(revision), self._serving(last)
            if new and old and failed in (*new, *old):
                books = self._books_of(revision)
                score = books.side_by_side = books.side_by_side or Score()
                taken, by_all = (self._tenants.taken_by(tenant, side) for side in (new, (*new, *old)))
                score.add(tenant, failed in new, failed in old, share_of(taken, by_all, len(new) / len((*new, *old))))

    def on_look(self, now: float) -> Iterator[Event]:
        on_trial = list(self._on_trial(now))
        for revision, last in on_trial:
            yield from self._judge_faults(revision, last, now)
            yield from self._judge_checks(revision, last, now)
            yield from self._judge_behaviour(revision, last, now)
        for revision in self._revisions.present:
            books = self._books_of(revision)
            books.rates.halve_beyond(_REMEMBERED_CONVERSATIONS)
            books.latest.halve_beyond(_LATEST_CONVERSATIONS)
            if books.conversations >= books.next_save or now - books.saved_at >= _SAVE_SECONDS:
                self._save(revision)
            if revision.live and now - revision.live.since > _TRIAL_SECONDS:
                _amend(revision, changed={})

    def _judge_faults(self, revision: Revision, last: Revision, now: float) -> Iterator[Event]:
        books, groups = self._books_of(revision), self._groups_of(revision)
        is_side_by_side = bool(self._serving(last))
        if books.side_by_side is not None and not is_side_by_side:
            if not books.side_by_side.reaches(1):  # The old groups had as many faults, so those so far are excused.
                for member in groups:
                    member.files.pop(OnTrial, None)
            books.side_by_side, books.has_new_faults = None, True
        if not books.has_new_faults or revision.is_accepted or worse(revision):
            return
        books.has_new_faults = False
        if is_side_by_side and not (books.side_by_side and books.side_by_side.reaches(_ODDS_SIDE_BY_SIDE)):
            return
        if evidence := self._evidence_against(revision, last, FAULTS, now):
            _amend(revision, worse=evidence)
            yield Event(Reason.WORSE_THAN_LAST_REVISION, f"{evidence} {_ADVICE}")

    def _judge_checks(self, revision: Revision, last: Revision, now: float) -> Iterator[Event]:
        """Spot checks that only report leave a note in status, and hold nothing."""
        books, enforces = self._books_of(revision), self._roster.health.enforces_spot_checks
        changed = revision.live.changed if revision.live else {}
        is_told = worse(revision) or (Trait.UNLIKELY in changed and not enforces)
        if not books.has_new_checks or revision.is_accepted or is_told:
            return
        books.has_new_checks = False
        own = Rates.sum_of(one.file(OnTrial) for one in self._groups_of(revision))
        alongside = Comparison(UNLIKELY, own, books.checks_alongside).score
        if not alongside.reaches(ODDS_SIDE_BY_SIDE_IN_CHECKS if self._serving(last) else 1):
            return
        if evidence := self._evidence_against(revision, last, UNLIKELY, now):
            if enforces:
                _amend(revision, worse=evidence)
            else:
                _amend(revision, changed=changed | {Trait.UNLIKELY.value: evidence})
            yield Event(Reason.WORSE_THAN_LAST_REVISION, f"{evidence} {_ADVICE}")

    def _evidence_against(self, revision: Revision, last: Revision, measure: Measure, now: float) -> str | None:
        baseline = self._books_of(last).baseline
        tables = [one.file(OnTrial) for one in self._groups_of(revision)]
        tables = sorted((one for one in tables if one.total(measure.among)), key=lambda one: one.total(measure.trait))
        whole = Comparison(measure, Rates.sum_of(tables), baseline)
        if not whole.score.is_decisive(ODDS, has_one_tenant=self._tenants.is_one(now)):
            return None
        # One bad machine is no fault of the revision, whether it is of its own role or of the other.
        rests = [Rates.sum_of(tables[:-1])] if len(tables) > 1 else []
        rests += _without_the_worst_partner(tables) if measure is FAULTS else []
        if not all(Comparison(measure, one, baseline).score.reaches(_ODDS_WITHOUT_THE_WORST_GROUP) for one in rests):
            return None
        return f"The revision {revision.name} is worse than the last: {whole.evidence(last.name)}"

    def _judge_behaviour(self, revision: Revision, last: Revision, now: float) -> Iterator[Event]:
        books = self._books_of(revision)
        if books.conversations <= books.next_look:
            return
        books.next_look = books.conversations * _GROWTH_BETWEEN_LOOKS
        found = changes(books.rates, self._books_of(last).rates, last.name, has_one_tenant=self._tenants.is_one(now))
        for trait, evidence in found:
            if revision.live and trait not in revision.live.changed:
                text = f"The revision {revision.name} behaves unlike the last: {evidence}"
                _amend(revision, changed=revision.live.changed | {trait.value: text})
                yield Event(Reason.BEHAVIOUR_CHANGED, text)

    def _on_trial(self, now: float) -> Iterator[tuple[Revision, Revision]]:
        """Each with the revision that it is compared with. A trial lasts at least as long as the rollout."""
        for revision in self._revisions.present:
            if revision.live and (last := self._last_before(revision)):
                is_new = now - revision.live.since <= _TRIAL_SECONDS
                if (is_new and self._books_of(revision).conversations <= _TRIAL_CONVERSATIONS) or self._serving(last):
                    yield revision, last

    def _last_before(self, revision: Revision) -> Revision | None:
        """A revision that was found worse is no standard for the next, and a rollback is not held to its successor."""
        since = revision.live.since if revision.live else math.inf
        earlier = [one for one in self._revisions.known.values() if one.live and one.live.since < since]
        fit = [one for one in earlier if not worse(one)]
        if any(one.group.serves_another_model for one in self._groups_of(revision)):
            fit = [one for one in fit if one.workload == revision.workload]
        return max(reversed(fit), key=lambda one: one.workload == revision.workload, default=None)

    def _groups_of(self, revision: Revision) -> list[Member]:
        return [one for one in self._roster.serving if one.group.revision == revision.name]

    def _serving(self, revision: Revision) -> list[Member]:
        return [one for one in self._groups_of(revision) if one.is_in_rotation]

    def _books_of(self, revision: Revision) -> _Books:
        if revision.name not in self._books:
            rates = Rates(revision.live.counts if revision.live else None)
            self._books[revision.name] = _Books(rates, next_save=max(_FEWEST_TO_SAVE, rates.total(Trait.ASKED)))
        return self._books[revision.name]

    def _save(self, revision: Revision) -> None:
        """Each save is a write of status. So there is one when the counts have doubled, or after an hour."""
        books = self._books_of(revision)
        if not books.is_saved:
            _amend(revision, counts=books.baseline.rounded())
            books.is_saved, books.saved_at = True, math.inf
            books.next_save = max(books.next_save, 2 * books.conversations)


def _without_the_worst_partner(tables: Sequence[OnTrial]) -> Iterator[Rates]:
    """Their sum, less the faults that they had with that partner. Nothing, unless they have had several."""
    by_partner: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for table in tables:
        for partner, faults in table.faults_with.items():
            by_partner[partner].update(faults)
    if len(by_partner) > 1:
        rest = Rates.sum_of(tables)
        for tenant, count in max(by_partner.values(), key=Counter.total).items():
            rest.add(Trait.FAULT, tenant, -min(count, rest.counts[Trait.FAULT].get(tenant, 0)))
        yield rest


def worse(revision: Revision) -> str | None:
    """The evidence, if it has been found worse than the last revision."""
    return revision.live.worse if revision.live else None


def _amend(revision: Revision, **fields: object) -> None:
    revision.live = revision.live and revision.live.model_copy(update=fields)
