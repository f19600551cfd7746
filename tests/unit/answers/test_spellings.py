"""The answer side of each dialect: how engines spell errors, several choices, output that is not text, and vectors."""

import base64
import json
import math
import random
import struct

import pytest

from rigs import wires
from rigs.cases import OVERFLOW_PHRASES
from rigs.judging import PROMPT, answer_to, play
from rigs.wires import APIS, DONE, JSON, SSE, Said, sse

CHAT = APIS["chat"]
BEGUN = Said(["The", " moon", " pulls"], None)


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


def whole(body, path=CHAT.path, request=None):
    request = request or CHAT.request(PROMPT, 512) | {"stream": False}
    return play(answer_to(path, request, JSON), [json.dumps(body).encode()])


def streamed(chunks, api=CHAT):
    return play(answer_to(api.path, api.request(PROMPT, 512) | {"stream": True}, api.stream_type), chunks)


def choice(index=0, finish="stop", **fields):
    return {"index": index, "finish_reason": finish, **fields}


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
@table(
    ("error", "status"),
    {
        "vllm": ({"error": {"message": "boom", "type": "InternalServerError", "code": 500}}, 500),
        "sglang-flat": ({"object": "error", "message": "boom", "code": 400}, 400),
        "tensorrt-flat": ({"message": "boom", "type": "BadRequestError", "code": 400}, 400),
        "tgi": ({"error": "boom", "error_type": "overloaded"}, 429),
        "tgi-chat": ({"error": {"message": "boom", "http_status_code": 422}}, 422),
        "djl": ({"error": "", "code": 424, "message": "boom"}, 424),
        "ollama": ({"error": "boom"}, 502),
        "a-status-word": ({"status": "error", "message": "boom"}, 502),
        "fastapi": ({"detail": "boom"}, 502),
        "problem-json": ({"title": "Busy", "detail": "boom", "status": 503}, 503),
        "anthropic": ({"type": "error", "error": {"type": "api_error", "message": "boom"}}, 502),
        "responses": ({"type": "error", "code": "server_error", "message": "boom"}, 502),
    },
)
def test_errors_inside_a_200(api, error, status):
    frame = sse if api.stream_type == SSE else wires.line
    first, late = streamed([frame(error)], api), streamed([*api.stream(BEGUN), frame(error)], api)
    for played in (whole(error, api.path, api.request(PROMPT, 512) | {"stream": False}), first, late):
        assert (played.verdict, played.fault.status, played.fault.engine_said) == ("engine_error", status, "boom")
        assert "boom" not in played.fault.message, "our own message is logged"
    assert (first.sent, late.sent) == (b"", b"".join(api.stream(BEGUN)) + late.last_bytes)


@table(
    "chunk",
    {
        "named-event": b'event: error\ndata: {"message": "boom"}\n\n',
        "named-event-of-text": b"event: error\ndata: boom\n\n",
        "llama-cpp": b'error: {"code": 500, "message": "boom"}\n\n',
        "in-an-unfinished-choice": sse({"choices": [choice(finish=None, error={"message": "boom"})]}),
        "unframed": b'{"error": {"message": "boom"}}',
        "unframed-and-indented": json.dumps({"error": {"message": "boom"}}, indent=2).encode(),
        "in-a-choice": sse({"choices": [choice(finish="error", error={"message": "boom"})]}),
    },
)
def test_errors_that_sse_clients_drop(chunk):
    for before in ([], CHAT.stream(BEGUN)):
        assert streamed([*before, chunk]).fault.engine_said == "boom"


@table(
    ("message", "limit"),
    {
        "vllm": ("This model's maximum context length is 512 tokens. However, you requested 900.", 512),
        "vllm-max-tokens": ("max_tokens=900 cannot be greater than max_model_len=512.", 512),
        "sglang": ("Input length (900 tokens) exceeds the maximum allowed length (512 tokens).", 512),
        "llama-cpp": ("request (900 tokens) exceeds the available context size (512 tokens)", 512),
        "tgi": ("Input validation error: `inputs` must have less than 512 tokens. Given: 900", 512),
        "ollama": ("the prompt is longer than the context length currently available to the model", None),
    },
)
def test_an_overflow_inside_a_200_is_worded_as_one(message, limit):
    fault = whole({"error": message}).fault
    assert (fault.code, fault.status, fault.blames_replica) == ("context_length_exceeded", 400, False)
    assert all(phrase.decode() in fault.message for phrase in OVERFLOW_PHRASES)
    assert limit is None or f"is {limit} tokens" in fault.message


