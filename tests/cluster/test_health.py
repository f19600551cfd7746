"""Multi-node groups that go bad, before a real API server and Envoy."""

import json
import re
from contextlib import ExitStack

import pytest

from rigs import replicas
from rigs.client import ask, question
from rigs.fleet import Fleet
from rigs.manifests import condition, guard
from rigs.processes import wait_until
from rigs.streams import held_streams

WEATHER = question("Weather in Paris?", tools=[{"type": "function", "function": {"name": "weather"}}])
QUICK = {"interval": "300ms", "successThreshold": 2}

pytestmark = pytest.mark.thorough


@pytest.fixture
def fleet(install, team):
    with ExitStack() as stack:
        yield Fleet(install, team(), stack)


@pytest.mark.parametrize(
    ("behaviour", "reasons"),
    [
        (replicas.null_content, {"CanaryFailed", "WorseThanPeers"}),
        (replicas.null_content_but_for_canaries, {"WorseThanPeers"}),
    ],
    ids=["null-content", "passes-canaries"],
)
def test_a_null_content_group_goes_out_unseen_by_callers(behaviour, reasons, fleet, cluster, install):
    fleet.start(3, interval="1h")  # So that only traffic can give it away.
    fleet.leaders[1].behaviour = behaviour
    wait_until(lambda: [fleet.ask_plainly() for _ in range(3)] and fleet.in_rotation() == {0, 2}, "the quarantine")

    status = fleet.wait_for("Healthy", "Quarantined", "Healthy")
    row, healthy = status["replicas"][1], condition(status, "Healthy")
    assert (row["group"], row["nodes"]) == ("big-1", ["gpu-10", "gpu-11", "gpu-12", "gpu-13"])
    assert row["reason"] in reasons
    assert (healthy["status"], healthy["reason"], status["readyReplicas"]) == ("False", "ReplicasQuarantined", 2)
    heads, cells = (line.split() for line in cluster.kubectl("get", "ig", "-n", fleet.space).splitlines())
    assert (heads[-2], cells[-2]) == ("HEALTHY", "False")
    (event,) = wait_until(lambda: fleet.events("Quarantined"), "the Event")
    assert event.startswith("big-1 (on gpu-10, gpu-11, gpu-12, gpu-13) is out of rotation.")
    series = f'inferenceguard_bad_group_info{{group="big-1",guard="{fleet.space}/big",nodes="gpu-10,'
    assert sorted(series in operator.metrics() for operator in install.operators) == [False, True]
    assert fleet.followers.received == fleet.followers.canaries == []


def test_groups_that_are_mended_come_back(fleet):
    fleet.start(3, **QUICK)
    for behaviour in (replicas.off_topic, replicas.null_content):
        fleet.leaders[2].behaviour = behaviour
        status = fleet.wait_for("Healthy", "Healthy", "Quarantined")
        if behaviour is replicas.off_topic:
            assert re.search("the canary (tool-call|answer-with-tools)", status["replicas"][2]["message"])
        assert all(ask(fleet.url, WEATHER).json["choices"][0]["message"]["tool_calls"] for _ in range(6))
        fleet.leaders[2].behaviour = replicas.healthy
        assert condition(fleet.wait_for("Healthy", "Healthy", "Healthy"), "Healthy")["status"] == "True"
    wait_until(lambda: len(fleet.events("Released")) == 2, "an Event for each release")


def test_a_group_that_only_traffic_gave_away_comes_back_too(fleet):
    fleet.start(3, **QUICK)
    fleet.leaders[0].behaviour = replicas.null_content_but_for_canaries
    # It is out for only ten intervals, which a slow look at status could miss.
    wait_until(lambda: [fleet.ask_plainly() for _ in range(9)] and fleet.events("Quarantined"), "the quarantine")
    fleet.leaders[0].behaviour = replicas.healthy
    wait_until(lambda: fleet.events("Released"), "the release")
    fleet.wait_for("Healthy", "Healthy", "Healthy")


