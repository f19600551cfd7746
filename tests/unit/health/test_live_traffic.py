import itertools
import math
import random

import pytest

from inferenceguard_operator.health import status, traffic_metrics
from inferenceguard_operator.health.live.sequential import Score
from inferenceguard_operator.health.stored import Saved
from rigs.live_traffic import Callers, Tenant, several_tenants
from rigs.rollouts import Rollout

PEERS, REVISION, BEHAVIOUR = "WorseThanPeers", "WorseThanLastRevision", "BehaviourChanged"


def serving(tenants=6, history=3000, gated=False):
    rollout = Rollout("a0", "a1", "a2", gated=gated, canaries=[{"name": "answer"}], agreement="Off")
    return rollout, Callers(rollout, several_tenants(tenants)).send(history, per_report=500)


def worse_revisions(rollout):
    family = next(traffic_metrics.families({"g": rollout.pool}))
    return [sample.labels["revision"] for sample in family.samples if sample.value]


def test_the_test_raises_no_more_false_alarms_than_its_odds_allow_however_often_it_is_looked_at():
    chance, alarms = random.Random(1), 0
    for _ in range(400):
        score, falls = Score(), (chance.random() < 0.25 for _ in range(30))
        alarms += any(score.add(0, here, not here, 0.25) or score.reaches(20) for here in falls)
    assert 0 < alarms <= 400 / 20


@pytest.mark.parametrize("tenants", [1, 2, 6])
def test_a_group_with_a_tenth_of_its_answers_bad_goes_out(tenants):
    rollout, callers = serving(tenants)
    callers.faults["a1"] = 0.1
    callers.send(1200)
    assert (rollout.ready, rollout.warnings) == ("a0 a2", [PEERS, "Quarantined"])


def test_of_two_equally_bad_groups_in_three_one_goes_out_and_the_other_is_named():
    rollout, callers = serving()
    callers.faults = {"a0": 0.5, "a1": 0.5}
    callers.send(600)
    rows = [(row["state"], row["reason"]) for row in status.rows(rollout.pool)]
    assert (sorted(rows[:2]), rows[2][0]) == ([("Failing", PEERS), ("Quarantined", PEERS)], "Healthy")


@pytest.mark.parametrize(
    "loud",
    [
        pytest.param(Tenant("loud", 10, 1), id="fails-everywhere"),
        pytest.param(Tenant("loud", 10, 1, pinned_to="b0"), id="sends-only-to-one-group"),
        pytest.param(Tenant("tenant-0", 10, 1, pinned_to="b0"), id="was-sound-until-now"),
        pytest.param(Tenant("tenant-0", 10, 1, conversation="stuck", pinned_to="b0"), id="one-conversation"),
    ],
)
def test_one_loud_tenant_convicts_nobody_and_holds_nothing(loud):
    rollout, callers = serving()
    rollout.add("b0")
    callers.tenants.append(loud)
    callers.send(1000, per_report=100)
    rollout.remove("a0", "a1", "a2")
    callers.send(1000, per_report=100)
    assert rollout.warnings == []


def test_a_tenant_that_can_choose_where_it_fails_convicts_nobody():
    rollout, callers = serving()
    callers.tenants += [Tenant("loud", 3, fault_rate=name == "a0", pinned_to=name) for name in rollout.groups]
    assert callers.send(1000, per_report=100).rollout.warnings == []


def test_a_loud_tenant_hides_no_bad_group():
    _, callers = serving()
    callers.tenants.append(Tenant("loud", 3, 1))
    callers.faults["a0"] = 1
    assert callers.send(600).rollout.ready == "a1 a2"


def test_the_only_tenants_one_conversation_convicts_nobody():
    _, callers = serving(tenants=1)
    callers.tenants.append(Tenant("tenant-0", 1, 1, conversation="stuck", pinned_to="a0"))
    assert callers.send(500).rollout.warnings == []


def test_a_full_group_that_serves_nobody_does_not_make_its_peers_look_bad():
    _, callers = serving(tenants=1)
    callers.full, callers.tenants[0].fault_rate = {"a2"}, 0.05
    assert callers.send(4000, per_report=200).rollout.warnings == []


@pytest.mark.parametrize("tenants", [1, 6])
def test_a_revision_that_fails_one_request_in_fifty_is_held_until_it_is_accepted(tenants):
    rollout, callers = serving(tenants, history=10_000, gated=True)
    callers.faults["b"] = 0.02
    rollout.add("b0").wait(2)
    while not rollout.told(REVISION):
        assert callers.send(100, per_report=100).sent["b"] < 1000
    rollout.add("b1").wait(5).restart_the_operator().wait(5)
    assert (rollout.gates["b1"].reason, worse_revisions(rollout)) == ("Held", ["b"])
    assert "The revision b is worse than the last" in rollout.condition["message"]

    rollout.change("b1", acceptance="meant").wait(5)
    callers.send(2000, per_report=200)
    assert (rollout.gates["b1"].is_open, worse_revisions(rollout), len(rollout.told(REVISION))) == (True, [], 1)


def test_a_rollout_that_ends_first_is_judged_by_the_stored_baseline_and_can_be_rolled_back():
    rollout, callers = serving(gated=True)
    rollout.add("b0", "b1").wait(2).remove("a0", "a1", "a2").restart_the_operator()
    callers.faults["b"] = 0.1
    callers.send(500)
    assert (rollout.warnings, {row["reason"] for row in status.rows(rollout.pool)}) == ([REVISION], {REVISION})
    assert rollout.add("b2").wait(5).gates["b2"].is_open, "with no better group left, a hold only costs capacity"
    rollout.add("a3").wait(5).remove("b0", "b1", "b2")
    callers.send(500)
    assert (rollout.ready, worse_revisions(rollout), rollout.condition["status"]) == ("a3", [], "True")


