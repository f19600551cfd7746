"""The shape of a guard's status. Like the spec, it yields its part of the CRD and of the reference page."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field

from inferenceguard_operator.spec.base import Part


def timestamp(now: float, timespec: str = "seconds") -> str:
    """A time since the epoch, as Kubernetes writes it."""
    return datetime.fromtimestamp(now, UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


class Condition(Part):
    type: str
    """Accepted, Programmed, Counting or Healthy. For an ancestor: Accepted, Programmed or Limited."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str
    """The cause and the fix."""
    observed_generation: int
    """The generation of the spec that it describes."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When `status` last changed."""


class Claim(Part):
    hostname: str
    """A host on the bundled gateway, or `*` for any."""
    models: list[str] = []
    """The model names that reach this guard there."""
    since: str | None = None
    """When the host was claimed, if that was after the guard was made."""


class GroupHealth(Part):
    group: str
    """The Pod, or the group of Pods, that makes one replica. A data-parallel rank has its own row: POD/rank-N."""
    role: str | None = None
    """prefill or encode, for a worker that takes no callers."""
    nodes: list[str] = []
    """Where its Pods run."""
    state: str
    """Healthy, Unverified (it has yet to pass its canaries), Held (at the readiness gate), Failing (bad, and in
    rotation), Quarantined or NotReady."""
    reason: str
    """Why, in one word."""
    message: str = ""
    """The evidence."""


class Incident(Part):
    pod: str
    """The Pod, or the first Pod of its group."""
    nodes: list[str] = []
    """Where the group's Pods ran."""
    revision: str = ""
    """Its workload's revision."""
    reason: str
    """Held, or the reason for the conviction."""
    message: str = ""
    """The evidence."""
    time: str = Field(json_schema_extra={"format": "date-time"})
    """When it was held or convicted."""


class SuspectNode(Part):
    node: str
    """Its name."""
    groups: int
    """How many groups have gone bad on it, in all guards."""
    pods: list[str] = []
    """The first Pods of those that are this guard's."""
    time: str = Field(json_schema_extra={"format": "date-time"})
    """When the latest was convicted."""


class AncestorRef(Part):
    group: str | None = None
    """Its API group."""
    kind: str | None = None
    """Gateway, or HTTPRoute for a target that leads to none."""
    namespace: str | None = None
    """Its namespace."""
    name: str
    """Its name."""


class Ancestor(Part):
    ancestor_ref: AncestorRef
    """What this entry is about."""
    controller_name: str
    """Who wrote it."""
    conditions: list[Condition] = Field(max_length=8)
    """Whether the guard is attached there, and what that gateway cannot do."""


class Status(Part):
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    conditions: list[Condition] = Field(
        default=[], json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    )
    """Whether the guard is accepted, in force, counting and healthy. Ready is the first two together, unless no engine
    can be reached."""
    address: str | None = None
    """Where to send traffic: the guard's own Service, which takes any Host header and any model name."""
    gateway_port: int | None = None
    """The port on the gateway's pods behind that Service."""
    claims: list[Claim] = []
    """What the guard holds on the gateway's shared address. No other guard can take it."""
    ancestors: list[Ancestor] = Field(default=[], max_length=16)
    """With targetRefs: Gateway API's policy status, for each Gateway."""
    attached_routes: list[str] = []
    """The operator's record of the routes by which the processors know the guard. Its form may change."""
    ready_replicas: int | None = None
    """How many replicas get traffic."""
    replicas: list[GroupHealth] = []
    """Each replica's health."""
    history: list[Incident] = []
    """The last ten convictions and holds, newest first. They stay after the Pods are gone."""
    suspect_nodes: list[SuspectNode] = []
    """The nodes on which different groups have gone bad in the last week."""
    health: dict[str, Any] | None = None
    """The operator's record of convictions, restarts and what each revision has passed. Its form may change."""
    context_length: int | None = None
    """The context length in force, in tokens."""
    discovered: dict[str, Any] | None = None
    """What the engine said of itself, such as `names`, `tokenizer`, `contextLength` and `engine`. It is kept while no
    replica answers."""
    notes: list[str] = []
    """What could not be learned, and fields that cannot take effect."""
