"""What happens to a bad attempt: it is retried unseen where that can help, and its generation is cancelled."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs.client import question
from rigs.engine import (
    GOOD_TOKENS,
    Engine,
    Reply,
    answer_with,
    chat_stream,
    chunk,
    empty,
    event,
    healthy,
    json_reply,
    stream_reply,
)
from rigs.gateway import gateway
from rigs.processes import wait_until

ENDLESS = 20_000
STREAM = question(stream=True, max_tokens=2000)


def attempts(gateway):
    return sum(len(engine.received) for engine in gateway.engines)


@pytest.mark.parametrize(
    "bad",
    [
        pytest.param(empty, id="empty"),
        pytest.param(answer_with(["The"], "length"), id="one-token"),
        pytest.param(answer_with(["!"] * 100, "length"), id="loop"),
        pytest.param(json_reply({"error": {"message": "worker died", "code": 500}}), id="error-in-200"),
        pytest.param(Reply([]), id="no-body"),
        pytest.param(stream_reply([chunk({"role": "assistant"})], then="reset"), id="reset"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_replica_is_never_seen(pair, bad, stream):
    pair.engines[0].play(bad)
    request = question(stream=stream, max_tokens=100)
    answers = [pair.ask(request) for _ in range(4)]
    good = healthy(pair.engines[1].received[0]).body
    assert [(seen.status, seen.body) for seen in answers] == [(200, good)] * 4
    assert pair.engines[0].received


def test_a_rescue_is_counted_and_its_fault_names_the_replica(pair):
    bad = pair.engines[0]
    bad.play(empty)
    faults = {"replica": bad.address, "code": "empty_response", "enforced": "true"}
    before = pair.metric("inferenceguard_rescues_total"), pair.metric("inferenceguard_faults_total", **faults)
    for _ in range(4):
        pair.ask(question())
    assert pair.metric("inferenceguard_faults_total", **faults) == before[1] + len(bad.received)
    wait_until(lambda: pair.metric("inferenceguard_rescues_total") == before[0] + len(bad.received), "the rescues")


def test_when_every_replica_fails_the_sdk_is_told_not_to_retry(pair):
    for engine in pair.engines:
        engine.play(empty)
    seen = pair.ask(STREAM)
    assert (seen.status, seen.code, seen.headers["x-should-retry"]) == (502, "empty_response", "false")
    assert [len(engine.received) for engine in pair.engines] == [1, 1]
    assert not {"x-inferenceguard-retry", "x-envoy-attempt-count"} & seen.headers.keys()


def crash(_):
    raise ConnectionResetError


@pytest.mark.parametrize("retries", [pytest.param(0, marks=pytest.mark.spec({"responses": {"retries": 0}})), 1])
@pytest.mark.parametrize("script", [crash, stream_reply([], then="reset")], ids=["before-headers", "after-headers"])
def test_the_sdk_is_told_not_to_retry_a_request_that_two_replicas_hung_up_on(pair, script, retries):
    for engine in pair.engines:
        engine.play(script)
    seen = pair.ask(STREAM)
    assert (seen.status, seen.code, attempts(pair)) == (502, "incomplete_response", 1 + retries)
    assert seen.headers.get("x-should-retry") == ("false" if retries else None)


@pytest.mark.spec({"responses": {"retries": 0}})
def test_with_no_retries_of_ours_the_sdk_may_retry(pair):
    for engine in pair.engines:
        engine.play(empty)
    seen = pair.ask(STREAM)
    assert (seen.status, attempts(pair), seen.headers.get("x-should-retry")) == (502, 1, None)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        pytest.param(stream_reply([event({"error": {"message": "bad schema", "code": 400}})]), 400, id="callers-error"),
        pytest.param(json_reply({"error": {"message": "no"}}, 400), 400, id="an-honest-400"),
    ],
)
def test_no_retry_where_another_replica_would_not_help(pair, reply, status):
    for engine in pair.engines:
        engine.play(reply)
    assert (pair.ask(STREAM).status, attempts(pair)) == (status, 1)


def test_a_looping_generation_is_cancelled(single):
    (engine,) = single.engines
    engine.play(chat_stream(["!"] * ENDLESS, "length"))
    seen = single.ask(STREAM)
    assert (seen.status, seen.code) == (502, "token_loop")
    wait_until(lambda: engine.received[0].cancelled, "the engine to see its connection closed")


@pytest.mark.parametrize("gzip", [False, True])
@pytest.mark.parametrize("then", ["hang", "close"])
def test_a_late_fault_becomes_one_error_event_after_the_good_bytes(single, gzip, then):
    (engine,), begun = single.engines, threading.Event()
    good = [chunk({"content": token}) for token in GOOD_TOKENS]
    late = [lambda: begun.wait(30), chunk({}, "abort"), b"data: [DONE]\n\n"]
    engine.play(stream_reply([*good, *late], gzip=gzip, then=then))
    seen = single.ask(STREAM, on_piece=lambda _: begun.set())
    assert seen.body.startswith(b"".join(good))
    assert seen.body.removeprefix(b"".join(good)).count(b"data:") == 1
    assert seen.error_event["error"]["code"] == "incomplete_response"
    wait_until(lambda: then == "close" or engine.received[0].cancelled, "the generation to be stopped")


def test_a_client_that_leaves_cancels_the_generation(single):
    (engine,) = single.engines
    engine.play(chat_stream([f" {number}" for number in range(ENDLESS)]))

    def leave(_):
        raise ConnectionAbortedError

    single.ask(STREAM, on_piece=leave)
    wait_until(lambda: engine.received[0].cancelled, "the engine to see its connection closed")


def test_a_large_request_is_retried_whole(pair):
    pair.engines[0].play(empty)
    request = question(metadata={"blob": "x" * (6 << 20)})
    assert [pair.ask(request).status for _ in range(2)] == [200, 200]
    assert {received.json == request for engine in pair.engines for received in engine.received} == {True}


def test_concurrent_streams_keep_their_own_bytes(pair):
    def script(request):
        seed = request.json["user"]
        return chat_stream([hashlib.sha256(f"{seed}{n}".encode()).hexdigest()[:9] for n in range(40)], gap_seconds=0)

    pair.engines[0].play(answer_with(["!"] * 80, "length"))
    pair.engines[1].play(script)
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda n: pair.ask(STREAM | {"user": str(n)}).body, range(120)))
    expected = {request.json["user"]: script(request).body for request in pair.engines[1].received}
    assert answers == [expected.get(str(n)) for n in range(120)]


def test_a_replica_that_dies_is_routed_around_and_then_named_when_none_is_left():
    first, second = Engine().__enter__(), Engine().__enter__()
    with gateway(first, second) as running:
        first.__exit__()
        assert [running.ask(question()).status for _ in range(6)] == [200] * 6
        second.__exit__()
        seen = running.ask(question())
        assert (seen.status, seen.code, seen.json["error"]["code"]) == (503, *["no_healthy_replica"] * 2)
