"""The real processor behind real Envoy, configured as each gateway would translate our objects."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from rigs import cases
from rigs.attached import attached_processor
from rigs.client import CHAT, ask, question
from rigs.engine import GOOD_TOKENS, Engine, chat_reply, chat_stream, empty, healthy, json_reply
from rigs.foreign_envoy import FLAVOURS, UNGUARDED_PREFIX, foreign_gateway, serving
from rigs.processes import free_port, wait_until

PROSE = [f" word{number}" for number in range(300)]


@pytest.fixture(scope="module")
def _processor():
    with attached_processor() as processor, Engine() as engine:
        yield processor, engine


@pytest.fixture(scope="module", params=FLAVOURS)
def _foreign(request, _processor):
    processor, engine = _processor
    foreign = foreign_gateway(request.param, processor.address, [engine.address], fail_closed=True)
    with serving(foreign) as url:
        yield SimpleNamespace(url=url, routes=foreign.route_patterns, engine=engine, processor=processor)


@pytest.fixture
def theirs(_foreign, request):
    marker = request.node.get_closest_marker("spec")
    _foreign.processor.configure(marker.args[0] if marker else None, [_foreign.engine.address], _foreign.routes)
    _foreign.engine.play(healthy)
    return _foreign


@pytest.mark.parametrize("case", cases.marked(lambda case: "peer" not in case))
def test_case(case, theirs):
    cases.play(case, theirs.url, theirs.engine, retries=False)


def test_an_empty_stream_is_a_real_502(theirs):
    theirs.engine.play(empty)
    seen = ask(theirs.url, question(stream=True))
    assert (seen.status, seen.code) == (502, "empty_response")


def test_a_stream_flows_before_it_ends(theirs):
    arrived = threading.Event()
    in_time = []
    theirs.engine.play(reply := chat_stream([*GOOD_TOKENS, lambda: in_time.append(arrived.wait(20)), " Yes."]))
    seen = ask(theirs.url, question(stream=True), on_piece=lambda seen: b"sea" in seen.body and arrived.set())
    assert (seen.body, in_time) == (reply.body, [True])


@pytest.mark.parametrize(
    "_",
    [
        pytest.param(None, id="enforce"),
        pytest.param(None, id="first-output", marks=pytest.mark.spec({"responses": {"watch": "FirstOutput"}})),
        pytest.param(None, id="observe", marks=pytest.mark.spec({"mode": "Observe"})),
    ],
)
def test_no_mode_loses_a_byte(theirs, _):
    replies = {
        "stream": chat_stream(PROSE, gap_seconds=0),
        "large": chat_reply("".join(PROSE) * 1500),
        "refusal": json_reply({"error": {"message": "busy"}}, 429),
    }
    theirs.engine.play(lambda request: replies[request.json["user"]])
    kinds = ["stream"] * 16 + ["large", "refusal"] * 2
    with ThreadPoolExecutor(8) as pool:
        seen = pool.map(lambda kind: ask(theirs.url, question(user=kind, stream=kind == "stream")), kinds)
    assert [(one.status, one.cut, one.body == replies[kind].body) for kind, one in zip(kinds, seen, strict=True)] == [
        (replies[kind].status, False, True) for kind in kinds
    ]


def test_a_loop_is_cancelled(theirs):
    theirs.engine.play(chat_stream(["!"] * 5000, "length"))
    assert ask(theirs.url, question(stream=True)).code == "token_loop"
    wait_until(lambda: theirs.engine.received[0].cancelled, "the generation to be cancelled")


def test_a_client_cannot_choose_the_guard(theirs):
    theirs.engine.play(empty)
    forged = {"x-inferenceguard-guard": "other/lenient"}
    assert ask(theirs.url, question(), headers=forged).code == "empty_response"
    assert not forged.keys() & theirs.engine.received[0].headers.keys()


def test_a_route_that_rewrites_its_paths_is_judged(theirs):
    theirs.processor.configure(None, [theirs.engine.address], theirs.routes, {"/ask": CHAT, "/team/api": "/v1"})
    theirs.engine.play(empty)
    paths = [f"/models/llama{CHAT}", "/ask?a=b", "/team/api/chat/completions"]
    assert [ask(theirs.url, question(), path).code for path in paths] == ["empty_response"] * 3


def test_a_route_that_its_guard_is_leaving_passes(theirs):
    theirs.processor.configure(None, [theirs.engine.address], theirs.routes, passed=theirs.routes)
    theirs.engine.play(empty)
    is_known_by_route = bool(theirs.routes)
    assert ask(theirs.url, question(stream=True)).status == (200 if is_known_by_route else 502)


def test_a_path_in_no_known_api_passes_and_is_counted(theirs):
    def counted():
        page = ask(f"http://{theirs.processor.metrics}", None, "/metrics", method="GET").body.decode()
        return float(next(line for line in page.splitlines() if '"unknown_path"' in line).split()[-1])

    before = counted()
    theirs.engine.play(reply := chat_reply(None))
    assert {ask(theirs.url, question(), path).body for path in ("/asking", "/a/b/tokenize")} == {reply.body}
    assert counted() == before + 1


def test_other_routes_and_paths_are_left_alone(theirs):
    theirs.engine.play(reply := chat_reply(None))
    for path in (UNGUARDED_PREFIX + CHAT, "/v1/audio/speech"):
        assert ask(theirs.url, question(), path).body == reply.body
    assert ask(theirs.url, None, "/v1/models", method="GET").status == 200


@pytest.mark.parametrize("flavour", FLAVOURS)
@pytest.mark.parametrize(("fail_closed", "passes"), [(False, True), (True, False)])
def test_with_no_processor_the_failure_policy_decides(flavour, fail_closed, passes):
    with Engine(reply := chat_stream(GOOD_TOKENS)) as engine:
        foreign = foreign_gateway(flavour, f"127.0.0.1:{free_port()}", [engine.address], fail_closed=fail_closed)
        with serving(foreign) as url:
            assert (ask(url, question(stream=True)).body == reply.body) is passes
        assert bool(engine.received) is passes
