"""A retry never makes things worse: it goes to another replica, and repeats no side effect."""

import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from inferenceguard_filters.contract.policy.health import HealthPolicy
from rigs.any_route import THEIRS, AnyRouteEngine
from rigs.attached import attached_processor
from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS, chat_reply, chat_stream, empty, healthy, json_reply, stream_reply
from rigs.guards import plan, refusing_address, serving
from rigs.processes import wait_until
from rigs.wires import Responses, Said

RESPONSES = "/v1/responses"
ANSWER, NOTHING = (json_reply(Responses().whole(said)) for said in (Said(GOOD_TOKENS), Said([], "length", spent=99)))
MISSING, BUSY = json_reply({"error": "not found"}, 404), json_reply({"error": "busy"}, 503)
MCP = {"model": "demo", "input": "Mail Ann.", "tools": [{"type": "mcp", "server_label": "mail"}]}
FOLLOW_ON = {"model": "demo", "input": "More", "previous_response_id": "resp_1"}


def hang_up(_):
    raise ConnectionResetError


@pytest.fixture(scope="module")
def _stage():
    with (
        AnyRouteEngine() as first,
        AnyRouteEngine() as second,
        AnyRouteEngine() as spare,
        refusing_address() as dead,
        attached_processor(workers=2) as processor,
    ):
        pair = [first, second]
        plans = (
            plan("pair", pair, {"routing": "Affinity"}),
            plan("fresh", pair, {"routing": "Affinity"}),
            plan("resuming", pair, {"routing": "Affinity", "responses": {"resume": True}}),
            plan("observed", pair, {"mode": "Observe"}),
            plan("one-dead", [dead, second], {"routing": "Affinity"}),
            plan("one-lost", [second]).with_policy(health=HealthPolicy(has_lost_replica=True)),
            plan("adapter", pair).with_policy(holders={"lora": (second.address,)}),
            plan("backed", pair, fallback=plan("spare", [spare], model="spare")),
        )
        with serving(processor, *plans) as urls:
            yield SimpleNamespace(urls=urls, pair=pair, spare=spare)


@pytest.fixture
def stage(_stage):
    for engine in (*_stage.pair, _stage.spare):
        engine.play(healthy)
    return _stage


def attempts(stage):
    return sum(len(engine.received) for engine in (*stage.pair, stage.spare))


def zipped(request):
    return {"request": gzip.compress(json.dumps(request).encode()), "headers": {"content-encoding": "gzip"}}


@pytest.mark.parametrize(
    ("guard", "fault"), [("pair", BUSY), ("pair", empty), ("pair", hang_up), ("one-dead", None), ("resuming", empty)]
)
def test_a_retry_reaches_the_sound_replica_though_it_has_all_the_load(stage, guard, fault):
    (bad, sound), release = stage.pair, threading.Event()
    bad.play(fault)
    sound.play(chat_stream([*GOOD_TOKENS, lambda: release.wait(60)]))
    with ThreadPoolExecutor(20) as pool:
        try:
            asked = []
            for number in range(20):
                asked.append(pool.submit(ask, stage.urls[guard], question(f"Why {number}?", stream=True)))
                wait_until(lambda number=number: asked[-1].done() or len(sound.received) > number, "the request")
        finally:
            release.set()
        assert [one.result().status for one in asked] == [200] * 20
    assert len(bad.received) <= 20


def test_a_compressed_request_for_an_adapter_reaches_its_holder(stage):
    stage.pair[1].play(chat_reply("Hello."))
    assert {ask(stage.urls["adapter"], **zipped(question(model="lora"))).status for _ in range(4)} == {200}
    assert [len(engine.received) for engine in stage.pair] == [0, 4]


