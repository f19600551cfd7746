"""Joins each guard to its fallback. A fallback's own fallback is never followed, so there is no chain and no cycle."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferenceguard_operator.model.guarded import Guarded, Problem
from inferenceguard_operator.plan import Plan


def link(guards: Sequence[Guarded]) -> list[Guarded]:
    by_key = {guarded.resource.key: guarded for guarded in guards}
    return [_linked(guarded, by_key) for guarded in guards]


def _linked(guarded: Guarded, by_key: dict[str, Guarded]) -> Guarded:
    resource, plan = guarded.resource, guarded.plan
    if not (plan and resource.guard and (wanted := resource.guard.spec.fallback)):
        return guarded
    if wanted.guard == resource.name:
        return guarded.with_problems(Problem("Invalid", "spec.fallback.guard names this guard itself. Name another."))
    target = by_key.get(f"{resource.namespace}/{wanted.guard}")
    if not (target and target.plan):
        message = f"There is no valid guard {wanted.guard} in {resource.namespace} to fall back on. Create it."
        return guarded.with_problems(Problem("TargetNotFound", message))
    guarded = replace(guarded, notes=(*guarded.notes, *_limits(guarded, plan, target, target.plan)))
    # With nothing to gain, the caller is better served by this guard's own error.
    if not plan.policy.enforce:
        return guarded
    if target.plan.is_down:
        lost = plan.policy.health.has_lost_replica or target.plan.policy.health.has_lost_replica
        health = plan.policy.health.model_copy(update={"has_lost_replica": lost})
        return replace(guarded, plan=plan.with_policy(health=health))
    return replace(guarded, plan=replace(plan, fallback=target.plan))


def _limits(guarded: Guarded, plan: Plan, target: Guarded, theirs: Plan) -> Iterator[str]:
    name, ceiling = target.resource.name, plan.policy.budget.max_output_tokens
    if guarded.attaches:
        yield "The fallback works only at the guard's own Service, not on your gateway."
    if target.resource.guard and target.resource.guard.spec.fallback:
        yield f"A request falls back only once, so one that fails on {name} does not go on to its fallback."
    if ceiling and not 0 < (theirs.policy.budget.max_output_tokens or 0) <= ceiling:
        yield f"A request that falls back has the budget of {name}. Set its budget.maxOutputTokens to {ceiling} too."
