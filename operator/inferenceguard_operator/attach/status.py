"""What came of attaching, and its Gateway API policy status."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from inferenceguard_filters.contract.jsontext import Json, as_objects
from inferenceguard_operator.attach.base import Refusal
from inferenceguard_operator.attach.changes import is_in_place
from inferenceguard_operator.attach.cluster import GATEWAY_API, Cluster, dig, title, why_refused

CONTROLLER_NAME = "inferenceguard.io/operator"
MAX_ANCESTORS = 16
_MAX_MESSAGE_CHARACTERS = 4096
_ONE_FILTER = (
    "This gateway cannot retry a failed answer on another replica or quarantine a replica; canaries still report and "
    "restart. For both, route to the bundled gateway's Service in place of targetRefs."
)

AncestorKey = tuple[str, str, str]
"""Kind, namespace and name: a Gateway, or the route itself where it leads to none."""


@dataclass
class Outcome:
    refusals: list[Refusal] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    objects: list[Json] = field(default_factory=list)
    """What serves this ancestor. Empty if nothing is attached to it."""


def ancestors(outcomes: dict[AncestorKey, Outcome], guard: Json, cluster: Cluster, now: str) -> tuple[Json, ...]:
    """Other controllers' entries stay, and a condition keeps its time until its status flips."""
    before = as_objects(dig(guard, "status", "ancestors"))
    entries = [entry for entry in before if entry.get("controllerName") != CONTROLLER_NAME]
    # If there is not room for all, those that need attention are shown.
    for (kind, namespace, name), outcome in sorted(outcomes.items(), key=lambda item: (not item[1].refusals, item[0])):
        reference = {"group": GATEWAY_API, "kind": kind, "namespace": namespace, "name": name}
        entry = {"ancestorRef": reference, "controllerName": CONTROLLER_NAME}
        earlier = [one for old in before if entry.items() <= old.items() for one in as_objects(old.get("conditions"))]
        conditions = [_stamped(one, earlier, guard, now) for one in _conditions(outcome, cluster)]
        entries.append(entry | {"conditions": conditions})
    return tuple(entries[:MAX_ANCESTORS])


def _conditions(outcome: Outcome, cluster: Cluster) -> list[Json]:
    if outcome.refusals:
        rest = ["The guard's other targets here are attached."] if outcome.objects else []
        accepted = _condition(
            "Accepted", False, outcome.refusals[0].reason, [r.message for r in outcome.refusals] + rest
        )
    else:
        accepted = _condition("Accepted", True, "Accepted", ["The guard can attach to its routes on this Gateway."])
    if not outcome.objects:
        return [accepted]
    limited = _condition("Limited", True, "NoRetryOrQuarantine", [_ONE_FILTER, *outcome.limits])
    return [accepted, _programmed(outcome, cluster), limited]


def _programmed(outcome: Outcome, cluster: Cluster) -> Json:
    for wanted in outcome.objects:
        current = cluster.current(wanted)
        if not is_in_place(wanted, current):
            return _condition("Programmed", False, "Reconciling", [f"{title(wanted)} has yet to be written."])
        for entry in as_objects(dig(current, "status", "ancestors")):
            if (why := why_refused(entry)) is not None:
                return _condition("Programmed", False, "Rejected", [f"The gateway refused {title(wanted)}: {why}"])
    reason = "PartiallyProgrammed" if outcome.refusals else "Programmed"
    return _condition("Programmed", True, reason, [f"{title(outcome.objects[-1])} is in place."])


def _condition(kind: str, holds: bool, reason: str, sentences: Iterable[str]) -> Json:
    message = " ".join(dict.fromkeys(sentences))[:_MAX_MESSAGE_CHARACTERS]
    return {"type": kind, "status": str(holds), "reason": reason, "message": message}


def _stamped(condition: Json, earlier: Sequence[Json], guard: Json, now: str) -> Json:
    same = (one for one in earlier if (one.get("type"), one.get("status")) == (condition["type"], condition["status"]))
    since = next(same, {}).get("lastTransitionTime") or now
    return condition | {"lastTransitionTime": since, "observedGeneration": dig(guard, "metadata", "generation") or 0}
