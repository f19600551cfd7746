"""Names the workers behind a fault, and says what the guard cannot see of ranks, pairs and routers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from inferenceguard_filters.contract.reports import Outcome
from inferenceguard_operator.health import ranks
from inferenceguard_operator.health.evidence.base import MAX_NAMED_GROUPS, Evidence, Findings
from inferenceguard_operator.health.machine import Finding, Guilty
from inferenceguard_operator.health.pairs import Pairing
from inferenceguard_operator.health.roster import Member, Roster
from inferenceguard_operator.workloads.endpoints import Role

_WORKER = re.compile(r"([a-z]+://)?[\w.:\[\]-]{1,128}(@\d{1,4})?/?", re.ASCII)
"""Whoever controls the router chooses the name, and it goes into status and Events."""
_MEMORY_SECONDS = 600


@dataclass(slots=True)
class _Relayed:
    is_router: bool = False
    faults: dict[str, float] | None = None
    """When each worker behind it was last named in a bad answer."""


def relays(member: Member) -> bool:
    """Its faults may be another Pod's."""
    return member.group.role is Role.ROUTER or member.file(_Relayed).is_router


class Topology(Evidence):
    def __init__(self, roster: Roster) -> None:
        super().__init__(roster)
        self.has_news = False
        """For the pool to reset."""

    def note_worker(self, member: Member, worker: str, now: float, *, failed: bool) -> None:
        relayed, before = member.file(_Relayed), (relays(member), _workers(member))
        relayed.is_router = True
        if failed and _WORKER.fullmatch(worker):
            others = [entry for entry in (relayed.faults or {}).items() if entry[0] != worker]
            relayed.faults = dict([*others, (worker, now)][-MAX_NAMED_GROUPS:])
        self.has_news |= before != (True, _workers(member))

    def on_outcome(self, member: Member, outcome: Outcome, now: float) -> Findings:
        if outcome.worker:
            self.note_worker(member, outcome.worker, now, failed=bool(outcome.code))
        return ()

    def on_tick(self, now: float) -> Findings:
        for relayed in (member.file(_Relayed) for member in self._roster.serving):
            if relayed.faults and now - min(relayed.faults.values()) >= _MEMORY_SECONDS:
                relayed.faults = {name: at for name, at in relayed.faults.items() if now - at < _MEMORY_SECONDS}
                self.has_news = True
        return ()

    def with_workers(self, member: Member, finding: Finding) -> Finding:
        """A conviction names the other workers that took part."""
        if not isinstance(finding, Guilty):
            return finding
        if workers := _workers(member):
            return replace(finding, evidence=f"{finding.evidence} It relayed bad answers from {workers}.")
        if finding.canary and (partners := member.file(Pairing).failed_with):
            return replace(finding, evidence=f"{finding.evidence} It was paired with {' and '.join(partners)}.")
        return finding

    def notes(self) -> Iterator[str]:
        serving = self._roster.serving
        if routers := [member for member in serving if relays(member)]:
            yield (
                f"{routers[0].group.name} is a router, so it is never restarted, and the workers behind it cannot be "
                "compared or taken out. To verify those, guard their own Service."
            )
        for member in [one for one in routers if _workers(one)][:MAX_NAMED_GROUPS]:
            yield f"{member.group.name} has lately relayed bad answers from {_workers(member)}."
        if unpaired := next((one for one in serving if one.file(Pairing).obstacle), None):
            why = unpaired.file(Pairing).obstacle
            yield f"No canary has crossed the transfer of the cache with {unpaired.group.name} ({why})."
        endpoints = (endpoint for member in serving for endpoint in member.group.endpoints)
        if any(one.role is Role.DECODE and one.wiring.bootstrap_port for one in endpoints):
            yield "These workers answer only through SGLang's router, so send callers to that and not to this guard."
        shared = [one for one in serving if one.group.shares_port and one.has_passed]
        if blind := next((one for one in shared if not one.file(ranks.OwnCounters).exist), None):
            yield f"{blind.group.name} has no metrics of its own, so while other ranks work it may hang unseen."


def _workers(member: Member) -> str:
    return ", ".join(f"the worker {name}" for name in sorted(member.file(_Relayed).faults or ()))
