"""A group whose worker is lost keeps a leader that is Ready and answers nobody. The settings are the defaults."""

import contextlib

import pytest

from inferenceguard_operator.workloads.pods import GATE, read_pod
from inferenceguard_operator.workloads.presence import EngineState
from rigs import worker_pods
from rigs.virtual_groups import Engine, Groups, pod
from rigs.worker_pods import EXITED, NODE_LOST, NOT_READY, RESTARTED, RUNNING

DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
NEVER = float("inf")


@pytest.fixture
def make():
    with contextlib.ExitStack() as stack:
        yield lambda *names, **options: stack.enter_context(contextlib.closing(Groups(*names, **options)))


# What Kubernetes knows.

FATAL = {
    "exits": lambda groups: groups.change("a1", EXITED),
    "restarts": lambda groups: groups.change("a1", RESTARTED),
    "backs-off": lambda groups: groups.change("a1", worker_pods.status("waiting", restarts=1)),
    "is-evicted": lambda groups: groups.change("a1", RUNNING | {"phase": "Failed"}),
    "is-gone": lambda groups: groups.remove("a1"),
    "is-replaced": lambda groups: groups.change("a1", uid="another"),
}


@pytest.mark.parametrize("lose", FATAL.values(), ids=FATAL)
def test_a_group_is_out_at_once_and_its_requests_are_given_up_when_its_worker(lose, make):
    groups = lose(make().call("ab").stick("a")).wait(0.5)
    assert (groups.rotation, groups.hung, groups.told) == ("b", "a", ["PodLost"])
    assert (groups.row("a")["state"], groups.row("a")["reason"]) == ("Quarantined", "PodLost")
    assert "pod a1" in groups.view.condition["message"]
    assert (groups.new_operator().wait(20).rotation, groups.hung, groups.told) == ("b", "a", ["PodLost"])


@pytest.mark.parametrize(
    "status",
    [
        pytest.param(NOT_READY, id="it-fails-a-probe-that-was-meant-for-the-leader"),
        pytest.param({"phase": "Running"}, id="its-status-says-nothing"),
        pytest.param(worker_pods.status("exited", restarts=3, name="logs"), id="a-sidecar-crashes"),
    ],
)
def test_a_worker_is_not_lost_when(status, make):
    groups = make().change("a1", status).wait(5)
    assert (groups.rotation, groups.told) == ("ab", [])


def test_a_group_returns_when_its_worker_runs_and_it_has_passed_a_canary(make):
    groups = make().change("a1", EXITED).wait(10)
    assert (groups.rotation, groups.hung) == ("b", "")  # Its other ranks work, and may finish what they have.
    assert groups.stick("a").change("a1", RESTARTED).wait(10).rotation == "b"
    assert groups.stick("a", False).seconds_until(lambda: groups.rotation == "ab") < 5
    assert (groups.hung, groups.told) == ("", ["PodLost", "Recovered"])


def test_all_the_ranks_of_a_group_go_out_and_return_with_one_event(make):
    groups = make(ranks=2).call("ab").stick("a").change("a1", RESTARTED).wait(0.5)
    assert (groups.rotation, groups.hung) == ("b", "a")
    assert (groups.stick("a", False).wait(20).rotation, groups.told) == ("ab", ["PodLost", "Recovered"])


def test_a_missing_worker_is_waited_for_by_the_next_operator_too(make):
    groups = make().remove("a1").wait(5).new_operator().wait(20)
    assert groups.rotation == "b"
    assert groups.change("a1", worker_pods.status("waiting"), uid="another").wait(10).rotation == "b"
    assert groups.change("a1", RUNNING).wait(10).rotation == "ab"


def test_with_no_canaries_it_returns_after_an_interval(make):
    groups = make(canaries=[]).change("a1", RESTARTED).wait(1)
    assert 55 < groups.seconds_until(lambda: groups.rotation == "ab") < 62


def test_a_worker_that_is_being_deleted_may_finish_even_a_long_prefill(make):
    groups = make().call("ab").stick("a").change("a1", **DELETED).wait(0.5)
    assert (groups.rotation, groups.wait(30).hung) == ("b", "")
    assert groups.change("a1", EXITED).wait(0.5).hung == "a"


