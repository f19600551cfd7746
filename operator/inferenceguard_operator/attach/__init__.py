"""Puts a guard on the gateway that a team already runs: objects in, objects and status out.

Attaching must not harm. A target where it would break or displace something is left alone, with a refusal that says
what to change. The guard's other targets are attached all the same.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from inferenceguard_filters.contract.jsontext import Json, as_objects, as_text
from inferenceguard_operator.attach.base import (
    MANAGED_LABEL,
    MANAGER,
    Binding,
    GatewayPods,
    Job,
    ProcessorService,
    Refusal,
    Translator,
)
from inferenceguard_operator.attach.cluster import (
    GATEWAY,
    GATEWAY_CLASS,
    GUARD,
    HTTP_ROUTE,
    Cluster,
    Kind,
    UnlistedError,
    dig,
    name_of,
    namespace_of,
    rules_of,
    seniority,
    title,
)
from inferenceguard_operator.attach.envoy import envoy_snippet
from inferenceguard_operator.attach.parents import has_accepted, listeners_of, parent_key
from inferenceguard_operator.attach.rewrites import rewrites_of
from inferenceguard_operator.attach.status import AncestorKey, Outcome, ancestors
from inferenceguard_operator.attach.translators import (
    CREATED,
    IMPLEMENTATION_LABEL,
    TRANSLATORS,
    WATCHED,
    translator_for,
)
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.spec.targets import TargetRef

__all__ = [
    "CREATED",
    "OURS",
    "WATCHED",
    "Attachment",
    "Cluster",
    "Kind",
    "ProcessorService",
    "Refusal",
    "UnlistedError",
    "attach",
    "envoy_snippet",
]

OURS = f"{MANAGED_LABEL}={MANAGER}"
"""A label selector for everything that `attach` makes."""


@dataclass(frozen=True)
class Attachment:
    objects: tuple[Json, ...]
    """In the order to create them. Whatever else we have made for this guard is to be removed."""
    route_patterns: tuple[str, ...]
    """The processors need these before the objects exist. Each matches a whole `xds.route_name` of this guard."""
    refusals: tuple[Refusal, ...]
    ancestors: tuple[Json, ...]
    """The guard's `status.ancestors`."""
    rewrites: dict[str, str] = field(default_factory=dict)
    """For the policy's field of that name."""
    callers: frozenset[GatewayPods] = frozenset()
    """The pods that will call the processors."""


def attach(
    plan: Plan,
    targets: Sequence[TargetRef],
    guard: Json,
    processor: ProcessorService,
    cluster: Cluster,
    now: str,
) -> Attachment:
    """`guard` is the resource as stored. `cluster` holds the `WATCHED` kinds and all guards. `now` is RFC 3339.

    Raises `UnlistedError` if the answer depends on a kind that could not be listed.
    """
    job = Job(plan.policy, guard, processor, cluster)
    outcomes: dict[AncestorKey, Outcome] = defaultdict(Outcome)
    chosen: dict[Translator, list[Binding]] = defaultdict(list)
    for target in dict.fromkeys(targets):
        for translator, bindings in _bind(job, target, outcomes).items():
            chosen[translator] += _harmless(job, target, translator, bindings, outcomes)

    made: list[Json] = []
    for translator, bindings in chosen.items():
        whole = translator.objects(job, bindings) if bindings else []
        made += whole
        for binding in bindings:
            own = {_key(one) for one in translator.objects(job, [binding])}
            outcomes[_key(binding.gateway)].objects += [one for one in whole if _key(one) in own]
            outcomes[_key(binding.gateway)].limits += translator.limits(job, binding)
    patterns = (pattern for one, bindings in chosen.items() for own in bindings for pattern in one.route_patterns(own))
    order = [kind.name for kind in CREATED]
    return Attachment(
        tuple(sorted(made, key=lambda thing: order.index(thing["kind"]))),
        tuple(dict.fromkeys(patterns)),
        tuple(dict.fromkeys(refusal for outcome in outcomes.values() for refusal in outcome.refusals)),
        ancestors(outcomes, guard, job.cluster, now),
        rewrites_of(binding for bindings in chosen.values() for binding in bindings),
        frozenset(one.pods(binding.gateway) for one, bindings in chosen.items() for binding in bindings),
    )


def _key(thing: Json) -> AncestorKey:
    return thing["kind"], namespace_of(thing), name_of(thing)


