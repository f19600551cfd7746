"""A guard asks its pool's endpoint picker, obeys it, and still retries. The picker here is a stand-in."""

import json
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.policy.workers import Workers
from inferenceguard_filters.extproc.picker_silence import BRIEF_SECONDS
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator import plan as plans
from rigs.any_route import connect
from rigs.attached import attached_processor
from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS, Engine, chat_stream, chunk, empty, healthy, json_reply, stream_reply
from rigs.guards import plan, refusing_address, serving
from rigs.picker import DESTINATION, Choice, Picker
from rigs.processes import wait_until
from rigs.wires import APIS, Said

QUOTA = {"quotas": [{"name": "team", "key": {"header": "x-team"}, "tokens": 10**6, "per": "1h"}]}
PREFILLER = "x-prefiller-host-port"
PREFILLERS = ("127.0.0.7:8000", "127.0.0.8:8000")
RESPONSES = "/v1/responses"
OUTPUT = [chunk({"content": token}) for token in GOOD_TOKENS]
LARGE = question(padding="tide " * 4_000_000)


def picked(base, address, fails_open=False, **settings):
    return replace(
        base, picker=plans.Picker((plans.PickerServer(Address.parse(address), False),), fails_open, **settings)
    )


@pytest.fixture(scope="module")
def _stage():
    with ExitStack() as stack:
        a, b, c, spare = engines = [stack.enter_context(Engine()) for _ in range(4)]
        picker, frail = stack.enter_context(Picker()), stack.enter_context(Picker())
        nobody, pool, big = stack.enter_context(refusing_address()), [a, b, c], plan("big", [spare], model="big")
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        guards = [
            picked(plan("pool", pool, {"routing": "Affinity"} | QUOTA), picker.address),
            picked(plan("twice", pool, {"responses": {"retries": 2}}), picker.address),
            picked(plan("holed", [a, nobody]), picker.address),
            picked(plan("tuned", pool).with_policy(holders={"sql/v1": (b.address, c.address)}), picker.address),
            picked(plan("split", pool).with_policy(workers=Workers(prefillers=PREFILLERS)), picker.address),
            picked(plan("resuming", pool, {"responses": {"resume": True}}), picker.address),
            picked(plan("backed", [a], fallback=big), picker.address),
            plan("upfront", [spare], fallback=picked(plan("behind", pool), picker.address)),
            picked(plan("asleep", []), picker.address),
            picked(plan("open", pool), nobody, fails_open=True),
            picked(plan("closed", pool), nobody),
            picked(plan("stranded", pool, fallback=big), nobody),
            picked(plan("hung", pool), "{}:{}".format(*silent.getsockname()), fails_open=True),
            picked(plan("frail", pool), frail.address, fails_open=True),
            picked(plan("frail-closed", pool), frail.address),
            picked(plan("frail-resuming", pool, {"responses": {"resume": True}}), frail.address, fails_open=True),
            picked(plan("hasty-open", pool), picker.address, fails_open=True, timeout_seconds=1),
            picked(plan("hasty-closed", pool), picker.address, timeout_seconds=1),
        ]
        processor = stack.enter_context(attached_processor())
        urls = stack.enter_context(serving(processor, *guards))
        yield SimpleNamespace(**locals())


@pytest.fixture
def stage(_stage):
    for engine in _stage.engines:
        engine.play(healthy)
    _stage.picker.play(Choice([_stage.a]))
    yield _stage
    assert "error of ours" not in _stage.processor.program.output()  # Envoy would ask the picker itself, and hide it.


def counts(stage):
    return [len(engine.received) for engine in stage.engines]


@pytest.mark.parametrize("stream", [False, True])
def test_each_request_goes_where_the_picker_says_and_arrives_byte_for_byte(stage, stream):
    stage.picker.play(lambda asked: Choice([stage.pool[asked.json["seed"] % 3]]))
    with ThreadPoolExecutor(8) as callers:
        seen = list(callers.map(lambda n: ask(stage.urls["pool"], question(seed=n, stream=stream)), range(24)))
    assert {(one.status, one.body) for one in seen} == {(200, healthy(stage.a.received[0]).body)}
    assert [{one.json["seed"] % 3 for one in engine.received} for engine in stage.pool] == [{0}, {1}, {2}]
    wait_until(lambda: not any(asked.is_open for asked in stage.picker.asked), "the picker's copies")
    for asked in stage.picker.asked:
        assert sorted(asked.offered) == sorted(engine.address for engine in stage.pool)
        assert (asked.served, asked.answer) == (stage.pool[asked.json["seed"] % 3].address, seen[0].body)
    for headers in (seen[0].headers, stage.picker.asked[0].headers, stage.a.received[0].headers):
        assert not [name for name in headers if name.startswith((wire.PREFIX, DESTINATION))]


