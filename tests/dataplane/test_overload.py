"""A processor that is behind, and an Envoy that is full. benchmarks/faults has the real bursts."""

import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from inferenceguard_operator.xds import bootstrap, clusters
from rigs import client
from rigs.client import question
from rigs.engine import GOOD_TOKENS, Engine, answer_with, chat_stream, empty
from rigs.gateway import gateway
from rigs.processes import wait_until
from rigs.shared_port import shared_gateway, tenant

QUOTA = {"name": "teams", "key": {"header": "x-team"}, "tokens": 1000, "per": "1h", "overrides": {"big": 10**9}}
ASK = question(max_tokens=65)
STREAM = question(stream=True, max_tokens=500)
metered = answer_with(GOOD_TOKENS, usage=(35, 65))


@pytest.fixture(scope="module")
def busy():
    env = {"PYTHONPATH": str(Path(client.__file__).with_name("hiccups"))}
    with Engine() as engine, gateway(engine, spec={"quotas": [QUOTA]}, env=env) as running:
        running.engine = engine
        yield running
        assert running.failed_open() == 0


@pytest.mark.thorough
def test_a_quota_is_not_passed_while_the_processor_is_busy(busy):
    busy.engine.play(metered)
    busy.processor().send_signal(signal.SIGUSR1)
    with ThreadPoolExecutor(40) as pool:
        statuses = Counter(pool.map(lambda _: busy.ask(ASK, headers={"x-team": "burst"}).status, range(40)))
    assert statuses == {200: 10, 429: 30}


def test_a_spent_quota_is_refused_before_its_prompt_is_read(busy):
    busy.engine.play(metered)
    too_long, team = question("ACGT" * 100_000), {"x-team": "spent"}
    assert busy.ask(too_long, headers=team).code == "context_length_exceeded"
    assert [busy.ask(ASK, headers=team).status for _ in range(10)] == [200] * 10
    seen = busy.ask(too_long, headers=team)
    assert (seen.status, seen.code, int(seen.headers["retry-after"]) > 0) == (429, "quota_exceeded", True)


def test_good_tokens_that_end_in_a_loop_are_charged(busy):
    arrived, team = threading.Event(), {"x-team": "looping"}
    busy.engine.play(chat_stream([*GOOD_TOKENS, lambda: arrived.wait(30), *["!"] * 200]))
    assert busy.ask(STREAM, headers=team, on_piece=lambda _: arrived.set()).error_event["error"]["code"] == "token_loop"

    def left():
        return int(busy.ask(question(max_tokens=950), headers=team).headers["x-ratelimit-remaining-tokens"])

    wait_until(lambda: 800 < left() < 1000 - 35 - len(GOOD_TOKENS), "the charge")


def test_a_processor_that_is_behind_sheds_good_streams_whole_and_still_catches_empty_answers(busy):
    def shed():
        return busy.metric("inferenceguard_unjudged_total", stage="response", reason="overload")

    enough, team, processor = threading.Event(), {"x-team": "big"}, busy.processor()
    words = [piece for number in range(400) for piece in (f" w{number * 7919 % 1009}", lambda: enough.wait(0.15))]
    reply = chat_stream([*GOOD_TOKENS, *words])
    busy.engine.play(lambda request: reply if request.json.get("stream") else empty(request))
    with ThreadPoolExecutor(41) as pool:

        def hold_up():
            while not enough.wait(0.15):
                processor.send_signal(signal.SIGUSR2)

        streams = [pool.submit(busy.ask, STREAM, headers=team) for _ in range(40)]
        try:
            wait_until(lambda: len(busy.engine.received) == 40, "every stream to begin")
            pool.submit(hold_up)
            wait_until(shed, "a stream to be shed")
            assert busy.metric("inferenceguard_processor_load") > 0.5
            assert busy.ask(ASK, headers=team).code == "empty_response"
        finally:
            enough.set()
    assert {stream.result().body for stream in streams} == {reply.body}


def test_large_requests_take_turns_and_all_are_judged(busy):
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * (3 << 20)}}]
    busy.engine.play(empty)
    with ThreadPoolExecutor(6) as pool:
        codes = list(pool.map(lambda _: busy.ask(question(image), headers={"x-team": "big"}).code, range(6)))
    assert codes == ["empty_response"] * 6


def is_told_to_wait(seen):
    return (seen.status, seen.code, seen.headers.get("retry-after")) == (503, "guard_unavailable", "2")


def test_past_a_guards_open_requests_its_callers_are_told_to_wait_and_other_guards_are_not(monkeypatch):
    monkeypatch.setitem(clusters.GUARD_LIMITS, "max_requests", 1)
    done = threading.Event()
    with Engine(chat_stream([*GOOD_TOKENS, lambda: done.wait(60)])) as slow, Engine() as other:
        tenants = tenant("a/slow", [slow], {"*": ("demo",)}), tenant("b/other", [other], {"*": ("other",)})
        with shared_gateway(*tenants) as url, ThreadPoolExecutor(1) as pool:
            first = pool.submit(client.ask, url, STREAM)
            wait_until(lambda: slow.received, "the first request")
            refused, served = client.ask(url, ASK), client.ask(url, ASK | {"model": "other"})
            done.set()
            assert (is_told_to_wait(refused), served.status, first.result().status) == (True, 200, 200)


def test_an_envoy_that_is_short_of_memory_tells_callers_to_wait(monkeypatch):
    monkeypatch.setitem(bootstrap._MEMORY_BYTES, "default_value", 1 << 20)
    with Engine() as engine, shared_gateway(tenant("a/demo", [engine], {"*": ("demo",)})) as url:
        wait_until(lambda: is_told_to_wait(client.ask(url, ASK)), "a refusal")
