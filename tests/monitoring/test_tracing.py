"""Following one request: its id in errors and logs, and its trace context at the engine."""

import pytest

from rigs.client import question
from rigs.engine import GOOD_TOKENS, Engine, chat_stream, empty, event, healthy, stream_reply
from rigs.gateway import gateway
from rigs.processes import wait_until

TRACE = {
    "traceparent": "00-7d1c5e2a9b3f48c6a0e4d8b2f6c1a3e5-5a3c7e9b1d2f4a68-01",
    "tracestate": "one=a:b;c, two@tenant=Zm9v",
    "baggage": "team=search,tier=1",
}
SECRET = "marzipan"


@pytest.fixture(scope="module")
def guarded():
    with Engine() as one, Engine() as two, gateway(one, two) as running:
        running.engines = one, two
        yield running


def play(guarded, script):
    for engine in guarded.engines:
        engine.play(script)


def received(guarded):
    return [request for engine in guarded.engines for request in engine.received]


def logged(guarded, request_id, count):
    def lines():
        return [line for line in guarded.log_lines() if line.get("request_id") == request_id]

    wait_until(lambda: len(lines()) >= count, "the log lines")
    return lines()


@pytest.mark.parametrize(("script", "attempts"), [(healthy, 1), (empty, 2)])
@pytest.mark.parametrize("stream", [False, True])
def test_trace_context_and_the_id_reach_the_engine_untouched_on_every_attempt(guarded, script, attempts, stream):
    play(guarded, script)
    sent = TRACE | {"x-request-id": "7d1c5e2a-9b3f-48c6-a0e4-d8b2f6c1a3e5"}
    guarded.ask(question(stream=stream), headers=sent)
    assert [{name: one.headers.get(name) for name in sent} for one in received(guarded)] == [sent] * attempts


def test_no_trace_is_made_up(guarded):
    play(guarded, healthy)
    guarded.ask(question())
    (request,) = received(guarded)
    assert not TRACE.keys() & request.headers.keys()


@pytest.mark.parametrize("headers", [{}, {"x-request-id": 'mine", "level": "debug'}], ids=["ours", "the-callers"])
def test_a_bad_answers_id_is_in_its_error_and_in_a_line_for_each_attempt(guarded, headers):
    play(guarded, empty)
    seen = guarded.ask(question(SECRET), headers=headers)
    request_id = seen.headers["x-request-id"]
    assert request_id == headers.get("x-request-id", request_id) != ""
    assert f"request {request_id}" in seen.json["error"]["message"]
    lines = logged(guarded, request_id, 2)
    assert [(line["attempt"], line["code"], line["level"]) for line in lines] == [
        (1, "empty_response", "warning"),
        (2, "empty_response", "warning"),
    ]
    assert {line["replica"] for line in lines} == {engine.address for engine in guarded.engines}
    assert SECRET not in guarded.program.output()


def test_a_refusal_has_it(guarded):
    seen = guarded.ask(question(f"{SECRET} " * 5000))
    request_id = seen.headers["x-request-id"]
    assert request_id in seen.json["error"]["message"]
    assert [line["code"] for line in logged(guarded, request_id, 1)] == ["context_length_exceeded"]
    assert SECRET not in guarded.program.output()


def test_an_error_in_the_middle_of_a_stream_has_it(guarded):
    play(
        guarded,
        stream_reply([*chat_stream(GOOD_TOKENS).pieces[:5], event({"error": {"message": SECRET}})], gap_seconds=0.1),
    )
    seen = guarded.ask(question(stream=True))
    request_id = seen.headers["x-request-id"]
    assert request_id in (seen.error_event if seen.status == 200 else seen.json)["error"]["message"]
    assert {line["code"] for line in logged(guarded, request_id, 1)} == {"engine_error"}
    assert SECRET not in guarded.program.output()


def test_an_error_that_envoy_makes_has_it_in_the_header(guarded):
    seen = guarded.ask(question(), "/no/such/path", {"x-request-id": "mine"})
    assert (seen.code, seen.headers["x-request-id"]) == ("path_not_found", "mine")
