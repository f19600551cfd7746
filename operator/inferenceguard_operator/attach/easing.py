"""Has a new policy that fails closed start in a form that refuses nothing.

A gateway may learn of the processors from our policy, and its Envoy then uses the filter a moment before it has
their endpoints. The requests of that moment would be refused. Eased in, they pass unjudged, like those before them.
"""

import math
from collections.abc import Sequence
from datetime import datetime

from inferenceguard_filters.contract.jsontext import Json, as_objects, as_text
from inferenceguard_operator.attach.changes import Put, is_in_place
from inferenceguard_operator.attach.cluster import dig
from inferenceguard_operator.attach.envoy_gateway import EXTENSION_POLICY
from inferenceguard_operator.attach.istio import ENVOY_FILTER

EASING_SECONDS = 5


def harmless(thing: Json) -> Json:
    """It keeps the processors known to the gateway, and refuses nothing even if they are gone."""
    if thing["kind"] == ENVOY_FILTER.name:
        return thing | {"spec": thing["spec"] | {"configPatches": []}}
    if thing["kind"] != EXTENSION_POLICY.name:
        return thing
    ext_proc = [one | {"failOpen": True} for one in as_objects(thing["spec"].get("extProc"))]
    return thing | {"spec": thing["spec"] | {"extProc": ext_proc}}


def eased(puts: Sequence[Put], fails_closed: bool, now: float) -> tuple[tuple[Put, ...], float]:
    """The writes to make for now, and when the first of the others is due."""
    due, next_time = [], math.inf
    for put in puts:
        first_form = harmless(put.wanted) if fails_closed else put.wanted
        if put.current is None:
            due.append(Put(first_form, None))
        elif first_form != put.wanted and (end := _end_of_easing(put.current, now)) > now:
            next_time = min(next_time, end)
            due += [] if is_in_place(first_form, put.current) else [Put(first_form, put.current)]
        else:
            due.append(put)
    return tuple(due), next_time


def _end_of_easing(current: Json, now: float) -> float:
    """An API server whose clock is far ahead must not keep a guard open."""
    created = as_text(dig(current, "metadata", "creationTimestamp"))
    start = datetime.fromisoformat(created).timestamp() if created else math.inf
    return start + EASING_SECONDS if start < now + EASING_SECONDS and harmless(current) == current else now
