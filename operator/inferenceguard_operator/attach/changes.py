"""From the objects that a guard should have, and those that it has, to the next writes."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_objects, as_text
from inferenceguard_operator.attach.base import GUARD_ANNOTATION, is_ours
from inferenceguard_operator.attach.cluster import Cluster, Kind, dig, name_of, namespace_of
from inferenceguard_operator.attach.translators import CREATED, TRANSLATORS, kind_of

_GUARD_NAME = re.compile(r"[-a-z0-9]{1,63}/[-a-z0-9.]{1,253}")


@dataclass(frozen=True)
class Put:
    wanted: Json
    current: Json | None

    @property
    def widens(self) -> bool:
        """Whether it may send the processors requests that they did not get before."""
        return self.current is None or not _reach(self.wanted) <= _reach(self.current)


def is_in_place(wanted: Json, current: Json | None) -> bool:
    """The server adds defaults, so equality cannot tell. The digest among the annotations shows a removed field."""
    return current is not None and all(_holds(current.get(part), wanted[part]) for part in ("metadata", "spec"))


def puts(wanted: Iterable[Json], cluster: Cluster) -> tuple[Put, ...]:
    found = (Put(one, cluster.current(one)) for one in wanted)
    return tuple(put for put in found if not is_in_place(put.wanted, put.current))


def surplus(wanted: Iterable[Json], present: Iterable[Json]) -> list[Json]:
    names = {(one["kind"], namespace_of(one), name_of(one)) for one in wanted}
    return [one for one in present if (one["kind"], namespace_of(one), name_of(one)) not in names]


def removable(unwanted: Sequence[Json], cluster: Cluster) -> tuple[Json, ...]:
    """A policy whose grant or extension is missing fails its routes, so those stay until it is seen to be gone."""
    in_use = {kind_of(one) for one in unwanted} | cluster.unlisted.keys()
    return tuple(one for one in unwanted if in_use.isdisjoint(_may_refer_to(one)))


def by_guard(cluster: Cluster) -> dict[str, list[Json]]:
    """All that we have made, as last seen. What names no guard is under the empty name."""
    found = defaultdict(list)
    for thing in (one for kind in CREATED for one in cluster.last_seen(kind) if is_ours(one)):
        guard = as_text(dig(thing, "metadata", "annotations", GUARD_ANNOTATION))
        found[guard if _GUARD_NAME.fullmatch(guard) else ""].append(thing)
    return dict(found)


def rough_patterns(present: Iterable[Json]) -> Iterator[str]:
    """For every rule of the routes that these objects target, when nothing else is left of their guard."""
    for thing in present:
        for translator in (one for one in TRANSLATORS.values() if kind_of(thing) in one.creates):
            for target in as_objects(dig(thing, "spec", "targetRefs")):
                yield from translator.rough_patterns(namespace_of(thing), as_text(target.get("name")))


def _may_refer_to(thing: Json) -> list[Kind]:
    kind = kind_of(thing)
    groups = {kind.group, *(one.get("group") for one in as_objects(dig(thing, "spec", "from")))}
    return [later for later in CREATED[CREATED.index(kind) + 1 :] if later.group in groups]


def _reach(thing: Json) -> set[str]:
    targets = [(one.get("name"), one.get("sectionName")) for one in as_objects(dig(thing, "spec", "targetRefs"))]
    matches = [one.get("match") for one in as_objects(dig(thing, "spec", "configPatches"))]
    return {json.dumps(one, sort_keys=True) for one in (*targets, *matches)}


def _holds(actual: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(_holds(actual.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return isinstance(actual, list) and len(actual) == len(wanted) and all(map(_holds, actual, wanted))
    return bool(actual == wanted)
