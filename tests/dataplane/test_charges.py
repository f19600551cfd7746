"""What a team pays for an answer that we cannot judge, or that it does not wait for. The pod has two workers."""

import contextlib
import gzip
import http.client
import json
import threading

import brotli
import pytest

from rigs.attached import attached_processor
from rigs.client import CHAT, question
from rigs.engine import GOOD_TOKENS, Engine, Reply, chat_reply, chat_stream, chunk, event, json_reply, stream_reply
from rigs.foreign_envoy import foreign_gateway, serving
from rigs.gateway import Gateway, gateway, merged
from rigs.processes import wait_until

PROMPT_TOKENS = 35
CHARGED = "inferenceguard_quota_tokens_total"
SPEC = {"quotas": [{"name": "teams", "key": {"header": "x-team"}, "tokens": 10**7, "per": "1h"}]}
ROLE = chunk({"role": "assistant", "content": ""})
STREAM = question(stream=True, max_tokens=4000)


@pytest.fixture(scope="module")
def _running():
    with Engine() as engine, gateway(engine, spec=SPEC, flags=("--workers", "2")) as running:
        running.engine = engine
        yield running


@pytest.fixture
def running(_running):
    _running.configure(SPEC)
    _running.charged_before = _running.metric(CHARGED)
    return _running


def charged(running):
    return running.metric(CHARGED) - running.charged_before


def assert_charged(running, tokens):
    wait_until(lambda: charged(running) >= tokens, "the charge", timeout=20)
    assert charged(running) == tokens


def padded(where):
    answer, padding = json.loads(chat_reply("Yes.", usage=(PROMPT_TOKENS, 1600)).body), {"logprobs": [-1.5] * 500_000}
    return json.dumps(padding | answer if where == "first" else answer | padding).encode()


LARGE_EVENT = event({"choices": [{"index": 0, "delta": {"audio": {"data": "A" * (5 << 20)}}}]})
UNJUDGED = {
    "usage-last": lambda: Reply([padded("first")]),
    "usage-in-the-middle": lambda: Reply([padded("last")]),
    "gzip": lambda: Reply([gzip.compress(padded("first"))], headers={"content-encoding": "x-gzip"}),
    "brotli": lambda: Reply([brotli.compress(padded("first"), quality=1)], headers={"content-encoding": "br"}),
    "a-large-event": lambda: stream_reply([LARGE_EVENT, *chat_stream(GOOD_TOKENS, usage=(PROMPT_TOKENS, 1600)).pieces]),
    "another-format": lambda: Reply([b'{"usage": {"input_tokens": 35, "output_tokens": 1600}}'], "text/plain"),
}


@pytest.mark.parametrize("name", UNJUDGED)
def test_an_answer_that_is_not_judged_is_charged_its_usage(running, name):
    running.engine.play(reply := UNJUDGED[name]())
    assert running.ask(question(max_tokens=4000)).body == reply.body
    assert_charged(running, PROMPT_TOKENS + 1600)


def test_with_no_usage_it_is_charged_no_more_than_its_bytes(running):
    running.engine.play(Reply([b"The moon."], "text/plain"))
    running.ask(question(max_tokens=4000))
    assert_charged(running, PROMPT_TOKENS + len("The moon."))


def leave_after_the_head(running):
    """The pause lets the engine's headers reach the filter. A caller who leaves sooner pays the same."""
    began = threading.Event()
    running.engine.play(stream_reply([ROLE, began.set], then="hang", gap_seconds=0.1))
    with contextlib.closing(http.client.HTTPConnection(running.url.removeprefix("http://"))) as connection:
        connection.request("POST", CHAT, json.dumps(STREAM))
        assert began.wait(30)


@pytest.mark.parametrize("spec", [{}, {"mode": "Observe"}, {"responses": {"resume": True}}], ids=str)
def test_a_caller_who_leaves_before_the_first_token_pays_for_the_prompt_and_a_hang_up_is_free(running, spec):
    running.configure(merged(SPEC, spec))
    running.engine.play(stream_reply([ROLE], then="reset", gap_seconds=0.1))
    running.ask(STREAM)
    for _ in range(4):
        leave_after_the_head(running)
    assert_charged(running, 4 * PROMPT_TOKENS)


@pytest.mark.parametrize("finish", ["stop", None])
def test_a_burst_of_small_events_is_judged(running, finish):
    unjudged = running.metric("inferenceguard_unjudged_total")
    pieces = chat_stream([f" {number}" for number in range(3000)]).pieces[: None if finish else -2]
    body = b"".join(pieces).replace(b'"choices"', b" " * 2000 + b'"choices"')
    running.engine.play(Reply([body], "text/event-stream", chunked=True))
    seen = running.ask(STREAM)
    assert seen.body == body if finish else seen.cut or seen.error_event
    wait_until(lambda: charged(running), "the books to close")
    assert running.metric("inferenceguard_unjudged_total") == unjudged


def test_on_another_gateway_a_caller_who_leaves_pays_and_a_replica_that_dies_costs_nothing():
    with attached_processor() as processor, Engine() as engine:
        foreign = foreign_gateway("istio", processor.address, [engine.address], fail_closed=True)
        processor.configure(SPEC, [engine.address], foreign.route_patterns)
        with serving(foreign) as url:
            theirs = Gateway(url, f"http://{processor.metrics}/metrics", None, None)
            theirs.engine, theirs.charged_before = engine, 0

            def die():
                engine.pages["/health"] = json_reply({}, 503)

            engine.play(stream_reply([ROLE, die], then="reset", gap_seconds=0.1))
            theirs.ask(STREAM)
            wait_until(lambda: any(report.fates for report in list(processor.reports)), "the death to be found")
            engine.pages["/health"] = json_reply({})
            leave_after_the_head(theirs)
            assert_charged(theirs, PROMPT_TOKENS)