GOOD, EMPTY, LOOP = ({"content": text} for text in ("The moon.", "", "!" * 512))
CALLS = {"tool_calls": [{"function": {"name": "roll_a_die", "arguments": "{}"}}] * 20}


@table(
    ("body", "expected"),
    {
        "null-error": ({"error": None, "choices": [choice(message=GOOD)]}, "pass"),
        "error-code-zero": ({"error": {"code": 0, "message": ""}, "choices": [choice(message=GOOD)]}, "pass"),
        "talks-of-errors": ({"choices": [choice(message={"content": '{"error": "boom"}'})]}, "pass"),
        "out-of-memory": ({"error": "CUDA out of memory. Lower max_model_len."}, "engine_error"),
        "nan-happened": ({"choices": [choice(message=GOOD, matched_stop="NaN happened")]}, "engine_error"),
        "a-finish-that-is-an-error": ({"choices": [choice(0, "internal_error", message=GOOD)]}, "engine_error"),
        "a-finish-object": ({"choices": [choice(0, {"type": "abort"}, message=GOOD)]}, "incomplete_response"),
        "an-empty-part": ({"choices": [choice(message={"content": [{"text": ""}]})]}, "empty_response"),
        "an-empty-extra": ({"choices": [choice(message=EMPTY | {"extra": {"refusal": None}})]}, "empty_response"),
        "only-token-ids": ({"choices": [choice(message=EMPTY, token_ids=[5, 0])]}, "pass"),
        "only-token-0": ({"choices": [choice(0, "length", message=EMPTY, token_ids=[0] * 512)]}, "empty_response"),
        "one-call-up-to-the-limit": ({"choices": [choice(0, "length", message=CALLS)]}, "degenerate_output"),
        "one-call-many-times": ({"choices": [choice(0, "tool_calls", message=CALLS)]}, "pass"),
        "no-choices": ({"choices": []}, "empty_response"),
        "null-choices": ({"choices": None}, "empty_response"),
        "only-an-envelope": ({"id": "c1", "object": "chat.completion"}, "empty_response"),
        "null-message": ({"choices": [choice(message=None)]}, "empty_response"),
        "empty-object": ({}, "empty_response"),
        "null": (None, "empty_response"),
        "a-refusal": ({"choices": [choice(message={"content": None, "refusal": "No."})]}, "pass"),
        "audio": ({"choices": [choice(message={"content": None, "audio": {"data": "AAAA"}})]}, "pass"),
        "parts": ({"choices": [choice(message={"content": [{"type": "text", "text": "Noon."}]})]}, "pass"),
        "legacy-call": ({"choices": [choice(message={"function_call": {"name": "f", "arguments": "{}"}})]}, "pass"),
        "custom-tool": ({"choices": [choice(message={"tool_calls": [{"custom": {"input": "ls"}}]})]}, "pass"),
        "calls-claimed": ({"choices": [choice(0, "tool_calls", message=GOOD)]}, "invalid_tool_call"),
        "a-finish-we-do-not-know": ({"choices": [choice(0, "handoff", message=EMPTY)]}, "pass"),
        "matched-a-stop-string": ({"choices": [choice(message=EMPTY, stop_reason="\n")]}, "pass"),
        "one-of-two-empty": ({"choices": [choice(message=EMPTY), choice(1, message=GOOD)]}, "pass"),
        "two-of-two-empty": ({"choices": [choice(message=EMPTY), choice(1, message=EMPTY)]}, "empty_response"),
        "one-of-two-loops": ({"choices": [choice(0, "length", message=LOOP), choice(1, message=GOOD)]}, "pass"),
        "two-of-two-loop": ({"choices": [choice(n, "length", message=LOOP) for n in (0, 1)]}, "token_loop"),
        "an-empty-delta-too": ({"choices": [choice(message=GOOD, delta=EMPTY)]}, "pass"),
        "only-a-delta": ({"choices": [choice(delta=GOOD)]}, "pass"),
        "a-blank-legacy-call": ({"choices": [choice(message=GOOD | {"function_call": {"name": ""}})]}, "pass"),
        "another-api": ({"result": "The moon."}, "unjudged"),
    },
)
def test_chat_bodies(body, expected):
    assert whole(body).verdict == expected


