"""Which streams come in larger pieces under load, how large, and what is charged for the part that nobody read."""

import asyncio
import json

import pytest

from inferenceguard_cli import larger_chunks
from inferenceguard_filters.attempts import batching
from inferenceguard_filters.attempts.batching import Pace, Stopwatch
from inferenceguard_filters.attempts.departures import Departures
from inferenceguard_filters.attempts.extent import Extent
from inferenceguard_filters.attempts.load import Load
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.engines import profile_for
from rigs.client import CHAT, question
from rigs.engine import chunk
from rigs.judging import answer_to, play
from rigs.wires import DONE

STREAM = question(stream=True, max_tokens=500)


@pytest.mark.parametrize(
    ("streams", "cores", "is_filling"), [(100, 0.3, True), (100, 0.1, False), (32, 0.8, False), (0, 0, False)]
)
def test_a_worker_is_filling_when_many_streams_keep_it_busy(streams, cores, is_filling):
    load = Load()
    load.streams = streams
    for _ in range(20):
        load.tick(0.05, 0.05 * cores)
    assert load.is_filling is is_filling


@pytest.mark.parametrize(
    ("paces", "tokens"),
    [
        pytest.param([Pace(0.002)], 5, id="a-fast-model-may-slow-down"),
        pytest.param([Pace(0.02)], 5, id="50-a-second"),
        pytest.param([Pace(0.04)], 3, id="25-a-second"),
        pytest.param([Pace(0.1)], 1, id="a-slow-model"),
        pytest.param([Pace(0.02), Pace(0.08), Pace()], 2, id="the-slowest-that-may-get-it"),
        pytest.param([Pace()], 1, id="not-timed-yet"),
        pytest.param([], 1, id="never-used"),
        pytest.param([Pace(0.02), Pace(reasons=True)], 1, id="a-reasoning-parser"),
    ],
)
def test_how_many_tokens_are_asked_for(paces, tokens):
    assert batching.tokens_per_chunk(paces) == tokens


def test_a_replica_that_slows_down_is_asked_for_less_before_any_stream_ends(monkeypatch):
    pace, stopwatch, now, asked = Pace(), Stopwatch(), 0.0, []
    monkeypatch.setattr(batching.time, "monotonic", lambda: now)
    for tokens in range(1, 600):
        now += 0.02 if tokens < 100 else 0.15
        stopwatch.lap(pace, tokens)
        asked.append(batching.tokens_per_chunk([pace]))
    assert (asked[10], asked[20], asked[-1]) == (1, 5, 1)


@pytest.mark.parametrize(
    ("fields", "may_batch"),
    [
        ({}, True),
        ({"temperature": 0.7, "stream_options": {"include_usage": True}, "n": 1, "tools": [], "stop": None}, True),
        ({"stream_interval": 1}, False),
        ({"stream_interval": None}, False),
        ({"tools": [{"type": "function"}]}, False),
        ({"stop": "END"}, False),
        ({"logprobs": 0}, False),
        ({"n": 2}, False),
        ({"include_reasoning": False}, False),
        ({"chat_template_kwargs": {"enable_thinking": True}}, False),
        ({"a_field_of_tomorrow": 1}, False),
    ],
    ids=str,
)
def test_which_requests_are_batched(fields, may_batch):
    assert profile_for(Engine.VLLM, "0.32.0").may_batch("chat", STREAM | fields) is may_batch


def test_only_an_engine_that_is_known_to_take_the_field_gets_it():
    others = [profile_for(engine, "9.0") for engine in Engine if engine is not Engine.VLLM]
    others += [profile_for(Engine.VLLM, version) for version in (None, "0.6.0", "0.31.1", "0.1.dev1")]
    assert not any(profile.may_batch("chat", STREAM) for profile in others)
    assert not any(profile_for(Engine.VLLM, "0.32.0").may_batch(api, STREAM) for api in ("responses", "messages"))


def test_the_field_is_added_and_no_other_byte_changes():
    body = b' \n{ "seed": 1e400, "prompt": "{\\u00e9" }'
    changed = batching.with_interval(body, 4)
    assert (json.loads(changed)["stream_interval"], changed.replace(b'"stream_interval":4,', b"")) == (4, body)