def test_retries_follow_its_list_and_it_is_told_who_served(stage):
    stage.c.play(empty), stage.a.play(empty)
    stage.picker.play(Choice([stage.c, stage.c, stage.a, stage.b]))
    assert [ask(stage.urls["twice"], question()).status for _ in range(4)] == [200] * 4
    assert counts(stage) == [4, 4, 4, 0]
    assert [asked.served for asked in stage.picker.asked] == [stage.b.address] * 4


def test_with_no_next_choice_a_retry_goes_to_any_other_replica(stage):
    stage.a.play(empty)
    assert [ask(stage.urls["pool"], question(f"Tide {n}?")).status for n in range(12)] == [200] * 12
    assert len(stage.a.received) == len(stage.b.received + stage.c.received) == 12
    assert sum(asked.served == stage.b.address for asked in stage.picker.asked) == len(stage.b.received)


def test_a_choice_that_cannot_be_reached_is_retried(stage):
    stage.picker.play(Choice([stage.nobody]))
    assert ask(stage.urls["holed"], question()).status == 200
    assert stage.picker.asked[0].served == stage.a.address


def test_when_every_attempt_fails_the_caller_gets_our_error_once(stage):
    for engine in stage.pool:
        engine.play(empty)
    seen = ask(stage.urls["frail"], question())
    assert (seen.status, seen.json["error"]["code"], sum(counts(stage))) == (502, "empty_response", 2)


def test_it_can_name_no_address_but_its_guards_and_touch_none_of_our_headers(stage):
    foreign = {wire.GUARD: "default/big", wire.JUDGE: "off", ":path": "/sleep"}
    stage.picker.play(Choice([stage.spare, "nonsense", stage.b], foreign))
    stage.b.play(empty)
    assert ask(stage.urls["pool"], question()).json["choices"][0]["message"]["content"] == "".join(GOOD_TOKENS)
    assert ([one.path for one in stage.b.received], stage.spare.received) == (["/v1/chat/completions"], [])


def test_its_headers_and_its_body_reach_the_engine_and_a_callers_steering_does_not(stage):
    own = {PREFILLER: "192.0.2.1:80", "x-data-parallel-rank": "3", DESTINATION: stage.c.address}
    stage.picker.play(Choice([stage.b], {PREFILLER: "192.0.2.7:8000"}, json.dumps(question(seed=7)).encode()))
    assert ask(stage.urls["pool"], question(), headers=own).status == 200
    (received,), (asked,) = stage.b.received, stage.picker.asked
    assert (received.json["seed"], own.keys() & received.headers.keys()) == (7, {PREFILLER})
    assert (received.headers[PREFILLER], own.keys() & asked.headers.keys()) == ("192.0.2.7:8000", set())


@pytest.mark.parametrize("guard", ["pool", "backed"])
def test_its_refusal_reaches_the_caller(stage, guard):
    stage.picker.play(Choice(status=429, body=b"saturated", headers={"retry-after": "7", wire.RETRY: "1"}))
    seen = ask(stage.urls[guard], question())
    assert (seen.status, seen.body, seen.headers["retry-after"]) == (429, b"saturated", "7")
    assert DESTINATION not in seen.headers
    assert (len(stage.picker.asked), counts(stage)) == (1, [0] * 4)


def test_our_own_refusal_and_an_engines_keep_their_bodies(stage):
    assert ask(stage.urls["pool"], question(max_tokens=9999)).json["error"]["code"] == "context_length_exceeded"
    stage.a.play(refusal := json_reply({"error": {"message": "No such tool."}}, 400))
    with ThreadPoolExecutor(8) as callers:
        assert set(callers.map(lambda _: ask(stage.urls["pool"], question()).body, range(40))) == {refusal.body}


