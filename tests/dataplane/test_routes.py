"""Every route that an engine offers its callers works through the guard, and none of its admin routes does."""

import openai
import pytest

from inferenceguard_filters.contract.policy.model import BudgetPolicy, ModelPolicy
from inferenceguard_filters.contract.policy.quotas import QuotaPolicy
from rigs.any_route import THEIRS, AnyRouteEngine, connect
from rigs.client import CHAT, ask, question
from rigs.engine import Reply, empty, json_reply
from rigs.shared_port import shared_gateway, tenant


def table(text):
    """Each line is a method and its paths."""
    return [(line.split()[0], path) for line in text.strip().splitlines() for path in line.split()[1:]]


UNCOUNTED = table("""
    POST /completion /completions /infill /embedding /embeddings /v1/chat/completions/batch /inference/v1/generate
    POST /cohere/v2/chat /vertex /vertex_generate /v2/embed /pooling /encode /v1/models/m:predict /v2/models/m/infer
""")
NAME_A_MODEL = UNCOUNTED + table("""
    POST /v1/messages/count_tokens /rerank /v1/rerank /v2/rerank /reranking /score /v1/score /classify /v1/classify
    POST /v1/audio/transcriptions /v1/audio/translations /v1/audio/speech /v1/images/generations /v1/images/edits
    POST /v1/videos /tokenize /detokenize /v1/tokenize /chat_tokenize /apply-template /v1/chat/completions/render
    POST /api/show /openai/v1/rerank /openai/v1/chat/completions / /chat/completions /v1/responses/input_tokens
    PUT /v1/rerank /generate
""")
HEALTH = table("GET / /health /health_generate /ping /v1/health /v1/triton_health /v2/health/ready \n HEAD /")
OF_ONE_GUARD = table("""
    GET /api/status
    GET /api/ps /api/version /version /info /props /model_info /v2/models/m/ready /v1/responses/resp_1 /openapi.json
    GET /v1/videos/v1/content
    POST /v1/responses/resp_1/cancel
    DELETE /v1/responses/resp_1
""")
LISTS = table("GET /v1/models /openai/v1/models /api/tags /v1/models/org/name /v1/models/org%2Fname")
ADMIN = table("""
    POST /sleep /wake_up /pause /collective_rpc /reset_prefix_cache /v1/load_lora_adapter /v1/fault_tolerance/apply
    POST /inference/v1/abort_requests /abort_request /update_weights_from_disk /set_internal_state /release_memory
    POST /api/pull /api/create /api/copy /api/push /api/blobs/sha256:0 /api/me /api/experimental/web_fetch
    POST /props /slots/0 /lora-adapters /tools /models /models/load /models/m/adapters /workflows /server/logging
    POST /v2/repository/models/m/unload /load_model /reset /v1/set_lora /openai/sleep
    GET /flush_cache /start_profile /server_info /get_server_info /metrics /slots /cors-proxy /models /models/m
    GET /v1/data_transceiver_state
    DELETE /api/delete /models/m /v1/models/m /v2/models/m
""")
DISGUISED = table(r"""
    POST /v1/rerank/../../sleep /v1/rerank/%2e%2e/%2E%2E/sleep /v1/rerank/..%2F..%2Fsleep //sleep /sleep/ /%73leep
    POST /sleep?/v1/rerank /sleep;/v1/rerank /sleep/v1/rerank /v1/rerank/sleep /v1/rerank%2F..%2F..%2Fsleep
    POST /v1/responses/..%2F..%2Fsleep%3F/cancel /models/m%2Fadapters%2Fa/invoke /custom/../sleep /custom/..%2Fsleep
    POST /custom/%2e%2e%2fsleep /custom/..%5Csleep /custom/..\sleep /customer /exact/more
    GET /v1/models/../../metrics /v1/models/..%2F..%2Fmetrics /v1/models/a%2f%2e%2e%2f.%2E%2f..%2fmetrics
    GET /v1/models/..%5C..%5Cmetrics /v1/models%2F..%2F..%2Fmetrics /metrics%2Fv1%2Fmodels /v1/responses/..%2F..%2Fslots
""")
PREFLIGHT = {
    "origin": "https://app.example",
    "access-control-request-method": "POST",
    "access-control-request-headers": "authorization,content-type",
}
QUOTA = QuotaPolicy(name="team", header="x-team", tokens=100, per_seconds=60)


