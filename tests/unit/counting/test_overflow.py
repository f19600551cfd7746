"""Requests that do not fit: those that the engine serves on purpose, and those that it would cut in silence."""

import json

import pytest

from inferenceguard_filters import dialects
from inferenceguard_filters.detectors import prompt_truncated
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.request import usual_path
from rigs.client import CHAT, question
from rigs.counting import DATA, assess, policy

OVERFLOW = "context_length_exceeded"
EMBEDDINGS, INVOCATIONS = "/v1/embeddings", "/invocations"
REJECT, CLAMP = {"budget": {"on_overflow": "Reject"}}, {"budget": {"on_overflow": "Clamp"}}
TRUNCATING = {"engine": "SGLang", "truncates": True}
DJL, VLLM = {"engine": "DJL"}, {"engine": "vLLM"}
OLLAMA = {"engine": "Ollama", "engine_version": "0.24.0"}
NO_SETTINGS = OLLAMA | {"tokenizer": None}


def words(count):
    return " tide" * count


def turns(count, **fields):
    return {"messages": [{"role": "user", "content": words(count)}], **fields}


def table(names, cases):
    return pytest.mark.parametrize(names, cases.values(), ids=cases)


@table(
    ("guard", "path", "request_", "expected"),
    {
        "sglang-refuses-by-default": ({"engine": "SGLang"}, CHAT, turns(600), OVERFLOW),
        "sglang-cuts-the-prompt": (TRUNCATING, CHAT, turns(600), None),
        "sglang-lowers-the-limit": (TRUNCATING, CHAT, turns(400, max_tokens=999), None),
        "sglang-cuts-an-embedding": (TRUNCATING, EMBEDDINGS, {"input": words(600)}, None),
        "reject-still-rejects": (TRUNCATING | REJECT, CHAT, turns(600), OVERFLOW),
        "clamp-still-clamps": (TRUNCATING | CLAMP, "/v1/completions", {"prompt": words(400), "max_tokens": 999}, 112),
        "clamp-passes-what-it-cannot-mend": (TRUNCATING | CLAMP, CHAT, turns(600), None),
        "the-ceiling-still-holds": (
            TRUNCATING | {"budget": {"max_output_tokens": 50}},
            CHAT,
            turns(600, max_tokens=51),
            "max_tokens_exceeded",
        ),
        "vllm-may-chunk": (VLLM, EMBEDDINGS, {"input": words(600)}, None),
        "vllm-may-chunk-token-ids": (VLLM, EMBEDDINGS, {"input": [7] * 600}, None),
        "vllm-embeddings-under-reject": (VLLM | REJECT, EMBEDDINGS, {"input": words(600)}, OVERFLOW),
        "vllm-chunks-no-chat": (VLLM, CHAT, turns(600), OVERFLOW),
        "ollama-cuts-embeddings": (OLLAMA, EMBEDDINGS, {"input": words(600)}, None),
        "djl-embedding-fills-the-window": (DJL, INVOCATIONS, {"inputs": ["Hi", words(512)]}, None),
        "djl-embedding-under-reject": (DJL | REJECT, INVOCATIONS, {"inputs": words(500)}, None),
        "djl-embedding-over-the-window": (DJL, INVOCATIONS, {"inputs": words(513)}, OVERFLOW),
        "djl-encoder-cuts": (DJL | {"truncates": True}, INVOCATIONS, {"inputs": words(513)}, None),
        "djl-text-needs-30": (DJL, INVOCATIONS, {"inputs": words(500), "parameters": {"top_k": 5}}, OVERFLOW),
        "djl-stream-needs-30": (DJL, INVOCATIONS, {"inputs": words(500), "stream": True}, OVERFLOW),
        "ollama-with-no-tokenizer": (NO_SETTINGS, CHAT, turns(600), OVERFLOW),
        "ollama-with-no-tokenizer-fits": (NO_SETTINGS, CHAT, turns(450), None),
        "ollama-in-chinese": (NO_SETTINGS, CHAT, question("潮水涨落。" * 600), OVERFLOW),
        "others-refuse-it-themselves": (VLLM | {"tokenizer": None}, CHAT, turns(600), None),
        "a-smaller-num_ctx": (OLLAMA, "/api/chat", turns(300, options={"num_ctx": 256}), OVERFLOW),
        "a-larger-num_ctx": (OLLAMA, "/api/chat", turns(600, options={"num_ctx": 1024}), None),
        "num_ctx-of-zero": (OLLAMA, "/api/chat", turns(600, options={"num_ctx": 0}), OVERFLOW),
        "num_ctx-with-no-known-window": (
            NO_SETTINGS | {"context_length": None},
            "/api/generate",
            {"prompt": words(300), "options": {"num_ctx": 256}},
            OVERFLOW,
        ),
        "num_ctx-of-an-embedding": (
            OLLAMA,
            "/api/embed",
            {"input": words(600), "truncate": False, "options": {"num_ctx": 1024}},
            None,
        ),
        "num_ctx-on-another-engine": ({}, "/api/chat", turns(600, options={"num_ctx": 256}), None),
        "truncation-was-asked-for": (OLLAMA, "/api/chat", turns(600, truncate=True), None),
    },
)
def test_a_window_of_512(guard, path, request_, expected):
    admission = assess(policy(**{"context_length": 512} | guard), request_, path)
    assert (admission.fault.code if admission.fault else admission.clamped_to) == expected


