"""Holds a revision that loses what callers rely on: a model name, an adapter, part of the window, or an API.

Each revision that takes traffic records what it `serves`. A new one `owes` what the last one of its workload served,
until one of its admitted groups has shown all of that, or a person accepts it. A revision that has served before owes
nothing new, so a rollback is never held. Both records are stored, and outlive the Pods.

Some adapters are loaded only once a Pod is Ready. So the first group is let through without those, and the others wait
until an admitted group has them. One that only some of the old groups had moves about by itself, and is not owed.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from inferenceguard_operator.health.events import Event, Reason
from inferenceguard_operator.health.evidence.base import Evidence, Findings, Remark
from inferenceguard_operator.health.machine import Objection
from inferenceguard_operator.health.roster import Member, Roster
from inferenceguard_operator.health.stored import Contract, Revision
from inferenceguard_operator.workloads.offer import Offer

_LOADING_INTERVALS = 5
"""How long an admitted group has to load the adapters that come after Ready."""
_MIN_LOADING_SECONDS = 120
"""Discovery asks about once a minute."""
_MAX_SIDECAR_SECONDS = 30
_MAX_NAMES_SHOWN = 5
_UNASKED = Objection("It is being asked what it serves.", is_answered=False)


@dataclass(slots=True)
class _Arrival:
    names: tuple[str, ...] | None = None
    """What the group listed while it was at the gate. None if we did not see it there."""
    at: float = math.inf
    """When it first listed anything."""


class ContractEvidence(Evidence):
    def __init__(self, roster: Roster) -> None:
        super().__init__(roster)
        self._now = 0.0
        self._serving_since: dict[str, float] = {}
        """For each revision that takes traffic and still owes something."""

    def on_change(self) -> Findings:
        admitted = defaultdict[str, list[tuple[Member, Offer]]](list)
        for member in self._roster.serving:
            if (offer := member.group.offer) and member.waits:
                member.file(_Arrival).names = offer.names if offer.is_current else None
            elif offer and offer.names:
                admitted[member.group.revision].append((member, offer))
        revisions = self._roster.revisions
        for revision in revisions.present:
            if groups := admitted[revision.name]:
                revision.serves = _served_by(groups, revision.serves or Contract())
        for revision in revisions.present:
            if not revision.has_served:
                revision.owes = revisions.contract_before(revision)
            if revision.is_accepted or any(_settles(revision, *one) for one in admitted[revision.name]):
                revision.owes = None
        revisions.forget_old_contracts()
        return ()

    def on_tick(self, now: float) -> Findings:
        roster, self._now = self._roster, now
        owing = {one.name for one in roster.revisions.present if one.owes}
        members = [one for one in roster.serving if one.group.revision in owing] if owing else []
        serving = {one.group.revision for one in members if not one.waits}
        self._serving_since = {name: self._serving_since.get(name, now) for name in serving}
        for member in members:
            revision, group, arrival = roster.revision_of(member), member.group, member.file(_Arrival)
            if arrival.names is not None:
                arrival.at = min(arrival.at, now)
            if member.waits and not member.is_held and (breach := self.breach(member, ())) and breach.is_firm:
                yield member, breach
            elif not revision.is_breach_told and (remark := self.remark(member)):
                revision.is_breach_told = True
                advice = f"Roll back, or if the change is deliberate, accept it: {group.accept_command}"
                yield Event.about(group, Reason.CONTRACT_BROKEN, f"takes requests. {remark.message} {advice}")

    def breach(self, member: Member, peers: Sequence[Member]) -> Objection | None:
        """Against a group at the gate. It comes before every other objection, which it may well explain.

        A first group is not held while nothing else serves. One that is already held stays so when the old Pods go:
        they are about to come back, and letting it in would let the whole rollout through.
        """
        offer, revision = member.group.offer, self._roster.revision_of(member)
        if offer is None:
            return _UNASKED
        if not (owed := revision.owes):
            return None
        is_alone = not any(not one.waits for one in self._roster.serving) and not self._roster.has_unlisted_peers
        if is_alone and not member.is_held:
            return None
        if not offer.names and not offer.is_current:
            # A stale API key or a NetworkPolicy keeps our questions from every group alike.
            can_ask = any(one.group.offer is None or one.group.offer.is_current for one in peers)
            return _UNASKED if can_ask or member.is_held else None
        if lost := list(_losses(owed, offer, ())):
            # A sidecar may load the adapters a moment after the engine is up.
            only_adapters = not any(_losses(owed, replace(offer, names=(*offer.names, *owed.adapters)), ()))
            has_had_time = self._now - member.file(_Arrival).at >= min(self._roster.interval, _MAX_SIDECAR_SECONDS)
            return Objection(_worded(lost), is_firm=has_had_time or not only_adapters)
        has_pioneer = any(not one.waits and one.group.revision == revision.name for one in self._roster.serving)
        if has_pioneer and (lost := list(_losses(owed, offer, owed.late))):
            message = f"{_worded(lost)} The admitted Pods of its revision have yet to load that."
            return Objection(message, is_firm=self._is_overdue(revision))
        return None

    def remark(self, member: Member) -> Remark | None:
        revision, offer = self._roster.revision_of(member), member.group.offer
        if member.waits or not (revision.owes and offer and offer.names):
            return None
        lost = list(_losses(revision.owes, offer, revision.owes.late if self._is_overdue(revision) else ()))
        return Remark(Reason.CONTRACT_BROKEN, _worded(lost), is_bad=True) if lost else None

    def _is_overdue(self, revision: Revision) -> bool:
        waited = self._now - self._serving_since.get(revision.name, math.inf)
        return waited >= max(_LOADING_INTERVALS * self._roster.interval, _MIN_LOADING_SECONDS)


def _served_by(groups: Sequence[tuple[Member, Offer]], before: Contract) -> Contract:
    offers = [offer for _, offer in groups]
    early = dict.fromkeys(name for member, offer in groups for name in _early_names(member, offer, before))
    late = [name for name in offers[0].names if name not in early and all(name in one.names for one in offers)]
    adapters = {name for offer in offers for name in offer.adapters}
    windows = (size for one in offers if one.window for size in (one.window, one.stated_window))
    return Contract(
        names=list(early),
        late=late,
        adapters=sorted(adapters.intersection([*early, *late])),
        window=min(filter(None, windows), default=None),
        longest_prompt=min(filter(None, (one.longest_prompt for one in offers)), default=None),
        apis=sorted({path for one in offers for path, is_served in one.apis.items() if is_served}),
    )


def _early_names(member: Member, offer: Offer, before: Contract) -> Iterator[str]:
    """Those that the group had before it was Ready. If nobody saw, an adapter must be in its Pod's arguments."""
    at_the_gate = member.file(_Arrival).names
    for name in offer.names:
        is_likely = name not in offer.adapters and name not in before.late
        was_there = is_likely if at_the_gate is None else name in at_the_gate
        if was_there or name in offer.declared or name in before.names:
            yield name