@pytest.fixture(scope="module")
def _cluster():
    with AnyRouteEngine() as first, AnyRouteEngine() as second, AnyRouteEngine() as third:
        djl, names = ModelPolicy(engine="DJL"), {"*": ("demo", "org/name")}
        tenants = {
            "demo": tenant("a/demo", [first], names, ("/custom/*", "/exact", "/dir/"), model=djl),
            "other": tenant("a/other", [second], {"*": ("other",)}),
            "nameless": tenant("a/nameless", [], {"*": ()}),  # It changes nobody else's errors.
            "pool": tenant("a/pool", [first, second, third], {"pool.example": ("pool",), "*.wild.example": ("pool",)}),
            "quota": tenant("a/quota", [first], {"*": ("quota",)}, ("/infill",), quotas=[QUOTA]),
            "ceiling": tenant("a/ceiling", [first], {"*": ("ceiling",)}, budget=BudgetPolicy(max_output_tokens=64)),
            "observed": tenant("a/observed", [first], {"*": ("observed",)}, quotas=[QUOTA], enforce=False),
        }
        with shared_gateway(*tenants.values()) as url:
            urls = {name: f"http://127.0.0.1:{one.port}" for name, one in tenants.items()}
            yield urls | {"shared": url}, [first, second, third]


@pytest.fixture
def urls(_cluster):
    return _cluster[0]


@pytest.fixture(autouse=True)
def engines(_cluster):
    for engine in _cluster[1]:
        engine.play(THEIRS)
    return _cluster[1]


def call(url, method, path, model="demo", **headers):
    return ask(url, {"model": model} if method in ("POST", "PUT") else None, path, headers, method)


def reached(engine):
    return [(request.method, request.path) for request in engine.received]


def test_open_routes_reach_the_engine_as_they_were_sent(urls, engines):
    routes = NAME_A_MODEL + HEALTH + OF_ONE_GUARD + LISTS + table("POST /custom/a/b?c=%2F /exact /dir/")
    assert [route for route in routes if call(urls["demo"], *route).status != 200] == []
    assert reached(engines[0]) == routes


def test_their_preflights_reach_the_engine(urls, engines):
    routes = [("OPTIONS", path) for _, path in NAME_A_MODEL + HEALTH + OF_ONE_GUARD + LISTS]
    assert {ask(urls["demo"], None, path, PREFLIGHT, method).body for method, path in routes} == {THEIRS.body}
    assert reached(engines[0]) == routes


@pytest.mark.parametrize("port", ["demo", "shared"])
def test_admin_routes_are_closed_in_any_spelling(urls, engines, port):
    seen = {route: call(urls[port], *route) for route in [*ADMIN, *DISGUISED, ("POST", "/dir/more")]}
    assert [route for route, one in seen.items() if one.status != 404 or not one.code] == []
    assert not any(engine.received for engine in engines)


def test_on_the_shared_port_the_model_chooses_the_guard(urls, engines):
    assert {call(urls["shared"], *route, model="other").body for route in NAME_A_MODEL} == {THEIRS.body}
    assert {call(urls["shared"], *route, model="nobody").code for route in NAME_A_MODEL} == {"model_not_found"}
    assert [reached(engine) for engine in engines] == [[], NAME_A_MODEL, []]


def test_on_the_shared_port_an_upload_names_its_model_in_a_form(urls, engines):
    audio = bytes(range(256)) * 20_000
    with openai.OpenAI(base_url=urls["shared"] + "/v1", api_key="none", max_retries=0) as client:
        client.audio.transcriptions.create(model="other", file=("model", audio))
        with pytest.raises(openai.NotFoundError, match="model_not_found"):
            client.audio.transcriptions.create(model="nobody", file=("a.wav", b"RIFF"))
    assert [[audio in request.body for request in engine.received] for engine in engines] == [[], [True], []]


def test_on_the_shared_port_the_gateway_answers_for_all_guards(urls, engines):
    assert [route for route in HEALTH + LISTS if call(urls["shared"], *route).status != 200] == []
    assert {"name": "other", "model": "other"} in call(urls["shared"], "GET", "/api/tags").json["models"]
    with openai.OpenAI(base_url=urls["shared"] + "/v1", api_key="none", max_retries=0) as client:
        assert client.models.retrieve("org/name").id == "org/name"
    for route in OF_ONE_GUARD:
        assert "own Service" in call(urls["shared"], *route).json["error"]["message"]
    for path in (CHAT, "/v1/models"):
        seen = ask(urls["shared"], None, path, PREFLIGHT, "OPTIONS")
        allowed = [seen.headers[f"access-control-allow-{what}"] for what in ("origin", "methods", "headers")]
        assert (seen.status, allowed) == (200, ["*", "POST", "authorization,content-type"])
    assert call(urls["shared"], "GET", "/v1/models").headers["access-control-allow-origin"] == "*"
    assert not any(engine.received for engine in engines)