def test_a_lone_off_topic_group_raises_the_alarm_and_loses_only_tool_requests(fleet):
    fleet.start(1, whenAllFail="Reject", **QUICK)
    fleet.leaders[0].behaviour = replicas.off_topic
    fleet.status(Healthy="AllReplicasFail")
    wait_until(lambda: ask(fleet.url, WEATHER).status == 503, "the refusal")
    assert ask(fleet.url, WEATHER).code == "no_healthy_replica"
    fleet.ask_plainly()
    wait_until(lambda: fleet.events("AllReplicasFail"), "the Event")

    fleet.leaders[0].behaviour = replicas.healthy
    wait_until(lambda: ask(fleet.url, WEATHER).status == 200, "tool requests to be served again")


def test_a_rolling_update_quarantines_nobody(fleet, cluster):
    fleet.start(3, **QUICK)
    for group in range(3):
        fleet.add(group + 3)
        # The old engine stops answering a little before its Pod is seen to go.
        old = fleet.leaders.pop(group)
        old.behaviour, sent = replicas.overloaded, len(old.canaries)
        wait_until(lambda old=old, sent=sent: len(old.canaries) > sent + 3, "canaries to the stopping engine")
        old.__exit__()
        cluster.kubectl("delete", "pods", "-n", fleet.space, f"-l=leaderworkerset.sigs.k8s.io/group-index={group}")
        fleet.wait_for("Healthy", "Healthy", "Healthy")
        fleet.ask_plainly()
    assert [row["group"] for row in fleet.status()["replicas"]] == ["big-3", "big-4", "big-5"]
    assert [one for one in cluster.get("events", namespace=fleet.space) if "big-" in one["message"]] == []


def test_an_annotation_on_any_pod_quarantines_its_group_but_never_the_last(fleet, cluster):
    fleet.start(2)

    def annotate(pod, change):
        cluster.kubectl("annotate", "pod", pod, "-n", fleet.space, f"inferenceguard.io/quarantine{change}")

    annotate("big-1-3", "=true")
    assert fleet.wait_for("Healthy", "Quarantined")["replicas"][1]["reason"] == "Annotated"
    engine = fleet.leaders[0]
    with held_streams(engine, [fleet.url], "demo"):
        annotate("big-1-3", "-")
        annotate("big-0", "=true")
        fleet.wait_for("Quarantined", "Healthy")
    annotate("big-1", "=true")
    assert "it is the last" in fleet.wait_for("Quarantined", "Failing")["replicas"][1]["message"]
    fleet.ask_plainly()


def test_a_quarantine_outlives_every_operator_but_not_the_pod(fleet, cluster, install):
    fleet.start(3, interval="1h", action="Restart")
    assert any("operator.allowRestart" in note for note in fleet.status()["notes"])
    bad = fleet.leaders[0]
    bad.behaviour = replicas.null_content_but_for_canaries  # A new operator could not find this out by itself.
    wait_until(lambda: [fleet.ask_plainly() for _ in range(3)] and fleet.in_rotation() == {1, 2}, "the quarantine")
    status = fleet.wait_for("Quarantined", "Healthy", "Healthy")
    assert cluster.get("pod", "big-0", namespace=fleet.space)["metadata"]["uid"] in json.dumps(status["health"])

    leader, (follower,) = install.leading(), [one for one in install.operators if one is not install.leading()]
    for operator in (follower, leader):
        operator.program.process.terminate()
        operator.program.process.wait(60)
    received, canaries = len(bad.received), len(bad.canaries)
    for operator in install.operators:
        install.start_operator(operator)
    cluster.apply(guard(fleet.space, "big", health={"interval": "1h"}))
    wait_until(lambda: len(bad.canaries) > canaries, "the new leader's canaries")
    fleet.status(Programmed="Programmed")
    assert fleet.wait_for("Quarantined", "Healthy", "Healthy")["replicas"][0] == status["replicas"][0]
    for _ in range(6):
        fleet.ask_plainly()
    assert (len(bad.received), len(fleet.events("Quarantined"))) == (received, 1)

    cluster.kubectl("delete", "pod", "big-0", "-n", fleet.space)
    fleet.add(0)
    fleet.wait_for("Healthy", "Healthy", "Healthy")
