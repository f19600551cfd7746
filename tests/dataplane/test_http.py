"""Whatever HTTP an engine takes, the gateway takes too, and a browser can read our errors."""

import json
from dataclasses import replace

import openai
import pytest

from inferenceguard_operator.xds.clusters import MAX_HEADERS, MAX_HEADERS_KIB
from rigs.any_route import AnyRouteEngine, send
from rigs.client import CHAT, question
from rigs.engine import GOOD_TOKENS, Reply, chat_reply, chat_stream, empty, healthy, json_reply
from rigs.gateway import gateway

GOOD = chat_reply("".join(GOOD_TOKENS))
ALLOW_ORIGIN = "access-control-allow-origin"


@pytest.fixture(scope="module")
def _running():
    with AnyRouteEngine() as engine, gateway(engine) as running:
        running.engine = engine
        yield running
        assert running.failed_open() == 0


@pytest.fixture
def running(_running):
    _running.engine.play(healthy)
    return _running


def post(running, *headers, version="1.1", **fields):
    body = json.dumps(question(**fields)).encode()
    return send(running.url, [f"POST {CHAT} HTTP/{version}", f"content-length: {len(body)}", *headers], body)


@pytest.mark.parametrize("host", [["host: engine"], []], ids=["with-host", "without"])
@pytest.mark.parametrize("stream", [False, True])
def test_http_1_0_is_served_and_judged(running, host, stream):
    seen = post(running, *host, version="1.0", stream=stream)
    assert (seen.status, seen.body) == (200, (chat_stream(GOOD_TOKENS) if stream else GOOD).body)
    running.engine.play(empty)
    assert post(running, *host, version="1.0", stream=stream).code == "empty_response"


@pytest.mark.parametrize(
    "offer",
    [
        pytest.param(["connection: Upgrade", "upgrade: TLS/1.2"], id="tls"),
        pytest.param(["connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AAMAAABk"], id="h2c"),
        pytest.param(["connection: keep-alive, Upgrade", "upgrade: TLS/1.3, HTTP/2.0"], id="several"),
    ],
)
def test_an_offer_to_upgrade_is_ignored(running, offer):
    running.engine.play(GOOD)
    assert post(running, "host: engine", *offer).body == GOOD.body
    assert send(running.url, ["GET /v1/models HTTP/1.1", "host: engine", *offer]).status == 200
    running.engine.play(empty)
    assert post(running, "host: engine", *offer).code == "empty_response"


def test_headers_pass_up_to_the_limit_on_their_count_and_then_get_a_431(running):
    def with_headers(count):
        return post(running, "host: engine", *(f"x-{number}: 1" for number in range(count - 2)))

    assert {with_headers(count).body for count in (*range(92, 104), MAX_HEADERS)} == {GOOD.body}
    assert f"x-{MAX_HEADERS - 3}" in running.engine.received[-1].headers
    seen = with_headers(MAX_HEADERS + 1)
    assert (seen.status, seen.code) == (431, "request_too_large")
    assert f"{MAX_HEADERS} headers" in seen.json["error"]["message"]


def test_headers_pass_up_to_the_limit_on_their_size_and_then_get_a_431(running):
    sizes = (61_200, *range((MAX_HEADERS_KIB << 10) - 400, (MAX_HEADERS_KIB << 10) + 1, 50))
    statuses = [post(running, "host: engine", "x-token: " + "a" * size).status for size in sizes]
    assert statuses == sorted(statuses)
    assert (statuses[1], set(statuses)) == (200, {200, 431})


def test_an_answer_may_have_many_and_long_headers(running):
    headers = {f"x-{number}": "a" * 500 for number in range(300)}
    running.engine.play(replace(GOOD, headers=headers))
    seen = post(running, "host: engine")
    assert seen.body == GOOD.body
    assert headers.items() <= seen.headers.items()


def test_a_model_whose_name_has_a_slash_can_be_retrieved(running):
    running.engine.play(json_reply({"id": "org/name"}))
    with openai.OpenAI(base_url=running.url + "/v1", api_key="none", max_retries=0) as client:
        assert client.models.retrieve("org/name").id == "org/name"


def test_an_sdk_follows_nemos_redirect_back_to_the_guard(running):
    def nemo(request):
        """As FastAPI does it, for a route that ends with a slash."""
        there = {"location": f"http://{request.headers['host']}{request.path}/"}
        return healthy(request) if request.path.endswith("/") else Reply([], status=307, headers=there)

    running.engine.play(nemo)
    # The redirect is checked before anything follows it, since a wrong one leads to a port that is not ours.
    assert running.ask(question()).headers["location"] == f"{running.url}{CHAT}/"
    with openai.OpenAI(base_url=running.url + "/v1", api_key="none", max_retries=0) as client:
        assert client.chat.completions.create(**question()).choices[0].message.content == "".join(GOOD_TOKENS)


def crash(_):
    raise ConnectionResetError


@pytest.mark.parametrize(
    ("code", "script", "request_", "path"),
    [
        ("context_length_exceeded", healthy, question(max_tokens=9999), CHAT),
        ("empty_response", empty, question(), CHAT),
        ("empty_response", empty, question(stream=True), CHAT),
        ("incomplete_response", crash, question(), CHAT),
        ("request_too_large", healthy, question(user="x" * (33 << 20)), CHAT),
        ("path_not_found", healthy, question(), "/sleep"),
    ],
)
def test_a_browser_may_read_our_errors(running, code, script, request_, path):
    running.engine.play(script)
    seen = running.ask(request_, path, {"origin": "https://app.example"})
    assert (seen.json["error"]["code"], seen.headers["content-type"]) == (code, "application/json")
    assert (seen.headers[ALLOW_ORIGIN], seen.headers["access-control-expose-headers"]) == ("*", "*")


@pytest.mark.parametrize("reply", [GOOD, json_reply({"error": "no"}, 400), json_reply({}, 431), json_reply({}, 503)])
@pytest.mark.parametrize("theirs", [{}, {ALLOW_ORIGIN: "https://only.example"}], ids=["none", "its-own"])
def test_the_engine_alone_says_who_may_read_its_answers(running, reply, theirs):
    running.engine.play(replace(reply, headers=theirs))
    seen = running.ask(question(), headers={"origin": "https://app.example"})
    cors = {name: value for name, value in seen.headers.items() if name.startswith("access-control-")}
    assert (seen.status, seen.body, cors) == (reply.status, reply.body, theirs)