def test_a_worse_revision_is_no_standard_for_the_next():
    rollout, callers = serving()
    callers.faults = {"b": 0.1, "c": 0.1}
    for name in ("b0", "c0"):
        rollout.remove(*rollout.groups).add(name)
        assert worse_revisions(callers.send(500).rollout) == [name[0]]


def test_one_bad_machine_is_no_fault_of_its_revision():
    rollout, callers = serving()
    rollout.add("b0", "b1", "b2").remove("a0", "a1", "a2")
    callers.send(600).faults["b0"] = 1
    assert callers.send(300).rollout.warnings == [PEERS, "Quarantined"]


def test_the_only_tenant_holds_nothing_with_prompts_that_fail_on_the_old_groups_too():
    rollout, callers = serving(tenants=1)
    rollout.add("b0")
    callers.tenants[0].fault_rate = 0.3
    callers.send(500).tenants[0].fault_rate = 0.001
    rollout.remove("a0", "a1", "a2")
    assert callers.send(500).rollout.warnings == []


def test_tenants_that_come_and_go_hold_nothing():
    rollout, callers = serving()
    rollout.add("b0", "b1").remove("a0", "a1", "a2")
    callers.tenants += [Tenant(f"stranger-{number}", 1, 0.2, tool_call_rate=0.1) for number in range(40)]
    assert callers.send(2000, per_report=200).rollout.warnings == []


def test_callers_who_each_come_once_are_compared_too_in_books_that_stay_small():
    rollout, callers = serving(history=0)
    callers.tenants = [Tenant(str(number)) for number in range(5000)]
    for _ in range(5):
        callers.send(500, per_report=500).rollout.wait(3600, step=3600)
    rollout.add("b0").remove("a0", "a1", "a2")
    callers.faults["b"] = 0.1
    assert worse_revisions(callers.send(500, per_report=100).rollout) == ["b"]
    assert len(rollout.pool.revisions.known["a"].live.counts["asked"]) <= 128


def test_half_as_many_tool_calls_are_reported_and_hold_nothing():
    rollout, callers = serving(gated=True)
    callers.tool_calls["b"] = 0.5
    rollout.add("b0").wait(2)
    callers.send(4000, per_report=200)
    assert (rollout.warnings, rollout.add("b1").wait(5).gates["b1"].is_open) == ([BEHAVIOUR], True)
    assert (rollout.condition["status"], "no tool call" in rollout.condition["message"]) == ("True", True)


def test_a_group_that_behaves_unlike_its_peers_is_named_and_stays():
    rollout, callers = serving(history=0)
    callers.tool_calls["a1"] = 0
    callers.send(1500)
    reasons = [row["reason"] for row in status.rows(rollout.pool)]
    assert (rollout.ready, reasons[1]) == ("a0 a1 a2", BEHAVIOUR)


def vllm_page(minute, corrupted, accepted):
    counters = {"request_success": 100, "corrupted_requests": corrupted, "spec_decode_num_draft_tokens": 9000}
    counters["spec_decode_num_accepted_tokens"] = 9000 * accepted
    return "\n".join(f'vllm:{name}_total{{engine="0"}} {minute * n}' for name, n in counters.items()).encode()


def sglang_page(minute, _, accepted):
    return f'sglang:num_requests_total {minute * 100}\nsglang:spec_accept_rate{{a="b c"}} {accepted}\n'.encode()


@pytest.mark.parametrize(
    ("page", "odd", "words"),
    [
        (vllm_page, (20, 0.7), "NaN logits"),
        (vllm_page, (0, 0.2), "draft tokens"),
        (sglang_page, (0, 0.2), "draft tokens"),
        (vllm_page, (0, 0.65), None),
        (vllm_page, (math.nan, math.inf), None),
    ],
)
def test_the_engines_own_counters_are_compared(page, odd, words):
    rollout, _ = serving(history=0)
    for minute in (5, 6, 1, 2, 3, 4):  # The engines restart once.
        for member, source in itertools.product(rollout.pool.serving, rollout.pool.sources):
            name = member.group.name
            source.on_metrics(member, name, page(minute, *(odd if name == "a0" else (0, 0.7))))
        rollout.wait(4)
    assert [one.startswith("a0") and words in one for one in rollout.told(BEHAVIOUR)] == [True] * bool(words)


def test_the_baseline_costs_few_writes_and_holds_no_tenants_name():
    _, callers = serving(history=0)
    saved = {str(status.view(callers.send(100, per_report=100).rollout.pool).saved) for _ in range(100)}
    assert 1 < len(saved) <= 9
    assert "tenant" not in "".join(saved)


def test_a_conviction_that_the_first_release_stored_still_opens():
    rollout, _ = serving(history=0)
    conviction = {"reason": "RetriesSucceedElsewhere", "evidence": "It lost.", "since": 0, "heldUntil": 2000}
    stored = {"groups": [{"uid": "a0", "conviction": conviction, "strikes": 1}], "quarantined": ["a0"]}
    rollout.pool.restore(Saved.model_validate(stored))
    assert (rollout.configure().ready, rollout.wait(1200, step=20).ready) == ("a1 a2", "a0 a1 a2")
