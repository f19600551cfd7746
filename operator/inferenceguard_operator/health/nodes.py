"""Names the nodes on which different groups have gone bad, whichever guards they belong to. It never acts on a node.

A conviction says something of a node only if the same revision worked on other nodes at the time. That rules out a bad
revision, and a cluster of one node. A group may span several nodes, so only those that the bad groups share are named,
and not one on which a sound group was serving at the latest conviction.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from inferenceguard_operator.health.stored import Blame

_MIN_GROUPS = 2


class Suspect(NamedTuple):
    node: str
    groups: int
    """How many have gone bad there, in all guards."""
    pods: tuple[str, ...]
    """Only one guard's, since the others may be another tenant's."""
    at: float
    """Of the latest conviction."""


def suspects(blames: Mapping[str, Sequence[Blame]]) -> dict[str, list[Suspect]]:
    """Both are by guard."""
    by_node = defaultdict[str, list[tuple[str, Blame]]](list)
    for guard, own in blames.items():
        for node, blame in _against_nodes(own):
            by_node[node].append((guard, blame))
    found = defaultdict[str, list[Suspect]](list)
    for node, against in sorted(by_node.items()):
        groups = len({blame.uid for _, blame in against})  # Two guards may cover one Pod.
        latest = max((blame for _, blame in against), key=lambda blame: blame.at)
        if groups >= _MIN_GROUPS and node not in latest.excused:
            for guard in {guard for guard, _ in against}:
                pods = tuple(blame.pod for owner, blame in against if owner == guard)
                found[guard].append(Suspect(node, groups, pods, latest.at))
    return dict(found)


def _against_nodes(blames: Sequence[Blame]) -> list[tuple[str, Blame]]:
    """A revision that goes bad here and there meets some node twice by chance. So a node needs half of its failures."""
    convicted = {one.uid for one in blames}
    in_all = Counter(one.revision for one in blames)
    on_node = Counter((one.revision, node) for one in blames for node in one.nodes)
    return [
        (node, one)
        for one in blames
        if one.witness and one.witness not in convicted
        for node in one.nodes
        if 2 * on_node[one.revision, node] >= in_all[one.revision]
    ]
