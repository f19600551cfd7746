"""What a revision must keep of the one before it."""

from dataclasses import replace

import pytest

from inferenceguard_operator.health.results import UNREACHABLE, of_status
from inferenceguard_operator.workloads.offer import Offer, Trouble
from rigs.rollouts import Rollout, sound

SQL = frozenset({"sql"})
OLD = Offer(("first", "sql"), SQL, window=32768, longest_prompt=30000, apis={"/v1/responses": True}, is_current=True)
NO_SQL = replace(OLD, names=("first",), adapters=frozenset())
SMALL = replace(OLD, window=2048)
LACKS = "It lacks what the last revision served: "


def serving(offer=OLD, **options):
    return Rollout(**options).add("a1", "a2", offer=offer).wait(3)


def loading_late(*holders):
    rollout = serving(NO_SQL)
    for name in holders:
        rollout.change(name, offer=OLD)
    return rollout


@pytest.mark.parametrize(
    ("offer", "lost"),
    [
        (replace(OLD, names=("second", "sql")), "the model name first"),
        (NO_SQL, "the adapter sql"),
        (replace(OLD, window=32767), "part of the window (32,767 tokens in place of 32,768)"),
        (replace(OLD, longest_prompt=1000), "part of the longest prompt (1,000 tokens in place of 30,000)"),
        (replace(OLD, apis={"/v1/responses": False}), "the API /v1/responses"),
    ],
    ids=["name", "adapter", "window", "prompt", "api"],
)
def test_a_loss_is_held_and_named_until_it_is_accepted(offer, lost):
    rollout = serving().add("b1", offer=offer).wait(100)
    (event,) = rollout.told("Held")
    assert (f"{LACKS}{lost}." in event, rollout.ready) == (True, "a1 a2")
    assert rollout.change("b1", acceptance="meant").wait(2).ready == "a1 a2 b1"
    assert rollout.remove("a1", "a2").add("c1", offer=offer).wait(2).ready == "b1 c1"


@pytest.mark.parametrize(
    "offer",
    [
        pytest.param(replace(OLD, names=("second", "first", "sql"), window=65536), id="more"),
        pytest.param(replace(OLD, window=None, longest_prompt=None, apis={}), id="not-known"),
        pytest.param(replace(OLD, window=32500, slack=0.02), id="less-free-memory"),
        pytest.param(replace(OLD, window=8192, stated_window=8192), id="all-that-the-guard-allows"),
    ],
)
def test_what_loses_nothing_passes(offer):
    rollout = serving().add("b1", offer=offer).wait(2)
    assert (rollout.ready, rollout.wait(600).warnings) == ("a1 a2 b1", [])


def test_another_workload_owes_nothing():
    assert serving().add("b1", offer=SMALL, workload="other").wait(2).ready == "a1 a2 b1"


def test_the_loss_is_named_rather_than_the_canary_that_it_fails():
    answers = {"b": lambda canary: of_status(400) if canary.name == "long-prefix" else sound(canary)}
    assert serving(answers=answers).add("b1", offer=SMALL).wait(100).gates["b1"].message.startswith(LACKS)


def test_a_rollback_is_not_held_to_what_it_undoes():
    rollout = serving(NO_SQL).add("b1", offer=replace(OLD, window=65536)).wait(2).remove("a1", "a2").wait(2)
    assert rollout.restart_the_operator().add("a3", offer=NO_SQL).wait(2).ready == "b1 a3"
    assert rollout.wait(600).warnings == []


def test_a_held_revision_sets_no_standard():
    rollout = serving().add("b1", offer=replace(SMALL, names=(*OLD.names, "more"))).wait(5)
    assert rollout.add("c1", offer=SMALL).add("d1", offer=OLD).wait(5).ready == "a1 a2 d1"


def test_a_hold_outlives_the_operator_and_the_last_old_pod():
    rollout = serving().add("b1", offer=SMALL).wait(5).remove("a1", "a2")
    for offer in (None, Offer(), SMALL):
        assert rollout.change("b1", offer=offer).restart_the_operator().wait(100).ready == ""
    assert rollout.add("a3", offer=OLD).wait(2).ready == "a3"


