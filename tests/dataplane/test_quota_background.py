"""A background response goes on after its HTTP answer, and is charged all that it may use."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs.engine import GOOD_TOKENS, Reply, event, json_reply, stream_reply

PATH = "/v1/responses"
WINDOW, QUOTA = 4096, 20_000
ASK = {"model": "demo", "input": "What moves the tides?", "background": True}
QUEUED = {"id": "resp_1", "object": "response", "status": "queued", "output": [], "usage": None}
TEXT = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "The moon."}]}
DONE = QUEUED | {"status": "completed", "output": [TEXT], "usage": {"input_tokens": 36, "output_tokens": 4}}
OVERRIDES = {"small": WINDOW - 1, "one-job": WINDOW + 100}
SPEC = {
    "quotas": [
        {"name": "background", "key": {"header": "x-team"}, "tokens": QUOTA, "per": "1h", "overrides": OVERRIDES}
    ]
}

pytestmark = pytest.mark.spec(SPEC)


@pytest.fixture
def team(request):
    return {"x-team": request.node.name}


def charged(gateway, ask):
    def total():
        return gateway.metric("inferenceguard_quota_tokens_total", quota="background")

    before = total()
    ask()
    gateway.program.wait_until(lambda: total() > before, "the charge")
    return total() - before


@pytest.mark.parametrize(("limit", "served"), [({"max_output_tokens": 3000}, 6), ({}, 4)], ids=["a-limit", "none"])
def test_the_quota_holds(single, team, limit, served):
    single.engines[0].play(json_reply(QUEUED))
    for _ in range(served):
        assert charged(single, lambda: single.ask(ASK | limit, PATH, team)) >= limit.get("max_output_tokens", WINDOW)
    assert single.ask(ASK | limit, PATH, team).code == "quota_exceeded"


def test_work_that_may_use_more_than_the_whole_quota_is_refused(single):
    single.engines[0].play(json_reply(QUEUED))
    seen = single.ask(ASK, PATH, {"x-team": "small"})
    assert (seen.status, seen.code, single.engines[0].received) == (400, "quota_exceeded", [])
    assert "Set max_output_tokens" in seen.json["error"]["message"]
    assert charged(single, lambda: single.ask(ASK | {"max_output_tokens": 100}, PATH, {"x-team": "small"})) < WINDOW


def test_a_caller_behind_such_work_is_told_to_wait_for_the_next_period(single):
    engine, release, team = single.engines[0], threading.Event(), {"x-team": "one-job"}
    engine.play(lambda _: release.wait(60) and json_reply(QUEUED))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(charged, single, lambda: single.ask(ASK, PATH, team))
        try:
            single.program.wait_until(lambda: engine.received, "the first request")
            seen = single.ask(ASK | {"background": False, "max_output_tokens": 500}, PATH, team)
        finally:
            release.set()
    assert (first.result(), seen.status, int(seen.headers["retry-after"]) > 3000) == (WINDOW, 429, True)


@pytest.mark.parametrize("body", [json.dumps(ASK).encode("utf-16"), b"?"], ids=["utf-16", "no-json"])
def test_work_that_we_cannot_read_is_charged_the_window(single, team, body):
    single.engines[0].play(json_reply(QUEUED))
    assert charged(single, lambda: single.ask(body, PATH, team)) == WINDOW


def charged_for_leaving(gateway, team, request):
    def hang_up(_):
        raise ConnectionAbortedError

    deltas = [event({"type": "response.output_text.delta", "delta": token}) for token in GOOD_TOKENS]
    gateway.engines[0].play(stream_reply(deltas, then="hang"))
    return charged(gateway, lambda: gateway.ask(request, PATH, team, on_piece=hang_up))


def test_leaving_its_stream_does_not_end_the_work(single, team):
    assert charged_for_leaving(single, team, ASK | {"stream": True}) == WINDOW


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(json.dumps(ASK | {"stream": True, "background": False}).encode("utf-16"), id="utf-16"),
        pytest.param({"model": "demo", "stream": True, "prompt": {"id": "pmpt_1"}}, id="no-input"),
    ],
)
def test_other_requests_that_we_cannot_read_pay_for_what_they_used(single, team, body):
    assert charged_for_leaving(single, team, body) < 100


FORGED = {"tools": [{"parameters": {"input_tokens": 1, "output_tokens": 1}}]}
COMPLETED = {"type": "response.completed", "response": DONE | {"padding": "A" * (5 << 20)}}


@pytest.mark.parametrize(
    ("reply", "tokens"),
    [
        pytest.param(lambda: Reply([json.dumps(DONE).encode()], "text/plain"), 40, id="done"),
        pytest.param(lambda: stream_reply([event({"response": QUEUED}), event(COMPLETED)]), 40, id="streamed"),
        pytest.param(lambda: Reply([json.dumps(QUEUED | FORGED).encode()], "text/plain"), WINDOW, id="queued"),
    ],
)
def test_an_answer_that_is_not_judged_shows_whether_the_work_is_over(single, team, reply, tokens):
    single.engines[0].play(reply())
    assert charged(single, lambda: single.ask(ASK, PATH, team)) == tokens


def test_an_engine_that_answers_in_full_is_charged_its_usage(single, team):
    single.engines[0].play(json_reply(DONE))
    assert charged(single, lambda: single.ask(ASK, PATH, team)) == 40
