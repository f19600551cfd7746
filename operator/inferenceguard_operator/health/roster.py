"""One guard's groups and settings, as every source of evidence sees them. Times are seconds since the epoch."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, TypeVar

from inferenceguard_operator.health.caller_crashes import CallerCrashes
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.machine import AT_THE_GATE, OUT, Stage, Standing
from inferenceguard_operator.health.revisions import Revisions
from inferenceguard_operator.health.stored import Conviction, Revision
from inferenceguard_operator.spec.health import Health, HealthAction
from inferenceguard_operator.workloads.groups import Group

_T = TypeVar("_T")


@dataclass(slots=True, eq=False)
class Member:
    """One group of a pool, or one data-parallel rank of a group."""

    group: Group
    standing: Standing = Standing()
    """It is only ever replaced with what `machine.step` returns."""
    has_passed: list[str] = field(default_factory=list)
    """The keys of the canaries that it has ever passed."""
    reachable: bool = True
    restarted_at: float | None = None
    files: dict[type, Any] = field(default_factory=dict)

    def file(self, kind: type[_T]) -> _T:
        """What one source of evidence keeps about this group, in a class of that source's own."""
        if kind not in self.files:
            self.files[kind] = kind()
        return self.files[kind]  # type: ignore[no-any-return]

    @property
    def conviction(self) -> Conviction | None:
        return self.standing.conviction

    @property
    def waits(self) -> bool:
        return self.standing.stage in AT_THE_GATE

    @property
    def is_held(self) -> bool:
        return self.standing.stage is Stage.HELD

    @property
    def is_out(self) -> bool:
        return self.standing.stage in OUT

    @property
    def is_in_rotation(self) -> bool:
        return not (self.waits or self.is_out)

    def is_convicted_as(self, reason: Reason) -> bool:
        return self.conviction is not None and self.conviction.reason is reason


@dataclass
class Roster:
    health: Health = field(default_factory=Health)
    interval: float = math.inf
    enforce: bool = True
    attached: bool = False
    """The guard is on another gateway, which sends traffic even to the groups that are out of rotation."""
    speculates: bool = False
    members: dict[str, Member] = field(default_factory=dict)
    """The groups that the Service lists, by UID."""
    serving: list[Member] = field(default_factory=list)
    """Those of them that can be asked something."""
    ranks_of: dict[str, list[Member]] = field(default_factory=dict)
    """Those again, by the UID of the whole group. A group without data-parallel ranks is one member."""
    unlisted: dict[str, Member] = field(default_factory=dict)
    """The groups that still exist, though the Service has stopped listing them. They keep their standing."""
    departed: dict[str, Member] = field(default_factory=dict)
    """By address, a stand-in for each replica that is no longer among `serving`, but may still have requests open."""
    pod_uids: Container[str] = ()
    """Of the Pods that exist, whether or not the Service lists them."""
    revisions: Revisions = field(default_factory=Revisions)
    caller_crashes: CallerCrashes = field(default_factory=CallerCrashes)

    @property
    def acts(self) -> bool:
        """Whether findings may change where traffic goes."""
        return self.enforce and self.health.action is not HealthAction.REPORT

    @property
    def followed(self) -> list[Member]:
        """Those on which a caller may be waiting."""
        return [*self.serving, *self.departed.values()]

    @property
    def has_unlisted_peers(self) -> bool:
        """A Service's Pods come back in any order, so a bad group that is listed first only seems to be alone."""
        return any(one.group.addresses and one.is_in_rotation for one in self.unlisted.values())

    def whole(self, member: Member) -> list[Member]:
        """The member, and the other ranks of its group."""
        return self.ranks_of.get(member.group.whole_uid) or [member]

    def revision_of(self, member: Member) -> Revision:
        return self.revisions.known[member.group.revision]