def test_a_count_that_leaves_out_cached_tokens_is_no_truncation():
    usage = {"prompt_tokens": 12, "prompt_tokens_details": {"cached_tokens": 2988}}
    answer = answer_to(CHAT.path, CHAT.request(PROMPT, 512), JSON, prompt_tokens=3000)
    assert play(answer, [wires.line({"choices": [choice(message=GOOD)], "usage": usage})]).verdict == "pass"


@pytest.mark.parametrize(("read", "expected"), [(2048, "prompt_truncated"), (1026, "prompt_truncated"), (700, "pass")])
def test_ollamas_count_is_believed_where_it_stops_at_a_window(read, expected):
    api = APIS["ollama"]
    answer = answer_to(api.path, api.request(PROMPT, 512) | {"stream": False}, JSON, prompt_at_least=3000)
    assert play(answer, [wires.line({"message": GOOD, "done": True, "prompt_eval_count": read})]).verdict == expected


ITEM = {"type": "message", "content": [{"type": "output_text", "text": "Noon."}]}


@table(
    ("events", "expected"),
    {
        "whole-items": ([{"type": "response.output_item.done", "item": ITEM}, {"type": "response.completed"}], "pass"),
        "no-items": ([{"type": "response.completed"}], "empty_response"),
        "failed-with-no-status": ([{"type": "response.failed", "response": {"output": [ITEM]}}], "engine_error"),
    },
)
def test_sparse_responses_streams(events, expected):
    assert streamed([sse(event) for event in events], APIS["responses"]).verdict == expected


@table(
    ("second", "finishes", "expected"),
    {
        "one-loops": ([f" {n}" for n in range(99)], 2, "pass"),
        "both-loop": (["!"] * 99, 2, "token_loop"),
        "one-never-finishes": ([f" {n}" for n in range(99)], 1, "incomplete_response"),
    },
)
def test_two_streamed_choices(second, finishes, expected):
    deltas = [choice(n, None, delta={"content": text}) for token in second for n, text in enumerate(("!", token))]
    ends = [choice(n, "length", delta={}) for n in range(finishes)]
    assert streamed([sse({"choices": [one]}) for one in deltas + ends]).verdict == expected


def test_a_stream_is_read_from_its_deltas_though_it_has_messages_too():
    chunks = [sse({"choices": [choice(0, "stop", delta=GOOD, message=EMPTY)]}), DONE]
    assert streamed(chunks).verdict == "pass"


def test_whole_calls_with_no_index_are_separate_calls():
    call = {"tool_calls": [{"function": {"name": "f", "arguments": '{"a": 1}'}}]}
    chunks = [sse({"choices": [choice(0, finish, delta=call)]}) for finish in (None, "tool_calls")]
    assert streamed([*chunks, DONE]).verdict == "pass"


def test_sglang_repeats_the_text_so_far():
    def stream(tokens):
        return [sse(APIS["sglang"].whole(Said(tokens[:n], None if n < 99 else "length"))) for n in range(1, 100)]

    counting = [f" {n}" for n in range(99)]
    played = streamed(stream(counting), APIS["sglang"])
    assert (played.verdict, played.judge.answer.choices[0].text.whole()) == ("pass", "".join(counting))
    assert streamed(stream(["!"] * 99), APIS["sglang"]).verdict == "token_loop"


def meta(**finish):
    return {"text": "The", "meta_info": {"finish_reason": finish}}


