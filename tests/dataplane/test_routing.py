"""Which replica a request goes to. This gateway has no processor, because routing must not need one."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

from rigs.any_route import THEIRS, AnyRouteEngine
from rigs.client import CHAT, ask, question
from rigs.engine import Engine, Reply, json_reply
from rigs.gateway import gateway
from rigs.processes import wait_until
from rigs.shared_port import shared_gateway, tenant

SYSTEM = 'You are a careful assistant. Say "yes" \\ or no. ' * 200
CONVERSATIONS = range(24)
MISSING = json_reply({"error": "not found"}, 404)


@pytest.fixture(scope="module")
def _cluster():
    with ExitStack() as stack:
        engines = [stack.enter_context(AnyRouteEngine()) for _ in range(4)]
        pool = tenant("a/pool", engines, {"*": ("demo", "org/adapter")})
        holders = {"org/adapter": (engines[2].address,)}
        tenants = [
            replace(pool, plan=pool.plan.with_policy(holders=holders)),
            tenant("a/plain", engines, {"*": ("plain",)}),
        ]
        shared = stack.enter_context(shared_gateway(*tenants))
        urls = [f"http://127.0.0.1:{one.port}" for one in tenants]
        yield {"shared": shared, "with-adapter": urls[0], "own": urls[1]}, engines


@pytest.fixture
def urls(_cluster):
    return _cluster[0]


@pytest.fixture(autouse=True)
def engines(_cluster):
    for index, engine in enumerate(_cluster[1]):
        engine.play(replace(THEIRS, headers={"x-replica": str(index)}))
    return _cluster[1]


def replica_of(url, request, path=CHAT, **headers):
    return int(ask(url, request, path, headers).headers["x-replica"])


def turns(number, count):
    said = [(role, f"{role} {number}.{turn}") for turn in range(count) for role in ("user", "assistant")]
    return [{"role": role, "content": text} for role, text in said[:-1]]


def chat(number, count):
    return {"model": "demo", "messages": [{"role": "system", "content": SYSTEM}, *turns(number, count)]}


def after_a_greeting(number, count):
    return {"model": "demo", "messages": [{"role": "assistant", "content": "Hello!"}, *turns(number, count)]}


def anthropic(number, count):
    """The cache mark moves to the last turn, whose content becomes a list to hold it."""
    *earlier, last = turns(number, count)
    marked = [{"cache_control": {"type": "ephemeral", "ttl": "1h"}, "text": last["content"], "type": "text"}]
    return {"messages": [*earlier, {"content": marked, "role": "user"}], "system": SYSTEM, "model": "demo"}


def responses(number, count):
    first, *later = turns(number, count)
    call = {"type": "function_call", "name": "look", "arguments": str(count)}
    return {"model": "demo", "instructions": SYSTEM, "input": [first, call, *later] if later else first["content"]}


def images(number, count):
    picture = [{"type": "text", "text": "Describe it."}, {"type": "image_url", "image_url": {"url": f"data:{number}"}}]
    return {"model": "demo", "messages": [{"role": "user", "content": picture}, *turns(0, count)[1:]]}


def raw(field):
    def request(number, count):
        said = "".join(f"<|im_start|>{turn['role']}\n{turn['content']}" for turn in turns(number, count))
        return {"model": "demo", field: f"{SYSTEM}{said}<|im_start|>assistant\n"}

    return request


def cache_key(number, count):
    return question(f"Turn {count}", prompt_cache_key=f"key {number}")


@pytest.mark.parametrize(
    ("path", "make"),
    [
        pytest.param(CHAT, chat, id="chat"),
        pytest.param(CHAT, after_a_greeting, id="after-a-greeting"),
        pytest.param(CHAT, images, id="images"),
        pytest.param(CHAT, cache_key, id="prompt-cache-key"),
        pytest.param("/api/chat", chat, id="ollama"),
        pytest.param("/v1/messages", anthropic, id="anthropic"),
        pytest.param("/v1/responses", responses, id="responses"),
        pytest.param("/v1/completions", raw("prompt"), id="completions"),
        pytest.param("/generate", raw("text"), id="sglang"),
        pytest.param("/generate", raw("inputs"), id="tgi"),
    ],
)
def test_each_conversation_stays_and_together_they_spread(urls, path, make):
    places = [
        {
            replica_of(urls[port], json.dumps(make(number, count), indent=count % 2 or None).encode(), path)
            for count, port in ((1, "own"), (2, "shared"), (3, "with-adapter"))
        }
        for number in CONVERSATIONS
    ]
    assert {len(replicas) for replicas in places} == {1}
    assert len(set.union(*places)) >= 3


def test_a_session_header_wins_over_the_body(urls, engines):
    def place(session, number):
        return replica_of(urls["own"], cache_key(number, 1), **{"x-session-id": session})

    assert len({place("one", number) for number in CONVERSATIONS}) == 1
    assert len({place(f"session {number}", 0) for number in CONVERSATIONS}) >= 3
    names = {name for engine in engines for request in engine.received for name in request.headers}
    assert not [name for name in names if name.startswith("x-inferenceguard")]


@pytest.mark.parametrize(
    "body",
    [b"", b"not json", b'["a"]', b'{"messages": [{"role": "user", "content": "cut', b'{"messages": 7}', b"{" * 99],
)
def test_a_bad_body_is_spread_and_arrives_as_it_was(urls, engines, body):
    assert len({replica_of(urls["own"], body) for _ in CONVERSATIONS}) >= 3
    assert {request.body for engine in engines for request in engine.received} == {body}


def while_open(engines, url, requests, meanwhile):
    """Each request stays open until all have arrived. Returns how many each replica got.

    They are sent in turn, since Envoy does not count a request towards a replica's load while it is still connecting.
    """
    release = threading.Event()
    for engine in engines:
        engine.play(Reply([lambda: release.wait(60), b"{}"]))
    with ThreadPoolExecutor(len(requests)) as pool:
        try:
            for sent, request in enumerate(requests, 1):
                pool.submit(ask, url, request)
                wait_until(lambda sent=sent: sum(len(one.received) for one in engines) == sent, "the request")
            counts = [len(engine.received) for engine in engines]
            meanwhile(counts)
        finally:
            release.set()
    return counts


def test_a_hot_conversation_spills_over_and_its_replica_is_still_searched(urls, engines):
    def search(counts):
        for count, engine in zip(counts, engines, strict=True):
            engine.play(THEIRS if count == max(counts) else MISSING)
        request = {"input": "More", "previous_response_id": "resp_1"}
        assert {ask(urls["own"], request, "/v1/responses").status for _ in range(8)} == {200}

    assert 10 < max(while_open(engines, urls["own"], [question()] * 40, search)) <= 25  # About 150% of an even share.


@pytest.mark.parametrize("port", ["own", "shared"])
def test_a_response_is_continued_on_the_replica_that_stored_it(urls, engines, port):
    request = {"model": "plain", "input": "More", "previous_response_id": "resp_1"}
    for owner in engines:
        for engine in engines:
            engine.play(THEIRS if engine is owner else MISSING)
        assert {ask(urls[port], request, "/v1/responses").body for _ in range(5)} == {THEIRS.body}
    owner.play(MISSING)
    assert ask(urls[port], request, "/v1/responses").body == MISSING.body


def test_a_404_is_not_searched_for_unless_the_request_names_a_response(urls, engines):
    for engine in engines:
        engine.play(MISSING)
    decoy = {"previous_response_id": None, "input": '"previous_response_id": "a"', "x": {"previous_response_id": "a"}}
    assert ask(urls["own"], decoy, "/v1/responses").status == 404
    assert sum(len(engine.received) for engine in engines) == 1


@pytest.mark.parametrize("path", [CHAT, "/v1/rerank"])
@pytest.mark.parametrize("port", ["with-adapter", "shared"])
def test_an_adapter_goes_to_the_replica_that_has_it(urls, port, path):
    def request(number):
        return {"metadata": {"model": "demo"}, "messages": turns(number, 1), "model": "org/adapter"}

    assert {replica_of(urls[port], request(number), path) for number in CONVERSATIONS} == {2}


def test_run_finds_the_adapter_by_itself_and_counts_a_search_as_one_request():
    base, adapter = {"id": "demo"}, {"id": "lora", "parent": "demo"}
    with (
        Engine(models=[base]) as first,
        Engine(models=[base, adapter]) as second,
        gateway(first, second, spec={"routing": "Affinity"}) as running,
    ):
        assert {running.ask(question(f"Why {number}?", model="lora")).status for number in CONVERSATIONS} == {200}
        assert not first.received

        answer = {
            "status": "completed",
            "output": [{"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}],
        }
        first.play(MISSING), second.play(json_reply(answer))
        request = {"model": "demo", "input": "More", "previous_response_id": "resp_1"}
        assert Counter(running.ask(request, "/v1/responses").status for _ in range(6)) == {200: 6}
        assert running.metric("inferenceguard_requests_total", api="responses") == 6
        assert running.metric("inferenceguard_rescues_total") == 0

        running.configure({"routing": "RoundRobin"})
        first.play(THEIRS), second.play(THEIRS)
        for _ in range(4):
            running.ask(question(), "/v1/rerank")
        assert (len(first.received), len(second.received)) == (2, 2)
