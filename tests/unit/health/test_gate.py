import pytest

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.health import Monitor
from inferenceguard_operator.health.results import OFF_TOPIC, PASSED, TIMED_OUT, UNREACHABLE, Result, Verdict, of_status
from inferenceguard_operator.spec.health import Health
from inferenceguard_operator.workloads.endpoints import Endpoint
from rigs.rollouts import Rollout, group_at, sound

EMPTY, NO_CALL = Result(Verdict.BROKEN, "empty_response"), Result(Verdict.WRONG, "no call of the expected tool")


def always(result):
    return lambda _: result


def but(**results):
    return lambda canary: results.get(canary.name.replace("-", "_")) or sound(canary)


GARBAGE = lambda canary: PASSED if canary.name == "any-answer" else OFF_TOPIC  # noqa: E731
NO_TOOLS = but(tool_call=NO_CALL)


def test_a_good_pod_is_ready_only_once_it_has_been_asked():
    rollout = Rollout("a1", "a2").add("b1")
    assert (rollout.ready, rollout.gates["b1"].reason, rollout.pool.replicas) == ("a1 a2", "Verifying", ("a1", "a2"))
    assert (rollout.wait(1).ready, rollout.warnings) == ("a1 a2 b1", [])


@pytest.mark.parametrize(
    ("answers", "named"),
    [
        (always(EMPTY), "answer (empty_response)"),
        (GARBAGE, "answer (an answer about something else)"),
        (NO_TOOLS, "tool-call (no call of the expected tool)"),
        (but(tool_call=of_status(400)), "tool-call (status 400)"),
        (but(long_prefix=TIMED_OUT), "long-prefix (no answer in time)"),
    ],
    ids=["empty", "garbage", "no-tool-calls", "tool-parser-flag-lost", "hangs-on-long-prompts"],
)
def test_a_bad_revision_is_held_and_a_rollback_recovers(answers, named):
    rollout = Rollout("a1", "a2", answers={"b": answers}).add("b1").wait(300)
    (event,) = rollout.told("Held")
    assert f"It does not pass the canary {named}." in event
    assert (rollout.ready, rollout.gates["b1"].reason) == ("a1 a2", "Held")
    assert (rollout.condition["status"], rollout.condition["reason"]) == ("False", "ReplicasHeld")
    assert rollout.restart_the_operator().ready == rollout.wait(100).ready == "a1 a2"
    assert (rollout.remove("b1").add("a3").wait(2).ready, rollout.condition["status"]) == ("a1 a2 a3", "True")


def test_an_engine_that_is_still_loading_waits_and_alarms_nobody():
    rollout = Rollout("a1", answers={"b": always(UNREACHABLE)}).add("b1").wait(600)
    assert (rollout.ready, rollout.warnings) == ("a1", [])
    del rollout.answers["b"]
    assert rollout.wait(60).ready == "a1 b1"


def test_a_convicted_group_becomes_unready_and_comes_back_mended():
    rollout = Rollout("a1", "a2", "a3")
    rollout.answers["a2"] = always(EMPTY)
    assert (rollout.wait(70).ready, rollout.gates["a2"].reason) == ("a1 a3", "Quarantined")
    assert rollout.restart_the_operator().wait(5).ready == "a1 a3"
    rollout.answers.clear()
    assert rollout.wait(300).ready == "a1 a2 a3"


def test_the_last_group_stays_ready_until_another_really_is():
    rollout = Rollout("a1", "a2", answers={"b": always(EMPTY)})
    rollout.answers["a1"] = always(EMPTY)
    assert rollout.add("b1").wait(70).ready == "a2"
    assert rollout.remove("a2").ready == "a1", "a held group is no stand-in"
    rollout.add("a3", was_admitted=True)
    assert rollout.ready == "a1 a3", "the kubelet has yet to make a3 Ready"
    assert rollout.wait(1).ready == "a3"


OWN = {"name": "mine", "request": {"prompt": "x"}}