@pytest.mark.parametrize(("first", "is_sent"), [("The", True), ("I", True), ("!", False), ("<unk>", False)])
def test_a_first_token_does_not_wait_for_a_batch_unless_it_looks_like_nan(first, is_sent):
    played = answer_to(CHAT, STREAM, "text/event-stream", tokens_per_chunk=5)
    played.feed(chunk({"content": first}))
    assert bool(played.sent) is is_sent


def test_a_batched_run_of_nan_is_caught_before_anything_is_sent():
    played = answer_to(CHAT, STREAM, "text/event-stream", tokens_per_chunk=5)
    for piece in ["!", *["!" * 5] * 99]:
        if not played.fault:
            played.feed(chunk({"content": piece}))
    assert (played.fault.code, played.sent) == ("token_loop", b"")


@pytest.mark.parametrize(
    ("tokens_in_a_chunk", "empty_chunks", "expected"),
    [
        pytest.param(5, 5, "incomplete_response", id="25-tokens"),
        pytest.param(5, 4, "pass", id="perhaps-only-16"),
        pytest.param(1, 16, "pass", id="a-replica-that-ignores-the-field"),
        pytest.param(1, 17, "incomplete_response", id="and-loses-17"),
    ],
)
def test_an_empty_chunk_counts_for_all_of_its_tokens(tokens_in_a_chunk, empty_chunks, expected):
    shown = ["".join(f" wave{row}{column}" for column in range(tokens_in_a_chunk)) for row in range(40)]
    request = STREAM | {"max_tokens": (len(shown) + empty_chunks) * tokens_in_a_chunk}
    chunks = [chunk({"content": text}) for text in (*shown, *[""] * (empty_chunks - 1))]
    answer = answer_to(CHAT, request, "text/event-stream", tokens_per_chunk=5)
    assert play(answer, [*chunks, chunk({"content": ""}, "length"), DONE]).verdict == expected


def test_reads_share_a_few_ticks_and_none_waits_too_long():
    starts = [100 + number / 10_000 for number in range(900)]
    waits = list(map(batching.seconds_until_next_read, starts))
    assert 0.07 < min(waits) <= max(waits) <= batching.MAX_WAIT_SECONDS
    assert len({round(start + wait, 6) for start, wait in zip(starts, waits, strict=True)}) <= 7


def test_a_large_opening_does_not_skew_the_rate():
    extent = Extent()
    extent.received = 50_000
    for pieces in range(1, 10):
        assert not extent.has_rate
        extent.received += 200
        extent.note_output(pieces)
    extent.received += 200 * 300
    assert extent.unread_tokens(read_tokens=18, streamed=True) == 600


async def test_a_shed_stream_is_charged_once_whenever_its_log_comes(monkeypatch):
    monkeypatch.setattr("inferenceguard_filters.attempts.departures._WAIT_SECONDS", 0)
    departures, charged = Departures(), []
    departures.ended("early", 1)
    for receipt, seconds in (("early", 0), ("usual", 0), ("lost", 0), ("open-at-exit", 3600)):
        departures.when_over(receipt, lambda size, receipt=receipt: charged.append((receipt, size)), seconds)
    departures.ended("usual", 2)
    await asyncio.sleep(0.01)
    departures.ended("lost", 3)
    departures.close()
    assert charged == [("early", 1), ("usual", 2), ("lost", None), ("open-at-exit", None)]


@pytest.mark.parametrize(
    ("engine", "version", "flag"),
    [
        (Engine.SGLANG, "1.0.1", "--stream-interval"),
        (Engine.VLLM, "0.30.0", "--stream-interval"),
        (Engine.TENSORRT_LLM, None, "stream_interval"),
        (Engine.VLLM, "0.32.0", None),
        (Engine.OLLAMA, None, None),
    ],
)
def test_the_tools_name_the_flag_of_an_engine_that_cannot_be_asked(engine, version, flag):
    advice = larger_chunks.advice(engine, version)
    assert flag in advice if flag else advice is None
