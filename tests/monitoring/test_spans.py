"""Envoy's spans, as a collector gets them."""

import secrets

import pytest

from rigs.client import question
from rigs.collector import collector
from rigs.engine import GOOD_TOKENS, Engine, answer_with, chat_stream, empty, event, healthy, stream_reply
from rigs.gateway import gateway
from rigs.processes import wait_until

BEGUN = chat_stream(GOOD_TOKENS).pieces[:8]
ID = "7d1c5e2a-9b3f-48c6-a0e4-d8b2f6c1a3e5"


@pytest.fixture(scope="module")
def guarded():
    spec = {"responses": {"checks": {"token_loop": "Observe"}}}
    with (
        Engine() as one,
        Engine() as two,
        collector() as spans,
        gateway(one, two, spec=spec, flags=[f"--trace-collector={spans.address}"]) as running,
    ):
        running.engines, running.collector = (one, two), spans
        yield running


def send(guarded, script, request, sampled="01"):
    for engine in guarded.engines:
        engine.play(script)
    trace = secrets.token_hex(16)
    headers = {"traceparent": f"00-{trace}-5a3c7e9b1d2f4a68-{sampled}", "x-request-id": ID}
    return trace, guarded.ask(request, "/v1/chat/completions?key=marzipan", headers)


def attempts(guarded, trace, count):
    def have_come():
        guarded.ask(method="GET", path="/no/such/path")  # Envoy sends a batch once it has five spans.
        return len(guarded.collector.attempts(trace)) >= count

    wait_until(have_come, "the spans")
    return guarded.collector.attempts(trace)


@pytest.mark.parametrize(
    ("script", "request_", "verdicts"),
    [
        pytest.param(healthy, question(stream=True), ["no_fault"], id="good"),
        pytest.param(empty, question(), ["empty_response"] * 2, id="retried"),
        pytest.param(healthy, question("tide " * 5000), ["context_length_exceeded"], id="refused"),
        pytest.param(answer_with(["!"] * 300, "length"), question(), ["token_loop"], id="observed"),
        pytest.param(
            stream_reply([*BEGUN, event({"error": {"message": "no"}})], gap_seconds=0.1),
            question(stream=True),
            ["engine_error"],
            id="in-mid-stream",
        ),
        pytest.param(stream_reply(BEGUN, then="reset"), question(stream=True), ["incomplete_response"], id="hung-up"),
    ],
)
def test_each_attempt_has_its_replica_and_its_verdict(guarded, script, request_, verdicts):
    trace, _ = send(guarded, script, request_)
    spans = attempts(guarded, trace, len(verdicts))[: len(verdicts)]  # On a loaded machine, a late fault is retried.
    assert [span["inferenceguard.verdict"] for span in spans] == verdicts
    replicas = {span["inferenceguard.replica"] for span in spans}
    assert len(replicas & {engine.address for engine in guarded.engines}) == len(verdicts)
    assert {span["inferenceguard.guard"] for span in spans} == {"default/demo"}
    assert "marzipan" not in str(guarded.collector.spans)


def test_the_engine_continues_the_attempts_span_and_the_answer_and_id_are_untouched(guarded):
    reply = chat_stream(["!"] * 300, "length")
    trace, seen = send(guarded, reply, question(stream=True))
    (got,) = (request.headers for engine in guarded.engines for request in engine.received)
    assert (seen.body, got["x-request-id"]) == (reply.body, ID)
    assert got["traceparent"] == f"00-{trace}-{attempts(guarded, trace, 1)[0]['id']}-01"
    assert not [name for name in got if name.startswith("x-inferenceguard-")]


def test_a_callers_choice_not_to_sample_is_kept(guarded):
    unsampled, _ = send(guarded, healthy, question(), sampled="00")
    attempts(guarded, send(guarded, healthy, question())[0], 1)
    assert unsampled not in {span["trace"] for span in guarded.collector.spans}