def test_with_nothing_serving_the_first_pod_is_admitted_and_reported_and_the_rest_are_held():
    rollout = serving().remove("a1", "a2").restart_the_operator().add("b1", offer=SMALL).wait(2)
    assert rollout.add("b2", offer=SMALL).wait(5).restart_the_operator().wait(5).ready == "b1"
    assert len(rollout.told("ContractBroken")) == 1
    assert LACKS in rollout.remove("b2").condition["message"]
    assert rollout.change("b1", acceptance="meant").wait(2).condition["status"] == "True"


def test_without_the_gate_a_change_is_not_ours_to_judge():
    rollout = serving(gated=False).add("b1", offer=SMALL).wait(600)
    assert (rollout.ready, rollout.warnings) == ("a1 a2 b1", [])


@pytest.mark.parametrize("offer", [None, Offer()], ids=["unasked", "silent"])
def test_a_pod_that_has_told_nothing_waits_and_alarms_nobody(offer):
    rollout = serving().add("b1", offer=offer).wait(600)
    assert (rollout.gates["b1"].reason, rollout.warnings) == ("Verifying", [])
    assert rollout.change("b1", offer=OLD).ready == "a1 a2 b1"


def test_a_stale_api_key_stops_no_rollout():
    rollout = serving(replace(OLD, is_current=False))
    assert rollout.add("b1", offer=Offer()).wait(2).ready == "a1 a2 b1"


def test_an_adapter_that_comes_after_ready_lets_one_pod_through_and_then_the_rest():
    rollout = loading_late("a1", "a2").restart_the_operator().add("b1", offer=NO_SQL).wait(2)
    assert rollout.add("b2", offer=NO_SQL).wait(60).ready == "a1 a2 b1"
    assert (rollout.change("b1", offer=OLD).wait(600).ready, rollout.warnings) == ("a1 a2 b1 b2", [])


def test_if_it_never_comes_the_rest_are_held():
    rollout = loading_late("a1", "a2").add("b1", offer=NO_SQL).wait(2).add("b2", offer=NO_SQL).wait(600)
    assert (rollout.ready, rollout.warnings) == ("a1 a2 b1", ["ContractBroken", "Held"])


def test_an_adapter_that_only_some_pods_were_given_is_not_owed():
    rollout = loading_late("a1").add("b1", offer=NO_SQL).wait(2).remove("a2").add("b2", offer=NO_SQL).wait(600)
    assert (rollout.ready, rollout.warnings) == ("a1 b1 b2", [])


@pytest.mark.parametrize(("declared", "ready"), [(SQL, "a1"), (frozenset(), "a1 b1")])
def test_of_pods_that_were_ready_before_we_looked_the_arguments_tell(declared, ready):
    rollout = Rollout().add("a1", offer=replace(OLD, declared=declared), was_admitted=True).wait(2)
    assert rollout.add("b1", offer=NO_SQL).wait(5).ready == ready


def test_a_sidecar_has_a_moment_to_load_an_adapter():
    rollout = serving().add("b1", offer=NO_SQL).wait(10).change("b1", offer=OLD)
    assert (rollout.ready, rollout.wait(100).warnings) == ("a1 a2 b1", [])


@pytest.mark.parametrize(
    ("trouble", "result", "soon", "later"),
    [
        pytest.param(Trouble("TLS"), UNREACHABLE, True, True, id="tls"),
        pytest.param(Trouble("no list", has_answered=True), of_status(404), True, True, id="no-engine"),
        pytest.param(Trouble("refused", may_be_starting=True), UNREACHABLE, False, True, id="no-probe"),
        pytest.param(Trouble("no list", has_answered=True), None, False, False, id="works-with-no-list"),
        pytest.param(None, of_status(503), False, False, id="loading"),
    ],
)
def test_a_guard_that_understands_no_engine_says_so(trouble, result, soon, later):
    rollout = serving(Offer(trouble=trouble), answers={"a": lambda canary: result or sound(canary)})
    assert (rollout.wait(60).condition["reason"] == "Unreachable") is soon
    assert (rollout.wait(2000, step=20).condition["reason"] == "Unreachable") is later
    assert rollout.add("b1", offer=OLD).wait(2).condition["reason"] != "Unreachable"


def test_a_hold_is_in_the_history_although_its_pod_showed_it_before_the_next_tick():
    rollout = serving().add("b1", offer=SMALL).change("b1", was_held=True).wait(5)
    assert [(one.pod, one.reason) for one in rollout.pool.incidents.latest] == [("b1", "Held")]
