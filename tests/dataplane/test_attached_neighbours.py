"""An attached guard among a gateway's own filters and other teams' routes, on real Envoy."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from inferenceguard_operator.xds.protos import extension
from rigs.attached import attached_processor
from rigs.client import CHAT, ask, question
from rigs.engine import Engine, empty, healthy, json_reply
from rigs.foreign_envoy import add_grpc_cluster, body_router, foreign_gateway, serving
from rigs.gateway_api import on_host, route, rule
from rigs.picker import picker

MODEL = "x-gateway-model-name"
JUDGED, UNJUDGED = 502, 200


@pytest.fixture(scope="module")
def processor():
    with attached_processor() as running:
        yield running


@pytest.fixture
def engine():
    with Engine(empty) as running:
        yield running


@pytest.fixture
def gateway(processor, engine):
    @contextmanager
    def start(flavour, spec=None, picker_address=None, **layout):
        foreign = foreign_gateway(flavour, processor.address, [engine.address], fail_closed=True, **layout)
        if picker_address:
            add_grpc_cluster(foreign, "picker", picker_address)
        processor.configure(spec, [engine.address], foreign.route_patterns)
        with serving(foreign) as url:
            yield url

    return start


@pytest.mark.parametrize("flavour", ["istio", "by-hand"])
@pytest.mark.parametrize(
    ("routes", "ours", "theirs"),
    [
        pytest.param([route("team/llama", [rule(headers={MODEL: "a"})]), route("other/x")], "a", "b", id="ours-second"),
        pytest.param([route("other/x", [rule(headers={MODEL: "b"})]), route("team/llama")], "a", "b", id="ours-first"),
    ],
)
def test_the_route_that_the_body_chooses_decides(gateway, flavour, routes, ours, theirs):
    with gateway(flavour, routes=routes, before=[body_router(MODEL)]) as url:
        assert [ask(url, question(model=model)).status for model in (ours, theirs)] == [JUDGED, UNJUDGED]


def test_on_envoy_gateway_a_model_rule_is_guarded_if_its_requests_match_a_target_first(gateway):
    """That is the one layout with a model rule that is not refused there."""
    routes = [route("team/llama", [rule(headers={MODEL: "a"})]), route("team/llama")]
    with gateway("envoy-gateway", routes=routes, before=[body_router(MODEL)]) as url:
        assert ask(url, question(model="a")).status == JUDGED


def chat(key, path="/", **more):
    return route(key, [rule("chat", path, **more)])


NAMESAKES = {
    "by-path": (
        [chat("team/llama-2", "/team/llama-2"), chat("team/llama", "/team/llama")],
        [("/team/llama", {}, JUDGED), ("/team/llama-2", {}, UNJUDGED)],
    ),
    "by-header": (
        [chat("other/x", headers={MODEL: "b"}), chat("team/llama", headers={MODEL: "a"})],
        [("", {MODEL: "a"}, JUDGED), ("", {MODEL: "b"}, UNJUDGED)],
    ),
    "theirs-within-ours": (
        [chat("other/x", "/x"), chat("team/llama")],
        [("", {}, JUDGED), ("/x", {}, UNJUDGED)],
    ),
    "ours-within-theirs": (
        [chat("team/llama", "/x"), chat("other/x")],
        [("/x", {}, JUDGED), ("", {}, UNJUDGED)],
    ),
    "by-host": (
        [on_host("b.test", chat("other/x")), on_host("*.test", chat("team/llama"))],
        [("", {"host": "A.test:80"}, JUDGED), ("", {"host": "a.test"}, JUDGED), ("", {"host": "B.test:80"}, UNJUDGED)],
    ),
}


@pytest.mark.parametrize(("routes", "requests"), NAMESAKES.values(), ids=NAMESAKES)
def test_on_istio_a_rule_is_told_from_its_namesake(gateway, routes, requests):
    with gateway("istio", routes=routes) as url:
        seen = [ask(url, question(), f"{prefix}{CHAT}?a=b", headers=headers).status for prefix, headers, _ in requests]
    assert seen == [status for *_, status in requests]


@pytest.mark.parametrize(("flavour", "spec"), [("istio", None), ("envoy-gateway", {"mode": "Observe"})])
def test_beside_a_picker_every_error_keeps_its_body(gateway, engine, flavour, spec):
    engine.play(reply := json_reply({"error": {"message": "The prompt is too long."}}, 400))
    with (
        picker() as (http_filter, address),
        gateway(flavour, spec, address, after=[http_filter]) as url,
        ThreadPoolExecutor(8) as pool,
    ):
        seen = Counter(pool.map(lambda _: ask(url, question()).body, range(300)))
    assert seen == {reply.body: 300}


def test_a_request_that_the_gateway_denies_after_the_guard_spends_no_quota(gateway, engine):
    """Envoy Gateway runs its authorization rules and rate limits after the guard."""
    banned = {"permissions": [{"any": True}], "principals": [{"header": {"name": "x-banned", "present_match": True}}]}
    rbac = extension("rbac", "filters.http.rbac.v3.RBAC", rules={"action": "DENY", "policies": {"banned": banned}})
    engine.play(healthy)
    quota, team = {"name": "teams", "key": {"header": "x-team"}, "tokens": 3000, "per": "1h"}, {"x-team": "a"}
    with gateway("envoy-gateway", {"quotas": [quota]}, after=[rbac]) as url:
        denied = [ask(url, question(max_tokens=500), headers=team | {"x-banned": "1"}).status for _ in range(20)]
        assert (denied, ask(url, question(max_tokens=500), headers=team).status) == ([403] * 20, 200)
