import asyncio

import pytest

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.health import Group, Monitor
from inferenceguard_operator.health.canaries import canaries_for
from inferenceguard_operator.health.probe import SpeechHistory, probe
from inferenceguard_operator.health.results import OFF_TOPIC
from inferenceguard_operator.spec.health import BUILT_IN, Health
from inferenceguard_operator.workloads.endpoints import Endpoint
from inferenceguard_operator.workloads.groups import PodRef
from rigs import engine, replicas
from rigs.client import question
from rigs.engine import answer_with, chat_reply, json_reply
from rigs.rollouts import group_at

MODEL = ModelPolicy(names=("demo",), context_length=4096)
CANARIES = {canary.name: canary for canary in canaries_for(Health(), MODEL)}
THOUGHTS = "Let me think about what the user wants from me here, step by step"


@pytest.fixture(scope="module")
def replica():
    with replicas.Replica() as running:
        yield running


async def ask(replica, behaviour, canary, **options):
    replica.behaviour = behaviour if callable(behaviour) else lambda _: behaviour
    return await probe([replica.address], canary, Access("key"), SpeechHistory(), **options)


def own(**fields):
    return canaries_for(Health.model_validate({"canaries": [{"name": "own", "request": question()} | fields]}), MODEL)[
        0
    ]


def vectors(*rows):
    return json_reply({"data": [{"embedding": row} for row in rows]})


@pytest.mark.parametrize(
    ("name", "behaviour", "verdict"),
    [
        ("answer", replicas.healthy, "passed"),
        ("long-prefix", replicas.healthy, "passed"),
        ("tool-call", replicas.healthy, "passed"),
        ("tool-call", replicas.off_topic, "wrong"),
        ("answer-with-tools", replicas.healthy, "passed"),
        ("answer-with-tools", chat_reply("Monday, Tuesday, Wednesday"), "passed"),
        ("answer-with-tools", chat_reply("I'm sorry, I only have access to forecasts."), "passed"),
        ("answer-with-tools", chat_reply('{"name": "get_weather", "parameters": {}}'), "passed"),
        ("answer-with-tools", replicas.off_topic, "wrong"),
        ("system-prompt", replicas.healthy, "passed"),
        ("unstreamed", replicas.healthy, "passed"),
        ("answer", replicas.null_content, "broken"),
        ("answer", answer_with(["!"] * 200, "length"), "broken"),
        ("answer", answer_with(["Monday"], "length"), "broken"),
        ("answer", engine.stream_reply([engine.chunk({"content": "Monday,"})], then="reset"), "broken"),
        ("answer", engine.stream_reply([engine.chunk({"role": "assistant"})], then="reset"), "inconclusive"),
        ("answer", chat_reply("Ready."), "wrong"),
        ("any-answer", chat_reply("Ready."), "passed"),
        ("any-answer", replicas.null_content, "broken"),
        ("answer", json_reply({}, 500), "broken"),
        ("answer", chat_reply(None, "length", reasoning_content=THOUGHTS), "inconclusive"),
        ("answer", chat_reply(f"<think>{THOUGHTS}", "length"), "inconclusive"),
        ("answer", chat_reply(None, "length", reasoning_content=f"{THOUGHTS}: Tuesday, Wednesday, Thursday"), "passed"),
        ("tool-call", json_reply({"error": "needs --tool-call-parser"}, 400), "refused"),
        ("completion", json_reply({"choices": [{"text": " Tuesday, Wednesday, Thursday"}]}), "passed"),
        ("embedding", vectors([1, 0.1], [1, 0.2], [0.1, 1]), "passed"),
        ("embedding", vectors([1, 0.1], [0.1, 1], [1, 0.2]), "wrong"),
        ("embedding", vectors([1, 0.1], [1, 0.1], [1, 0.1]), "broken"),
        ("embedding", vectors([0, 0], [0, 0], [0, 0]), "broken"),
        ("answer", replicas.unauthorized, "inconclusive"),
        ("answer", replicas.rate_limited, "inconclusive"),
        ("answer", replicas.overloaded, "inconclusive"),
        ("answer", engine.stream_reply([engine.event({"error": {"message": "full", "code": 503}})]), "inconclusive"),
        ("answer", answer_with([], "abort"), "inconclusive"),
        ("answer", engine.Reply([b"<html>"], "text/html"), "inconclusive"),
        ("answer", engine.Reply([], status=307, headers={"location": "/v1/chat/completions"}), "inconclusive"),
    ],
)
async def test_built_in(replica, name, behaviour, verdict):
    assert (await ask(replica, behaviour, CANARIES[name])).verdict == verdict


@pytest.mark.parametrize(
    ("said", "is_off_topic"),
    [("Sourdough needs a starter.", True), ("Order 86 is for lamps.", False), ("Monday, Friday, Sunday.", False)],
)
async def test_a_wrong_answer_is_off_topic_only_if_it_has_nothing_of_the_prompt(replica, said, is_off_topic):
    result = await ask(replica, chat_reply(said), CANARIES["long-prefix"])
    assert (result.verdict, result == OFF_TOPIC) == ("wrong", is_off_topic)


