"""A Pod, cut down to what the operator reads of it, since a cluster has many."""

import re
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import orjson

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.workloads import kinds
from inferenceguard_operator.workloads.endpoints import Role
from inferenceguard_operator.workloads.multi_node import Layout, layout_of
from inferenceguard_operator.workloads.presence import Presence, presence_of
from inferenceguard_operator.workloads.roles import role_of

QUARANTINE = "inferenceguard.io/quarantine"
"""On any Pod of a group: "true" takes the group out of rotation, and "false" releases it and keeps it in."""
SERVES = "inferenceguard.io/serves"
"""On a Pod: "true" or "false" says whether it takes requests. Otherwise its workload or its flags do."""
ACCEPT = "inferenceguard.io/accept"
"""On any Pod: a value that its guard has not seen before accepts the Pod's revision as a deliberate change of model."""
GATE = "inferenceguard.io/verified"
"""The condition type of the readiness gate, which users list in their own Pod template."""

_ACTIVE_PORTS = ("llm-d.ai/active-ports", "inference.networking.k8s.io/active-ports")
_MAX_ACCEPTANCE_CHARS = 128
_CONTAINER_FIELDS = ("name", "image", "command", "args", "env", "ports")


class GateReason(StrEnum):
    VERIFYING = "Verifying"
    HELD = "Held"
    QUARANTINED = "Quarantined"
    ADMITTED = "Admitted"
    AWAITING_WORKERS = "AwaitingWorkers"
    NOT_SERVING = "NotServing"
    OBSERVED = "Observed"
    NO_GUARD = "NoGuard"


class Gate(NamedTuple):
    """The gate's condition on one Pod."""

    is_open: bool
    reason: str
    message: str

    @classmethod
    def of(cls, reason: GateReason, message: str) -> "Gate":
        return cls(reason not in (GateReason.VERIFYING, GateReason.HELD, GateReason.QUARANTINED), reason.value, message)

    @property
    def has_admitted(self) -> bool:
        """The Pod is the record of this, so it outlives operators, and whoever opens a gate by hand is obeyed."""
        return self.reason == GateReason.QUARANTINED or (self.is_open and self.reason != GateReason.AWAITING_WORKERS)


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    namespace: str
    uid: str
    ip: str | None
    node: str | None
    uses_host_network: bool
    labels: Mapping[str, str]
    packed_spec: bytes
    revision: str
    """Its controller's name for the template that it was made from, or else a checksum of its containers."""
    workload: str
    place: kinds.PlaceInGroup
    layout: Layout
    role: Role
    active_ports: frozenset[int] | None
    """It serves only these of its InferencePool's ports. None means all."""
    is_ending: bool
    """It has finished, or is being deleted. A finished Pod's address may already be another's."""
    presence: Presence
    is_ready: bool
    has_probe: bool
    """Without one, it is Ready before its engine listens."""
    takes_requests: bool
    """SGLang's followers are ready and answer /health on the same port, so being behind the Service is not enough."""
    can_be_restarted: bool
    quarantine_by_hand: bool | None
    acceptance: str
    has_gate: bool
    gate: Gate | None
    awaits_only_the_gate: bool
    """Its containers are ready, and its other readiness gates are open."""
    can_be_held: bool
    """KubeRay deploys nothing to a cluster whose head is not Ready, so a head could never pass a canary."""

    @property
    def spec(self) -> Json:
        """Only its containers' names, images, commands, arguments, environments and ports."""
        return dict(orjson.loads(self.packed_spec))


def read_pod(body: Json) -> Pod:
    metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    layout = layout_of(spec)
    place = kinds.place_of(body, layout)
    containers = [{field: one[field] for field in _CONTAINER_FIELDS if field in one} for one in spec["containers"]]
    # orjson's result keeps its whole buffer, which is several times larger. The copy does not.
    packed = bytes(memoryview(orjson.dumps({"containers": containers})))
    serves = (_flag(annotations.get(SERVES)), _flag(kinds.serving_label(body)), place.rank == 0 or layout.each_serves)
    conditions = {one["type"]: one for one in status.get("conditions") or ()}
    met = {kind for kind, one in conditions.items() if one["status"] == "True"}
    gates, ours = {one["conditionType"] for one in spec.get("readinessGates") or ()}, conditions.get(GATE)
    takes_requests = next(flag for flag in serves if flag is not None)
    return Pod(
        name=metadata["name"],
        namespace=metadata.get("namespace", ""),
        uid=metadata["uid"],
        ip=status.get("podIP"),
        node=spec.get("nodeName"),
        uses_host_network=bool(spec.get("hostNetwork")),
        labels=labels,
        packed_spec=packed,
        revision=kinds.revision_label(body) or f"{zlib.crc32(packed):08x}",
        workload=kinds.workload_of(body),
        place=place,
        layout=layout,
        role=role_of(body),
        active_ports=_ports(next((annotations[key] for key in _ACTIVE_PORTS if key in annotations), None)),
        is_ending=status.get("phase") in ("Succeeded", "Failed") or bool(metadata.get("deletionTimestamp")),
        presence=presence_of(body, serves=takes_requests),
        is_ready="Ready" in met,
        has_probe=any(one.get("readinessProbe") or one.get("startupProbe") for one in spec["containers"]),
        takes_requests=takes_requests,
        can_be_restarted=kinds.can_be_restarted(body),
        quarantine_by_hand=_flag(annotations.get(QUARANTINE)),
        acceptance=annotations.get(ACCEPT, "")[:_MAX_ACCEPTANCE_CHARS],
        has_gate=GATE in gates,
        gate=Gate(GATE in met, ours.get("reason", ""), ours.get("message", "")) if ours else None,
        awaits_only_the_gate=met >= {"ContainersReady", *gates} - {GATE},
        can_be_held=takes_requests and not kinds.is_ray_head(body),
    )


def presences_of(pods: Iterable[Pod], lost_nodes: Collection[str]) -> dict[str, Presence]:
    """By UID."""
    return {pod.uid: pod.presence.without_its_node() if pod.node in lost_nodes else pod.presence for pod in pods}


def _flag(text: str | None) -> bool | None:
    return {"true": True, "false": False}.get((text or "").lower())


def _ports(text: str | None) -> frozenset[int] | None:
    return None if text is None else frozenset(map(int, re.findall(r"\b[0-9]{1,5}\b", text)))