def _bind(job: Job, target: TargetRef, outcomes: dict[AncestorKey, Outcome]) -> dict[Translator, list[Binding]]:
    namespace = namespace_of(job.guard)
    route = job.cluster.get(HTTP_ROUTE, namespace, target.name)
    # A Service as a parent is mesh traffic, which passes no gateway.
    parents = [one for one in as_objects(dig(route, "spec", "parentRefs")) if one.get("kind") != "Service"]
    found: dict[Translator, list[Binding]] = defaultdict(list)
    if refusal := _missing(f"HTTPRoute {namespace}/{target.name}", route, target, parents):
        outcomes["HTTPRoute", namespace, target.name].refusals.append(refusal)
    elif route:
        for parent in parents:
            served = _served_by(job, route, parent)
            if isinstance(served, Refusal):
                outcomes[parent_key(route, parent)].refusals.append(served)
            else:
                translator, gateway = served
                found[translator].append(Binding(route, target.section_name, gateway, listeners_of(gateway, parent)))
    return found


def _missing(name: str, route: Json | None, target: TargetRef, parents: list[Json]) -> Refusal | None:
    if route is None:
        return Refusal("TargetNotFound", f"{name} does not exist. Create it, or correct targetRefs.")
    if target.section_name and all(rule.get("name") != target.section_name for rule in rules_of(route)):
        return Refusal("TargetNotFound", f"{name} has no rule named {target.section_name}. Correct sectionName.")
    if not parents:
        return Refusal("Invalid", f"{name} is on no Gateway. Name one in its parentRefs.")
    if kinds := {parent_key(route, parent)[0] for parent in parents} - {"Gateway"}:
        # A policy on the route would apply there too, where we cannot see what it would break.
        return Refusal("Invalid", f"{name} has a {min(kinds)} as a parent. Target a route whose parents are Gateways.")
    return None


def _served_by(job: Job, route: Json, parent: Json) -> tuple[Translator, Json] | Refusal:
    _, namespace, name = parent_key(route, parent)
    if not (gateway := job.cluster.get(GATEWAY, namespace, name)):
        why = "which does not exist, or is outside the chart's attach.gatewayNamespaces"
        return Refusal("TargetNotFound", f"{title(route)} names Gateway {namespace}/{name}, {why}.")
    class_name = as_text(dig(gateway, "spec", "gatewayClassName"))
    if not (gateway_class := job.cluster.get(GATEWAY_CLASS, "", class_name)):
        return Refusal("TargetNotFound", f"{title(gateway)} names GatewayClass {class_name}, which does not exist.")
    if not (translator := translator_for(gateway_class)):
        controller = as_text(dig(gateway_class, "spec", "controllerName"))
        return Refusal(
            "Invalid",
            f"{title(gateway)} is run by {controller}, and a guard attaches only to Envoy Gateway, Istio and kgateway. "
            f"If it is one of them, label GatewayClass {class_name} with {IMPLEMENTATION_LABEL} set to one of "
            f"{', '.join(TRANSLATORS)}. Otherwise route to the bundled gateway's Service in place of targetRefs.",
        )
    if not has_accepted(route, parent):
        hint = "See the route's status, and the Gateway's allowedRoutes."
        return Refusal("Invalid", f"{title(gateway)} has not accepted {title(route)}. {hint}")
    return translator, gateway


def _harmless(
    job: Job, target: TargetRef, translator: Translator, bindings: list[Binding], outcomes: dict[AncestorKey, Outcome]
) -> list[Binding]:
    """A policy on a route applies on each of its Gateways, so harm on one rules out all of that make."""
    refusals = [*_older_guards(job, target), *(found for one in bindings for found in translator.refusals(job, one))]
    for binding in bindings:
        outcomes[_key(binding.gateway)].refusals += refusals
    return [] if any(one.detaches for one in refusals) else bindings


def _older_guards(job: Job, target: TargetRef) -> Iterator[Refusal]:
    for other, section in job.cluster.derived(_claims).get((namespace_of(job.guard), target.name), ()):
        sections = {section, target.section_name}
        if seniority(other) < seniority(job.guard) and (None in sections or len(sections) == 1):
            yield Refusal(
                "Conflicted",
                f"{title(other)} is older and already targets HTTPRoute {target.name}. Remove one of the two "
                "targets, or give each guard a rule of its own with sectionName.",
            )


def _claims(cluster: Cluster) -> dict[tuple[str, str], list[tuple[Json, str | None]]]:
    """Each guard and the rule that it targets, by the route's namespace and name."""
    found = defaultdict(list)
    for guard in cluster.all(GUARD):
        for claim in as_objects(dig(guard, "spec", "targetRefs")):
            found[namespace_of(guard), as_text(claim.get("name"))].append((guard, claim.get("sectionName")))
    return found