@table(
    ("name", "body", "expected"),
    {
        "sglang-nan": ("sglang", meta(type="stop", matched="NaN happened"), "engine_error"),
        "sglang-abort-with-a-status": ("sglang", meta(type="abort", status_code=503, message="x"), "engine_error"),
        "sglang-batch": ("sglang", [meta(type="stop"), meta(type="abort")], "incomplete_response"),
        "sglang-only-ids": ("sglang", {"output_ids": [5, 6], "meta_info": {}}, "pass"),
        "djl-finish": ("djl", {"generated_text": "", "details": {"finish_reason": "error"}}, "engine_error"),
        "djl-token": ("djl", {"token": {"id": [-1], "text": ""}}, "engine_error"),
        "djl-array": ("djl", [{"generated_text": "The moon."}], "pass"),
        "ollama-not-done": ("ollama", {"message": {"content": "The"}, "done": False}, "incomplete_response"),
        "ollama-load": ("ollama", {"message": {"content": ""}, "done": True, "done_reason": "load"}, "pass"),
        "responses-failed": ("responses", {"status": "failed", "output": []}, "engine_error"),
        "responses-queued": ("responses", {"status": "queued", "output": []}, "pass"),
        "responses-search": ("responses", {"status": "completed", "output": [{"type": "web_search_call"}]}, "pass"),
        "messages-refusal": ("messages", {"type": "message", "content": [], "stop_reason": "refusal"}, "pass"),
    },
)
def test_other_bodies(name, body, expected):
    api = APIS[name]
    assert whole(body, api.path, api.request(PROMPT, 512) | {"stream": False}).verdict == expected


def packed(*values):
    return base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()


@table(
    ("vector", "sound"),
    {
        "floats": ([0.0, -0.5, 0.5], True),
        "whole-numbers": ([0, 3, -3], True),
        "base64": (packed(0, 0.5), True),
        "one-per-token": ([[0.5, 0.1], [0.0, 0.0]], True),
        "null": (None, False),
        "empty": ([], False),
        "one-null": ([0.5, None], False),
        "nan": ([0.5, math.nan], False),
        "nan-in-quotes": ([0.5, "NaN"], False),
        "infinite": ([math.inf, 0.5], False),
        "zero": ([0.0, -0.0], False),
        "nan-per-token": ([[0.5], [math.nan]], False),
        "base64-nan": (packed(0.5, math.nan), False),
        "base64-all-nan": (packed(math.nan, math.nan), False),
        "base64-zero": (packed(0, 0), False),
    },
)
def test_embeddings(vector, sound):
    request, expected = {"input": ["low", "high"]}, "pass" if sound else "invalid_embedding"
    first = vector if sound else [1.0, 0.5]
    assert whole({"data": [{"embedding": first}, {"embedding": vector}]}, "/v1/embeddings", request).verdict == expected
    assert whole({"embeddings": [first, vector]}, "/api/embed", request).verdict == expected


@table(
    "pack",
    {
        "int8": lambda x: struct.pack("b", round(x * 25)),
        "uint8": lambda x: struct.pack("B", 128 + round(x * 25)),
        "int16": lambda x: struct.pack("<h", round(x * 300)),
        "bits": lambda x: struct.pack("B", round(x * 1e6) % 256),
        "float16": lambda x: struct.pack("<e", x / 16),
        "float64": lambda x: struct.pack("<d", x / 16),
        "big-endian": lambda x: struct.pack(">f", x / 16),
    },
)
def test_base64_of_another_type_passes_though_the_request_names_none(pack):
    rng = random.Random(0)
    vectors = [b"".join(pack(rng.gauss(0, 1)) for _ in range(128)) for _ in range(200)]
    body = {"data": [{"embedding": base64.b64encode(vector).decode()} for vector in vectors]}
    assert whole(body, "/v1/embeddings", {"input": ["low"] * 200}).verdict == "pass"


@pytest.mark.parametrize("option", [{"encoding_format": "base64_int8"}, {"output_dtype": "int8"}], ids=repr)
def test_a_type_that_the_request_names_is_believed(option):
    body = {"data": [{"embedding": base64.b64encode(struct.pack("4b", 5, 9, -3, -1)).decode()}]}
    assert whole(body, "/v1/embeddings", {"input": "low"} | option).verdict == "pass"


@pytest.mark.parametrize("data", [None, [{"embedding": [1.0]}], [{"embedding": [1.0]}, {"index": 1}]], ids=repr)
def test_every_input_needs_its_vector(data):
    played = whole({"data": data}, "/v1/embeddings", {"input": ["low", "high"]})
    assert played.verdict == "invalid_embedding"
