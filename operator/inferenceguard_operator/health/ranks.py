"""Data-parallel ranks. Each is a member of the pool, so the other ranks are its peers and it is blamed by itself.

A sound rank must not vouch for a bad one. So a rank that shares its port is asked by a header, and only its own
counters show that it works. Which rank gave a live answer is not known there.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from inferenceguard_filters.engines.rank_metrics import RANKED_LINE
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.machine import Finding, Guilty
from inferenceguard_operator.health.roster import Member
from inferenceguard_operator.workloads.endpoints import Endpoint, Role
from inferenceguard_operator.workloads.groups import Group, whole_uid
from inferenceguard_operator.workloads.multi_node import MAX_RANKS

_CANARIES_SECONDS = 15
_ACCUSATION_SECONDS = 3600
_FOUND_BY_ASKING = (Reason.CANARY_FAILED, Reason.UNRESPONSIVE, Reason.DISAGREES)


@dataclass(slots=True)
class OwnCounters:
    exist: bool = False
    """The engine's metrics tell this rank from the others on its port."""


@dataclass(slots=True)
class _Accused:
    since: float = -math.inf


@dataclass(frozen=True)
class WithRanks(Container[str]):
    """The UIDs of some Pods, and of the ranks of the groups that they lead."""

    pod_uids: Container[str]

    def __contains__(self, uid: object) -> bool:
        return whole_uid(str(uid)) in self.pod_uids


class RankCounts:
    """Where an engine's metrics show another number of ranks than its flags do, the metrics are right."""

    def __init__(self, shown: Mapping[str, int] | None = None) -> None:
        self.shown = dict(shown or {})
        """By the group's UID and the Pod's name. It is stored, since only the leader reads metrics."""

    def keep_only(self, existing: Container[str], listed: Container[str]) -> None:
        self.shown = {key: count for key, count in self.shown.items() if key in existing or key in listed}

    def note_metrics(self, group: Group, on_port: Sequence[Member], address: str, page: bytes) -> bool:
        """`group` is the whole of it. Returns whether its ranks have changed."""
        first = next(one for one in group.endpoints if one.address == address)
        has_more_ports = any(one.pod == first.pod and one.address != address for one in group.endpoints)
        lines = RANKED_LINE.findall(page)
        if not lines or has_more_ports or first.role is Role.ROUTER or not first.wiring.takes_rank_header(first.role):
            return False
        labels = {int(label) for _, label in lines}
        # SGLang shows a rank only once that has had work.
        count = len(labels) if lines[0][0] == b"vllm" else max(max(labels) + 1, len(on_port))
        for member in on_port:
            member.file(OwnCounters).exist = len(labels) == len(on_port)
        if count == len(on_port) or count > MAX_RANKS:
            return False
        self.shown[f"{group.uid}/{first.pod}"] = count
        return True

    def split(self, groups: Iterable[Group]) -> Iterator[Group]:
        for group in groups:
            endpoints = tuple(self._endpoints(group))
            if not endpoints or any(endpoint.rank is None for endpoint in endpoints):
                yield group if endpoints == group.endpoints else replace(group, endpoints=endpoints)
                continue
            for endpoint in endpoints:
                name = f"{endpoint.pod}/rank-{endpoint.rank}"
                yield replace(group, name=name, uid=f"{group.uid}/{name}", endpoints=(endpoint,))

    def _endpoints(self, group: Group) -> Iterator[Endpoint]:
        for endpoint in group.endpoints:
            count = self.shown.get(f"{group.uid}/{endpoint.pod}")
            if count is None:
                yield endpoint
            elif not endpoint.rank and count == 1:
                yield endpoint._replace(rank=0 if len(group.addresses) > 1 else None, shares_port=False)
            elif not endpoint.rank:
                yield from (endpoint._replace(rank=rank, shares_port=True) for rank in range(count))


def is_of_whole_port(member: Member, reason: Reason) -> bool:
    """What live traffic shows may be the fault of any rank behind the port."""
    return member.group.shares_port and reason not in _FOUND_BY_ASKING


def awaits_canaries(
    member: Member, finding: Finding, on_port: Sequence[Member], failing: Callable[[Member], object], now: float
) -> bool:
    """Before live traffic takes out a whole port, the canaries get time to show which of its ranks is at fault."""
    if not (isinstance(finding, Guilty) and is_of_whole_port(member, finding.reason)) or member.conviction:
        return False
    accused = member.file(_Accused)
    is_stale = now - accused.since > _ACCUSATION_SECONDS
    accused.since = now if is_stale or any(one.conviction or failing(one) for one in on_port) else accused.since
    return now - accused.since < _CANARIES_SECONDS


def by_group(members: Iterable[Member]) -> dict[str, list[Member]]:
    """By the UID of the whole group."""
    found = defaultdict(list)
    for member in members:
        found[member.group.whole_uid].append(member)
    return dict(found)


def flags(members: Iterable[Member], taking: Container[Member]) -> dict[str, tuple[bool, ...]]:
    """For each port that has several ranks and gets requests, whether each rank is to get them."""
    found = defaultdict(list)
    for member in (one for one in members if one.group.shares_port):
        found[member.group.addresses[0]].append(member in taking)
    return {address: tuple(ranks) for address, ranks in found.items() if any(ranks)}
