"""What the processor counts of real answers, and what the control plane makes of it, behind a real Envoy."""

import contextlib
import itertools

import pytest

from rigs import engine, replicas
from rigs.client import question
from rigs.gateway import gateway
from rigs.processes import wait_until

SCHEMA = {"type": "object", "required": ["town"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
PLAIN = "The moon pulls on the sea, and the earth turns under it. " * 2 + "So the water rises and falls. " * 3
_names = itertools.count()


@pytest.fixture(scope="module")
def shared():
    with contextlib.ExitStack() as stack:
        engines = [stack.enter_context(replicas.Replica()) for _ in range(3)]
        running = stack.enter_context(gateway(*engines))
        running.engines = engines
        yield running


def guard_with(running, behaviours, **spec):
    """A guard under a new name has no history."""
    for replica, behaviour in zip(running.engines, behaviours, strict=True):
        replica.behaviour = behaviour
    running.configure({"health": {"canaries": [], "action": "Quarantine"}} | spec, name=f"guard-{next(_names)}")
    return running


def traits(running):
    names = ("asked", "turned_away", "fault", "tools_offered", "tool_call", "no_tool_call", "schema_slip")
    names += ("at_limit", "short", "stray_script")
    counts = {name: running.metric("inferenceguard_group_conversations_total", trait=name) for name in names}
    return {name: count for name, count in counts.items() if count}


def convicted(running):
    found = (running.metric("inferenceguard_bad_group_info", group=one.address) for one in running.engines)
    return list(map(bool, found))


def test_each_first_attempt_is_counted_by_its_traits(shared):
    running = guard_with(shared, [replicas.healthy] * 3)
    cases = [
        (question(tools=TOOLS), replicas.healthy),
        (question(tools=TOOLS), lambda _: engine.chat_reply(PLAIN)),
        (question(), lambda _: engine.chat_reply(PLAIN, "length")),
        (question(stream=True), engine.answer_with([PLAIN, "潮", " So it goes."])),
        (question("What does 潮 mean?"), lambda _: engine.chat_reply(f"{PLAIN}潮")),
        (question(), replicas.null_content),
        (question(), lambda _: engine.json_reply({"error": {"message": "It broke."}}, 500)),
        *((question(), one) for one in (replicas.overloaded, replicas.rate_limited, replicas.unauthorized)),
    ]
    for request, behaviour in cases:
        for replica in running.engines:
            replica.behaviour = behaviour
        running.ask(request)
    expected = {"asked": 10, "turned_away": 3, "fault": 2, "tools_offered": 2, "tool_call": 1, "no_tool_call": 1}
    expected |= {"schema_slip": 1, "at_limit": 1, "short": 1, "stray_script": 1}
    wait_until(lambda: traits(running).get("turned_away") == 3 and "fault" in traits(running), "the last report")
    wait_until(lambda: traits(running)["fault"] == 2, "both faults to be weighed")
    assert traits(running) == expected


def test_two_bad_replicas_of_three_are_both_named_from_faults_that_are_only_observed(shared):
    running = guard_with(shared, [replicas.null_content, replicas.null_content, replicas.healthy], mode="Observe")
    wait_until(lambda: [running.ask(question()) for _ in range(30)] and sum(convicted(running)) == 2, "both")
    assert convicted(running) == [True, True, False]


def test_a_full_replica_is_not_convicted(shared):
    running = guard_with(shared, [replicas.overloaded, replicas.healthy, replicas.healthy])
    assert {running.ask(question()).status for _ in range(90)} == {200}
    wait_until(lambda: traits(running).get("asked") == 90, "the last report")
    assert (convicted(running), "fault" in traits(running)) == ([False] * 3, False)


def test_one_conversation_counts_once(shared):
    running = guard_with(shared, [replicas.null_content] * 3, routing="Affinity", mode="Observe")
    for _ in range(30):
        running.ask(question())
    wait_until(lambda: running.metric("inferenceguard_group_faults_total") == 30, "the last report")
    assert (convicted(running), traits(running)["fault"] <= 3) == ([False] * 3, True)
