"""The limits on acting against bad groups: how many may be out of rotation, and how often one is restarted."""

from collections.abc import Iterator, Sequence, Set
from fractions import Fraction

from inferenceguard_operator.health import ranks
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.evidence.canaries import CanaryEvidence
from inferenceguard_operator.health.evidence.hangs import is_silent
from inferenceguard_operator.health.evidence.topology import relays
from inferenceguard_operator.health.roster import Member, Roster
from inferenceguard_operator.spec.health import HealthAction
from inferenceguard_operator.workloads.groups import Group

_HOUR_SECONDS = 3600
_DRAIN_SECONDS = 30


def to_keep_out(roster: Roster, canaries: CanaryEvidence) -> list[Member]:
    """The limit counts groups, so a data-parallel rank takes only its share of the room."""
    admitted = [member for member in roster.serving if roster.enforce and not member.waits]
    share, size = roster.health.max_quarantined, len(ranks.by_group(admitted))
    limit = share if isinstance(share, int) else max(1, size * int(share[:-1]) // 100)
    by_hand = [member for member in admitted if member.group.quarantine_by_hand]
    convicted = [one for one in admitted if one.conviction and one.group.quarantine_by_hand is None]
    # Where there is not room for all, one that fails canaries goes before one that is only serving its time.
    convicted.sort(key=lambda one: (not canaries.failing(one), not one.is_out, one.group.name))
    # An annotation takes none of that room, or it would put a bad group back in rotation.
    by_hand.sort(key=lambda one: not one.conviction)
    allowed = _within(Fraction(limit if roster.acts else 0), roster, convicted)
    fitting = [member for member in convicted if member in allowed]
    out = (fitting + by_hand)[: max(0, len(admitted) - 1)]
    reachable = [member for member in out if member.reachable]
    # A peer that is down, or not Ready yet, does not stop this one from being the last.
    if reachable and not any(_can_stand_in(one) and not one.standing.loss for one in admitted if one not in out):
        out.remove(max(reversed(reachable), key=lambda one: one.group.is_ready))
    if len(admitted) == size:
        return out
    others = [one for one in admitted if _can_stand_in(one) and not one.standing.loss]
    for member in [one for one in out if len(roster.whole(one)) > 1 and _needs_its_group_out(roster, one)]:
        rest = [one for one in roster.whole(member) if one not in out]
        is_spared = any(one not in out and one not in rest for one in others)
        if is_spared and (member.group.quarantine_by_hand or allowed.issuperset(rest)):
            out += rest
        elif _may_be_another_ranks(member):
            out.remove(member)
    return out


def _within(room: Fraction, roster: Roster, convicted: Sequence[Member]) -> set[Member]:
    """Those for which there is room, with the other ranks of each that needs its group out."""
    allowed = set[Member]()
    for member in convicted:
        whole = roster.whole(member)
        for wanted in ({*whole} if _needs_its_group_out(roster, member) else {member}, {member}):
            if (needed := Fraction(len(wanted - allowed), len(whole))) <= room:
                allowed, room = allowed | wanted, room - needed
    return allowed


def _needs_its_group_out(roster: Roster, member: Member) -> bool:
    """A gate closes on a whole Pod, and a restart takes the whole group."""
    restarts = roster.health.action is HealthAction.RESTART and bool(member.group.to_delete)
    return bool(member.group.gated) or restarts or _may_be_another_ranks(member)


def _may_be_another_ranks(member: Member) -> bool:
    """An annotation tells against a whole group."""
    conviction = member.conviction
    return bool(member.group.quarantine_by_hand or (conviction and ranks.is_of_whole_port(member, conviction.reason)))


def taking_requests(roster: Roster) -> list[Member]:
    """A group that has lost a Pod gets none while another can take them, and then neither does one that is silent."""
    kept = [member for member in roster.serving if member.is_in_rotation]
    if not roster.acts:
        return kept
    whole = _without(kept, {member for member in kept if member.standing.loss})
    if not (silent := set(filter(is_silent, whole))):
        return whole
    # It may only be busy, so it goes on serving an adapter that no other group has.
    elsewhere = {name for member in whole if member not in silent for name in _adapters(member)}
    return _without(whole, {member for member in silent if _adapters(member) <= elsewhere})


def _without(members: list[Member], unwanted: Set[Member]) -> list[Member]:
    others = [one for one in members if one not in unwanted or one.group.quarantine_by_hand is False]
    return others if any(map(_can_stand_in, others)) else members


def _adapters(member: Member) -> frozenset[str]:
    return member.group.offer.adapters if member.group.offer else frozenset()


def _can_stand_in(member: Member) -> bool:
    return member.reachable and member.group.is_ready


class Restarts:
    def __init__(self) -> None:
        self.times: list[float] = []
        self._out_since: dict[Member, float] = {}
        """Later than its conviction, if it had to wait for room."""

    def due(self, roster: Roster, all_fail: Set[str], now: float) -> Iterator[Group]:
        """The groups to restart now. It notes that they are."""
        if not roster.enforce or roster.health.action is not HealthAction.RESTART:
            return
        self._out_since = {one: self._out_since.get(one, now) for one in roster.serving if one.is_out or one.is_held}
        for member in roster.serving:
            if self._is_wanted(roster, member, all_fail, now) and self._is_allowed(roster, member, now):
                for rank in roster.whole(member):
                    rank.restarted_at = now
                self.times[:] = [at for at in self.times if now - at < _HOUR_SECONDS] + [now]
                yield member.group

    def _is_wanted(self, roster: Roster, member: Member, all_fail: Set[str], now: float) -> bool:
        whole = roster.whole(member)
        is_alone = len(roster.members) == len(whole)
        if not member.conviction:
            return is_alone and not all_fail.isdisjoint(member.has_passed)
        out_since = max(self._out_since.get(one, now) for one in whole if one is member or not one.waits)
        has_drained = now - out_since >= min(_DRAIN_SECONDS, roster.interval)
        return has_drained or (is_alone and all(one.is_convicted_as(Reason.UNRESPONSIVE) for one in whole))

    def _is_allowed(self, roster: Roster, member: Member, now: float) -> bool:
        just_tried = member.restarted_at is not None and now - member.restarted_at < _HOUR_SECONDS
        has_room = sum(now - at < _HOUR_SECONDS for at in self.times) < roster.health.max_restarts_per_hour
        can_help = bool(member.group.to_delete) and not relays(member)
        return can_help and member.group.quarantine_by_hand is None and has_room and not just_tried
