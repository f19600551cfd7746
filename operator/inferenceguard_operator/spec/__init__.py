"""The InferenceGuard resource. This one model validates files, and yields the CRD and the reference page."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from inferenceguard_operator.spec.backend import ONE_TARGET, Backend
from inferenceguard_operator.spec.base import Name, Part, Rule
from inferenceguard_operator.spec.health import Health
from inferenceguard_operator.spec.model import MIN_WITHIN_MAX, Budget, Model
from inferenceguard_operator.spec.quotas import Quotas
from inferenceguard_operator.spec.responses import Responses
from inferenceguard_operator.spec.targets import TargetRef

API_VERSION = "inferenceguard.io/v1alpha1"
KIND = "InferenceGuard"

Hostname = Annotated[str, Field(pattern=r"^(\*\.)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]


class Mode(StrEnum):
    ENFORCE = "Enforce"
    OBSERVE = "Observe"


class FailurePolicy(StrEnum):
    FAIL_OPEN = "FailOpen"
    FAIL_CLOSED = "FailClosed"


class Routing(StrEnum):
    AFFINITY = "Affinity"
    ROUND_ROBIN = "RoundRobin"


class Fallback(Part):
    guard: Name
    """Another guard in this namespace. Its own fallback is not followed."""


class Spec(Part):
    backend: Annotated[Backend, ONE_TARGET]
    """The model server."""
    hostnames: list[Hostname] = Field(default=[], max_length=16)
    """The hosts on the bundled gateway that reach this guard. Empty means any host, chosen by the request's model."""
    target_refs: list[TargetRef] = Field(default=[], max_length=16)
    """In place of hostnames: HTTPRoutes on your own Envoy Gateway, Istio or kgateway, to attach the guard to."""
    model: Model = Model()
    """What the engine serves. Whatever is left out is asked of the engine."""
    mode: Mode = Mode.ENFORCE
    """Observe counts and logs, and changes no traffic. An InferencePool's own `failureMode` still holds."""
    failure_policy: FailurePolicy = FailurePolicy.FAIL_OPEN
    """What happens when the processor is down or cannot judge: traffic passes unchecked, or gets a 503. Under
    `inferenceguard run` it also stands in for a pool's `failureMode`, while the endpoint picker makes no choice."""
    routing: Routing = Routing.AFFINITY
    """Affinity keeps a conversation on the replica that has it cached, until that one is too busy. RoundRobin takes
    the replicas in turn."""
    fallback: Fallback | None = None
    """Where a request goes, under that guard's model name, when no replica is healthy, its last retry has failed, or
    its prompt fits only that guard's window."""
    budget: Annotated[Budget, MIN_WITHIN_MAX] = Budget()
    """Limits on a request's tokens."""
    responses: Responses = Responses()
    """How answers are judged and retried."""
    health: Health = Health()
    """How a replica that has gone bad is found, and what is done with it."""
    quotas: Quotas = []
    """Token budgets per caller."""

    @property
    def fails_closed(self) -> bool:
        """Never under Observe, which changes no traffic."""
        return self.mode is Mode.ENFORCE and self.failure_policy is FailurePolicy.FAIL_CLOSED


_ONE_GATEWAY = Rule(
    "!has(self.targetRefs) || size(self.targetRefs) == 0 || !has(self.hostnames) || size(self.hostnames) == 0",
    "give targetRefs or hostnames, not both: on your own gateway, the route chooses the hosts",
    lambda spec: not (spec.target_refs and spec.hostnames),
)


class Metadata(Part):
    model_config = ConfigDict(extra="ignore")

    name: Name
    namespace: Name = "default"


class Guard(Part):
    api_version: Literal["inferenceguard.io/v1alpha1"]
    kind: Literal["InferenceGuard"]
    metadata: Metadata
    spec: Annotated[Spec, _ONE_GATEWAY]
    status: Any = Field(default=None, exclude=True)

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"