@pytest.mark.parametrize("health", [{}, {"canaries": [OWN]}, {"canaries": []}], ids=["built-in", "own", "none"])
@pytest.mark.parametrize("result", [PASSED, EMPTY, OFF_TOPIC, of_status(404), of_status(401), UNREACHABLE], ids=str)
def test_a_first_revision_and_a_scale_from_zero_come_up_whatever_they_answer(result, health):
    assert Rollout("a1", answers={"a": always(result)}, **health).add("a2").wait(60).ready == "a1 a2"
    rollout = Rollout("a1", answers={"b": always(result)}, **health).remove("a1").wait(5)
    assert rollout.add("b1").wait(1).ready == "b1"
    assert rollout.add("b2").wait(100).ready == "b1 b2"


@pytest.mark.parametrize("result", [EMPTY, of_status(401), UNREACHABLE], ids=str)
def test_what_the_serving_groups_cannot_do_is_not_asked_of_a_new_one(result):
    rollout = Rollout("a1", "a2")
    rollout.answers = dict.fromkeys("ab", always(result))
    assert rollout.wait(100).add("b1").wait(5).ready == "a1 a2 b1"


def test_a_leader_is_ready_for_just_as_long_as_its_controller_needs_to_make_the_workers():
    rollout = Rollout("a1", answers={"b": always(UNREACHABLE)}).add("b1", is_whole=False).wait(5)
    assert (rollout.gates["b1"][:2], rollout.pool.replicas) == ((True, "AwaitingWorkers"), ("a1",))
    assert rollout.change("b1", is_whole=True).wait(5).ready == "a1"


@pytest.mark.parametrize("way", ["observe", "report", "annotation", "by-hand"])
def test_ways_to_release_a_held_pod(way):
    rollout = Rollout("a1", answers={"b": but(tool_call=of_status(400))}).add("b1").wait(20)
    assert rollout.ready == "a1"
    rollout.enforce, rollout.health = way != "observe", Health(action="Report" if way == "report" else "Quarantine")
    fields = {"annotation": {"quarantine_by_hand": False}, "by-hand": {"was_admitted": True}}.get(way, {})
    assert rollout.change("b1", **fields).ready == "a1 b1"


def test_an_accepted_revision_sets_the_standard_and_the_same_value_accepts_no_other():
    rollout = Rollout("a1", "a2", answers={"b": NO_TOOLS, "c": NO_TOOLS, "d": GARBAGE}).add("b1").wait(100)
    assert "kubectl annotate --overwrite -n models pod b1 inferenceguard.io/accept=b1" in rollout.told("Held")[0]
    rollout.events.clear()
    assert rollout.change("b1", acceptance="small").add("b2").wait(300).ready == "a1 a2 b1 b2"
    assert rollout.remove("a1").add("c1", acceptance="small").wait(300).ready == "a2 b1 b2 c1"
    assert (rollout.warnings, len(rollout.told("RevisionAccepted"))) == ([], 1)
    rollout.remove("a2", "b1", "b2").restart_the_operator()
    assert rollout.add("d1", acceptance="small").wait(100).ready == "c1"


def test_a_rollback_is_not_held_to_what_only_its_successor_could_do():
    rollout = Rollout("a1", "a2", answers={"a": NO_TOOLS}).add("b1").wait(300)
    assert rollout.remove("a1", "a2").wait(5).add("a3").wait(300).ready == "b1 a3"
    assert rollout.warnings == []


def test_another_workloads_pods_are_held_to_the_same_canaries_whichever_came_first():
    rollout = Rollout("a1", gated=False, answers={"a": GARBAGE}).add("b1", workload="other").wait(120)
    assert rollout.ready == "b1"


@pytest.mark.parametrize("changed", [{"names": ("second",)}, {"tokenizer": "/new"}, {"context_length": 999}], ids=str)
def test_what_was_learned_outlives_a_revision_and_its_model_id(changed):
    rollout = Rollout("a1", gated=False, answers={"b": GARBAGE}).remove("a1").restart_the_operator()
    rollout.model = rollout.model.model_copy(update=changed)
    assert rollout.add("b1", "b2").wait(1).condition["status"] != "True"
    assert rollout.wait(60).condition["reason"] == "AllReplicasFail"
    assert rollout.change("b2", acceptance="yes").wait(120).condition["status"] == "True"


@pytest.mark.parametrize(("result", "status"), [(EMPTY, "False"), (of_status(404), "Unknown")], ids=str)
def test_replicas_that_have_only_failed_are_not_healthy(result, status):
    condition = Rollout("a1", "a2", answers={"a": always(result)}).wait(70).condition
    assert (condition["status"], condition["reason"]) == (status, "NoCanaryPassed")


