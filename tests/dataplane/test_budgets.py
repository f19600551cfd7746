"""Budgets through real Envoy: every API's overflow and clamp, and work that must hold nobody up."""

import gzip
import json
import re
from concurrent.futures import ThreadPoolExecutor

import anthropic
import brotli
import openai
import pytest
import zstandard

from inferenceguard_filters.budget.jobs import PROGRAM
from rigs.cases import OVERFLOW_PHRASES
from rigs.client import CHAT, question
from rigs.engine import chat_reply, json_reply
from rigs.processes import wait_until

LONG = "Summarise:" + " tide" * 4002
"""4006 tokens as it is, and 4036 as a chat."""
TURNS = [{"role": "user", "content": LONG}]
OVERFLOW = "context_length_exceeded"
DJL = {"model": {"engine": "DJL"}}
"""The one engine to which every route is open."""

OPENAI = {"error": {"message": "...", "type": "invalid_request_error", "param": "...", "code": OVERFLOW}}
ANTHROPIC = {"type": "error", "error": {"type": "invalid_request_error", "message": "...", "code": OVERFLOW}}
TGI = {"error": "...", "error_type": OVERFLOW, "code": 400}
OLLAMA = {"error": "...", "code": OVERFLOW}
APIS = {
    "chat": (CHAT, {"messages": TURNS, "max_completion_tokens": 1024}, OPENAI, 60),
    "completions": ("/v1/completions", {"prompt": ["Hi", LONG], "max_tokens": 1024}, OPENAI, 90),
    "token-ids": ("/v1/completions/", {"prompt": [7] * 4000, "max_tokens": 1024}, OPENAI, 96),
    "responses": ("/v1/responses", {"input": LONG, "max_output_tokens": 1024}, OPENAI, 60),
    "messages": ("/v1/messages", {"messages": TURNS, "max_tokens": 1024}, ANTHROPIC, 60),
    "invocations-chat": ("/invocations", {"messages": TURNS, "max_tokens": 1024}, OPENAI, 60),
    "invocations": ("/invocations", {"inputs": LONG, "parameters": {"max_new_tokens": 1024}}, TGI, 90),
    "predictions": ("/predictions/demo", {"inputs": LONG, "parameters": {"max_new_tokens": 1024}}, TGI, 90),
    "tgi": ("/generate", {"inputs": LONG, "parameters": {"max_new_tokens": 1024}}, TGI, 90),
    "tgi-stream": ("/generate_stream", {"inputs": LONG, "parameters": {"max_new_tokens": 1024}}, TGI, 90),
    "sglang": ("/generate", {"text": LONG, "sampling_params": {"max_new_tokens": 1024}}, OPENAI, 90),
    "ollama-chat": ("/api/chat", {"messages": TURNS, "options": {"num_predict": 1024}}, OLLAMA, 60),
    "ollama-generate": ("/api/generate", {"prompt": LONG, "options": {"num_predict": 1024}}, OLLAMA, 60),
}
EMBEDDINGS = {
    "embeddings": ("/v1/embeddings", {"input": ["Hi", LONG * 2]}, OPENAI),
    "ollama-embed": ("/api/embed", {"input": LONG * 2, "truncate": False}, OLLAMA),
}
REFUSALS = {name: case[:3] for name, case in APIS.items()} | EMBEDDINGS


def _shape(body):
    words = ("message", "param", "error")
    return {
        key: _shape(value) if isinstance(value, dict) else "..." if key in words else value
        for key, value in body.items()
    }


@pytest.mark.spec(DJL | {"budget": {"onOverflow": "Reject"}})
@pytest.mark.parametrize(("path", "body", "shape"), REFUSALS.values(), ids=REFUSALS)
def test_an_overflow_is_refused_in_the_shape_of_its_api(single, path, body, shape):
    seen = single.ask({"model": "demo"} | body, path)
    assert (seen.status, seen.code, seen.headers["x-should-retry"]) == (400, OVERFLOW, "false")
    assert _shape(seen.json) == shape
    assert all(phrase in seen.body for phrase in OVERFLOW_PHRASES)
    assert single.engines[0].received == []


@pytest.mark.spec(DJL)
@pytest.mark.parametrize("stream", [False, True])
def test_the_real_sdks_raise_their_own_error(single, stream):
    with openai.OpenAI(base_url=f"{single.url}/v1", api_key="none") as client:
        with pytest.raises(openai.BadRequestError, match="Set max_tokens to 60 or less") as chat:
            client.chat.completions.create(model="demo", messages=TURNS, max_tokens=61, stream=stream)
        with pytest.raises(openai.BadRequestError, match="Set max_output_tokens to 60 or less") as responses:
            client.responses.create(model="demo", input=LONG, max_output_tokens=61, stream=stream)
    assert chat.value.code == responses.value.code == OVERFLOW
    with (
        anthropic.Anthropic(base_url=single.url, api_key="none") as client,
        pytest.raises(anthropic.BadRequestError, match="prompt is too long"),
    ):
        client.messages.create(model="demo", messages=TURNS, max_tokens=61, stream=stream)