@pytest.mark.parametrize("lost", ["a1", "a"], ids=["the-workers", "the-leaders"])
@pytest.mark.parametrize(("stuck", "hung"), [("a", "a"), ("", "")], ids=["node-is-dead", "kubelet-is-down"])
def test_a_node_that_is_not_ready_costs_open_requests_only_if_they_have_stalled(lost, stuck, hung, make):
    groups = make().call("ab").stick(stuck).wait(40).change(lost, NODE_LOST).wait(0.5)
    assert (groups.rotation, groups.hung) == ("b", hung)


@pytest.mark.parametrize("lost", ["a1", "a"], ids=["the-workers", "the-leaders"])
def test_a_group_whose_pods_look_ready_is_out_for_as_long_as_a_node_is_lost(lost, make):
    groups = make().call("ab").lose_nodes(lost).wait(0.5)
    assert (groups.rotation, groups.row("a")["reason"]) == ("b", "PodLost")
    assert groups.seconds_until(lambda: groups.rotation != "b" or groups.hung, 70) == NEVER
    assert groups.lose_nodes().seconds_until(lambda: groups.rotation == "ab") < 5
    assert groups.told == ["PodLost", "Recovered"]


def test_so_is_a_replica_of_one_pod_and_its_requests_are_given_up_once_they_have_stalled(make):
    groups = make("b").change("a", annotations={}).call("b")
    groups.engines["a"] = Engine(has_counters=True)
    assert groups.wait(30).call("a").stick("a").lose_nodes("a").wait(0.5).rotation == "b"
    assert 13 <= groups.seconds_until(lambda: groups.hung == "a") <= 16


def test_when_every_node_seems_lost_every_group_goes_on_serving(make):
    groups = make().call("ab").lose_nodes("a", "a1", "b", "b1").wait(120)
    assert (groups.rotation, groups.hung) == ("ab", "")


def test_requests_are_given_up_though_the_controller_deletes_the_leader_before_we_hear_of_the_worker(make):
    groups = make().call("ab").stick("a").change("a", **DELETED).wait(5)
    assert (groups.rotation, groups.hung) == ("b", "")
    assert groups.change("a1", RESTARTED).wait(0.5).hung == "a"
    groups.remove("a1").remove("a").stick("a", False).change("a", uid="new").change("a1", uid="new1").wait(0.5)
    assert (groups.rotation, groups.hung, groups.told) == ("ab", "", [])


def test_losses_take_no_room_from_quarantines_and_the_last_group_stays(make):
    groups = make("abc").call("abc").stick("ab").change("a1", EXITED).change("b1", EXITED).wait(0.5)
    assert (groups.rotation, groups.view.policy.all_bad) == ("c", False)
    groups.stick("c").change("c1", EXITED).wait(0.5)
    assert (groups.rotation, groups.hung, groups.view.policy.all_bad) == ("abc", "", True)
    assert groups.wait(20).hung == "abc"  # So callers get an error, and do not wait for five minutes.


def test_a_report_changes_no_traffic(make):
    groups = make(action="Report").call("ab").stick("a").change("a1", EXITED).wait(20)
    assert (groups.rotation, groups.hung, groups.row("a")["state"]) == ("ab", "", "Failing")


def test_the_readiness_gate_takes_the_group_off_other_gateways_too(make):
    groups = make(gated=True).wait(10).stick("a").change("a1", RESTARTED).wait(0.5)
    assert [gate.is_open for gate in groups.view.gates.values()] == [False, True]


def test_a_lost_group_that_stays_dead_is_restarted(make):
    groups = make(action="Restart").stick("a").change("a1", RESTARTED)
    assert groups.seconds_until(lambda: groups.restarts == ["llm-a"]) < 125


