"""Spot checks behind a real Envoy, with stand-ins that score as vLLM and SGLang do."""

import contextlib
import itertools
import threading

import pytest

from inferenceguard_filters.contract.policy.quotas import shown_digest
from rigs import engine, scoring
from rigs.client import question
from rigs.gateway import gateway
from rigs.processes import wait_until

CHECKS = "inferenceguard_spot_checks_total"
_names = itertools.count()


@pytest.fixture(scope="module")
def shared():
    with contextlib.ExitStack() as stack:
        engines = [stack.enter_context(scoring.ScoringReplica()) for _ in range(3)]
        running = stack.enter_context(gateway(*engines))
        running.engines = engines
        yield running


def guard_with(running, kind="vLLM", spec=None, **spot_checks):
    """A guard under a new name has no history. Returns once an answer has been checked."""
    for replica in running.engines:
        replica.reset()
    settings = {"share": "100%", "tokensPerMinute": 10**6, "maxPromptTokens": 64} | spot_checks
    health = {"interval": "1s", "canaries": [{"name": "answer"}], "agreement": "Off", "action": "Quarantine"}
    whole = {"model": {"engine": kind}, "health": health | {"spotChecks": settings}}
    running.configure(whole | (spec or {}), name=f"guard-{next(_names)}")
    until_counted(running, "likely")
    for replica in running.engines:
        replica.probes.clear()
    return running


def until_counted(running, result, request=None, **options):
    """A processor that is short of CPU skips checks, so one request may not be enough."""
    before = running.metric(CHECKS, result=result)

    def is_counted():
        assert running.ask(request or question(), **options).status == 200
        return running.metric(CHECKS, result=result) > before

    wait_until(is_counted, f"a check to end as {result}", timeout=90)


def alarms(running):
    return [line for line in running.log_lines() if "surprise" in line]


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["vLLM", "SGLang"])
def test_a_replica_that_answers_other_prompts_is_named_by_its_peers_and_taken_out(shared, kind):
    running, bad = guard_with(shared, kind, mode="Enforce"), shared.engines[1]
    bad.behaviour = scoring.but_for_canaries(engine.chat_reply(scoring.FOREIGN))

    def is_out():
        for number in range(6):
            running.ask(question(f"Why do tides change at quay {number}?"), headers={"x-request-id": "find-me"})
        return running.metric("inferenceguard_groups", state="Quarantined")

    wait_until(is_out, "the quarantine", timeout=120)
    assert running.metric("inferenceguard_bad_group_info") == 1
    assert running.metric("inferenceguard_bad_group_info", group=bad.address, reason="WorseThanPeers") == 1
    assert (alarms(running)[-1]["replica"], alarms(running)[-1]["request_id"]) == (bad.address, "find-me")
    assert not any(word in running.program.output() for word in ("quay", "Sourdough"))
    foreign = scoring.tokens_of("Sourdough")[0]
    assert not any(foreign in (one.get("prompt") or one["input_ids"]) for one in bad.scorings)
    salts = [one.get("cache_salt") or one["extra_key"] for replica in running.engines for one in replica.scorings]
    assert len(set(salts)) == len(salts) > 10