@pytest.mark.spec(DJL | {"budget": {"onOverflow": "Clamp"}})
@pytest.mark.parametrize(("path", "body", "_", "room"), APIS.values(), ids=APIS)
def test_a_clamp_changes_the_limit_of_its_api_and_no_other_byte(single, path, body, _, room):
    (engine,), raw = single.engines, json.dumps({"model": "demo", "note": "é"} | body, indent=1).encode()
    engine.play(json_reply({"served": True}))
    seen = single.ask(raw, path)
    assert (seen.status, seen.headers["x-inferenceguard-max-tokens"]) == (200, str(room))
    assert [request.body for request in engine.received] == [raw.replace(b"1024", b"%d" % room)]


def _counting_processes(gateway):
    return {child for child in gateway.processor().children() if PROGRAM in child.cmdline()}


def _others_are_judged(gateway):
    assert gateway.ask(question()).status == 200
    assert gateway.ask(question(LONG, max_tokens=4090)).code == OVERFLOW


RUNAWAY = (
    "{% if 'spin' in messages[0].content %}"
    "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    "{% endif %}{{ messages[0].content }}"
)


@pytest.mark.parametrize(
    "status",
    [
        pytest.param(200, marks=pytest.mark.spec({"model": {"chatTemplate": RUNAWAY}})),
        pytest.param(503, marks=pytest.mark.spec({"model": {"chatTemplate": RUNAWAY}, "failurePolicy": "FailClosed"})),
    ],
)
def test_a_runaway_template_is_stopped_and_the_failure_policy_applies(single, status):
    before = single.metric("inferenceguard_unjudged_total", reason="counting_failed")
    assert single.ask(question("spin")).status == status
    assert single.metric("inferenceguard_unjudged_total", reason="counting_failed") == before + 1
    _others_are_judged(single)


@pytest.mark.parametrize(
    ("text", "status"), [("spin", 200), ("tide " * 6_000_000, 400)], ids=["a-runaway-template", "a-30-mb-prompt"]
)
@pytest.mark.thorough
def test_a_long_job_delays_no_other_request(single, text, status, request):
    # A template of its own, so that this guard starts with one process.
    single.configure({"model": {"chatTemplate": f"{RUNAWAY}{{# {request.node.name} #}}"}})
    _others_are_judged(single)
    before = _counting_processes(single)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(single.ask, question(text))
        wait_until(lambda: _counting_processes(single) - before, "a process of its own")
        (own,) = _counting_processes(single) - before
        own.suspend()
        try:
            _others_are_judged(single)
            assert not slow.done()
        finally:
            own.resume()
    assert slow.result().status == status
    if status == 400:
        assert 4096 < int(re.search(rb"has at least (\d+) tokens", slow.result().body)[1]) < 100_000


@pytest.mark.thorough
def test_a_request_whose_turn_to_be_counted_does_not_come_gets_503_unless_observed(single):
    def requests():
        return single.metric("inferenceguard_requests_total")

    def start(pool):
        before, asked = requests(), pool.submit(single.ask, question(LONG * 2))
        wait_until(lambda: requests() > before, "the request to arrive")
        return asked

    _others_are_judged(single)
    stopped, before = _counting_processes(single), single.metric("inferenceguard_unjudged_total", reason="overload")
    with ThreadPoolExecutor() as pool:
        try:
            for process in stopped:
                process.suspend()
            begun, enforced = start(pool), start(pool)
            single.configure({"mode": "Observe"})
            observed = start(pool).result()
        finally:
            for process in stopped:
                process.resume()
    refused = enforced.result()
    assert (refused.status, refused.code, "retry-after" in refused.headers) == (503, "guard_unavailable", True)
    assert "x-should-retry" not in refused.headers
    assert (begun.result().code, observed.status) == (OVERFLOW, 200)
    assert single.metric("inferenceguard_unjudged_total", reason="overload") == before + 1


@pytest.mark.spec({"budget": {"onOverflow": "Clamp"}})
@pytest.mark.parametrize(("encoding", "codec"), [("gzip", gzip), ("zstd", zstandard), ("br", brotli)])
def test_a_compressed_request_is_judged_like_a_plain_one(single, encoding, codec):
    (engine,), headers = single.engines, {"content-encoding": encoding}
    fits, too_much, too_long = (
        json.dumps(body).encode() for body in (question(), question(LONG, max_tokens=1024), question(LONG * 2))
    )
    engine.play(chat_reply("The moon."))
    assert single.ask(codec.compress(too_long), headers=headers).code == OVERFLOW
    assert single.ask(sent := codec.compress(fits), headers=headers).status == 200
    assert single.ask(codec.compress(too_much), headers=headers).headers["x-inferenceguard-max-tokens"] == "60"
    untouched, clamped = engine.received
    assert untouched.body == sent
    assert codec.decompress(clamped.body) == too_much.replace(b"1024", b"60")
    assert clamped.headers["content-encoding"] == encoding
    engine.play(chat_reply(""))
    assert single.ask(sent, headers=headers).code == "empty_response"
    huge = single.ask(codec.compress(b" " * (33 << 20) + fits), headers=headers)
    assert (huge.status, huge.code) == (413, "request_too_large")
