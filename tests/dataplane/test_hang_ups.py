"""A replica that hangs up is one fault. A caller that leaves is none, and neither is our own cut."""

import threading

import pytest

from rigs.client import question
from rigs.engine import GOOD_TOKENS, Engine, chat_stream, chunk, event, stream_reply
from rigs.gateway import gateway
from rigs.processes import wait_until

STREAM = question(stream=True)
OUTPUT = [chunk({"content": token}) for token in GOOD_TOKENS]


def crash(_):
    raise ConnectionResetError


@pytest.fixture(scope="module")
def _running():
    """It is not shared, because another test's hang-ups would be counted a moment late."""
    with Engine() as engine, gateway(engine) as running:
        running.engine = engine
        yield running


@pytest.fixture
def running(_running):
    _running.configure()
    return _running


def hang_ups(running, **labels):
    return running.metric(
        "inferenceguard_faults_total", replica=running.engine.address, code="incomplete_response", **labels
    )


def after_output(running, *pieces, then="reset", request_id="reused"):
    begun = threading.Event()
    running.engine.play(stream_reply([*OUTPUT, lambda: begun.wait(30), *pieces], then=then))
    return running.ask(STREAM, headers={"x-request-id": request_id}, on_piece=lambda _: begun.set())


@pytest.mark.parametrize("enforced", ["true", "false"])
def test_each_hang_up_is_counted_whenever_it_comes(running, enforced):
    running.configure({"mode": "Enforce" if enforced == "true" else "Observe", "responses": {"retries": 0}})
    before = hang_ups(running, enforced=enforced)
    for script in (crash, stream_reply([], then="reset")):
        running.engine.play(script)
        running.ask(STREAM)
    for request_id in ("reused", "reused", "caf\xe9", "\xe2\x82\xac" * 50):
        assert after_output(running, request_id=request_id).cut
    wait_until(lambda: hang_ups(running, enforced=enforced) == before + 6, "six faults", timeout=20)
    assert {line["guard"] for line in running.log_lines() if line.get("request_id") == "reused"} == {"default/demo"}


def test_what_only_looks_like_a_hang_up_is_not_counted(running):
    def leave(_):
        raise ConnectionAbortedError

    before = hang_ups(running, enforced="true")
    after_output(running, event({"error": {"message": "The worker died.", "code": 500}}), request_id="error-first")
    after_output(running, *[chunk({"content": "!"})] * 5000, then="hang", request_id="our-cut")
    running.engine.play(chat_stream([f" {number}" for number in range(20_000)]))
    running.ask(STREAM, on_piece=leave)
    wait_until(lambda: running.engine.received[0].cancelled, "the engine to see its connection closed")
    # Envoy reports in order, so when a later hang-up has been counted, the others would have been too.
    wait_until(lambda: any(line.get("request_id") == "our-cut" for line in running.log_lines()), "the log")
    after_output(running)
    wait_until(lambda: hang_ups(running, enforced="true") > before, "the one real hang-up")
    assert hang_ups(running, enforced="true") == before + 1


def test_a_hang_up_is_logged_while_the_processor_is_down(running):
    processor = running.processor()
    processor.suspend()
    try:
        running.engine.play(crash)
        running.ask(STREAM, headers={"x-request-id": "unwatched"})
        wait_until(lambda: any(line.get("request_id") == "unwatched" for line in running.log_lines()), "the log line")
    finally:
        processor.resume()
