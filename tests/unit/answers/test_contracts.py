"""Answers that parse but break their API's contract, and embeddings that are wrong as a batch."""

import base64
import json
import math
import random
import re
import struct
import tracemalloc

import pytest

from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy
from rigs.judging import PROMPT, answer_to, judged, play
from rigs.wires import APIS, JSON, SSE, Said, sse

MALFORMED, INVALID = "malformed_response", "invalid_embedding"
TOKENS = re.findall(r" \w+", " Tides follow the moon and the sun has a part in them too")
UNRELATED = ["a recipe for plum jam", "the rules of curling"]


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


def whole(path, request, body):
    return play(answer_to(path, request, JSON), [json.dumps(body).encode()]).verdict


def streamed(name, events):
    api = APIS[name]
    return play(answer_to(api.path, api.request(PROMPT, 512) | {"stream": True}, SSE), list(map(sse, events))).verdict


@pytest.mark.parametrize("stream", [False, True])
def test_fewer_choices_than_n(stream):
    assert judged(APIS["chat"], Said(TOKENS), stream=stream, extra={"n": 2}).verdict == MALFORMED


@table(
    ("pieces", "expected"),
    {
        "all-the-text-so-far": (["".join(TOKENS[:end]) for end in range(1, 7)], MALFORMED),
        "a-triangle": (["\n" + "*" * width for width in range(1, 9)], "pass"),
    },
)
def test_chunks_that_grow(pieces, expected):
    assert judged(APIS["chat"], Said(pieces), stream=True).verdict == expected


@table(
    ("logprobs", "echo", "expected"),
    {
        "null": ({"token_logprobs": [None, -1.0]}, False, MALFORMED),
        "the-first-of-an-echo": ({"token_logprobs": [None, -1.0]}, True, "pass"),
        "later-in-an-echo": ({"token_logprobs": [None, math.nan]}, True, MALFORMED),
        "in-chats-form": ({"content": [{"logprob": None}]}, False, MALFORMED),
        "an-alternative": ({"content": [{"logprob": 0, "top_logprobs": [{"logprob": None}]}]}, False, "pass"),
    },
)
def test_logprobs(logprobs, echo, expected):
    body = {"choices": [{"text": "High tide", "finish_reason": "stop", "logprobs": logprobs}]}
    assert whole("/v1/completions", {"prompt": "High", "echo": echo}, body) == expected


def test_sglangs_logprobs():
    meta = {"finish_reason": {"type": "stop"}, "output_token_logprobs": [[None, 7, None], [-0.1, 2, None]]}
    assert whole("/generate", {"text": "High"}, {"text": " tide", "meta_info": meta}) == MALFORMED


@table(
    ("steps", "expected"),
    {
        "in-order": ([("start", 0), ("text", 0), ("start", 1), ("text", 1)], "pass"),
        "started-twice": ([("start", 0), ("text", 0), ("start", 0)], MALFORMED),
        "an-index-skipped": ([("start", 1), ("text", 1)], MALFORMED),
        "never-started": ([("start", 0), ("text", 1)], MALFORMED),
        "thinking-in-a-text-block": ([("start", 0), ("text", 0), ("thinking", 0)], MALFORMED),
    },
)
def test_messages_blocks(steps, expected):
    events = [
        {"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": ""}}
        if step == "start"
        else {"type": "content_block_delta", "index": index, "delta": {"type": f"{step}_delta", step: "High tide."}}
        for step, index in steps
    ]
    assert streamed("messages", [*events, {"type": "message_stop"}]) == expected


@table(
    ("kind", "field", "deltas", "text", "expected"),
    {
        "they-add-up": ("output_text", "text", ["Do", " not", " sail.\n"], "Do not sail.", "pass"),
        "one-is-lost": ("output_text", "text", ["Do", " sail."], "Do not sail.", MALFORMED),
        "arguments-respaced": ("function_call_arguments", "arguments", ['{"a":', "1}"], '{"a": 1}', "pass"),
        "arguments-differ": ("function_call_arguments", "arguments", ['{"a":', "1}"], '{"a": 12}', MALFORMED),
    },
)
def test_responses_deltas(kind, field, deltas, text, expected):
    item = {"type": "message"} if field == "text" else {"type": "function_call", "name": "tide_table"}
    events = [
        {"type": "response.output_item.added", "item": item},
        *({"type": f"response.{kind}.delta", "delta": delta} for delta in deltas),
        {"type": f"response.{kind}.done", field: text},
        {"type": "response.completed", "response": {}},
    ]
    assert streamed("responses", events) == expected


@table(
    ("prompt", "text", "expected"),
    {
        "chatml": (PROMPT, "The moon.<|im_end|>\n<|im_start|>user\nThanks", MALFORMED),
        "gemma": (PROMPT, "The moon.<end_of_turn>\nAnything else?", MALFORMED),
        "llama-with-its-tokens-dropped": (PROMPT, "The moon.assistant\n\nThe moon.", MALFORMED),
        "only-the-end": (PROMPT, "The moon.<|im_end|>\n", "pass"),
        "in-code": (PROMPT, "So:\n```\nHi<|im_end|>\n<|im_start|>user\n```", "pass"),
        "asked-about": ("Show the ChatML form.", "Hi<|im_end|>\n<|im_start|>user", "pass"),
    },
)
def test_text_past_the_end_of_the_turn(prompt, text, expected):
    assert judged(APIS["chat"], Said([text]), stream=False, prompt=prompt).verdict == expected


