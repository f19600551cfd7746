"""The first step of a build: each guard by itself, with its references followed and its plan made."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.model import attached, idle_settings, services
from inferenceguard_operator.model.backends import Backends, Fleet, tokenizer_rule, tokenizer_source
from inferenceguard_operator.model.guarded import Guarded, Problem
from inferenceguard_operator.model.learned import Learned, recall
from inferenceguard_operator.model.objects import Objects, Resource
from inferenceguard_operator.model.tls import resolve_tls
from inferenceguard_operator.plan import Plan, plan_for
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.spec.health import Health, HealthAction
from inferenceguard_operator.workloads.groups import Group
from inferenceguard_operator.workloads.pods import GATE, SERVES

_MAY_NOT_RESTART = (
    "health.action Restart acts as Quarantine does, because the operator may not delete Pods. "
    "Ask for the chart's operator.allowRestart."
)
_NEEDS_THE_GATE = (
    f"There are no gateway pods, so a bad Pod stays in rotation unless it has the readiness gate {GATE}. "
    "Add that to the Pod template."
)
_MAY_NOT_OPEN_GATES = (
    f"Pods with the readiness gate {GATE} never become Ready, because the operator may not write their status. "
    "Ask for the chart's operator.allowReadinessGate."
)
_QUOTAS_PER_POD = (
    "Quota counters are per pod, so a key can spend its budget on each of the gateway's {} pods. "
    "Ask for a store in the chart's quotas."
)


@functools.lru_cache(maxsize=1)
def resolve_all(objects: Objects) -> tuple[Guarded, ...]:
    """Oldest first. The result is remembered, because the health monitor needs it just before `build` does."""
    backends = Backends(objects)
    resources = sorted((one for _, _, one in objects.guards.items()), key=lambda one: (one.created, one.key))
    return tuple(resolve(resource, objects, backends) for resource in resources)


def resolve(resource: Resource, objects: Objects, backends: Backends) -> Guarded:
    guard, settings, problems = resource.guard, objects.settings, list[Problem]()
    if not settings.allows(resource.namespace):
        message = f"The namespace {resource.namespace} may not use the gateway. Ask for it to be in allowedNamespaces."
        return Guarded(resource, (Problem("NamespaceNotAllowed", message),))
    if resource.problem:
        kept = " The last valid spec stays in force until the operator restarts." if guard else ""
        problems.append(Problem("Invalid", f"{resource.problem}.{kept}"))
    if guard is None:
        return Guarded(resource, tuple(problems))
    if guard.spec.target_refs and not settings.attach:
        problems.append(attached.OFF)
    found, api_key = backends.fleet(guard), backends.api_key(guard)
    tls, tls_problem = resolve_tls(guard, objects)
    picker, picker_problem = backends.picker(guard)
    problems += [one for one in (found, api_key, tls_problem, picker_problem) if isinstance(one, Problem)]
    fleet = Fleet() if isinstance(found, Problem) else found
    learned = recall(guard, resource.status, objects.learned.get(resource.uid))
    in_rotation = {replica.address: replica.pod.name for replica in fleet.replicas if replica.in_rotation}
    key = api_key if isinstance(api_key, str) else None
    plan = plan_for(guard, learned.model if learned else ModelPolicy(), list(in_rotation), key).with_policy(
        pods=in_rotation, tls=tls
    )
    plan = plan.with_policy(holders=dict(learned.holders)) if learned else plan
    plan = plan.with_picker(picker, guard.spec)
    offering = [_with_its_offer(group, learned, guard) for group in fleet.groups]
    groups = tuple(_with_their_names(offering, plan.policy.model.names, bool(guard.spec.model.names)))
    health = _possible(guard.spec.health, settings)
    idle = tuple(idle_settings.notes(guard.spec, plan))
    guarded = Guarded(resource, tuple(problems), idle, fleet.replicas, groups, learned, plan, health)
    if settings.is_local:  # The rest is about what a cluster's admin allows, and how to put things right there.
        return guarded
    guarded = _with_allowed_tokenizer(guarded, plan, bool(guard.spec.model.tokenizer), settings)
    notes = [*guarded.notes, *(() if isinstance(found, Problem) else _gaps(guarded, fleet, plan.policy.model))]
    if health.action is not guard.spec.health.action:
        notes.append(_MAY_NOT_RESTART)
    if not settings.allow_readiness_gate and any(replica.pod.has_gate for replica in fleet.replicas):
        notes.append(_MAY_NOT_OPEN_GATES)
    if guard.spec.quotas and not settings.shared_quotas and (pods := len(services.gateway_endpoints(objects))) > 1:
        notes.append(_QUOTAS_PER_POD.format(pods))
    is_gate_only = not settings.has_gateway and not guard.spec.target_refs
    if is_gate_only and not all(replica.pod.has_gate for replica in fleet.replicas):
        notes.append(_NEEDS_THE_GATE)
    return replace(guarded, notes=tuple(notes), is_gate_only=is_gate_only)


def _with_its_offer(group: Group, learned: Learned | None, guard: Guard) -> Group:
    offer = learned.offers.get(group.uid) if learned else None
    return replace(group, offer=offer and replace(offer, stated_window=guard.spec.model.context_length))


def _with_their_names(groups: Sequence[Group], names: Sequence[str], are_stated: bool) -> Iterator[Group]:
    """Canaries use the first name. A new revision of the same workload is asked them by its own name instead."""
    holders = {one.workload for one in groups if names and one.addresses and one.offer and names[0] in one.offer.names}
    for group in groups:
        listed = group.offer.names if group.offer and group.addresses else ()
        own = next((name for name in listed if name in names or not are_stated), None)
        if not own or (names and names[0] in listed):
            yield group
        elif holders and group.workload not in holders:
            yield replace(group, serves_another_model=True)
        else:
            yield replace(group, model_name=own)


def _with_allowed_tokenizer(guarded: Guarded, plan: Plan, is_stated: bool, settings: Settings) -> Guarded:
    model = plan.policy.model
    if not model.tokenizer or (source := tokenizer_source(model.tokenizer, settings)) == model.tokenizer:
        return guarded
    guarded = replace(guarded, plan=plan.with_policy(model=model.model_copy(update={"tokenizer": source})))
    if source:
        return guarded
    if is_stated:
        return guarded.with_problems(Problem("Invalid", f"spec.model.tokenizer must be {tokenizer_rule(settings)}."))
    note = f"The engine's tokenizer is not {tokenizer_rule(settings)}. Set model.tokenizer."
    return replace(guarded, notes=(*guarded.notes, note))


def _possible(health: Health, settings: Settings) -> Health:
    if health.action is HealthAction.RESTART and not settings.allow_restart:
        return health.model_copy(update={"action": HealthAction.QUARANTINE})
    return health


def _gaps(guarded: Guarded, fleet: Fleet, model: ModelPolicy) -> Iterator[str]:
    guard, picker = guarded.resource.guard, guarded.plan.picker if guarded.plan else None
    kind = "InferencePool" if guard and guard.spec.backend.inference_pool else "Service"
    fate = "fall back" if guard and guard.spec.fallback else "get a 503"
    if picker and not picker.servers:
        yield f"The endpoint picker has no ready Pod, so requests {'go round it' if picker.fails_open else fate}."
    if not guarded.probed and fleet.has_ready_followers:
        yield f"No ready Pod of the {kind} leads a group, so requests get a 503. If others serve, set {SERVES}."
    elif not guarded.probed:
        yield f"The {kind} has no ready Pod in this namespace, so requests {fate}."
    if guarded.learned:
        yield from guarded.learned.notes
        if guarded.learned.unauthorized:
            yield "The engine refused our questions. Give its API key in backend.apiKeySecretRef."
        if guarded.learned.untrusted:
            yield f"{guarded.learned.untrusted} Check the certificate, and backend.tls.caSecretRef and serverName."
        if model.context_length is None:
            yield "The context length is not known, so overflows are not caught. Set model.contextLength."
        if not model.names and not guarded.attaches:
            yield "No model name is known, so a shared host cannot choose this guard. Set model.names."