def test_a_damaged_scorer_is_outvoted_reasoning_is_scored_and_skips_are_counted(shared):
    running = guard_with(shared)

    # A scorer that is itself damaged finds every answer unlikely, and is outvoted.
    running.engines[0].known = ""
    wait_until(lambda: running.ask(question()) and len(running.engines[0].scorings) > 2, "the damaged one to score")
    until_counted(running, "likely")
    assert running.metric(CHECKS, result="unlikely") == 0

    # One that gives nonsense does not stop the others' checks.
    running.engines[0].on_scoring = lambda _: engine.json_reply({"choices": []})
    until_counted(running, "failed")
    checked = running.metric(CHECKS, result="likely")
    wait_until(lambda: running.ask(question()) and running.metric(CHECKS, result="likely") > checked, "one", timeout=25)

    # Reasoning is scored behind the mark with which the model opens it.
    for replica in running.engines:
        replica.reset()
        replica.opening = "<think>\n"
        replica.behaviour = scoring.but_for_canaries(
            engine.chat_reply("Rye.", reasoning="\nThe moon pulls on the sea.")
        )
    expected = [0, *scoring.tokens_of("<think> The moon pulls on the sea")]
    scored = lambda: [one["prompt"][-len(expected) :] for replica in running.engines for one in replica.scorings]  # noqa: E731
    wait_until(lambda: running.ask(question()) and expected in scored(), "the reasoning to be scored")

    until_counted(running, "penalty", question(presence_penalty=1))
    until_counted(running, "long_prompt", question("tide " * 100))
    until_counted(running, "long_prompt", question("tide " * 1000))

    for replica in running.engines:
        replica.pages["/metrics"] = engine.Reply([b'vllm:num_requests_waiting{engine="0"} 3.0\n'], "text/plain")
    wait_until(lambda: running.ask(question()) and running.metric(CHECKS, result="busy"), "a skip")
    count = len(scored())
    until_counted(running, "busy")
    until_counted(running, "busy")
    assert len(scored()) == count


@pytest.mark.thorough
def test_an_answer_waits_for_no_scorer_and_one_that_hangs_up_stops_the_checks(shared):
    running, release = guard_with(shared), threading.Event()
    for replica in running.engines:
        replica.on_scoring = lambda _: engine.Reply([lambda: release.wait(90)], chunked=True, then="reset")
    try:
        wait_until(lambda: running.ask(question()) and any(one.scorings for one in running.engines), "a scoring")
        assert {running.ask(question()).body for _ in range(6)} == {engine.chat_reply("".join(engine.GOOD_TOKENS)).body}
        assert sum(len(one.scorings) for one in running.engines) == 1
        until_counted(running, "busy")
        assert running.metric(CHECKS, result="over_budget") == 0
    finally:
        release.set()
    wait_until(lambda: any(line.get("reason") == "ProbeStopped" for line in running.log_lines()), "the stop")
    until_counted(running, "no_scorer")


@pytest.mark.thorough
def test_a_scorer_that_has_frozen_is_asked_to_score_nothing_and_the_others_go_on(shared):
    running, frozen, release = guard_with(shared), shared.engines[0], threading.Event()
    frozen.before_spot_check = lambda: release.wait(120)
    try:
        wait_until(lambda: running.ask(question()) and frozen.kept_waiting, "it to be chosen")
        checked = running.metric(CHECKS, result="likely")
        wait_until(
            lambda: running.ask(question()) and running.metric(CHECKS, result="likely") > checked + 9, "more", 50
        )
        assert not any(map(scoring.is_scoring, frozen.kept_waiting))
    finally:
        release.set()


def test_the_tokens_a_minute_are_a_bound(shared):
    running = guard_with(shared, tokensPerMinute=1)
    until_counted(running, "over_budget")
    assert (running.metric(CHECKS, result="likely"), running.metric("inferenceguard_spot_check_tokens_total")) == (
        1,
        12,
    )


def test_a_stream_that_could_resume_is_checked_and_its_quota_pays_only_for_the_answer(shared):
    quota = {"name": "teams", "key": {"header": "x-team"}, "tokens": 10**6, "per": "1h"}
    running = guard_with(shared, spec={"responses": {"resume": True}, "quotas": [quota]})
    for replica in running.engines:
        replica.behaviour = scoring.but_for_canaries(engine.chat_stream(engine.GOOD_TOKENS, usage=(6, 7)))
    until_counted(running, "likely", question(stream=True), headers={"x-team": "blue"})
    tokens, requests = (f"inferenceguard_team_{name}_total" for name in ("tokens", "requests"))
    team = shown_digest("blue")
    assert running.metric(tokens, team=team) == 13 * running.metric(requests, team=team) > 0
