"""What discovery found for a guard, and its form in status, where it outlives replicas and operators."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.workloads.offer import Offer

_FIELDS = {to_camel(name): name for name in ModelPolicy.model_fields}
_APIS = TypeAdapter(dict[str, dict[str, bool]])


@dataclass(frozen=True)
class Learned:
    service: str
    """`name:port` of the Service that was asked. What was learned does not hold for any other."""
    model: ModelPolicy
    unauthorized: bool = False
    notes: tuple[str, ...] = ()
    holders: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    """The replicas of each model name that only some serve. It is not kept in status, since addresses do not last."""
    offers: Mapping[str, Offer] = field(default_factory=dict, hash=False)
    """Of each Pod that has been asked, by its UID. They are not kept in status either."""
    apis: Mapping[str, Mapping[str, bool]] = field(default_factory=dict, hash=False)
    """By revision and path. They are kept, so that no later operator asks a revision again."""
    untrusted: str = ""
    """A sentence on the replicas whose certificates were refused at the last visit, if any were."""

    def to_status(self) -> Json:
        model = self.model.model_dump(mode="json", exclude_defaults=True)
        more = {"unauthorized": self.unauthorized, "notes": list(self.notes), "apis": dict(self.apis)}
        fields = {to_camel(name): value for name, value in model.items()}
        return {"service": self.service, **fields, **{name: value for name, value in more.items() if value}}


def service_of(guard: Guard) -> str:
    backend = guard.spec.backend
    return f"{backend.name}:{backend.service.port}" if backend.service else f"InferencePool/{backend.name}"


def recall(guard: Guard, status: Json, fresh: Learned | None) -> Learned | None:
    service, stored = service_of(guard), status.get("discovered", {})
    if fresh and fresh.service == service:
        return fresh
    if stored.get("service") != service:
        return None
    try:
        model = ModelPolicy.model_validate({_FIELDS[name]: value for name, value in stored.items() if name in _FIELDS})
        apis = _APIS.validate_python(stored.get("apis", {}))
    except ValidationError:
        return None  # Another version of the operator wrote it.
    return Learned(service, model, bool(stored.get("unauthorized")), tuple(stored.get("notes", ())), apis=apis)