@pytest.mark.parametrize("guard", ["pair", "resuming", "backed"])
@pytest.mark.parametrize("fault", [NOTHING, hang_up, stream_reply([], then="reset"), json_reply({}, 500)])
def test_a_request_whose_tools_the_engine_runs_is_sent_once(stage, guard, fault):
    for engine in stage.pair:
        engine.play(fault)
    for request in ({"request": MCP | {"stream": True}}, zipped(MCP)):
        seen = ask(stage.urls[guard], path=RESPONSES, **request)
        assert (seen.status >= 500, seen.headers["x-should-retry"]) == (True, "false")
    assert attempts(stage) == 2


@pytest.mark.parametrize("guard", ["fresh", "one-dead"])
def test_such_a_request_goes_on_from_a_replica_that_never_ran_it(stage, guard):
    """Not on "pair", where both replicas have just failed, so that its pool counts as full."""
    stage.pair[0].play(BUSY), stage.pair[1].play(ANSWER)
    assert {ask(stage.urls[guard], MCP | {"input": f"Mail {n}."}, RESPONSES).status for n in range(8)} == {200}


def test_a_response_whose_tools_are_the_callers_is_retried_after_a_hang_up(stage):
    stage.pair[0].play(hang_up), stage.pair[1].play(ANSWER)
    tools = [{"type": "function", "name": "mail"}]
    statuses = {ask(stage.urls["pair"], MCP | {"input": f"{n}", "tools": tools}, RESPONSES).status for n in range(12)}
    assert (statuses, bool(stage.pair[0].received)) == ({200}, True)


@pytest.mark.parametrize(
    ("guard", "path", "sent"),
    [("pair", "/v1/videos", 1), ("observed", "/v1/chat/completions", 1), ("pair", "/tokenize", 2)],
)
def test_a_hang_up_is_retried_only_where_that_is_enforced_and_harmless(stage, guard, path, sent):
    for engine in stage.pair:
        engine.play(hang_up)
    assert (ask(stage.urls[guard], question(), path).code, attempts(stage)) == ("incomplete_response", sent)


@pytest.mark.parametrize(
    ("guard", "path", "asked", "status", "advice"),
    [
        ("pair", "/v1/videos", question(), 500, "false"),
        ("pair", "/v1/meshes?seed=1", question(), 504, "false"),
        ("pair", RESPONSES, MCP, 504, "false"),
        ("pair", RESPONSES, MCP | {"tools": []}, 504, None),
        *(("pair", "/v1/videos", question(), status, None) for status in (200, 429, 503)),
        ("pair", "/tokenize", question(), 500, None),
        ("observed", "/v1/videos", question(), 500, None),
    ],
)
def test_an_sdk_is_told_not_to_repeat_a_job_that_may_have_run(stage, guard, path, asked, status, advice):
    for engine in stage.pair:
        engine.play(json_reply({}, status))
    seen = ask(stage.urls[guard], asked, path)
    assert (seen.status, seen.headers.get("x-should-retry"), attempts(stage)) == (status, advice, 1)


@pytest.mark.parametrize("guard", ["pair", "resuming", "backed"])
def test_an_engine_that_forbids_a_retry_is_obeyed(stage, guard):
    for engine in stage.pair:
        engine.play(replace(BUSY, headers={"x-should-retry": "false"}))
    seen = ask(stage.urls[guard], question(stream=True))
    assert (seen.status, seen.body, seen.headers["x-should-retry"], attempts(stage)) == (503, BUSY.body, "false", 1)


SEARCHES = pytest.mark.parametrize(
    "search",
    [
        pytest.param({"request": FOLLOW_ON, "path": RESPONSES}, id="follow-on"),
        pytest.param({**zipped(FOLLOW_ON), "path": RESPONSES}, id="gzip"),
        pytest.param({"path": f"{RESPONSES}/resp_1", "method": "GET"}, id="retrieve"),
    ],
)