def test_only_reasoning_after_a_tool_result_needs_no_usage():
    request = {"messages": [{"role": "tool", "content": "4 m"}], "stream": True}
    for tokens, expected in ((TOKENS * 2, "empty_response"), (TOKENS[:2], "pass")):
        events = [{"choices": [{"delta": {"reasoning_content": token}}]} for token in tokens]
        chunks = list(map(sse, [*events, {"choices": [{"delta": {}, "finish_reason": "stop"}]}]))
        assert play(answer_to(APIS["chat"].path, request, SSE), chunks).verdict == expected


@table(
    ("path", "body", "expected"),
    {
        "logits": ("/v1/rerank", {"results": [{"index": 0, "relevance_score": -4.5}]}, "pass"),
        "null": ("/v2/rerank", {"results": [{"relevance_score": 1}, {"relevance_score": None}]}, MALFORMED),
        "a-bare-list": ("/v1/rerank", [{"index": 0, "score": math.nan}], MALFORMED),
        "vllms-score": ("/score", {"data": [{"index": 0, "score": None}]}, MALFORMED),
        "sglangs-score": ("/v1/score", {"scores": [[0.5, None]]}, MALFORMED),
        "an-error": ("/rerank", {"error": {"message": "out of memory"}}, "engine_error"),
    },
)
def test_scores(path, body, expected):
    assert whole(path, {"query": "jam", "documents": UNRELATED}, body) == expected


def packed(*values):
    return base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()


@table(
    ("request_", "vectors", "indexes", "expected"),
    {
        "out-of-order": ({"dimensions": 2}, [[1, 2], [2, 1]], [1, 0], "pass"),
        "dimensions-ignored": ({"dimensions": 3}, [[1, 2], [2, 1]], [0, 1], INVALID),
        "base64": ({"dimensions": 2}, [packed(1, 2), packed(2, 1)], [0, 1], "pass"),
        "base64-too-wide": ({"dimensions": 2}, [packed(1, 2, 3), packed(3, 2, 1)], [0, 1], INVALID),
        "two-widths": ({}, [[1, 2], [2]], [0, 1], INVALID),
        "one-index-twice": ({}, [[1, 2], [2, 1]], [0, 0], INVALID),
        "an-index-too-high": ({}, [[1, 2], [2, 1]], [1, 2], INVALID),
        "all-the-same": ({}, [[1, 2], [1, 2]], [0, 1], INVALID),
        "twins": ({"input": ["Plum jam today", "plum jam today "]}, [[1, 2], [1, 2]], [0, 1], "pass"),
        "an-unknown-script": ({"input": ["潮水涨了", "月亮很圆"]}, [[1, 2], [1, 2]], [0, 1], "pass"),
        "cut-before-they-differ": ({"input": ["jam " * 99 + one for one in UNRELATED]}, [[1], [1]], [0, 1], "pass"),
    },
)
def test_a_batch(request_, vectors, indexes, expected):
    data = [{"index": index, "embedding": vector} for index, vector in zip(indexes, vectors, strict=True)]
    assert whole("/v1/embeddings", {"input": UNRELATED} | request_, {"data": data}) == expected


def large_batch(path, count, spoilt=None, size=50_000):
    """An answer whose head has come, and its chunks. Each vector has about 10 kB."""
    chance = random.Random(0)
    sound = [chance.random() for _ in range(500)]
    vectors = [[math.nan if index == spoilt else index, *sound] for index in range(count)]
    data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    listed = {"data": data} if path == "/v1/embeddings" else {"embeddings": vectors}
    body = json.dumps({"model": "demo", **listed, "usage": {"prompt_tokens": 7}}).encode()
    chunks = [body[start : start + size] for start in range(0, len(body), size)]
    return answer_to(path, {"input": ["jam"] * count}, JSON), chunks


@pytest.mark.parametrize("path", ["/v1/embeddings", "/api/embed"])
@pytest.mark.parametrize("size", [1001, 2_500_000])
def test_a_large_batch_is_judged_and_arrives_whole(path, size):
    played, chunks = large_batch(path, 300, size=size)
    assert (play(played, chunks).verdict, played.judge.answer.batch.count) == ("pass", 300)
    assert played.sent == b"".join(chunks)


def test_a_large_batch_takes_bounded_memory():
    played, chunks = large_batch("/v1/embeddings", 1200)
    tracemalloc.start()
    play(played, chunks)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (played.verdict, played.judge.answer.usage.prompt_tokens) == ("pass", 7)
    assert peak < sum(map(len, chunks)) * 0.6


@pytest.mark.parametrize(("spoilt", "opened"), [(100, False), (299, True)])
def test_a_bad_vector_in_a_large_batch_is_an_error_or_a_cut(spoilt, opened):
    played = play(*large_batch("/v1/embeddings", 300, spoilt))
    assert (played.verdict, played.open, played.last_bytes) == (INVALID, opened, None)


def test_a_caller_who_allows_short_loops_gets_long_ones_too():
    checks = dict.fromkeys(("token_loop", "degenerate_output"), Action.ENFORCE)
    rules = ResponsePolicy(checks=checks, callers_may_observe=("token_loop",))
    assert rules.turned_down("token_loop").checks == dict.fromkeys(checks, Action.OBSERVE)
    assert rules.turned_down("degenerate_output").checks == checks


def test_a_caller_turns_down_only_what_the_guard_allows():
    checks = {"token_loop": Action.ENFORCE, "stalled": Action.ENFORCE, "invalid_json": Action.OFF}
    rules = ResponsePolicy(checks=checks, callers_may_observe=("token_loop", "invalid_json"))
    lowered = rules.turned_down("stalled, Token_Loop,invalid_json, nonsense")
    assert lowered.checks == checks | {"token_loop": Action.OBSERVE}
