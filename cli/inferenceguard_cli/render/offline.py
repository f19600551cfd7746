"""The operator's translation, fed from a file, for `inferenceguard render`."""

import json
from collections.abc import Iterator, Sequence

import yaml
from pydantic import ValidationError

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.access import Tls
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.attach import envoy_snippet
from inferenceguard_operator.model import fallbacks, idle_settings
from inferenceguard_operator.model.claims import place_on_gateway
from inferenceguard_operator.model.guarded import Guarded
from inferenceguard_operator.model.learned import recall
from inferenceguard_operator.model.objects import Resource
from inferenceguard_operator.model.tls import usual_server_name
from inferenceguard_operator.plan import Picker, PickerServer, plan_for
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.spec.backend import BackendTls
from inferenceguard_operator.spec.status import Status
from inferenceguard_operator.xds import protos, shared, snapshot

_SOME_PICKER = Address("<the picker's Pod>", 9002)
_POOL_NOT_READ = "No InferencePool is read, so its picker is a placeholder, with TLS and the failureMode FailClose."


def render(guards: Sequence[Guard], replicas: Sequence[str]) -> tuple[dict[str, list[Json]], list[str]]:
    """The config by section, and what would keep a guard from being accepted, or a setting from taking effect."""
    model, settings = list(place_on_gateway(fallbacks.link([_guarded(one, replicas) for one in guards]))), Settings()
    tenants = [guarded.tenant for guarded in model if guarded.tenant]
    plans = [tenant.plan for tenant in tenants]
    envoy = snapshot.backends(plans, settings.processors) | shared.frontends(tenants, settings.gateway)
    config = {
        "policies": [plan.policy.model_dump(mode="json", exclude_none=True) for plan in plans],
        "clusters": envoy[protos.CLUSTER],
        "endpoints": envoy[protos.ENDPOINTS],
        "listeners": envoy[protos.LISTENER],
        "routes": envoy[protos.ROUTES],
    }
    return config, [f"{guarded.resource.key}: {remark}" for guarded in model for remark in _remarks(guarded)]


def snippets(guards: Sequence[Guard], processor: Address) -> Json:
    """For an Envoy that is configured by hand, by guard."""
    if unplaced := [guard.metadata.name for guard in guards if "namespace" not in guard.metadata.model_fields_set]:
        raise UserError(
            f"The filter names a guard by its namespace, and {unplaced[0]} has none. Set metadata.namespace."
        )
    return {guard.key: envoy_snippet(plan_for(guard, ModelPolicy(), ()), processor) for guard in guards}


def as_text(config: Json, form: str) -> str:
    text = json.dumps(config, indent=2) + "\n"
    # By way of JSON, so that enums become strings and shared parts are not written as aliases.
    return text if form == "json" else yaml.safe_dump(json.loads(text), sort_keys=False, width=120)


def _guarded(guard: Guard, replicas: Sequence[str]) -> Guarded:
    try:
        status = Status.model_validate(guard.status or {}).model_dump(by_alias=True, exclude_none=True)
    except ValidationError:
        raise UserError(f"The status of {guard.key} is not one that this version writes. Remove it.") from None
    resource = Resource(guard.metadata.namespace, guard.metadata.name, guard.key, "", 1, "", status, guard, None)
    learned = recall(guard, status, None)
    plan = plan_for(guard, learned.model if learned else ModelPolicy(), replicas)
    plan = plan.with_policy(tls=_tls(guard.spec.backend.tls, usual_server_name(guard)))
    plan = plan.with_picker(_picker(guard), guard.spec)
    return Guarded(resource, notes=tuple(idle_settings.notes(guard.spec, plan)), plan=plan)


def _picker(guard: Guard) -> Picker | None:
    tls = _tls(guard.spec.backend.picker_tls, "<the picker's Service>")
    return Picker((PickerServer(_SOME_PICKER, True, tls),)) if guard.spec.backend.inference_pool else None


def _tls(wanted: BackendTls | None, usual_name: str) -> Tls | None:
    if wanted is None:
        return None
    secret = wanted.ca_secret_ref
    authorities = f"<{secret.key} in the Secret {secret.name}>" if secret else "<the system's authorities>"
    return Tls(authorities=authorities, server_name=wanted.server_name or usual_name)


def _remarks(guarded: Guarded) -> Iterator[str]:
    yield from (*(problem.message for problem in guarded.problems), *guarded.notes)
    if guarded.plan and guarded.plan.picker:
        yield _POOL_NOT_READ
