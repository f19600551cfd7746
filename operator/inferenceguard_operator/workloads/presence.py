"""What a Pod's status says of whether its engine is there. Readiness does not tell: a worker often has no probe."""

from enum import Enum, auto
from typing import NamedTuple

from inferenceguard_filters.contract.jsontext import Json, as_object

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


class EngineState(Enum):
    STARTING = auto()
    """It has yet to run."""
    RUNNING = auto()
    ENDING = auto()
    """Its Pod is being deleted, and it may still finish its work."""
    EXITED = auto()
    """With any status, since vLLM's ranks exit with 0 when they fail."""
    NODE_LOST = auto()


class Presence(NamedTuple):
    pod: str
    serves: bool
    """The Pod takes requests. Otherwise it is a worker."""
    state: EngineState = EngineState.RUNNING
    restarts: int = 0

    def without_its_node(self) -> "Presence":
        """The Node may show that before the Pod does."""
        is_up = self.state in (EngineState.RUNNING, EngineState.ENDING)
        return self._replace(state=EngineState.NODE_LOST) if is_up else self


def presence_of(pod: Json, *, serves: bool) -> Presence:
    status, names = pod.get("status", {}), _engine_containers(pod)
    engines = [one for one in status.get("containerStatuses") or () if one.get("name") in names]
    stopped = [one for one in engines if one.get("state") and "running" not in one["state"]]
    if status.get("phase") in ("Succeeded", "Failed") or any(map(_has_run, stopped)):
        state = EngineState.EXITED
    elif stopped or status.get("phase") == "Pending":
        state = EngineState.STARTING
    elif _has_lost_its_node(pod):
        state = EngineState.NODE_LOST
    else:
        state = EngineState.ENDING if pod["metadata"].get("deletionTimestamp") else EngineState.RUNNING
    return Presence(pod["metadata"]["name"], serves, state, sum(one.get("restartCount", 0) for one in engines))


def _engine_containers(pod: Json) -> list[str | None]:
    """Those with an accelerator, or else the one that kubectl would pick. A sidecar's restart is no loss."""
    containers = pod["spec"]["containers"]
    default = as_object(pod["metadata"].get("annotations")).get(_DEFAULT_CONTAINER)
    engines = [*filter(_has_a_device, containers)] or [one for one in containers if default and one["name"] == default]
    return [one.get("name") for one in engines or containers[:1]]


def _has_a_device(container: Json) -> bool:
    resources = as_object(container.get("resources"))
    return bool(resources.get("claims")) or any("/" in name for name in as_object(resources.get("limits")))


def _has_run(container: Json) -> bool:
    return "terminated" in container["state"] or bool(container.get("restartCount") or container.get("lastState"))


def _has_lost_its_node(pod: Json) -> bool:
    """The node controller then turns Ready off, and leaves all that Ready is made of as the kubelet last wrote it.

    A Pod looks much the same for a moment after a readiness gate opens, until its kubelet has seen that.
    """
    conditions = {one["type"]: one for one in pod.get("status", {}).get("conditions") or ()}
    ready = conditions.get("Ready", {})
    if ready.get("status") in ("True", None) or ready.get("reason") == "ReadinessGatesNotReady":
        return False
    gates = [conditions.get(one["conditionType"], {}) for one in pod["spec"].get("readinessGates") or ()]
    are_met = all(one.get("status") == "True" for one in (conditions.get("ContainersReady", {}), *gates))
    return are_met and all(_changed_at(gate) < _changed_at(ready) for gate in gates)


def _changed_at(condition: Json) -> str:
    return str(condition.get("lastTransitionTime") or "")
