import pytest

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.plan import plan_for
from inferenceguard_operator.spec.validation import validate
from rigs.manifests import guard


@pytest.mark.parametrize(
    ("given", "first_output", "idle"),
    [
        ({}, (300, False), (120, False)),
        ({"firstOutputTimeout": "300s"}, (300, True), (120, False)),
        ({"idleTimeout": "5s"}, (300, False), (5, True)),
    ],
)
def test_only_a_timeout_that_is_set_is_firm(given, first_output, idle):
    responses = plan_for(validate(guard("a", "llama", responses=given)), ModelPolicy(), []).policy.responses
    assert (responses.first_output_timeout_seconds, responses.first_output_timeout_is_firm) == first_output
    assert (responses.idle_timeout_seconds, responses.idle_timeout_is_firm) == idle


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "Enforce"),
        ({"token_loop": "Observe"}, "Observe"),
        ({"token_loop": "Off"}, "Observe"),
        ({"token_loop": "Off", "degenerate_output": "Enforce"}, "Enforce"),
    ],
)
def test_a_guard_that_lets_short_loops_pass_lets_long_ones_pass_too(given, expected):
    plan = plan_for(validate(guard("a", "llama", responses={"checks": given})), ModelPolicy(), [])
    assert plan.policy.responses.checks["degenerate_output"] == expected


@pytest.mark.parametrize(
    ("spec", "action", "promised"),
    [
        ({}, "Observe", True),
        ({"responses": {"checks": {"invalid_json": "Enforce"}}}, "Enforce", False),
        ({"responses": {"checks": {"invalid_json": "Observe"}}}, "Observe", False),
        ({"mode": "Observe"}, "Observe", False),
    ],
)
def test_promises_are_enforced_unless_the_guard_says_otherwise(spec, action, promised):
    rules = plan_for(validate(guard("a", "llama", **spec)), ModelPolicy(), []).policy.responses
    assert (rules.checks["invalid_json"], "invalid_json" in rules.enforced_promises) == (action, promised)