@pytest.mark.parametrize(
    ("ready", "state"),
    [
        pytest.param({"lastTransitionTime": "2026-01-01T00:09:00Z"}, EngineState.NODE_LOST, id="after-the-gate-opened"),
        pytest.param({"lastTransitionTime": "2026-01-01T00:01:00Z"}, EngineState.RUNNING, id="before"),
        pytest.param(
            {"lastTransitionTime": "2027", "reason": "ReadinessGatesNotReady"}, EngineState.RUNNING, id="skew"
        ),
    ],
)
def test_a_gate_that_has_just_opened_is_not_a_lost_node(ready, state):
    gate = {"type": GATE, "status": "True", "lastTransitionTime": "2026-01-01T00:05:00Z"}
    conditions = [NODE_LOST["conditions"][0] | ready, NODE_LOST["conditions"][1], gate]
    assert read_pod(pod("a", gated=True) | {"status": {"conditions": conditions}}).presence.state is state


@pytest.mark.parametrize(
    ("annotations", "resources"),
    [({}, {"limits": {"nvidia.com/gpu": "8"}}), ({"kubectl.kubernetes.io/default-container": "engine"}, {})],
    ids=["by-its-gpus", "by-annotation"],
)
def test_the_engine_is_found_behind_an_injected_sidecar(annotations, resources):
    spec = {"containers": [{"name": "istio-proxy"}, {"name": "engine", "resources": resources}]}
    body = {"metadata": {"name": "a", "uid": "a", "annotations": annotations}, "spec": spec, "status": EXITED}
    assert read_pod(body).presence.state is EngineState.EXITED


# What only silence shows.


@pytest.mark.parametrize("offset", [0, 3])
@pytest.mark.parametrize(
    ("options", "busy"),
    [({}, "ab"), ({}, "a"), ({"counters": False}, "ab"), ({"canaries": []}, "ab")],
    ids=["busy", "its-peer-is-idle", "no-counters", "no-canaries"],
)
def test_a_silent_group_gets_no_requests_after_15_seconds_until_its_first_token(options, busy, offset, make):
    groups = make(**options).call(busy).wait(5 + offset).stick("a")
    assert 14 <= groups.seconds_until(lambda: groups.rotation == "b") <= 16
    assert (groups.wait(30).rotation, groups.hung, groups.row("a")["reason"]) == ("b", "", "Silent")
    assert groups.stick("a", False).seconds_until(lambda: groups.rotation == "ab") <= 1
    assert groups.told == []


@pytest.mark.parametrize("names", ["a", "ab"])
def test_nobody_is_held_back_while_no_peer_works(names, make):
    groups = make(names).call(names).wait(7).stick(names)
    assert groups.seconds_until(lambda: groups.rotation != names, 60) == NEVER


def test_a_long_prefill_comes_to_no_harm(make):
    groups = make().stick("a").call("a", prompt_tokens=200_000).call("b")
    assert groups.seconds_until(lambda: groups.hung or groups.told, 190) == NEVER
    assert groups.stick("a", False).wait(1).rotation == "ab"


def test_the_next_operator_keeps_it_held_back(make):
    groups = make().call("ab").stick("a").wait(20).new_operator()
    assert groups.seconds_until(lambda: groups.rotation != "b", 30) == NEVER


@pytest.mark.parametrize("busy", ["ab", ""], ids=["busy", "idle"])
@pytest.mark.parametrize(
    "stops_at",
    [
        pytest.param(None, id="between-canaries"),
        pytest.param(lambda request, piece: piece == 3, id="in-the-middle-of-one"),
        pytest.param(lambda request, piece: len(request.body) > 2000, id="at-the-long-one"),
        pytest.param(lambda request, piece: not request.json.get("stream"), id="at-the-unstreamed-one"),
    ],
)
def test_a_conviction_comes_within_105_seconds(busy, stops_at, make):
    groups = make().call(busy).wait(25).stick("" if stops_at else "a")
    engine = groups.engines["a"]
    engine.stops_at = stops_at or engine.stops_at
    assert groups.seconds_until(lambda: engine.is_stuck) < 70
    assert groups.seconds_until(lambda: groups.hung == "a") <= 105
    assert groups.told == ["Unresponsive", "Quarantined"]