def test_only_an_adapters_holders_are_offered_and_tried(stage):
    stage.picker.play(Choice([stage.a, stage.c]))
    stage.c.play(empty)
    assert ask(stage.urls["tuned"], question(model="sql/v1")).status == 200
    assert sorted(stage.picker.asked[0].offered) == sorted([stage.b.address, stage.c.address])
    assert counts(stage) == [0, 1, 1, 0]
    assert ask(stage.urls["tuned"], b'{"model": "a\r\nb", "messages": []}').cut is False


def test_prefill_workers_are_offered_but_get_no_caller_and_a_retry_has_another(stage):
    first, second = PREFILLERS
    stage.picker.play(Choice([second, stage.a, stage.b], {PREFILLER: first}))
    stage.a.play(empty)
    assert ask(stage.urls["split"], question()).status == 200
    assert set(stage.picker.asked[0].offered) == {*PREFILLERS, *(engine.address for engine in stage.pool)}
    assert [engine.received[0].headers[PREFILLER] for engine in (stage.a, stage.b)] == [first, second]


def test_it_is_not_asked_about_what_it_cannot_place(stage):
    stored = {"id": "resp_1", "object": "response", "status": "completed", "output": []}
    stage.a.play(json_reply({}, 404)), stage.b.play(json_reply({}, 404)), stage.c.play(json_reply(stored, 202))
    follows_on = {"model": "demo", "input": "And then?", "previous_response_id": "resp_0"}
    assert ask(stage.urls["pool"], follows_on, RESPONSES).json == stored
    for engine in stage.pool:
        engine.play(json_reply({"results": [{"index": 0, "relevance_score": 0.5}]}))
    assert ask(stage.urls["pool"], {"model": "demo", "query": "a", "documents": ["b"]}, "/v1/rerank").status == 200
    assert ask(stage.urls["pool"], method="GET", path="/v1/models").status == 200
    assert ask(stage.urls["asleep"], question()).code == "no_healthy_replica"
    assert stage.picker.asked == []


def test_a_stream_that_breaks_is_resumed_or_ends_as_it_would_without_a_picker(stage):
    opening = chunk({"role": "assistant", "content": ""})
    stage.a.play(stream_reply([opening, *OUTPUT]))
    assert ask(stage.urls["pool"], question(stream=True)).error_event["error"]["code"] == "incomplete_response"
    begun = threading.Event()
    stage.a.play(stream_reply([opening, *OUTPUT, lambda: begun.wait(60)], then="reset"))
    assert ask(stage.urls["pool"], question(stream=True), on_piece=lambda _: begun.set()).cut
    stage.a.play(stream_reply([opening], then="reset"))
    seen = ask(stage.urls["resuming"], question(stream=True))
    assert seen.body == chat_stream(GOOD_TOKENS).body
    assert stage.picker.asked[-1].served in (stage.b.address, stage.c.address)


def test_a_caller_who_leaves_cancels_the_generation(stage):
    def leave(_):
        raise ConnectionAbortedError

    stage.a.play(stream_reply(OUTPUT, then="hang"))
    ask(stage.urls["pool"], question(stream=True), on_piece=leave)
    wait_until(lambda: stage.a.received[0].cancelled, "the engine to notice")


def test_a_fallback_gets_the_callers_request_and_not_the_pickers(stage):
    stage.picker.play(Choice([stage.a], {PREFILLER: "192.0.2.7:8000"}, json.dumps(question(seed=7)).encode()))
    stage.a.play(empty)
    assert ask(stage.urls["backed"], question()).headers[wire.FALLBACK] == "big"
    (received,) = stage.spare.received
    assert (received.json, PREFILLER in received.headers) == (question(model="big"), False)


def test_a_fallback_asks_its_own_picker(stage):
    stage.picker.play(Choice([stage.c]))
    stage.spare.play(empty)
    assert ask(stage.urls["upfront"], question()).headers[wire.FALLBACK] == "behind"
    assert counts(stage) == [0, 0, 1, 1]


@pytest.mark.parametrize("body", [question(), pytest.param(LARGE, marks=pytest.mark.thorough)], ids=["small", "large"])
def test_while_it_is_down_the_pools_failure_mode_holds(stage, body):
    seen = ask(stage.urls["closed"], body)
    assert (seen.status, seen.code, counts(stage)) == (503, "guard_unavailable", [0] * 4)
    assert "endpoint picker" in seen.json["error"]["message"]
    assert seen.headers["x-request-id"]
    assert ask(stage.urls["stranded"], body).headers[wire.FALLBACK] == "big"
    stage.a.play(empty)
    for guard in ("open", "hung") * 2:
        assert ask(stage.urls[guard], body).json["choices"][0]["message"]["content"]


