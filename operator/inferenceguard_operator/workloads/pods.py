"""A Pod, cut down to what the operator reads of it, since a cluster has many."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import orjson

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.workloads import kinds
from inferenceguard_operator.workloads.multi_node import layout_of

QUARANTINE = "inferenceguard.io/quarantine"
"""On any Pod of a group: "true" takes the group out of rotation, and "false" releases it and keeps it in."""
SERVES = "inferenceguard.io/serves"
"""On a Pod: "true" or "false" says whether it takes requests. Otherwise its workload or its flags do."""

_CONTAINER_FIELDS = ("name", "image", "command", "args", "env", "ports")


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    uid: str
    ip: str | None
    node: str | None
    labels: Mapping[str, str]
    packed_spec: bytes
    revision: str
    """Its controller's name for the template that it was made from, or else a checksum of its containers."""
    place: kinds.Place
    is_ending: bool
    """It has finished, or is being deleted. A finished Pod's address may already be another's."""
    is_ready: bool
    takes_requests: bool
    """SGLang's followers are ready and answer /health on the same port, so being behind the Service is not enough."""
    can_be_restarted: bool
    quarantine_by_hand: bool | None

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
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        ip=status.get("podIP"),
        node=spec.get("nodeName"),
        labels=labels,
        packed_spec=packed,
        revision=kinds.revision_label(body) or f"{zlib.crc32(packed):08x}",
        place=place,
        is_ending=status.get("phase") in ("Succeeded", "Failed") or bool(metadata.get("deletionTimestamp")),
        is_ready=any((one["type"], one["status"]) == ("Ready", "True") for one in status.get("conditions") or ()),
        takes_requests=next(flag for flag in serves if flag is not None),
        can_be_restarted=kinds.can_be_restarted(body),
        quarantine_by_hand=_flag(annotations.get(QUARANTINE)),
    )


def _flag(text: str | None) -> bool | None:
    return {"true": True, "false": False}.get((text or "").lower())
