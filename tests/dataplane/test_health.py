"""Replicas go bad behind a real Envoy. How soon they are taken out is measured in benchmarks/."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs import engine, replicas
from rigs.client import question
from rigs.gateway import gateway
from rigs.processes import wait_until

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
HEALTH = {"action": "Quarantine", "interval": "300ms"}
_names = itertools.count()


@contextlib.contextmanager
def _before_replicas(count, flags=()):
    with contextlib.ExitStack() as stack:
        engines = [stack.enter_context(replicas.Replica()) for _ in range(count)]
        running = stack.enter_context(gateway(*engines, flags=flags))
        running.engines = engines
        yield running


@pytest.fixture(scope="module")
def shared():
    """Two processors, so that the evidence is gathered from more than one."""
    with _before_replicas(3, ["--workers", "2"]) as running:
        yield running


@pytest.fixture
def three(shared):
    return fresh(shared)


def fresh(running, health=None, **spec):
    """A guard under a new name has no history."""
    for replica in running.engines:
        replica.behaviour = replicas.healthy
    running.configure({"health": HEALTH | (health or {})} | spec, name=f"guard-{next(_names)}")
    wait_until(lambda: groups(running, "Healthy") == len(running.engines), "every replica to pass")
    wait_until(lambda: canaries(running, canary="tool-call", result="passed") >= len(running.engines), "tool calls")
    return running


def groups(running, state):
    return running.metric("inferenceguard_groups", state=state)


def canaries(running, **labels):
    return running.metric("inferenceguard_canaries_total", **labels)


def events(running, reason):
    return running.metric("inferenceguard_health_events_total", reason=reason)


def accused(running, replica, **labels):
    return running.metric("inferenceguard_bad_group_info", group=replica.address, **labels)


def gets_traffic(running, replica, request=None):
    """No caller may see a failure meanwhile."""
    before = len(replica.received)
    for stream in (False, True) * 3:
        seen = running.ask((request or question()) | {"stream": stream})
        assert (seen.status, seen.error_event) == (200, None)
        assert b" moon" in seen.body or request
    return len(replica.received) > before


def assert_nobody_was_convicted(running):
    before = canaries(running, canary="answer")
    wait_until(lambda: canaries(running, canary="answer") >= before + 15, "more rounds of canaries")
    assert [events(running, reason) for reason in ("CanaryFailed", "WorseThanPeers", "Quarantined")] == [0] * 3


@pytest.mark.thorough
def test_null_content_is_taken_out_on_suspicion_and_no_caller_sees_it(shared):
    running = fresh(shared, {"interval": "1h"})
    bad = running.engines[0]
    bad.behaviour = replicas.null_content
    assert gets_traffic(running, bad)
    wait_until(lambda: accused(running, bad, reason="CanaryFailed"), "the conviction")
    wait_until(lambda: not gets_traffic(running, bad), "the quarantine")
    (line, *_) = (line for line in running.log_lines() if line.get("reason") == "Quarantined")
    assert bad.address in line["message"]
    assert "empty_response" in line["message"]

    bad.behaviour = replicas.healthy
    running.configure({"health": HEALTH}, name=line["guard"].partition("/")[2])
    wait_until(lambda: gets_traffic(running, bad), "the release")


def test_null_content_that_passes_every_canary_is_convicted_by_live_traffic(three):
    bad = three.engines[1]
    bad.behaviour = replicas.null_content_but_for_canaries
    reason = "WorseThanPeers"
    wait_until(lambda: not gets_traffic(three, bad) and accused(three, bad, reason=reason), "the quarantine")
    bad.behaviour = replicas.healthy
    wait_until(lambda: gets_traffic(three, bad), "the release")
    assert events(three, "CanaryFailed") == 0


def test_off_topic_is_taken_out_while_its_live_stream_finishes_and_comes_back(three):
    bad, request, resume = three.engines[2], question(tools=TOOLS), threading.Event()
    paused = engine.chat_stream(["One", " two", " three", lambda: resume.wait(60), " four"])
    bad.behaviour = lambda asked: replicas.healthy(asked) if replicas.is_canary(asked) else paused
    before = len(bad.received)
    with ThreadPoolExecutor(1) as pool:
        streams = pool.submit(next, (body for _ in range(30) if b"One" in (body := _stream(three))))
        wait_until(lambda: len(bad.received) > before, "a stream on the replica")
        bad.behaviour = replicas.off_topic
        wait_until(lambda: accused(three, bad, reason="CanaryFailed"), "the conviction")
        wait_until(lambda: not gets_traffic(three, bad, request), "the quarantine")
        resume.set()
        assert streams.result() == paused.body
    bad.behaviour = replicas.healthy
    wait_until(lambda: gets_traffic(three, bad, request), "the release")


def _stream(running):
    return running.ask(question(stream=True)).body


@pytest.mark.thorough
def test_a_thousand_requests_that_are_empty_everywhere_convict_nobody(three):
    for replica in three.engines:
        replica.behaviour = replicas.null_content_but_for_canaries
    with ThreadPoolExecutor(4) as pool:
        codes = list(pool.map(lambda _: three.ask(question()).code, range(1000)))
    assert codes == ["empty_response"] * 1000
    assert_nobody_was_convicted(three)


@pytest.mark.parametrize("behaviour", [replicas.overloaded, replicas.rate_limited, replicas.unauthorized])
@pytest.mark.thorough
def test_a_replica_that_turns_requests_away_for_a_while_is_not_convicted(three, behaviour):
    three.engines[0].behaviour = behaviour
    assert {three.ask(question()).status for _ in range(30)} - {401} == {200}
    wait_until(lambda: canaries(three, canary="answer", result="inconclusive") >= 5, "canaries to be turned away")
    assert_nobody_was_convicted(three)


@pytest.mark.thorough
def test_the_last_replica_stays_when_it_goes_bad_too(shared):
    running = fresh(shared, {"maxQuarantined": "100%"})
    *others, last = running.engines
    for replica in others:
        replica.behaviour = replicas.off_topic
    wait_until(lambda: groups(running, "Quarantined") == 2, "two quarantines")
    last.behaviour = replicas.off_topic
    wait_until(lambda: running.metric("inferenceguard_all_replicas_fail", canary="tool-call"), "the alarm")
    wait_until(lambda: all(gets_traffic(running, replica) for replica in running.engines), "all to be back")
    assert (events(running, "Quarantined"), events(running, "Released")) == (2, 2)


@pytest.mark.thorough
def test_observe_reports_and_changes_nothing(shared):
    running = fresh(shared, mode="Observe")
    bad = running.engines[0]
    bad.behaviour = replicas.off_topic
    wait_until(lambda: groups(running, "Failing") == 1, "the finding")
    assert gets_traffic(running, bad)
    assert events(running, "Quarantined") == 0


@pytest.mark.thorough
def test_a_lone_off_topic_replica_raises_the_alarm_and_only_tool_requests_are_refused():
    with _before_replicas(1) as running:
        fresh(running, {"whenAllFail": "Reject"})
        (lone,) = running.engines
        lone.behaviour = replicas.off_topic
        wait_until(lambda: running.ask(question(tools=TOOLS)).status == 503, "the refusal")
        assert running.ask(question(tools=TOOLS)).code == "no_healthy_replica"
        wait_until(lambda: running.metric("inferenceguard_all_replicas_fail", canary="tool-call"), "the alarm")
        assert gets_traffic(running, lone)
        lone.behaviour = replicas.healthy
        wait_until(lambda: b"tool_calls" in running.ask(question(tools=TOOLS)).body, "tool requests to be served")


@pytest.mark.thorough
def test_a_lone_replica_that_is_off_topic_from_its_start_is_refused_tools_with_no_setting():
    with (
        replicas.Replica(replicas.off_topic) as lone,
        gateway(lone, spec={"health": {"action": "Quarantine"}}) as running,
    ):
        wait_until(lambda: running.ask(question(tools=TOOLS)).code == "no_healthy_replica", "the refusal", 180)
        assert running.metric("inferenceguard_all_replicas_fail", canary="answer-with-tools") == 1
        assert running.ask(question()).status == 200


@pytest.mark.thorough
def test_each_group_has_its_own_traffic_and_a_slow_one_is_named(three):
    def stream(gap_seconds):
        tokens = [f" word{number}" for number in range(16)]
        reply = engine.chat_stream(tokens, gap_seconds=gap_seconds)
        return lambda request: replicas.healthy(request) if replicas.is_canary(request) else reply

    slow = three.engines[0]
    for replica in three.engines:
        replica.behaviour = stream(0.1 if replica is slow else 0.001)
    with ThreadPoolExecutor(6) as pool:
        assert {seen.status for seen in pool.map(three.ask, [question(stream=True)] * 36)} == {200}
    wait_until(lambda: three.metric("inferenceguard_group_slow", group=slow.address), "the slow one to be named")
    for name in ("requests_total", "duration_seconds_count"):
        wait_until(lambda name=name: three.metric(f"inferenceguard_group_{name}") == 36, name)
    assert three.metric("inferenceguard_group_time_per_token_seconds", group=slow.address) > 0.05
    assert [three.metric(f"inferenceguard_group_{name}") for name in ("slow", "in_flight", "faults_total")] == [1, 0, 0]
    assert groups(three, "Healthy") == 3
