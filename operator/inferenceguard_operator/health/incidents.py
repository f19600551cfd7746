"""Remembers convictions and holds after their Pods are gone: the last few for people, and a week's for `nodes.py`."""

from dataclasses import dataclass

from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.evidence.base import Evidence, Findings
from inferenceguard_operator.health.evidence.canaries import CanaryEvidence
from inferenceguard_operator.health.machine import Stage
from inferenceguard_operator.health.roster import Member, Roster
from inferenceguard_operator.health.stored import MAX_INCIDENTS, Blame, Incident

_MAX_MESSAGE_CHARS = 500
_MAX_BLAMES = 32
_BLAME_SECONDS = 7 * 86400


@dataclass(slots=True)
class _Hold:
    is_recorded: bool | None = None


class Incidents(Evidence):
    """It only listens."""

    def __init__(self, roster: Roster, canaries: CanaryEvidence) -> None:
        super().__init__(roster)
        self.latest: list[Incident] = []
        self.blames: list[Blame] = []
        """One for each group that has been convicted. Both lists are oldest first."""
        self._canaries = canaries

    def on_conviction(self, member: Member) -> Findings:
        if conviction := member.conviction:
            self._record(member, conviction.reason, conviction.evidence, conviction.since)
            if member.group.nodes and conviction.reason is not Reason.WORSE_THAN_LAST_REVISION:
                others = [one for one in self.blames if one.uid != member.group.whole_uid]
                self.blames = [*others, self._blame(member, conviction.since)][-_MAX_BLAMES:]
        return ()

    def on_change(self) -> Findings:
        for member in self._roster.members.values():
            if (hold := member.file(_Hold)).is_recorded is None:
                hold.is_recorded = member.is_held  # An earlier operator held it.
        return ()

    def on_tick(self, now: float) -> Findings:
        for member in self._roster.members.values():
            if member.is_held and not member.file(_Hold).is_recorded:
                member.file(_Hold).is_recorded = True
                self._record(member, Reason.HELD, member.standing.objection, now)
        self.blames = [one for one in self.blames if now - one.at < _BLAME_SECONDS and not self._is_withdrawn(one, now)]
        return ()

    def _is_withdrawn(self, blame: Blame, now: float) -> bool:
        """Every replica has turned out to fail as this group did."""
        member = self._roster.members.get(blame.uid)
        return bool(self._canaries.all_fail and member and member.standing.recovered_at == now)

    def _record(self, member: Member, reason: Reason, message: str, at: float) -> None:
        group = member.group
        incident = Incident(
            uid=group.uid,
            pod=group.pod or group.name,
            nodes=list(group.nodes),
            revision=group.revision,
            reason=reason,
            message=message[:_MAX_MESSAGE_CHARS],
            at=at,
        )
        self.latest = [*self.latest, incident][-MAX_INCIDENTS:]

    def _blame(self, member: Member, at: float) -> Blame:
        group, nodes = member.group, set(member.group.nodes)
        sound = [one.group for one in self._roster.serving if self._is_sound(one)]
        twins = (one for one in sound if one.revision == group.revision and one.nodes and nodes.isdisjoint(one.nodes))
        return Blame(
            uid=group.whole_uid,
            pod=group.pod or group.name,
            nodes=list(group.nodes),
            revision=group.revision,
            excused=sorted(nodes.intersection(node for one in sound for node in one.nodes)),
            witness=next((one.whole_uid for one in twins), None),
            at=at,
        )

    def _is_sound(self, member: Member) -> bool:
        works = member.standing.stage is Stage.SERVING and member.reachable and bool(member.has_passed)
        return works and not self._canaries.failing(member)