def _settles(revision: Revision, member: Member, offer: Offer) -> bool:
    """Where there is no gate, a change was never ours to stop."""
    return not (revision.owes and member.group.gated and any(_losses(revision.owes, offer, revision.owes.late)))


def _losses(owed: Contract, offer: Offer, late: Sequence[str]) -> Iterator[str]:
    missing = [name for name in (*owed.names, *late) if name not in offer.names]
    yield from _listed("model name", [name for name in missing if name not in owed.adapters])
    yield from _listed("adapter", [name for name in missing if name in owed.adapters])
    sizes = {"window": (owed.window, offer.window), "longest prompt": (owed.longest_prompt, offer.longest_prompt)}
    for what, (before, now) in sizes.items():
        if before and now and now < min(before, offer.stated_window or before) * (1 - offer.slack):
            yield f"part of the {what} ({now:,} tokens in place of {before:,})"
    yield from _listed("API", [path for path in owed.apis if offer.apis.get(path) is False])


def _listed(kind: str, names: Sequence[str]) -> Iterator[str]:
    if names:
        rest = len(names) - _MAX_NAMES_SHOWN
        shown = ", ".join(names[:_MAX_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
        yield f"the {kind}{'s' if len(names) > 1 else ''} {shown}"


def _worded(losses: Sequence[str]) -> str:
    return f"It lacks what the last revision served: {'; '.join(losses)}."
