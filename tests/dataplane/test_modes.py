"""`mode`, `checks`, `watch`, the deadlines, and `failurePolicy`."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs.client import question
from rigs.engine import GOOD_TOKENS, Engine, chat_stream, chunk, empty, healthy, stream_reply
from rigs.gateway import gateway
from rigs.processes import wait_until

STREAM = question(stream=True, max_tokens=500)
QUICK = {"firstOutputTimeout": "1s", "idleTimeout": "1s", "timeout": "1s"}
ROOMY = dict.fromkeys(QUICK, "4s")
"""For tests in which a good answer must be in time, however loaded the machine is."""


def until(condition):
    return lambda: wait_until(condition, "the test to let the engine go on")


@pytest.mark.parametrize(
    "reason",
    [
        pytest.param("mode", marks=pytest.mark.spec({"mode": "Observe"})),
        pytest.param("check", marks=pytest.mark.spec({"responses": {"checks": {"empty_response": "Observe"}}})),
    ],
)
def test_an_observed_fault_is_counted_and_neither_retried_nor_changed(pair, reason):
    before = pair.metric("inferenceguard_faults_total", code="empty_response", enforced="false")
    for engine in pair.engines:
        engine.play(empty)
    seen = pair.ask(STREAM)
    (received,) = [request for engine in pair.engines for request in engine.received]
    assert (seen.status, seen.body) == (200, empty(received).body)
    assert pair.metric("inferenceguard_faults_total", code="empty_response", enforced="false") == before + 1


@pytest.mark.spec({"mode": "Observe", "budget": {"onOverflow": "Clamp"}})
def test_observe_holds_nothing_back_and_clamps_nothing(single):
    (engine,), arrived = single.engines, threading.Event()
    reply = chat_stream([until(arrived.is_set), "!"])
    engine.play(reply)
    request = STREAM | {"max_tokens": 9999}
    assert single.ask(request, on_piece=lambda _: arrived.set()).body == reply.body
    assert engine.received[0].json == request


@pytest.mark.spec({"responses": {"watch": "FirstOutput"}})
def test_first_output_catches_a_bad_start_and_then_lets_go(single):
    (engine,), arrived = single.engines, threading.Event()
    engine.play(empty)
    assert single.ask(STREAM).code == "empty_response"
    reply = chat_stream([*GOOD_TOKENS, until(arrived.is_set), *(f" {n}" for n in range(200))], "abort", gap_seconds=0)
    engine.play(reply)
    assert single.ask(STREAM, on_piece=lambda _: arrived.set()).body == reply.body


@pytest.mark.spec({"responses": ROOMY})
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.thorough
def test_a_replica_that_sends_not_even_headers_is_left_for_another(pair, stream):
    over = threading.Event()
    pair.engines[0].play(lambda request: over.wait(60) and healthy(request))
    try:
        assert [pair.ask(question(stream=stream)).status for _ in range(2)] == [200, 200]
        assert len(pair.engines[1].received) == 2
    finally:
        over.set()


@pytest.mark.spec({"responses": QUICK})
def test_keep_alive_comments_are_not_output(single):
    """They come thick and fast, so that some deadline passes just as one arrives."""
    single.engines[0].play(stream_reply([b": ping\n\n"] * 3000, gap_seconds=0.002))
    with ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(single.ask, [STREAM] * 16))
    assert {(one.status, one.code) for one in seen} == {(504, "stalled")}


@pytest.mark.spec({"responses": ROOMY})
def test_a_slow_steady_stream_outlives_every_deadline(single):
    reply = chat_stream([f" {number}" for number in range(50)], gap_seconds=0.1)
    single.engines[0].play(reply)
    assert single.ask(STREAM).body == reply.body


@pytest.mark.spec({"responses": ROOMY | {"idleTimeout": "2s"}})
def test_a_stall_in_mid_stream_cuts_the_connection(single):
    (engine,) = single.engines
    engine.play(stream_reply([chunk({"content": token}) for token in GOOD_TOKENS], then="hang"))
    seen = single.ask(STREAM)
    assert (seen.status, seen.cut, seen.body) == (200, True, engine.script.body)
    wait_until(lambda: engine.received[0].cancelled, "the generation to be stopped")


def test_a_replica_that_hangs_up_in_mid_stream_cuts_the_connection_and_is_counted(single):
    resets, arrived = "envoy_cluster_upstream_cx_destroy_remote_with_active_rq_total", threading.Event()
    before = single.metric(resets)
    single.engines[0].play(
        stream_reply([*(chunk({"content": one}) for one in GOOD_TOKENS), until(arrived.is_set)], then="reset")
    )
    seen = single.ask(STREAM, on_piece=lambda _: arrived.set())
    assert (seen.status, seen.cut, single.metric(resets) - before) == (200, True, 1)


@pytest.mark.parametrize("tokens", [[], GOOD_TOKENS], ids=["before-output", "mid-stream"])
def test_a_hang_up_is_logged_with_its_replica_and_a_good_answer_is_not(single, tokens):
    (engine,), good, bad = single.engines, f"good {len(tokens)}", f'"bad" %REQ(x)% {len(tokens)}'
    assert single.ask(STREAM, headers={"x-request-id": good}).status == 200
    engine.play(stream_reply([chunk({"content": token}) for token in tokens], then="reset"))
    single.ask(STREAM, headers={"x-request-id": bad})

    def logged():
        ours = (line for line in single.log_lines() if line.get("request_id") in (good, bad))
        return {(line["request_id"], line["code"], f"http://{line['replica']}") for line in ours}

    wait_until(logged, "the log line")
    assert logged() == {(bad, "incomplete_response", engine.url)}


@pytest.mark.thorough
def test_failure_policy_when_the_processor_is_paused_or_killed():
    with Engine(empty) as engine, gateway(engine) as running:

        def recovered():
            engine.play(empty)
            return running.ask(question()).code == "empty_response"

        running.processor().suspend()
        assert running.ask(question()).status == 200
        running.processor().resume()
        assert running.failed_open() > 0
        wait_until(recovered, "the resumed processor")

        arrived = threading.Event()
        reply = chat_stream([*GOOD_TOKENS, until(arrived.is_set), running.processor().kill, *GOOD_TOKENS * 20])
        engine.play(reply)
        assert running.ask(STREAM, on_piece=lambda _: arrived.set()).body == reply.body
        wait_until(recovered, "a new processor")

        running.configure({"failurePolicy": "FailClosed"})
        engine.play(healthy)
        running.processor().suspend()
        refusals = [running.ask(question()) for _ in range(3)]
        large = json.dumps(question("x" * (16 << 20))).encode()  # More than Envoy's buffers hold.
        refusals += [running.ask(large) for _ in range(40)]
        running.processor().resume()
        assert {(seen.status, seen.code, seen.json["error"]["code"]) for seen in refusals} == {
            (503, "guard_unavailable", "guard_unavailable")
        }
        assert not engine.received
