"""The whole cache → what each guard comes to. It does no I/O, and is run again after every change."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.health import View
from inferenceguard_operator.health.groups import SERVES
from inferenceguard_operator.kube import attached, claims, services
from inferenceguard_operator.kube.backends import Backends, Fleet, Problem, Replica, tokenizer_rule, tokenizer_source
from inferenceguard_operator.kube.cache import Cache, Resource
from inferenceguard_operator.kube.learned import Learned, recall
from inferenceguard_operator.kube.settings import Settings
from inferenceguard_operator.plan import Plan, plan_for
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.xds.shared import Tenant

MAX_NAMES = 256
_MAX_NAME_CHARS = 256
_MAX_CONFLICTS_SHOWN = 3
_QUOTAS_PER_POD = (
    "Quota counters are per pod, so a key can spend its budget on each of the gateway's {} pods. "
    "Ask for a store in the chart's quotas."
)


@dataclass
class Guarded:
    resource: Resource
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fleet: Fleet = field(default_factory=Fleet)
    health: View | None = None
    learned: Learned | None = None
    plan: Plan | None = None
    """None if the guard cannot be served at all."""
    tenant: Tenant | None = None
    """Its place on the bundled gateway."""
    standing: attached.Standing | None = None
    """Its place on other gateways."""

    @property
    def attaches(self) -> bool:
        return bool(self.resource.guard and self.resource.guard.spec.target_refs)

    @property
    def replicas(self) -> tuple[Replica, ...]:
        """Quarantined or not. Those that get traffic are in the plan's policy."""
        return self.fleet.replicas


def build(
    cache: Cache, settings: Settings, learned: Mapping[str, Learned], *steps: Callable[[Sequence[Guarded]], None]
) -> list[Guarded]:
    """Oldest first. `learned` is by UID, and is fresher than what status remembers. `steps` add health and routes."""
    backends = Backends(cache)
    resources = sorted((resource for _, _, resource in cache.guards.items()), key=lambda one: (one.created, one.key))
    model = [resolve(resource, backends, settings, learned.get(resource.uid)) for resource in resources]
    for step in steps:
        step(model)
    place_on_gateway(model)
    if not settings.shared_quotas and (pods := len(services.gateway_endpoints(cache, settings))) > 1:
        for guarded in model:
            if guarded.plan and guarded.plan.policy.quotas:
                guarded.notes.append(_QUOTAS_PER_POD.format(pods))
    return model


def resolve(resource: Resource, backends: Backends, settings: Settings, learned: Learned | None) -> Guarded:
    guarded, guard = Guarded(resource), resource.guard
    if not settings.allows(resource.namespace):
        message = f"The namespace {resource.namespace} may not use the gateway. Ask for it to be in allowedNamespaces."
        return Guarded(resource, [Problem("NamespaceNotAllowed", message)])
    if resource.problem:
        kept = " The last valid spec stays in force until the operator restarts." if guard else ""
        guarded.problems.append(Problem("Invalid", f"{resource.problem}.{kept}"))
    if guard is None:
        return guarded
    if guarded.attaches and not settings.attach:
        guarded.problems.append(attached.OFF)
    fleet, api_key = backends.fleet(guard), backends.api_key(guard)
    guarded.problems += [found for found in (fleet, api_key) if isinstance(found, Problem)]
    guarded.fleet = Fleet() if isinstance(fleet, Problem) else fleet
    guarded.learned = recall(guard, resource.status, learned)
    in_rotation = [replica.address for replica in guarded.replicas]
    guard, discovered = _with_allowed_tokenizer(guard, _discovered(guarded), settings, guarded)
    guarded.plan = plan_for(guard, discovered, in_rotation, api_key if isinstance(api_key, str) else None)
    if not isinstance(fleet, Problem):
        guarded.notes += _gaps(guarded, guarded.plan.policy.model)
    return guarded


def _discovered(guarded: Guarded) -> ModelPolicy:
    """An engine is its tenant's to control, and its names go into the routes that every guard shares."""
    model = guarded.learned.discovered.model if guarded.learned else ModelPolicy()
    names = [name for name in model.names if name.isprintable() and 0 < len(name) <= _MAX_NAME_CHARS]
    return model.model_copy(update={"names": tuple(dict.fromkeys(names))[:MAX_NAMES]})


def _with_allowed_tokenizer(
    guard: Guard, discovered: ModelPolicy, settings: Settings, guarded: Guarded
) -> tuple[Guard, ModelPolicy]:
    stated = guard.spec.model.tokenizer
    name = stated or discovered.tokenizer
    source = tokenizer_source(name, settings) if name else None
    if stated and source is None:
        guarded.problems.append(Problem("Invalid", f"spec.model.tokenizer must be {tokenizer_rule(settings)}."))
    elif name and source is None:
        guarded.notes.append(f"The engine's tokenizer is not {tokenizer_rule(settings)}. Set model.tokenizer.")
    if stated != source:
        spec = guard.spec.model_copy(update={"model": guard.spec.model.model_copy(update={"tokenizer": None})})
        guard = guard.model_copy(update={"spec": spec})
    return guard, discovered.model_copy(update={"tokenizer": source})


def _gaps(guarded: Guarded, model: ModelPolicy) -> list[str]:
    gaps = [] if guarded.replicas else ["The Service has no ready Pod in this namespace, so requests get a 503."]
    selected = [pod for pod in guarded.fleet.pods if pod.name in guarded.fleet.addresses] if gaps else []
    if any(pod.ready and not pod.serves for pod in selected):
        gaps = [f"No ready Pod of the Service leads a group, so requests get a 503. If others serve, set {SERVES}."]
    if guarded.learned:
        gaps += guarded.learned.discovered.notes
        if guarded.learned.discovered.unauthorized:
            gaps.append("The engine refused our questions. Give its API key in backend.apiKeySecretRef.")
        if model.context_length is None:
            gaps.append("The context length is not known, so overflows are not caught. Set model.contextLength.")
        if not model.names and not guarded.attaches:
            gaps.append("No model name is known, so a shared host cannot choose this guard. Set model.names.")
    return gaps


def place_on_gateway(model: list[Guarded]) -> None:
    served = [(guarded, guarded.plan) for guarded in model if guarded.plan]
    bids = [claims.Bid(guarded.resource, plan.hostnames, plan.policy.model.names) for guarded, plan in served]
    claims.settle([bid for bid, (guarded, _) in zip(bids, served, strict=True) if not guarded.attaches])
    ports = claims.ports([guarded.resource for guarded, _ in served])
    for (guarded, plan), bid in zip(served, bids, strict=True):
        if bid.conflicts:
            fix = "Change model.names or hostnames. The guard's own Service works regardless."
            causes = list(bid.conflicts.values())[:_MAX_CONFLICTS_SHOWN]
            guarded.problems.append(Problem("Conflicted", " ".join([*causes, fix])))
        if port := ports.get(guarded.resource.uid):
            granted = {host: tuple(names) for host, names in bid.granted.items()}
            guarded.tenant = Tenant(
                plan, port, granted, {host: claims.seniority(bid.resource, host) for host in granted}
            )
        else:
            guarded.problems.append(Problem("Conflicted", f"The gateway is full: it has {len(claims.PORTS)} guards."))