@SEARCHES
@pytest.mark.parametrize("other", [MISSING, BUSY, json_reply({}, 500), hang_up], ids=["404", "503", "500", "hang-up"])
def test_a_stored_response_is_found_whatever_the_other_replica_says(stage, search, other):
    stage.pair[0].play(other), stage.pair[1].play(ANSWER)
    assert {ask(stage.urls["pair"], **search).body for _ in range(4)} == {ANSWER.body}


@SEARCHES
@pytest.mark.parametrize("guard", ["one-dead", "one-lost", "pair", "backed"])
def test_it_is_not_called_missing_while_a_replica_cannot_say(stage, search, guard):
    stage.pair[0].play(BUSY), stage.pair[1].play(MISSING), stage.spare.play(MISSING)
    for _ in range(4):
        seen = ask(stage.urls[guard], **search)
        assert (seen.status, "error" in seen.json) == (503, True)
        assert not {"x-inferenceguard-retry", "x-inferenceguard-unsure", "location"} & seen.headers.keys()


@SEARCHES
@pytest.mark.parametrize("guard", ["pair", "backed"])
def test_it_is_missing_once_every_replica_has_said_so(stage, search, guard):
    for engine in (*stage.pair, stage.spare):
        engine.play(MISSING)
    seen = ask(stage.urls[guard], **search)
    assert (seen.status, seen.body, attempts(stage)) == (404, MISSING.body, 2 + (guard == "backed"))


@SEARCHES
def test_a_turn_that_fell_back_is_found_again(stage, search):
    stage.pair[0].play(MISSING), stage.pair[1].play(MISSING), stage.spare.play(ANSWER)
    headers = search.get("headers", {}) | {"authorization": "Bearer key-of-demo"}
    assert ask(stage.urls["backed"], **search | {"headers": headers}).body == ANSWER.body
    (arrived,) = stage.spare.received
    assert arrived.headers["authorization"] == "Bearer key-of-spare"
    body = gzip.decompress(arrived.body) if "headers" in search else arrived.body
    assert not body or json.loads(body) == FOLLOW_ON | {"model": "spare"}


def test_a_compressed_response_that_names_no_stored_one_is_not_searched_for(stage):
    for engine in stage.pair:
        engine.play(MISSING)
    seen = ask(stage.urls["backed"], path=RESPONSES, **zipped({"model": "demo", "input": "Hi"}))
    assert (seen.status, attempts(stage)) == (404, 1)
    assert not [name for name in seen.headers if name.startswith("x-inferenceguard")]


@pytest.mark.parametrize(
    ("sent", "arrives"),
    [
        ({"authorization": "bearer key-of-demo"}, {"authorization": "bearer key-of-spare"}),
        ({"x-api-key": "key-of-demo"}, {"x-api-key": "key-of-spare"}),
        ({"authorization": "Bearer not-key-of-demo"}, {"authorization": "Bearer not-key-of-demo"}),
        ({"x-inferenceguard-swapped-authorization": "forged"}, {}),
    ],
)
def test_the_fallback_gets_its_own_key_only_from_a_caller_who_knows_this_guards(stage, sent, arrives):
    for engine in stage.pair:
        engine.play(empty)
    assert ask(stage.urls["backed"], question(), headers=sent).status == 200
    headers = stage.spare.received[0].headers
    assert {name: value for name, value in headers.items() if "key" in value or "forged" in value} == arrives


def test_headers_that_steer_an_engine_or_its_sidecar_are_dropped(stage):
    stage.pair[0].play(THEIRS), stage.pair[1].play(THEIRS)
    steering = ["x-prefiller-host-port", "X-Data-Parallel-Rank", "x-dynamo-worker-instance-id", "x-smg-target-worker"]
    ask(stage.urls["pair"], question(), "/tokenize", dict.fromkeys([*steering, "x-ordinary"], "steer"))
    (arrived,) = stage.pair[0].received + stage.pair[1].received
    assert [name for name, value in arrived.headers.items() if value == "steer"] == ["x-ordinary"]
