"""The probes that change one thing, and the refusal of tools that needs no setting."""

import asyncio

import pytest

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.health import Monitor, comparisons
from inferenceguard_operator.health.canaries import WITH_TOOLS, adapter_questions, tool_questions
from inferenceguard_operator.health.probe import SpeechHistory, probe
from inferenceguard_operator.health.results import OFF_TOPIC, CanaryRun
from inferenceguard_operator.spec.health import Health
from rigs import replicas
from rigs.engine import answer_with
from rigs.rollouts import Rollout, group_at, sound

MODEL = ModelPolicy(names=("demo",), context_length=4096)


@pytest.fixture(scope="module")
def replica():
    with replicas.Replica() as running:
        yield running


def asker(replica, name="demo"):
    return lambda canary: probe([replica.address], canary.for_name(name), Access(), SpeechHistory())


def odd_on_one_question(request):
    return (replicas.off_topic if b"in order" in request.body else replicas.healthy)(request)


def only_does_what_its_tools_can(request):
    declines = request.json.get("tools") and b"Lisbon" not in request.body
    return (answer_with(["That is beyond", " me."]) if declines else replicas.healthy)(request)


@pytest.mark.parametrize(
    ("behaviour", "fails"),
    [
        (replicas.off_topic, True),
        (odd_on_one_question, False),
        (only_does_what_its_tools_can, False),
        (replicas.garbage, None),
        (replicas.overloaded, None),
    ],
)
async def test_only_a_group_that_fails_several_questions_against_itself_fails_with_tools(replica, behaviour, fails):
    replica.behaviour = behaviour
    assert await comparisons.fails_with_tools(asker(replica), tool_questions(MODEL)) is fails


@pytest.mark.parametrize(("empty", "verdicts"), [({"sql"}, ["broken"] * 2), ({"sql", "demo"}, ["inconclusive"])])
async def test_an_adapter_is_not_blamed_for_its_base_model(replica, empty, verdicts):
    replica.behaviour = lambda one: (replicas.null_content if one.json["model"] in empty else replicas.healthy)(one)
    results = await comparisons.check_adapter(asker(replica, "sql"), asker(replica), adapter_questions(MODEL, True))
    assert [result.verdict for result in results] == verdicts


async def test_tools_are_refused_with_no_setting_and_a_standby_does_likewise_unless_told_only_to_report(replica):
    replica.behaviour = replicas.off_topic
    policy, groups, leader = Policy(name="ns/g", model=MODEL), [group_at(replica.address)], Monitor()
    changed = asyncio.Event()
    leader.on_change = lambda _: changed.set()
    leader.watch(policy, Health(interval="100ms"), groups)

    async def view_once(refuses_tools):
        while (view := leader.view("ns/g")).policy.refuses_tools != refuses_tools:
            await asyncio.wait_for(changed.wait(), 60)
            changed.clear()
        return view

    running = asyncio.create_task(leader.run())
    try:
        view = await view_once(refuses_tools=True)
        replica.behaviour = replicas.healthy
        await view_once(refuses_tools=False)
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
    assert not view.policy.refuses_all
    for settings, refuses in (({}, True), ({"whenAllFail": "Report"}, False), ({"action": "Report"}, False)):
        assert Monitor().watch(policy, Health(**settings), groups, view.saved).policy.refuses_tools is refuses


def test_one_odd_answer_refuses_nothing_and_a_new_model_is_not_refused_for_the_last():
    def odd(canary):
        return OFF_TOPIC if canary.name == WITH_TOOLS else sound(canary)

    def ask_more(name, has_failed):
        pool, now = rollout.wait(120).pool, rollout.now
        (canary,) = (one for one in pool.canaries.in_use if one.name == WITH_TOOLS)
        if is_asked := pool.canaries.takes_more_questions(pool.members[name], CanaryRun(canary, OFF_TOPIC, now, now)):
            pool.note_more_questions(name, has_failed, now)
        return is_asked, pool.policy.refuses_tools

    rollout = Rollout("a1", gated=False, answers={"a": odd, "b": odd})
    assert [ask_more("a1", result) for result in (None, False, True, True)] == [
        (True, False),
        (True, False),
        (True, True),
        (False, True),
    ]
    rollout.add("b1").remove("a1")
    assert ask_more("b1", False) == (True, False)
