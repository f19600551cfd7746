"""Follows a replica that has left the pool, for as long as callers' requests are open on it.

It may be not Ready, or being deleted, or no longer listed at all. Mostly it is finishing its answers. But a replica
that hangs often leaves for just that reason, and then nothing else would ever end its requests. So it is judged by the
clock and the signs of `hangs.py`, with two differences. A server that drains may turn our canary away while it works,
and still counters then prove nothing. And it is not convicted, since it takes no part in the pool: its requests are
only given up.

Nothing of this is saved. The processors' reports tell the next operator where callers still wait.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from inferenceguard_filters.contract.reports import Traffic
from inferenceguard_operator.health.canaries import Canary
from inferenceguard_operator.health.events import Event, Reason
from inferenceguard_operator.health.evidence.base import Evidence, Findings
from inferenceguard_operator.health.evidence.hangs import ASK_AGAIN_SECONDS, ASK_SECONDS, HangEvidence, Inactivity
from inferenceguard_operator.health.results import TIMED_OUT, CanaryRun
from inferenceguard_operator.health.roster import Member, Roster
from inferenceguard_operator.workloads.endpoints import Endpoint
from inferenceguard_operator.workloads.groups import Group

_FORGET_SECONDS = 20
"""With no word of an open request. It is four of the processors' reports."""


@dataclass(slots=True)
class _Following:
    heard_at: float = math.inf
    """Of its open requests, or else of its leaving. Infinite until the first tick."""
    is_being_asked: bool = False
    is_hung: bool = False


class DepartedEvidence(Evidence):
    def __init__(self, roster: Roster, hangs: HangEvidence) -> None:
        super().__init__(roster)
        self._hangs = hangs
        self._present: dict[str, tuple[Member, Group]] = {}
        """By address, each with its group as it was while it had that address."""

    @property
    def hung_addresses(self) -> set[str]:
        return {address for address, member in self._roster.departed.items() if member.file(_Following).is_hung}

    def forget(self) -> None:
        self._present, self._roster.departed = {}, {}

    def note_traffic(self, traffic: Traffic, now: float) -> None:
        """Of an address that is in none of the guard's pools."""
        address, departed = traffic.replica, self._roster.departed
        if traffic.in_flight and address not in departed:
            departed[address] = Member(Group(address, address, (Endpoint(address),)))
        if member := departed.get(address):
            self._hangs.on_traffic(member, "", traffic, now)
            member.file(_Following).heard_at = now if traffic.in_flight else member.file(_Following).heard_at

    def take_due_canaries(self, now: float) -> Iterator[tuple[Member, Canary]]:
        """Each must be followed by `note_answer`."""
        for member in self._roster.departed.values():
            quiet, following = member.file(Inactivity), member.file(_Following)
            is_due = now - quiet.callers_since >= ASK_SECONDS and now - quiet.asked_at >= ASK_AGAIN_SECONDS
            if is_due and quiet.seems_idle(now) and not following.is_being_asked:
                for canary in self._hangs.short_canaries()[:1]:
                    quiet.asked_at, following.is_being_asked = now, True
                    self._hangs.note_sent(member, canary, now)
                    yield member, canary

    def note_answer(self, member: Member, run: CanaryRun) -> None:
        """Only whether it came counts, and each of its tokens has been noted already."""
        quiet, member.file(_Following).is_being_asked = member.file(Inactivity), False
        debt = quiet.canaries.pop(run.canary.key, None)
        if debt and (run.result == TIMED_OUT or quiet.worked_at < run.sent_at):
            quiet.canaries[run.canary.key] = debt._replace(is_open=False)
            quiet.turns_us_away = run.result != TIMED_OUT

    def on_change(self) -> Findings:
        roster, before = self._roster, self._present
        # Of the ranks on one port, the last to work speaks for them all.
        serving = sorted(roster.serving, key=lambda one: one.file(Inactivity).worked_at)
        self._present = {address: (one, one.group) for one in serving for address in one.group.addresses}
        roster.departed = {address: one for address, one in roster.departed.items() if address not in self._present}
        roster.departed |= {address: _left(*before[address], address) for address in before.keys() - self._present}
        return ()

    def on_tick(self, now: float) -> Findings:
        for address, member in list(self._roster.departed.items()):
            quiet, following = member.file(Inactivity), member.file(_Following)
            following.heard_at, was_hung = min(following.heard_at, now), following.is_hung
            if now - following.heard_at > _FORGET_SECONDS:
                del self._roster.departed[address]
                continue
            following.is_hung = quiet.callers_since <= now and self._hangs.is_hung(
                quiet, now, alone=not self._roster.serving
            )
            if following.is_hung and not was_hung and not member.is_convicted_as(Reason.UNRESPONSIVE):
                message = f"{member.group.title} has left rotation with requests open, and is hung."
                yield Event(Reason.UNRESPONSIVE, f"{message} {quiet.evidence(now)}")


def _left(member: Member, group: Group, address: str) -> Member:
    """Its clock runs on. The results of the canaries that it still has will not be heard."""
    quiet = member.file(Inactivity)
    endpoint = next(one for one in group.endpoints if one.address == address)._replace(rank=None, shares_port=False)
    debts = {key: debt._replace(is_open=False) for key, debt in quiet.canaries.items()}
    files: dict[type, object] = {Inactivity: replace(quiet, canaries=debts)}
    return Member(replace(group, endpoints=(endpoint,)), member.standing, files=files)
