"""Silent streams from real engines, at the default deadlines. Each engine is slowed, as a large model would be."""

import itertools
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from inferenceguard_filters.contract.policy.responses import ResponsePolicy
from rigs.real import ollama, sglang, vllm
from rigs.real.guard import discovering_gateway
from rigs.real.scenes import CAPITAL, SAVE_TOOL, held_tool_call, request_for

FIRST_OUTPUT_SECONDS = ResponsePolicy().first_output_timeout_seconds
IDLE_SECONDS = ResponsePolicy().idle_timeout_seconds


def _stream(running, request):
    """The deltas and the finish reason of a stream that must succeed, and the longest time between two reads."""
    times = [time.monotonic()]
    seen = running.ask(request | {"stream": True}, on_piece=lambda _: times.append(time.monotonic()), timeout=1200)
    assert (seen.status, seen.cut, seen.error_event) == (200, False, None), seen.body[-400:]
    events = [json.loads(data) for data in re.findall(rb"^data: (\{.*)", seen.body, re.MULTILINE)]
    choices = [choice for event in events for choice in event["choices"]]
    silence = max(after - before for before, after in itertools.pairwise(times))
    return [choice["delta"] for choice in choices], choices[-1]["finish_reason"], silence


def _arguments(deltas):
    calls = [call for delta in deltas for call in delta.get("tool_calls") or ()]
    return json.loads("".join(call["function"].get("arguments") or "" for call in calls))


def _digits(count):
    """SmolLM2 takes one token for each digit, so a grammar that calls for these sets the length of the answer."""
    return str(7**1000)[:count]


@pytest.mark.vllm
@pytest.mark.minutes
def test_vllm_may_hide_its_reasoning_for_longer_than_the_deadline():
    grammar = {"regex": _digits(int(FIRST_OUTPUT_SECONDS)) + "</think>Paris"}
    request = request_for("chat", CAPITAL, 400, structured_outputs=grammar, include_reasoning=False)
    with (
        vllm.servers(("--reasoning-parser", "qwen3")) as (url,),
        discovering_gateway(url) as running,
        vllm.slowed(url, seconds_per_token=1),
    ):
        deltas, finish, silence = _stream(running, request)
    assert ("".join(delta.get("content") or "" for delta in deltas), finish) == ("Paris", "stop")
    assert silence > FIRST_OUTPUT_SECONDS


@pytest.mark.sglang
def test_sglang_may_hold_a_tool_call_back_for_longer_than_the_deadline():
    """Some words come before the call, so the deadline is the one for a stream that has begun."""
    arguments = {"text": _digits(int(IDLE_SECONDS) // 2)}
    call = rf'I will save it\[save\(text="{arguments["text"]}"\)\]'
    with (
        sglang.replicas("--tool-call-parser", "pythonic") as (url,),
        discovering_gateway(url) as running,
        sglang.slowed(url, seconds_per_token=2),
    ):
        deltas, finish, silence = _stream(running, request_for("chat", CAPITAL, 400, tools=[SAVE_TOOL], regex=call))
    assert (_arguments(deltas), finish) == (arguments, "tool_calls")
    assert silence > IDLE_SECONDS


@pytest.mark.ollama
@pytest.mark.minutes
def test_ollama_may_hold_a_tool_call_back_for_longer_than_the_deadline():
    with ollama.server() as url, discovering_gateway(url) as running, ThreadPoolExecutor(1) as pool:
        streaming = pool.submit(_stream, running, held_tool_call("chat", 700))
        ollama.starve(url, FIRST_OUTPUT_SECONDS + 5)
        deltas, finish, silence = streaming.result()
    assert (len(_arguments(deltas)["text"]), finish) == (700, "tool_calls")
    assert silence > FIRST_OUTPUT_SECONDS


@pytest.mark.vllm
def test_a_stream_that_nan_keeps_silent_is_ended_by_the_first_check_on_its_replica(replicas, guard):
    url = replicas("vllm")[-1]
    running = guard(url)
    with vllm.poisoned(url):
        seen = running.ask(request_for("chat", CAPITAL, 2000, stream=True), timeout=1200)
    assert (seen.status, seen.code) == (504, "stalled")
    assert b"nothing for 30 s, and no text for a test request either" in seen.body
