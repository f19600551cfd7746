"""Answers that parse but are wrong, and callers who want them, through Envoy."""

import pytest

from rigs.client import question
from rigs.engine import answer_with, empty, json_reply

OBSERVE = {"inferenceguard-observe": "empty_response, token_loop"}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "tide", "schema": {"required": ["height"]}}}


@pytest.mark.spec({"responses": {"callersMayObserve": ["empty_response"]}})
def test_a_caller_may_turn_down_the_checks_that_the_guard_lists(single):
    single.engines[0].play(empty)
    assert [single.ask(question(), headers=headers).status for headers in (OBSERVE, {})] == [200, 502]
    single.engines[0].play(answer_with(["!"] * 100, "length"))
    assert single.ask(question(), headers=OBSERVE).status == 502


def test_by_default_a_caller_may_turn_down_nothing(single):
    single.engines[0].play(empty)
    assert single.ask(question(), headers=OBSERVE).status == 502


@pytest.mark.spec({"responses": {"checks": {"invalid_json": "Enforce"}}})
@pytest.mark.parametrize(("temperature", "status", "attempts"), [(1, 200, 2), (0, 502, 1)])
def test_a_sampled_answer_that_breaks_its_schema_is_tried_again(single, temperature, status, attempts):
    engine, answers = single.engines[0], iter(["{}", '{"height": 4}'])
    engine.play(lambda request: answer_with([next(answers)])(request))
    seen = single.ask(question(response_format=SCHEMA, temperature=temperature))
    assert (seen.status, len(engine.received)) == (status, attempts)


@pytest.mark.parametrize(("text", "status"), [("{}", 200), ("It is 4 m.", 502)])
def test_by_default_json_must_parse_and_may_break_a_schema_that_is_not_strict(single, text, status):
    single.engines[0].play(answer_with([text]))
    assert single.ask(question(response_format=SCHEMA)).status == status


@pytest.mark.parametrize("spoilt", [None, 10, 599])
def test_a_batch_larger_than_envoys_buffer(single, spoilt):
    vectors = [[None if index == spoilt else index, *[0.123456789012345] * 500] for index in range(600)]
    reply = json_reply({"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]})
    single.engines[0].play(reply)
    seen = single.ask({"model": "demo", "input": ["jam"] * 600}, "/v1/embeddings")
    if spoilt is None:
        assert seen.body == reply.body
    elif spoilt == 10:
        assert (seen.status, seen.json["error"]["code"]) == (502, "invalid_embedding")
    else:
        assert seen.cut