async def test_nemo_is_asked_again_with_the_slash_that_it_wants(replica):
    def nemo(request):
        if request.path.endswith("/"):
            return chat_reply("Monday, Tuesday, Wednesday, Thursday")
        return engine.Reply([], status=307, headers={"location": f"http://nemo{request.path}/"})

    canary, before = canaries_for(Health(), ModelPolicy(engine="NeMo"))[0], len(replica.canaries)
    assert (await ask(replica, nemo, canary)).verdict == "passed"
    assert {sent.json["max_tokens"] for sent in replica.canaries[before:]} == {512}, "NeMo shares a limit in a batch"


async def test_a_slow_answer_is_inconclusive(replica):
    result = await ask(replica, engine.stream_reply([], then="hang"), CANARIES["answer"], timeout_seconds=0.05)
    assert result == ("inconclusive", "no answer in time")


async def test_every_repeat_must_pass_and_the_request_is_completed(replica):
    answers = iter(["moon", "moon", "sun"])
    result = await ask(replica, lambda _: chat_reply(next(answers)), own(repeat=3, expect={"matches": "^mo+n$"}))
    sent = replica.canaries[-1]
    assert (result.verdict, sent.json["max_tokens"], sent.headers["authorization"]) == ("wrong", 1024, "Bearer key")


async def test_a_pattern_that_backtracks_for_ever_is_stopped(replica):
    result = await ask(replica, chat_reply("a" * 60 + "!"), own(expect={"matches": "^(a|a)+$"}))
    assert result == ("inconclusive", "expect.matches took too long; simplify it")


@pytest.mark.parametrize("window", [256, 1024, 4096, 1_000_000])
def test_the_long_prefix_fits_the_window(window):
    canaries = {one.name: one for one in canaries_for(Health(), ModelPolicy(context_length=window))}
    body = canaries["long-prefix"].body
    assert min(window, 4096) / 4 < len(body["messages"][0]["content"]) / 3 < window - body["max_tokens"]
    assert set(canaries) == set(BUILT_IN)


@pytest.mark.parametrize(
    ("health", "words"),
    [
        ({"maxQuarantined": 0}, "from 1"),
        ({"maxQuarantined": "101%"}, "percentage"),
        ({"interval": "1ms"}, "at least 100ms"),
        ({"canaries": [{"name": "mine"}]}, "needs a request"),
        ({"canaries": [{"name": "answer"}] * 2}, "two are named answer"),
        ({"canaries": [{"name": "a", "request": question(), "path": "/sleep"}]}, "inference path"),
        ({"canaries": [{"name": "a", "request": {"messages": 1}}]}, "not a JSON body"),
        ({"canaries": [{"name": "a", "request": question("x" * 300_000)}]}, "256 KiB"),
        ({"canaries": [{"name": "a", "request": question(), "expect": {"matches": "("}}]}, "not a regular"),
        ({"canaries": [{"name": "a", "request": question(), "expect": {"matches": "((a{99}){99}){99}"}}]}, "multiply"),
    ],
)
def test_a_bad_spec_is_explained(health, words):
    with pytest.raises(ValueError, match=words):
        Health.model_validate(health)


async def test_the_monitor_asks_for_a_restart_and_a_standby_follows_its_saved_state(replica):
    replica.behaviour = replicas.healthy
    policy, health = Policy(name="ns/g", model=MODEL), Health.model_validate({"action": "Restart", "interval": "100ms"})
    leader, restarts, events = Monitor(), asyncio.Queue(), []
    leader.on_restart = lambda guard, restart: restarts.put_nowait((guard, restart.pods))
    leader.on_event = lambda _, event: events.append(event.reason)
    with replicas.Replica(replicas.null_content) as bad:
        groups = [
            group_at(replica.address),
            Group("bad", "u1", (Endpoint(bad.address),), to_delete=(PodRef("bad", "u1"),)),
        ]
        leader.watch(policy, health, groups)
        running = asyncio.create_task(leader.run())
        try:
            assert await asyncio.wait_for(restarts.get(), 60) == ("ns/g", (("bad", "u1"),))
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
    view = leader.view("ns/g")
    assert (view.replicas, events) == ((replica.address,), ["CanaryFailed", "Quarantined", "Restarting"])
    standby = Monitor()
    assert len(standby.watch(policy, health, groups, {"groups": "nonsense"}).replicas) == 2
    assert standby.watch(policy, health, groups, view.saved).replicas == view.replicas
    series = [sample for family in standby.collect() for sample in family.samples]
    assert [one.value for one in series if one.labels.get("canary") == "answer" and "result" in one.labels] == [0] * 5
    standby.keep_only([])
    assert not any(family.samples for family in standby.collect())
