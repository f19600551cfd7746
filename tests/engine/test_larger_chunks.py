"""Real vLLM behind a gateway that is filling up: fewer chunks, and the same text and usage."""

import json

import pytest

from rigs.client import ask
from rigs.gateway import gateway
from rigs.llama import SERVED_NAME
from rigs.pressure import Pressure
from rigs.real import vllm
from rigs.real.scenes import CAPITAL, CITY_AS_JSON, NAMED_TOOL, PATHS, STORY, WEATHER, request_for

pytestmark = pytest.mark.vllm
SPEC = {"model": {"names": [SERVED_NAME], "contextLength": vllm.WINDOW}, "health": {"canaries": []}}
BATCHED = {
    "to-the-limit": ("chat", STORY, 32, {}),
    "to-its-own-end": ("chat", CAPITAL, 32, {}),
    "split-characters": ("completions", "潮汐🌊 潮汐🌊 潮汐🌊 潮汐🌊 ", 27, {}),
    "seeded": ("chat", STORY, 18, {"temperature": 0.9, "seed": 7}),
    "json": ("chat", CAPITAL, 32, CITY_AS_JSON),
}
LEFT_ALONE = {
    "tools": ("chat", WEATHER, 24, NAMED_TOOL),
    "stop": ("chat", STORY, 12, {"stop": [" the"]}),
    "logprobs": ("chat", STORY, 8, {"logprobs": True}),
    "its-own-interval": ("chat", STORY, 8, {"stream_interval": 2}),
}


@pytest.fixture(scope="module")
def running(replicas, tmp_path_factory):
    """On a CPU a token may take 100 ms, and then nothing would be batched. So the gateway is given more patience."""
    pressure, url = Pressure(tmp_path_factory.mktemp("pressure"), wait_seconds=60), replicas("vllm")[0]
    with gateway(url, spec=SPEC, env=pressure.env) as started, pressure.filling():
        started.engine_url = url
        for api in ("chat", "completions"):
            streamed(started.url, api, STORY, 20, {"min_tokens": 20})  # The replica is timed.
        yield started
        assert started.failed_open() == started.metric("inferenceguard_unjudged_total") == 0


def streamed(url, api, prompt, max_tokens, fields):
    """What a client would make of the stream, and its pieces of text."""
    request = request_for(api, prompt, max_tokens, **fields)
    seen = ask(url, request | {"stream": True, "stream_options": {"include_usage": True}}, PATHS[api], timeout=600)
    assert (seen.status, seen.error_event, seen.body.endswith(b"data: [DONE]\n\n")) == (200, None, True)
    events = [json.loads(line[6:]) for line in seen.body.splitlines() if line.startswith(b"data: {")]
    choices = [choice for event in events for choice in event["choices"]]
    pieces = [text for one in choices if (text := one.get("text") or one.get("delta", {}).get("content"))]
    return ("".join(pieces), choices[-1]["finish_reason"], events[-1]["usage"]), pieces


@pytest.mark.parametrize("name", BATCHED | LEFT_ALONE)
def test_the_text_and_the_usage_are_the_same(running, name):
    case, before = (BATCHED | LEFT_ALONE)[name], running.metric("inferenceguard_batched_total")
    direct, tokens = streamed(running.engine_url, *case)
    guarded, pieces = streamed(running.url, *case)
    assert guarded == direct
    assert running.metric("inferenceguard_batched_total") - before == (name in BATCHED)
    if name in BATCHED:
        assert len(pieces) <= 2 + direct[2]["completion_tokens"] // 5 < len(tokens)
        assert pieces[0] == tokens[0] or name == "split-characters"