def test_what_the_first_release_stored_is_still_known():
    """The keys are those that it made for this model, but for the last, which is an earlier model's."""
    keys = ["answer:0349a151", "tool-call:a6dc6674", "long-prefix:00000000"]
    stored = {"groups": [{"uid": "a", "hasPassed": keys}], "proven": keys, "allFail": keys[1:], "restarts": []}
    policy = Policy(name="g", model=ModelPolicy(names=("demo",), context_length=4096))
    view = Monitor().watch(policy, Health(whenAllFail="Reject"), [group_at("a")], stored)
    assert view.saved["proven"] == view.saved["groups"][0]["hasPassed"] == ["answer", "tool-call"]
    assert view.policy.refuses_tools


@pytest.mark.parametrize("name", ["answer_with_tools", "long_prefix", "system_prompt", "unstreamed", "answer"])
def test_a_lone_group_that_is_wrong_from_its_start_is_its_own_control(name):
    rollout = Rollout("a1", answers={"a": but(tool_call=NO_CALL, **{name: OFF_TOPIC})}, whenAllFail="Reject").wait(120)
    (event,) = rollout.told("AllReplicasFail")
    assert f"the canary {name.replace('_', '-')} (an answer about something else)" in event
    policy = rollout.pool.policy
    assert (policy.refuses_tools, policy.refuses_all, rollout.ready) == (name == "answer_with_tools", False, "a1")
    rollout.answers.clear()
    assert rollout.wait(70).condition["status"] == "True"


@pytest.mark.parametrize(
    "answers",
    [
        but(tool_call=NO_CALL),
        but(tool_call=of_status(400), answer_with_tools=of_status(400)),
        but(tool_call=of_status(500), answer_with_tools=of_status(500), system_prompt=of_status(500)),
        but(long_prefix=Result(Verdict.WRONG, "not the expected answer")),
        GARBAGE,
    ],
    ids=["cannot-call", "refuses-tools", "refuses-with-a-500", "weak-on-long-prompts", "narrow"],
)
def test_a_sound_model_with_limits_is_left_alone(answers):
    rollout = Rollout("a1", answers={"a": answers}, whenAllFail="Reject").wait(3600, step=5)
    assert (rollout.warnings, rollout.condition["status"]) == ([], "True")


def test_a_held_pod_that_is_listed_again_before_its_peers_is_not_taken_for_the_only_one():
    rollout = Rollout("a1", answers={"b": NO_TOOLS}).add("b1").wait(20)
    assert rollout.unlist("a1").wait(100).gates["b1"].reason == "Held"
    assert rollout.remove("a1").ready == "b1"


def test_nor_does_a_convicted_one_lose_its_conviction():
    rollout = Rollout("a1", "a2", answers={"a2": always(EMPTY)}).wait(70)
    assert (rollout.unlist("a1").wait(200).unlist().ready, rollout.told("Recovered")) == ("a1", [])


def test_a_leader_is_not_held_for_what_it_cannot_do_without_its_workers():
    rollout = Rollout("a1", answers={"b": always(of_status(503))}).add("b1", is_whole=False).wait(300)
    assert (rollout.gates["b1"].reason, rollout.warnings) == ("AwaitingWorkers", [])


def test_a_group_of_unknown_size_awaits_workers_only_until_its_engine_listens():
    rollout = Rollout("a1", answers={"b": always(UNREACHABLE)}).add("b1", is_whole=None)
    assert (rollout.gates["b1"].reason, rollout.wait(5).gates["b1"].reason) == ("Verifying", "AwaitingWorkers")
    rollout.answers["b"] = GARBAGE
    assert rollout.wait(100).gates["b1"].reason == "Held"


def test_a_replica_that_has_lately_left_is_known_to_be_lost_on_every_operator():
    rollout = Rollout("a1", "a2", answers={"b": GARBAGE}).add("b1").wait(100)
    assert not rollout.pool.policy.has_lost_replica
    assert rollout.change("a2", endpoints=()).wait(590, 10).pool.policy.has_lost_replica
    assert not rollout.wait(30).pool.policy.has_lost_replica
    rollout.change("a2", endpoints=(Endpoint("a2"),)).wait(1).change("a2", endpoints=()).wait(1)
    assert rollout.restart_the_operator().pool.policy.has_lost_replica
