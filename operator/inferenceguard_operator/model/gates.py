"""The readiness gate's condition on each Pod that lists it. A Pod that no guard is holding back is let through."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.model.guarded import Guarded
from inferenceguard_operator.model.objects import Objects
from inferenceguard_operator.model.status import clipped
from inferenceguard_operator.spec.status import timestamp
from inferenceguard_operator.workloads.pods import GATE, Gate, GateReason, Pod

_NOT_SERVING = Gate.of(GateReason.NOT_SERVING, "Another Pod of its group carries the gate.")
_NO_GUARD = Gate.of(GateReason.NO_GUARD, "No guard's Service selects this Pod, so it is not verified.")
_OBSERVED = Gate.of(GateReason.OBSERVED, "Its guard only observes.")
_AFTER_ITS_LEADER = Gate.of(GateReason.VERIFYING, "It waits until its leader, which is not verified, is unready again.")
_NOT_RUNNING = Gate.of(GateReason.VERIFYING, "Its containers are not ready.")
_UNLISTED = Gate.of(GateReason.VERIFYING, "Its guard's Service does not list it yet. Check that it has the targetPort.")


class Write(NamedTuple):
    namespace: str
    pod: Pod
    gate: Gate

    def patch(self, now: float) -> Json:
        """A strategic merge patch, which leaves the kubelet's conditions alone. The UID is a precondition."""
        gate, before = self.gate, self.pod.gate
        condition = {"type": GATE, "status": str(gate.is_open), "reason": gate.reason, "message": gate.message}
        if before is None or before.is_open != gate.is_open:
            condition["lastTransitionTime"] = timestamp(now)
        return {"metadata": {"uid": self.pod.uid}, "status": {"conditions": [condition]}}


def writes(guards: Sequence[Guarded], objects: Objects) -> Iterator[Write]:
    """`objects` may be newer than the model, which is not rebuilt for namespaces without a guard."""
    if not objects.settings.allow_readiness_gate:
        return
    decided = {
        pod.uid: gate._replace(message=clipped(gate.message))
        for guarded in guards
        for group in guarded.groups
        if guarded.health and (gate := guarded.health.gates.get(group.uid))
        for pod in group.gated
    }
    for namespace, _, pod in objects.pods.items():
        if pod.has_gate and not pod.is_ending and objects.settings.allows(namespace):
            if pod.awaits_only_the_gate:
                gate = decided.get(pod.uid) or _undecided(pod, namespace, guards, objects)
            else:  # A gate that was open only for the workers' sake must not be found open when the containers return.
                gate = _NOT_RUNNING if _is_let_through_unverified(pod) else None
            if gate and gate != pod.gate:
                yield Write(namespace, pod, gate)


def _undecided(pod: Pod, namespace: str, guards: Sequence[Guarded], objects: Objects) -> Gate | None:
    if not pod.can_be_held:
        is_open = pod.gate and pod.gate.is_open
        return _AFTER_ITS_LEADER if not is_open and _would_complete_an_unverified_group(pod, objects) else _NOT_SERVING
    covering = [one for one in guards if one.resource.namespace == namespace and _covers(one, pod, objects)]
    if any(one.plan and one.plan.policy.enforce for one in covering):
        return None if pod.gate else _UNLISTED
    return _OBSERVED if covering else _NO_GUARD


def _would_complete_an_unverified_group(worker: Pod, objects: Objects) -> bool:
    """A leader may have to be Ready to get its workers, and takes a moment to be unready again.

    If all the workers were Ready in that moment, the group's controller would go on to replace the next group.
    """
    group = [pod for pod in objects.pods.within(worker.namespace) if pod.place[:2] == worker.place[:2]]
    group = [pod for pod in group if not pod.is_ending]
    return len(group) >= worker.place.size and any(_is_let_through_unverified(pod) for pod in group if pod != worker)


def _is_let_through_unverified(pod: Pod) -> bool:
    return bool(pod.gate and not pod.gate.has_admitted and (pod.gate.is_open or pod.is_ready))


def _covers(guarded: Guarded, pod: Pod, objects: Objects) -> bool:
    """By its labels too, or a Pod could slip through in the moment before an EndpointSlice lists it.

    Where the backend has no selector to go by, or is missing, the guard still covers the Pods that it has known.
    """
    if not (guarded.plan and (guard := guarded.resource.guard)):
        return False
    selector = objects.selector_of(guard)
    is_selected = (
        selector.items() <= pod.labels.items() if selector else bool(guarded.health and guarded.health.knows(pod))
    )
    return is_selected or any(replica.pod.uid == pod.uid for replica in guarded.replicas)
