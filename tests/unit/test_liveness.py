"""What counts as a sign that a silent stream's replica is working."""

import asyncio
import itertools
import socket
import time
from unittest.mock import Mock

import pytest

from inferenceguard_filters.attempts.liveness import Liveness, is_frozen
from inferenceguard_filters.attempts.traffic import Meters
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.contract.policy.responses import ResponsePolicy
from inferenceguard_filters.dialects.facts import Expects, Facts
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_filters.engines import profile_for
from rigs.engine import Engine, Reply, chat_reply, json_reply

FULL = Reply([], chunked=True, then="hang")
"""A replica with no room takes the request, and says nothing."""


def completion(text, finish="length"):
    return json_reply({"object": "text_completion", "choices": [{"index": 0, "text": text, "finish_reason": finish}]})


def chat_only(request):
    return chat_reply(None, "length") if "chat" in request.path else json_reply({}, 404)


def policy_for(engine, kind=None):
    return Policy(name="a/b", model=ModelPolicy(names=("demo",), engine=kind), replicas=(engine.address,))


async def verdicts(engine, kind=None, times=1):
    liveness = Liveness(timeout_seconds=1 if engine.script is FULL else 30, fresh_seconds=0)
    _held = liveness.pulse("a/b", engine.address)
    return [await liveness.check(policy_for(engine, kind), engine.address, trusted=True) for _ in range(times)]


@pytest.mark.parametrize(
    ("script", "working"),
    [
        pytest.param(completion(" 5, 6"), True, id="text"),
        pytest.param(completion("", "stop"), True, id="a-model-that-ends-at-once"),
        pytest.param(chat_only, True, id="a-chat-server-whose-model-hides-its-reasoning"),
        pytest.param(completion(""), False, id="tokens-with-no-text"),
        pytest.param(json_reply({}, 401), None, id="no-key"),
        pytest.param(json_reply({"error": {"message": "dead"}}), None, id="an-error"),
        pytest.param(FULL, None, id="no-answer"),
    ],
)
async def test_the_answer_to_a_tiny_request(script, working):
    with Engine(script) as engine:
        assert await verdicts(engine) == [working]
        assert (engine.probes[0].json["model"], engine.probes[0].json["max_tokens"]) == ("demo", 8)


@pytest.mark.parametrize(
    ("counter", "working"),
    [
        ('vllm:generation_tokens_total{engine="0"}', True),
        ("llamacpp:n_decode_total", True),
        ("tgi_request_max_new_tokens_count", None),
        ("process_cpu_seconds_total", None),
    ],
)
async def test_a_full_replica_is_working_if_its_token_counters_move(counter, working):
    with Engine(FULL) as engine:
        values = itertools.count()
        engine.pages["/metrics"] = lambda _: Reply([f"x_tokens_total 7\n{counter} {next(values)}\n".encode()])
        assert await verdicts(engine, times=2) == [None, working]


@pytest.mark.parametrize(("seconds_ago", "working"), [(0, True), (30, None)])
async def test_or_if_another_of_its_streams_has_just_had_output(seconds_ago, working):
    with Engine(FULL) as engine:
        liveness = Liveness(timeout_seconds=0.2)
        pulse = liveness.pulse("a/b", engine.address)
        pulse.output_at = time.monotonic() - seconds_ago
        assert await liveness.check(policy_for(engine), engine.address, trusted=True) is working


@pytest.mark.parametrize(
    ("expects", "max_tokens", "prompt_tokens", "counters", "working"),
    [
        pytest.param({}, None, 9, b"", True, id="an-unstreamed-answer"),
        pytest.param({}, 16, 9, b"", None, id="one-that-is-overdue"),
        pytest.param({}, None, 9, b"x_tokens_total 7", None, id="counters-would-move"),
        pytest.param({"stream": True}, None, 9, b"", None, id="a-stream-would-show"),
        pytest.param({"stream": True, "tools": "offered"}, None, 9, b"", True, id="a-tool-call-is-held-back"),
        pytest.param({"stream": True}, None, 20_000, b"", True, id="a-long-prompt"),
    ],
)
async def test_or_if_it_has_work_that_shows_nothing(expects, max_tokens, prompt_tokens, counters, working):
    with Engine(FULL) as engine:
        engine.pages["/metrics"] = Reply([counters], status=200 if counters else 404)
        meters, facts = Meters(), Facts(api="chat", expects=Expects(**expects), max_tokens=max_tokens)
        meters.start("a/b", engine.address).open.add(
            Mock(facts=facts, rules=ResponsePolicy(), prompt_tokens=prompt_tokens)
        )
        liveness = Liveness(timeout_seconds=0.5, meters=meters)
        pulse = liveness.pulse("a/b", engine.address)
        pulse.created_at -= 400
        assert await liveness.check(policy_for(engine), engine.address, trusted=True) is working


@pytest.mark.parametrize(("kind", "working"), [("vLLM", None), ("NeMo", None), ("Generic", True)])
async def test_a_server_that_answers_nothing_gets_that_time_only_if_it_may_block_while_it_works(kind, working):
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        engine, meters = Mock(address=f"127.0.0.1:{frozen.getsockname()[1]}"), Meters()
        unstreamed = Mock(facts=Facts(api="chat"), rules=ResponsePolicy(), prompt_tokens=9)
        meters.start("a/b", engine.address).open.add(unstreamed)
        liveness = Liveness(timeout_seconds=0.1, meters=meters)
        assert await liveness.check(policy_for(engine, kind), engine.address, trusted=True) is working


async def test_nemo_is_not_frozen_while_its_ray_proxy_answers():
    with Engine() as engine:
        engine.pages["/-/healthz"] = Reply([b"success"])
        for page in ("/llm/v1/models", "/llm/-/healthz"):
            engine.pages[page] = lambda _: time.sleep(3) or Reply([])
        client = EngineClient(engine.address, Access(path_prefix="/llm"), timeout_seconds=2)
        assert not await is_frozen(client, profile_for("NeMo"))


async def test_ollama_is_asked_for_no_generation_because_it_would_wait_behind_the_stream():
    with Engine() as engine:
        assert await verdicts(engine, "Ollama") == [None]
        engine.pages["/api/ps"] = json_reply({"models": [{"name": "demo"}]})
        assert (await verdicts(engine, "Ollama"), engine.probes) == ([True], [])


async def test_many_silent_streams_share_one_request():
    with Engine() as engine:
        liveness = Liveness()
        checks = (liveness.check(policy_for(engine), engine.address, trusted=True) for _ in range(50))
        assert (set(await asyncio.gather(*checks)), len(engine.probes)) == ({True}, 1)


async def test_an_address_that_another_gateway_names_is_asked_only_if_it_is_a_replicas():
    with Engine(completion("")) as replica, Engine() as stranger:
        assert await Liveness().check(policy_for(replica), stranger.address, trusted=False) is None
        assert (len(replica.probes), stranger.probes) == (1, [])
