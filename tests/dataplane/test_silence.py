"""Answers that say nothing for a while, through Envoy. Those that take minutes are in tests/slow."""

import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs.client import question
from rigs.engine import GOOD_TOKENS, chat_reply, chat_stream, chunk, stream_reply

STREAM = question(stream=True)
PING = b": ping\n\n"


@pytest.mark.thorough
def test_an_engines_pings_reach_the_caller_before_its_first_output(single):
    arrived = {True: threading.Event(), False: threading.Event()}

    def pings(stream):
        for _ in range(60):
            yield PING if stream else b"\n"
            yield lambda: arrived[stream].wait(1)

    def script(request):
        reply = chat_stream(GOOD_TOKENS) if (stream := request.json["stream"]) else chat_reply("The moon pulls.")
        reply.pieces, reply.chunked = [*pings(stream), *reply.pieces], True
        return reply

    def ask(stream):
        first = []

        def note(seen):
            first.append(bytes(seen.body))
            arrived[stream].set()

        seen = single.ask(question(stream=stream), on_piece=note, timeout=120)
        return b"moon" in first[0], seen.body

    single.engines[0].play(script)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(ask, (True, False)))
    sent = {request.json["stream"]: script(request).body for request in single.engines[0].received}
    assert answers == [(False, sent[True]), (False, sent[False])]


@pytest.mark.spec({"responses": {"idleTimeout": "2s"}})
@pytest.mark.thorough
def test_a_slow_reader_gets_its_whole_answer_and_the_replica_is_not_blamed(single):
    reply = chat_stream([hashlib.shake_128(b"%d" % n).hexdigest(16 << 10) for n in range(5000)], gap_seconds=0)
    (engine,), paused = single.engines, []

    def pause_once(_):
        if not paused:
            time.sleep(10)
            paused.append(engine.received[0].pieces_sent)

    engine.play(reply)
    stalls = single.metric("inferenceguard_faults_total", code="stalled")
    seen = single.ask(STREAM, on_piece=pause_once)
    assert paused[0] < len(reply.pieces), "the reader must have held the engine up"
    assert (seen.cut, seen.body == reply.body) == (False, True)
    assert single.metric("inferenceguard_faults_total", code="stalled") == stalls


@pytest.mark.spec({"responses": {"idleTimeout": "2s"}})
def test_a_stream_that_only_pings_past_its_deadline_ends_in_an_error_event(single):
    words = [chunk({"content": token}) for token in GOOD_TOKENS]
    single.engines[0].play(stream_reply([*words, *[PING] * 600], gap_seconds=0.05))
    assert single.ask(STREAM).error_event["error"]["code"] == "stalled"
