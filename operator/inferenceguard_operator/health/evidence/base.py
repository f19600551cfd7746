"""What a source of evidence is. It hears what happens and keeps its own books, but only `machine.py` moves a group."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from inferenceguard_filters.contract.reports import Outcome, Traffic
from inferenceguard_operator.health.events import Event, Reason
from inferenceguard_operator.health.machine import Finding, Objection
from inferenceguard_operator.health.results import CanaryRun
from inferenceguard_operator.health.roster import Member, Roster

Findings = Iterable[tuple[Member, Finding] | Event]
"""Each is carried out before the next is asked for. An Event tells of something that moves no group."""
MAX_NAMED_GROUPS = 5


class Remark(NamedTuple):
    """For the status of a group that is not convicted."""

    reason: Reason
    message: str
    is_bad: bool


class Evidence:
    """A source overrides the hooks that it needs."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster

    def on_change(self) -> Findings:
        """The groups or the settings are new."""
        return ()

    def on_canary(self, member: Member, run: CanaryRun) -> Findings:
        return ()

    def on_outcome(self, member: Member, outcome: Outcome, now: float) -> Findings:
        return ()

    def on_traffic(self, member: Member, node: str, traffic: Traffic, now: float) -> Findings:
        return ()

    def on_tick(self, now: float) -> Findings:
        return ()

    def on_conviction(self, member: Member) -> Findings:
        """By any source."""
        return ()

    def on_metrics(self, member: Member, address: str, page: bytes) -> None:
        """The replica's own `/metrics`."""

    def objections(self, member: Member, peers: Sequence[Member]) -> Iterable[Objection]:
        """Against a group at the readiness gate. The `peers` have passed it."""
        return ()

    def clears(self, member: Member) -> bool:
        """Whether it has nothing left against a convicted group."""
        return True

    def remark(self, member: Member) -> Remark | None:
        return None

    def notes(self) -> Iterable[str]:
        """Sentences for the `Healthy` condition."""
        return ()