def test_a_convicted_group_that_wakes_keeps_its_requests_at_once_and_returns_after_three_rounds(make):
    groups = make().call("ab").stick("a").wait(100)
    assert groups.stick("a", False).seconds_until(lambda: not groups.hung) <= 1
    assert groups.seconds_until(lambda: groups.rotation == "ab", 260) < 200


def test_a_hung_group_gets_no_requests_back_for_lack_of_room_to_quarantine_it(make):
    groups = make("abc").call("abc").stick("ab").wait(17)
    assert groups.seconds_until(lambda: groups.rotation != "c", 100) == NEVER
    assert (groups.hung, groups.told.count("Quarantined")) == ("ab", 1)


def test_the_log_tells_when_a_silence_begins_and_ends(make, caplog):
    caplog.set_level("INFO", "inferenceguard_operator")
    make().call("ab").stick("a").wait(40).stick("a", False).wait(5)
    lines = [(one.levelname, one.fields["reason"], one.fields["group"]) for one in caplog.records]
    assert lines == [("WARNING", "Silent", "llm-a"), ("INFO", "Silent", "llm-a")]


# A server that answers nothing at all.


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"engine": "vLLM"}, id="counters"),
        pytest.param({"engine": "vLLM", "ranks": 2}, id="ranks"),
        pytest.param({"engine": "NeMo", "counters": False}, id="no-counters"),
        pytest.param({"engine": "llama.cpp", "counters": False, "adds_threads": True}, id="llama.cpp"),
    ],
)
def test_a_frozen_server_is_convicted_in_90_seconds_though_an_unstreamed_answer_waits(options, make):
    groups = make(**options).call("ab").wait(5).freeze("a").call("a", stream=False)
    assert groups.wait(17).rotation == "b"
    assert 70 <= groups.seconds_until(lambda: groups.hung == "a") <= 75
    assert "answered nothing at all" in groups.events[0].message
    assert groups.freeze("a", False).seconds_until(lambda: groups.rotation == "ab", 260) < 200


@pytest.mark.parametrize("offset", [0, 20, 35])
def test_or_within_105_seconds_if_it_has_no_callers(offset, make):
    groups = make(engine="vLLM").wait(offset).freeze("a")
    assert groups.seconds_until(lambda: groups.hung == "a") <= 105


def test_or_after_180_seconds_if_it_is_alone(make):
    groups = make("a", engine="vLLM").call("a", stream=False).wait(5).freeze("a")
    assert 175 <= groups.seconds_until(lambda: groups.told == ["Unresponsive"]) <= 185


@pytest.mark.parametrize(
    ("options", "work"),
    [
        pytest.param({"counters": False, "engine": "vLLM"}, Groups.stick, id="it-has-no-metrics"),
        pytest.param({"counters": False}, Groups.freeze, id="its-server-blocks-while-it-works"),
        pytest.param({}, Groups.freeze, id="it-blocks-and-has-counters-between-answers"),
        pytest.param({"engine": "llama.cpp"}, Groups.freeze, id="queued-requests-hold-all-of-an-old-builds-threads"),
    ],
)
def test_a_long_unstreamed_answer_comes_to_no_harm_when(options, work, make):
    groups = work(make(**options).call("b"), "a").call("a", stream=False)
    assert groups.seconds_until(lambda: groups.hung or groups.told, 400) == NEVER
    assert work(groups, "a", False).wait(1).rotation == "ab"


def test_or_when_a_burst_has_left_a_hundred_requests_without_threads(make):
    groups = make(engine="llama.cpp", counters=False, adds_threads=True).call("b").stick("a").call("a", stream=False)
    groups.engines["a"].without_threads = 100
    assert groups.seconds_until(lambda: groups.hung or groups.told, 300) == NEVER


@pytest.mark.parametrize(("names", "busy"), [("ab", "b"), ("a", "")], ids=["a-peer-has-callers", "alone"])
def test_nobody_seems_frozen_when_a_firewall_drops_our_own_packets(names, busy, make):
    groups = make(names, engine="vLLM").call(busy)
    for engine in groups.engines.values():
        engine.answers_pages = False
    assert groups.seconds_until(lambda: groups.rotation != names or groups.told, 300) == NEVER