@pytest.mark.thorough
def test_a_large_request_reaches_it_in_pieces_and_is_retried_whole(stage):
    stage.a.play(empty)
    stage.picker.play(Choice([stage.a, stage.b]))
    assert ask(stage.urls["twice"], LARGE).status == 200
    assert stage.b.received[0].json == LARGE


def held_stream(go_on):
    """A good stream that waits in the middle."""
    whole = chat_stream(GOOD_TOKENS)
    return replace(whole, pieces=[*whole.pieces[:3], lambda: go_on.wait(60), *whole.pieces[3:]])


@pytest.mark.parametrize("guard", ["frail", "frail-closed", "frail-resuming"])
def test_when_it_dies_no_request_that_it_has_placed_is_lost_or_repeated(stage, guard):
    died, begun, url = threading.Event(), threading.Event(), stage.urls[guard]
    stage.frail.play(Choice([stage.a]))
    wait_until(lambda: ask(url, question()) and stage.frail.asked, "the picker to be asked")
    stage.a.play(lambda one: held_stream(died) if one.json.get("stream") else died.wait(60) and healthy(one))
    with ThreadPoolExecutor(2) as callers:
        whole = callers.submit(ask, url, question())
        stream = callers.submit(ask, url, question(stream=True), on_piece=lambda _: begun.set())
        wait_until(lambda: len(stage.a.received) == 2 and begun.is_set(), "both to be under way")
        stage.frail.__exit__()
        try:
            assert ask(url, question(max_tokens=9999)).status == (503 if guard == "frail-closed" else 400)
        finally:
            died.set()
            stage.frail.__enter__()
    assert (stream.result().body, stream.result().cut) == (chat_stream(GOOD_TOKENS).body, False)
    assert (whole.result().json["choices"][0]["message"]["content"], len(stage.a.received)) == ("".join(GOOD_TOKENS), 2)


@pytest.mark.parametrize("phase", ["response_headers", "response_body"])
def test_an_answer_does_not_wait_for_it(stage, phase):
    stage.picker.play(Choice([stage.a], silent_from=phase))
    assert ask(stage.urls["pool"], question(stream=True)).body == chat_stream(GOOD_TOKENS).body


def test_a_hang_up_while_it_has_the_answers_head_invites_no_second_side_effect(stage):
    begun = APIS["responses"].stream(Said(list(GOOD_TOKENS)))[:-1]
    stage.a.play(stream_reply([*begun, lambda: wait_until(lambda: stage.picker.asked[0].served, "it")], then="reset"))
    stage.picker.play(Choice([stage.a], silent_from="response_headers"))
    seen = ask(stage.urls["pool"], {"model": "demo", "input": "Go.", "stream": True}, RESPONSES)
    assert seen.cut or (seen.code, seen.headers[wire.SHOULD_RETRY]) == ("incomplete_response", "false")
    assert sum(counts(stage)) == 1


def test_when_it_never_chooses_the_pools_failure_mode_holds(stage):
    stage.picker.play(Choice([stage.a], silent_from="request_body"))
    assert ask(stage.urls["hasty-open"], question(stream=True)).body == chat_stream(GOOD_TOKENS).body
    seen = ask(stage.urls["hasty-closed"], question())
    assert (seen.status, seen.code, sum(counts(stage)), len(stage.picker.asked)) == (503, "guard_unavailable", 1, 2)
    wait_until(lambda: not any(one.is_open for one in stage.picker.asked), "both to leave its queue")


def test_its_trouble_is_logged_once_when_it_starts_and_once_when_it_ends(stage):
    def logged_after(choice):
        before = len(stage.processor.program.output())
        stage.picker.play(choice)
        with ThreadPoolExecutor(3) as callers:
            list(callers.map(lambda _: ask(stage.urls["hasty-closed"], question()), range(3)))
        return [line for line in stage.processor.program.output()[before:].splitlines() if "picker" in line]

    logged_after(Choice([stage.a]))
    assert logged_after(Choice(status=503, body=b"timed out in the queue")) == []
    for choice, words in (
        (Choice(silent_from="request_body"), "has made no choice"),
        (Choice(status=503, body=b"failed to find endpoint candidates"), "same IP and port"),
        (Choice([stage.a]), "works again"),
    ):
        (line,) = logged_after(choice)
        assert (words in line, json.loads(line)["guard"]) == (True, "default/hasty-closed")