def test_the_bound_from_words_is_never_above_what_vllm_counted():
    guard, bounded = policy(**NO_SETTINGS), 0
    for row in map(json.loads, (DATA / "vllm-0.35.0.jsonl").read_bytes().splitlines()):
        if theirs := row["prompt_tokens"]:
            low = assess(guard, row["request"], row["path"]).longest_prompt.low
            assert low <= (max(theirs) if isinstance(theirs, list) else theirs), row["id"]
            bounded += low > 0
    assert bounded > 700


def noticed(guard, path, request, events):
    """After each event of a stream, whether the prompt is taken to have been cut."""
    facts, answer, seen = assess(guard, request, path).facts, Answer(streamed=True), []
    for event in events:
        answer.apply(dialects.for_path(path).read_event(event, answer))
        seen.append(prompt_truncated.during(answer, facts) is not None)
    return seen


@table(
    ("guard", "request_", "read", "expected"),
    {
        "old-messages-were-dropped": (NO_SETTINGS, turns(400), 23, True),
        "the-window-is-not-known": (NO_SETTINGS | {"context_length": None}, turns(600), 23, True),
        "it-was-cut-to-the-window": (NO_SETTINGS, turns(400), 512, True),
        "it-was-cut-to-num_ctx": (NO_SETTINGS, turns(200, options={"num_ctx": 300}), 300, True),
        "all-was-read": (NO_SETTINGS, turns(400), 430, False),
        "truncation-was-asked-for": (NO_SETTINGS, turns(400, truncate=True), 23, False),
        "this-version-leaves-out-its-cache": (NO_SETTINGS | {"engine_version": "0.30.0"}, turns(400), 23, False),
        "an-unknown-server-may-too": ({}, turns(400), 23, False),
    },
)
def test_ollamas_own_count_shows_a_cut(guard, request_, read, expected):
    last = {"message": {"content": "Noon."}, "done": True, "prompt_eval_count": read}
    assert noticed(policy(**{"context_length": 512} | guard), "/api/chat", request_, [last]) == [expected]


@pytest.mark.parametrize(("read", "expected"), [(1030, False), (23, True)])
def test_the_guess_that_opens_ollamas_messages_stream_is_not_its_count(read, expected):
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 500}}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": read}},
    ]
    request = question("a " * 1000, max_tokens=9, stream=True)
    assert noticed(policy(**NO_SETTINGS), "/v1/messages", request, events) == [False, expected]


@pytest.mark.parametrize(
    ("body", "path"),
    [
        ({"input": "Hi"}, EMBEDDINGS),
        ({"input": "Hi", "max_output_tokens": 9}, "/v1/responses"),
        ({"input": [{"role": "user", "content": "Hi"}]}, "/v1/responses"),
        ({"text": "Hi"}, "/generate"),
        ({"model": "m"}, None),
    ],
)
def test_a_body_with_no_path_goes_by_its_keys(body, path):
    assert usual_path(body) == path