@pytest.mark.parametrize("host", ["pool.example", "Pool.Example:8080", "a.b.wild.example:80"])
def test_a_hostname_matches_with_any_port_and_reaches_the_engine_whole(urls, engines, host):
    assert call(urls["shared"], "GET", "/api/version", host=host).body == THEIRS.body
    assert [request.headers["host"] for engine in engines for request in engine.received] == [host]


@pytest.mark.parametrize("host", ["pool.example.org", "poolxexample", "wild.example:80"])
def test_a_like_hostname_does_not_match(urls, host):
    assert call(urls["shared"], "GET", "/api/version", host=host).code == "model_not_found"


@pytest.mark.parametrize("guard", ["quota", "ceiling"])
def test_a_limit_on_tokens_closes_the_routes_that_would_get_round_it(urls, guard):
    for url in (urls[guard], urls["shared"]):
        passed = [path for method, path in UNCOUNTED if call(url, method, path, guard).status != 404]
        assert passed == (["/infill"] if guard == "quota" else [])
        assert "limits tokens" in call(url, "POST", "/completion", guard).json["error"]["message"]
        assert call(url, "POST", "/v1/rerank", guard).status == 200


def test_a_limit_that_is_only_observed_closes_nothing(urls):
    assert {call(urls["observed"], *route).status for route in UNCOUNTED} == {200}


@pytest.mark.parametrize("route", table("GET /v1/responses/resp_1 \n POST /v1/responses/resp_1/cancel"))
def test_a_stored_response_is_found_on_the_replica_that_has_it(urls, engines, route):
    missing = json_reply({"error": "not found"}, 404)
    for engine in engines[1:]:
        engine.play(missing)
    assert {call(urls["pool"], *route).body for _ in range(6)} == {THEIRS.body}
    engines[0].play(missing)
    assert call(urls["pool"], *route).body == missing.body


def handshake(path):
    return f"GET {path} HTTP/1.1\r\nhost: a\r\nconnection: Upgrade\r\nupgrade: websocket\r\n\r\n".encode()


@pytest.mark.parametrize("path", ["/v1/realtime", "/v1/responses"])
def test_a_websocket_carries_bytes_both_ways(urls, engines, path):
    engines[0].play(Reply([], status=101, headers={"connection": "Upgrade", "upgrade": "websocket"}))
    with connect(urls["demo"]) as connection, connection.makefile("rb") as file:
        connection.sendall(handshake(path))
        assert b" 101 " in file.readline()
        engines[0].play(THEIRS)
        connection.sendall(b"POST /frame HTTP/1.1\r\nconnection: close\r\n\r\n")  # The stand-in speaks only HTTP.
        assert any(b"200 OK" in line for line in file)


@pytest.mark.spec({"budget": {"maxOutputTokens": 100}})
@pytest.mark.parametrize(("path", "advice"), [("/sleep", b"No WebSocket"), ("/v1/responses", b"limits tokens")])
def test_a_websocket_that_is_refused_is_told_why(single, path, advice):
    seen = single.ask(path=path, method="GET", headers={"connection": "Upgrade", "upgrade": "websocket"})
    assert (seen.status, seen.code, advice in seen.body) == (404, "path_not_found", True)


@pytest.mark.parametrize("start", [handshake("/v1/realtime"), handshake(CHAT).replace(b"GET", b"POST")])
def test_a_websocket_that_is_not_accepted_opens_no_tunnel(urls, engines, start):
    with connect(urls["demo"]) as connection, connection.makefile("rb") as file:
        connection.sendall(start + b"POST /sleep HTTP/1.1\r\nhost: a\r\n\r\n")
        file.read()
    assert set(reached(engines[0])) <= {("GET", "/v1/realtime")}


@pytest.mark.parametrize(
    ("path", "request_"),
    [("/", {"inputs": "Hi"}), ("/openai/v1/chat/completions", question()), ("/chat/completions", question())],
)
def test_another_path_of_a_known_api_is_judged(single, path, request_):
    single.engines[0].play(json_reply({"error": "The worker died."}))
    assert single.ask(request_, path).code == "engine_error"


@pytest.mark.spec({"backend": {"extraPaths": ["/v1/*"]}})
def test_a_prefix_opens_paths_but_exempts_none_from_judging(single):
    single.engines[0].play(empty)
    assert single.ask(question(), "/v1/custom/route").status == 200
    assert [single.ask(question(), path).code for path in (CHAT, "/v1/%63hat/completions/")] == ["empty_response"] * 2
    assert single.ask(question(), "/v1/chat%2Fcompletions").code == "path_not_found"