def test_a_request_may_wait_in_its_queue_and_leaves_it_with_its_caller(stage):
    stage.picker.play(lambda _: time.sleep(BRIEF_SECONDS + 0.5) or Choice([stage.c]))
    assert (ask(stage.urls["pool"], question()).status, counts(stage)) == (200, [0, 0, 1, 0])
    stage.picker.play(Choice(silent_from="request_body"))
    with connect(stage.urls["pool"]) as connection:
        connection.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nhost: demo\r\ncontent-length: 2\r\n\r\n{}")
        wait_until(lambda: stage.picker.asked, "the picker to be asked")
    wait_until(lambda: not stage.picker.asked[0].is_open, "the request to leave its queue", timeout=30)


def test_it_follows_a_stream_to_its_end_and_may_add_headers(stage):
    go_on = threading.Event()
    stage.a.play(held_stream(go_on))
    stage.picker.play(Choice([stage.a], answer_headers={"x-session-token": "a", wire.ERROR: "b"}))
    with ThreadPoolExecutor(1) as callers:
        stream = callers.submit(ask, stage.urls["pool"], question(stream=True))
        wait_until(lambda: stage.picker.asked and stage.picker.asked[0].answer, "the first output")
        (asked,), was_open = stage.picker.asked, stage.picker.asked[0].is_open
        go_on.set()
    wait_until(lambda: not asked.is_open, "the end")
    seen = stream.result()
    assert (was_open, asked.answer, seen.headers["x-session-token"], seen.code) == (True, seen.body, "a", None)


@pytest.mark.thorough
def test_a_processor_that_is_behind_sends_it_no_text_but_still_the_start_and_the_end(stage):
    begin, go_on, begun, process = threading.Event(), threading.Event(), set(), stage.processor.program.process
    stage.a.play(lambda _: begin.wait(60) and held_stream(go_on))

    def call(number):
        return ask(stage.urls["pool"], question(stream=True), on_piece=lambda _: begun.add(number)).body

    def stall():
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.005)

    with ThreadPoolExecutor(40) as callers:
        bodies = callers.map(call, range(40))
        wait_until(lambda: len(stage.a.received) == 40, "all to be placed")
        for _ in range(6):
            stall()
        begin.set()
        wait_until(lambda: len(begun) == 40 and all(one.pieces for one in stage.picker.asked), "all to begin")
        were_open = [one.is_open for one in stage.picker.asked]
        go_on.set()
        assert (set(bodies), were_open) == ({chat_stream(GOOD_TOKENS).body}, [True] * 40)
    wait_until(lambda: not any(one.is_open for one in stage.picker.asked), "all to end")
    assert any(one.answer == b"" for one in stage.picker.asked)


def test_it_can_evict_a_request_that_it_has_placed(stage):
    stage.a.play(stream_reply([], then="hang"))
    stage.picker.play(Choice([stage.a], evicts=lambda: wait_until(lambda: stage.a.received, "the engine")))
    seen = ask(stage.urls["pool"], question(stream=True))
    assert (seen.status, seen.body, DESTINATION in seen.headers) == (429, b"evicted", False)
    wait_until(lambda: stage.a.received[0].cancelled, "the engine to notice")


@pytest.mark.parametrize("stream", [False, True])
def test_where_it_renames_the_model_the_caller_sees_its_own_name(stage, stream):
    stage.picker.play(Choice([stage.a], body=json.dumps(question(stream=stream)).encode()))
    seen = ask(stage.urls["pool"], question(model="a longer alias", stream=stream))
    expected = healthy(stage.a.received[0]).body.replace(b'"demo"', b'"a longer alias"')
    assert (seen.body, b"alias" in seen.body) == (expected, True)


def test_a_request_with_no_body_is_not_put_to_it(stage):
    stage.a.play(refusal := json_reply({}, 400)), stage.b.play(refusal), stage.c.play(refusal)
    assert (ask(stage.urls["pool"], b"").status, stage.picker.asked) == (400, [])
