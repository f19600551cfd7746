"""Requests for several choices, whose replica may die between one choice and the next."""

import json

import pytest

from rigs.judging import answer_to, play
from rigs.wires import DONE, JSON, SSE, sse

INCOMPLETE = "incomplete_response"
TWO_PROMPTS, TWO_SAMPLES = {"prompt": ["The tide", "The moon"]}, {"prompt": "The tide", "n": 2}


def choice(index, finish="stop"):
    return {"index": index, "text": " is high.", "finish_reason": finish}


CASES = {
    "both-came": (TWO_PROMPTS, [choice(0), choice(1)], [], "pass"),
    "dies-after-the-first-prompt": (TWO_PROMPTS, [choice(0)], [], INCOMPLETE),
    "dies-after-the-first-sample": (TWO_SAMPLES, [choice(0)], [], INCOMPLETE),
    "a-router-adds-the-end-mark": (TWO_PROMPTS, [choice(0)], [DONE], INCOMPLETE),
    "the-second-never-ends": (TWO_SAMPLES, [choice(0), choice(1, None)], [DONE], INCOMPLETE),
    "an-engine-that-gives-no-reasons": (TWO_PROMPTS, [choice(0, None), choice(1, None)], [DONE], "pass"),
    "an-engine-that-ignores-n": (TWO_SAMPLES, [choice(0)], [DONE], "malformed_response"),
    "an-engine-that-numbers-nothing": (TWO_PROMPTS, [choice(0), choice(0)], [DONE], "malformed_response"),
}


@pytest.mark.parametrize(("request_", "choices", "ending", "expected"), CASES.values(), ids=CASES)
def test_a_stream(request_, choices, ending, expected):
    chunks = [*(sse({"choices": [one]}) for one in choices), *ending]
    assert play(answer_to("/v1/completions", request_ | {"stream": True}, SSE), chunks).verdict == expected


def test_a_whole_answer_that_leaves_a_prompt_out():
    body = json.dumps({"choices": [choice(0)]}).encode()
    assert play(answer_to("/v1/completions", TWO_PROMPTS, JSON), [body]).verdict == INCOMPLETE


def test_sglangs_own_api():
    event = {"index": 0, "text": " is high.", "meta_info": {"finish_reason": {"type": "stop"}}}
    request = {"text": ["The tide", "The moon"], "stream": True}
    assert play(answer_to("/generate", request, SSE), [sse(event)]).verdict == INCOMPLETE
