"""A guard has a pool for the groups that take callers, and one for each other role that its backend has.

Peers, `maxQuarantined`, the last group and what a revision must pass are thereby reckoned for each role.
"""

from collections.abc import Mapping
from dataclasses import replace

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.health.view import ROLES_KEY, View
from inferenceguard_operator.workloads.endpoints import Role

_NOTES = {
    Role.PREFILL: "Callers are sent to decode workers only. Prefill workers get work if an endpoint picker names them.",
    Role.ENCODE: "Encode workers get no callers and no canaries, so a bad one is not found.",
}
_WORSE_FIRST = ("False", "Unknown", "True")


def joined(callers: View, others: Mapping[Role, View]) -> View:
    """A backend that has only ever had prefill workers stands behind someone's own router, and gets its requests."""
    if not others:
        return callers
    views, saved = [callers, *others.values()], {role.value: view.saved for role, view in others.items()}
    rows = [row | {"role": role.value} for role, view in others.items() for row in view.rows]
    whole = replace(
        callers,
        rows=[*callers.rows, *rows],
        saved=callers.saved | {ROLES_KEY: saved},
        gates={uid: gate for view in views for uid, gate in view.gates.items()},
        listed=frozenset().union(*(view.listed for view in views)),
        unlisted=frozenset().union(*(view.unlisted for view in views)),
    )
    if not callers.saved["revisions"]:
        only = others.get(Role.PREFILL) or others[Role.ENCODE]
        return replace(whole, replicas=only.replicas, policy=only.policy, condition=only.condition)
    workers = callers.workers
    if prefill := others.get(Role.PREFILL):
        # A request cannot be kept from one rank of a prefill worker.
        sound = tuple(one for one in prefill.replicas if all(prefill.workers.ranks.get(one, ())))
        hung = (*prefill.policy.hung, *prefill.workers.hung_ranks)
        workers = workers.model_copy(update={"prefillers": sound, "hung_prefillers": hung})
    if encode := others.get(Role.ENCODE):
        workers = workers.model_copy(update={"encoders": encode.replicas})
    return replace(whole, workers=workers, condition=_condition(callers, others))


def _condition(callers: View, others: Mapping[Role, View]) -> Json:
    """A role that has been scaled to zero is no fault."""
    conditions, parts = [callers.condition], [callers.condition["message"]]
    for role, view in ((role, view) for role, view in others.items() if view.rows):
        parts.append(_NOTES[role])
        if role is Role.PREFILL:
            conditions.append(view.condition)
            parts.append(f"Of the prefill workers: {view.condition['message']}")
    worst = min(conditions, key=lambda one: _WORSE_FIRST.index(one["status"]))
    return worst | {"message": " ".join(parts)}
