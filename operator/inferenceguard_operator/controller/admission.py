"""What the webhook says. Guards are refused for what CEL cannot see. Workloads are only ever warned."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import jinja2
import jinja2.ext
import jinja2.parser

from inferenceguard_filters.contract.jsontext import Json, as_objects
from inferenceguard_operator.discovery import engine_settings, limit_setting
from inferenceguard_operator.model import claims
from inferenceguard_operator.model.backends import Backends
from inferenceguard_operator.model.guarded import Guarded
from inferenceguard_operator.model.objects import Objects, Resource, read_guard
from inferenceguard_operator.model.resolving import resolve
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.workloads.kinds import late_workers, pod_templates
from inferenceguard_operator.workloads.pods import GATE

_REFUSED = ("Invalid", "NamespaceNotAllowed")
_MAX_WARNINGS = 8
_UNGATED_WORKERS = (
    f"Add the readiness gate {GATE} to workerTemplate too. With startupPolicy LeaderReady, a bad rollout can "
    "otherwise get past a group before its leader is held."
)


@dataclass
class Review:
    refusals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def review_guard(body: Json, objects: Objects, published: Sequence[Guarded]) -> Review:
    resource = read_guard(body)
    guarded = resolve(resource, objects, Backends(objects))
    review = Review()
    for problem in guarded.problems:
        (review.refusals if problem.reason in _REFUSED else review.warnings).append(problem.message)
    if resource.guard and guarded.plan:
        review.refusals += [] if guarded.attaches else _conflicts(resource, resource.guard, published)
        review.warnings += _guard_warnings(resource.guard, objects)
    return review


def review_workload(body: Json, namespace: str, objects: Objects) -> Review:
    warnings = [
        warning
        for labels, pod_spec in pod_templates(body)
        for resource in objects.guards.within(namespace)
        if resource.guard and _selects(resource.guard, labels, objects)
        for warning in _contradictions(resource.guard, pod_spec)
    ]
    workers = late_workers(body)
    if workers is not None and not _has_gate(workers) and any(_has_gate(leader) for _, leader in pod_templates(body)):
        warnings.append(_UNGATED_WORKERS)
    return Review(warnings=list(dict.fromkeys(warnings))[:_MAX_WARNINGS])


def _has_gate(pod_spec: Json) -> bool:
    return any(one.get("conditionType") == GATE for one in as_objects(pod_spec.get("readinessGates")))


class _Generation(jinja2.ext.Extension):
    """The block with which chat templates mark the assistant's turns."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def template_problem(template: str) -> str | None:
    """Only parses. Compiling would fold constants, and so run part of a tenant's template."""
    try:
        jinja2.Environment(extensions=[_Generation, jinja2.ext.loopcontrols]).parse(template)
    except jinja2.TemplateSyntaxError as error:
        return f"spec.model.chatTemplate does not parse, at line {error.lineno}: {error.message}"
    except (RecursionError, ValueError):
        return "spec.model.chatTemplate does not parse: it is nested too deeply, or a number in it is too long."
    return None


def _conflicts(resource: Resource, guard: Guard, published: Sequence[Guarded]) -> list[str]:
    """Only stated names are refused, and only new ones, so that a guard that has lost a name can still be edited."""
    others, before = [], set()
    for guarded in published:
        if guarded.tenant and not guarded.attaches:
            plan, held = guarded.tenant.plan, guarded.tenant.claims
            status = {"claims": [{"hostname": host, "models": names} for host, names in held.items()]}
            bid = claims.Bid(replace(guarded.resource, status=status), plan.hostnames, plan.policy.model.names)
            if guarded.resource.key == resource.key:
                before = set(bid.wanted())
            else:
                others.append(bid)
    bid = claims.Bid(replace(resource, status={}), guard.spec.hostnames, guard.spec.model.names)
    claims.settle([*others, bid])
    new = [why for claim, why in bid.conflicts.items() if claim not in before]
    return [f"{why} Change model.names or hostnames." for why in new[:1]]


def _guard_warnings(guard: Guard, objects: Objects) -> list[str]:
    pods = [pod for pod in objects.pods.within(guard.metadata.namespace) if _selects(guard, dict(pod.labels), objects)]
    specs = [pod.spec for pod in {pod.packed_spec: pod for pod in pods}.values()]
    return list(dict.fromkeys(warning for spec in specs for warning in _contradictions(guard, spec)))[:_MAX_WARNINGS]


def _selects(guard: Guard, labels: Json, objects: Objects) -> bool:
    selector = objects.selector_of(guard)
    return bool(selector) and selector.items() <= labels.items()


def _contradictions(guard: Guard, pod_spec: Json) -> Iterator[str]:
    stated, engine, name = guard.spec.model, engine_settings(pod_spec), guard.metadata.name
    if stated.context_length and engine.context_length and stated.context_length != engine.context_length:
        too_high = stated.context_length > engine.context_length
        effect = "overflows will reach the engine" if too_high else "requests that fit will be refused"
        yield (
            f"The guard {name} has contextLength {stated.context_length}, but the engine's "
            f"{limit_setting(pod_spec)} gives {engine.context_length}: {effect}."
        )
    if stated.engine and engine.engine and stated.engine != engine.engine:
        yield f"The guard {name} has engine {stated.engine}, but the Pods run {engine.engine}."
    if stated.names and engine.names and not set(stated.names) & set(engine.names):
        yield f"None of the guard {name}'s model.names is one that the engine serves, such as {engine.names[0]!r}."
