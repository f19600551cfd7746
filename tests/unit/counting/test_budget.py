import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferenceguard_filters import dialects
from inferenceguard_filters.budget import clamp
from inferenceguard_filters.contract.policy.model import Engine
from rigs.cases import OVERFLOW_PHRASES
from rigs.client import CHAT, question
from rigs.counting import assess, counts, policy

LONG = "Summarise:" + " tide" * 4002
"""As a chat it has 4036 tokens, which leaves 60."""
CLAMP, REJECT = {"on_overflow": "Clamp"}, {"on_overflow": "Reject"}
OVERFLOW, CEILING = "context_length_exceeded", "max_tokens_exceeded"
TOOLS = [{"type": "function", "function": {"name": "tides", "parameters": {"type": "object"}}}]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 90_000}}


def outcome(guard, request, path=CHAT):
    """The code of a refusal, or the top-level fields that a clamp changed."""
    verdict = assess(guard, request, path)
    if verdict.fault:
        return verdict.fault.code
    sent = json.loads(clamp.apply(json.dumps(request).encode(), verdict.edits))
    return {key: value for key, value in sent.items() if request.get(key) != value}


def vllm(version, **more):
    return {"engine": "vLLM", "engine_version": version, **more}


@pytest.mark.parametrize(
    ("guard", "fields", "expected"),
    [
        pytest.param({}, {"max_tokens": 60}, {}, id="exactly-full"),
        pytest.param({}, {"max_tokens": 61}, OVERFLOW, id="one-over"),
        pytest.param({}, {"max_tokens": "61"}, OVERFLOW, id="a-number-as-text"),
        pytest.param({}, {"max_tokens": -1}, {}, id="unlimited"),
        pytest.param({}, {"max_tokens": 999, "max_completion_tokens": 60}, {}, id="the-newer-field-wins"),
        pytest.param({}, {"max_tokens": 61, "truncate_prompt_tokens": 9}, {}, id="truncation-was-asked-for"),
        pytest.param({"budget": CLAMP}, {"max_completion_tokens": 61}, {"max_completion_tokens": 60}, id="clamp"),
        pytest.param({"budget": CLAMP}, {"max_tokens": 99, "min_tokens": 61}, OVERFLOW, id="under-min_tokens"),
        pytest.param({"budget": CLAMP | {"min_output_tokens": 61}}, {"max_tokens": 99}, OVERFLOW, id="too-little-room"),
        pytest.param(vllm("0.31.0"), {"max_tokens": 61}, OVERFLOW, id="old-vllm-rejects"),
        pytest.param(vllm("0.32.0rc1"), {"max_tokens": 61}, {"max_tokens": 60}, id="new-vllm-serves"),
        pytest.param(vllm("0.35.0"), {"max_tokens": 4097}, OVERFLOW, id="but-not-above-the-window"),
        pytest.param(vllm("0.35.0", budget=REJECT), {"max_tokens": 61}, OVERFLOW, id="reject-means-reject"),
        pytest.param(vllm(None), {"max_tokens": 61}, OVERFLOW, id="unknown-version"),
        pytest.param(vllm("0.1.dev9+g1"), {"max_tokens": 61}, OVERFLOW, id="built-from-source"),
        pytest.param({"engine": "llama.cpp"}, {"n_predict": 9999}, {"n_predict": 60}, id="llama.cpp-serves"),
        pytest.param({"engine": "TGI"}, {"max_tokens": 61}, OVERFLOW, id="tgi-needs-1024-of-room"),
        pytest.param({"engine": "TGI", "context_length": 5060}, {"max_tokens": 9999}, {"max_tokens": 1024}, id="tgi"),
        pytest.param({"engine": "SGLang", "engine_version": "0.5.9"}, {"max_tokens": 60}, OVERFLOW, id="old-sglang"),
        pytest.param({"engine": "SGLang", "reserved_tokens": 4}, {"max_tokens": 57}, OVERFLOW, id="eagle-reserve"),
        pytest.param({"max_prompt_tokens": 4035}, {"max_tokens": 1}, OVERFLOW, id="prompt-limit"),
        pytest.param({"max_prompt_tokens": 4036}, {"max_tokens": 1}, {}, id="at-the-prompt-limit"),
        pytest.param({"context_length": 4036}, {}, OVERFLOW, id="no-room-at-all"),
        pytest.param({"engine": "NeMo"}, {}, OVERFLOW, id="nemo's-default-of-512"),
        pytest.param(
            {"engine": "NeMo", "budget": CLAMP},
            {"max_completion_tokens": 999},
            {"max_tokens": 60, "max_completion_tokens": 60},
            id="nemo-reads-only-max_tokens",
        ),
        pytest.param({"budget": {"max_output_tokens": 50}}, {"max_tokens": 51}, CEILING, id="over-the-ceiling"),
        pytest.param({"budget": {"max_output_tokens": 50}}, {"min_tokens": 51}, CEILING, id="min_tokens-over-it"),
        pytest.param({"budget": {"max_output_tokens": 50}}, {}, {"max_tokens": 50}, id="the-ceiling-is-written"),
        pytest.param({"budget": {"max_output_tokens": 50}}, {"max_tokens": -1}, {"max_tokens": 50}, id="over-minus-1"),
        pytest.param({"budget": {"max_output_tokens": 61}}, {}, {}, id="unless-it-would-overflow"),
        pytest.param(
            {"budget": CLAMP | {"max_output_tokens": 50}}, {"max_tokens": 999}, {"max_tokens": 50}, id="clamp-to-it"
        ),
        pytest.param({}, {"max_tokens": 61, "tools": TOOLS}, {}, id="no-refusal-on-a-guess"),
        pytest.param({"budget": CLAMP}, {"max_tokens": 999, "tools": TOOLS}, {}, id="no-clamp-on-a-guess"),
        pytest.param({}, {"max_tokens": 999, "tools": TOOLS}, OVERFLOW, id="the-text-alone-overflows"),
        pytest.param({"budget": {"max_output_tokens": 61}}, {"tools": TOOLS}, {}, id="no-ceiling-that-may-overflow"),
        pytest.param(vllm("0.31.0", model_type="gpt_oss"), {"max_tokens": 61}, {}, id="harmony"),
        pytest.param({"engine": "SGLang", "model_type": "gpt_oss"}, {"max_tokens": 61}, OVERFLOW, id="sglang-gpt-oss"),
        pytest.param(vllm("0.31.0"), {"max_tokens": 61, "chat_template": "{{ 1 / 0 }}"}, {}, id="own-template"),
        pytest.param({"engine": "SGLang"}, {"max_tokens": 999, "input_ids": [1, 2]}, {}, id="ids-replace-messages"),
    ],
)
def test_a_chat_with_60_tokens_of_room(guard, fields, expected):
    assert outcome(policy(**guard), question(LONG, **fields)) == expected


def test_a_refusal_gives_the_three_numbers_and_what_fits():
    fault = assess(policy(), question(LONG, max_completion_tokens=1024)).fault
    assert all(phrase.decode() in fault.message for phrase in OVERFLOW_PHRASES)
    assert fault.message.endswith(
        "is 4096 tokens. The prompt has 4036 tokens and max_completion_tokens is 1024. "
        "Set max_completion_tokens to 60 or less, or shorten the prompt."
    )


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"max_tokens": 60}, "Shorten the prompt to 4036 tokens or fewer."),
        ({}, "Shorten the prompt to 4095 tokens or fewer."),
        ({"max_tokens": 4096}, "Shorten the prompt and lower max_tokens, to 4096 tokens in all."),
    ],
)
def test_the_advice_for_too_long_a_prompt_leaves_room_for_the_answer(fields, advice):
    assert assess(policy(), question(LONG * 2, **fields)).fault.message.endswith(advice)


def test_an_image_is_not_counted_as_text_and_does_not_lift_the_ceiling():
    request = question([{"type": "text", "text": "What is this?"}, IMAGE])
    assert outcome(policy(), request | {"max_tokens": 4000}) == {}
    assert outcome(policy(budget={"max_output_tokens": 50}), request) == {"max_tokens": 50}


@pytest.mark.parametrize("budget", [{}, CLAMP])
def test_a_limit_above_the_whole_window_needs_no_count(budget):
    assert assess(policy(tokenizer=None, budget=budget), question(max_tokens=4097)).fault.code == OVERFLOW


@pytest.mark.parametrize(
    ("engine", "path", "request_", "expected"),
    [
        (None, "/v1/completions", {"prompt": "Hi"}, {}),
        ("vLLM", "/v1/completions", {"prompt": "Hi", "max_tokens": None}, {}),
        ("llama.cpp", "/v1/completions", {"prompt": "Hi"}, {"max_tokens": 100}),
        ("DJL", "/invocations", {"inputs": "Hi"}, {}),
        ("TGI", "/generate", {"inputs": "Hi"}, {"parameters": {"max_new_tokens": 100}}),
        ("SGLang", "/generate", {"text": "Hi"}, {"sampling_params": {"max_new_tokens": 100}}),
    ],
)
def test_a_ceiling_lowers_an_engines_default_and_never_raises_it(engine, path, request_, expected):
    assert outcome(policy(engine=engine, budget={"max_output_tokens": 100}), request_, path) == expected


def _apis(text, limit):
    turns = [{"role": "user", "content": text}]
    return [
        (CHAT, {"messages": turns, "max_tokens": limit}),
        ("/v1/completions/", {"prompt": ["Hi", text], "max_tokens": limit}),
        ("/v1/completions", {"prompt": [[7] * len(text.split())], "max_tokens": limit}),
        ("/v1/responses", {"input": text, "max_output_tokens": limit}),
        ("/v1/messages", {"messages": turns, "max_tokens": limit}),
        ("/invocations", {"messages": turns, "max_tokens": limit}),
        ("/predictions/lmi", {"inputs": text, "parameters": {"max_new_tokens": limit}}),
        ("/generate", {"inputs": text, "parameters": {"max_new_tokens": limit}}),
        ("/generate", {"text": text, "sampling_params": {"max_new_tokens": limit}}),
        ("/api/chat", {"messages": turns, "options": {"num_predict": limit}}),
        ("/api/generate", {"prompt": text, "options": {"num_predict": limit}}),
    ]


@pytest.mark.parametrize(("path", "request_"), _apis(LONG, 1024), ids=[path for path, _ in _apis("", 0)])
def test_every_api_is_refused_in_its_own_shape_and_clamped_in_its_own_field(path, request_):
    verdict = assess(policy(), request_, path)
    body = dialects.DIALECTS[verdict.facts.api].error_body(verdict.fault)
    if path == "/v1/messages":
        assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    flat = path.startswith("/api") or "inputs" in request_
    assert "maximum context length is 4096" in (body["error"] if flat else body["error"]["message"])

    raw, room = json.dumps(request_).encode(), 4096 - verdict.longest_prompt.low
    clamped = clamp.apply(raw, assess(policy(budget=CLAMP), request_, path).edits)
    assert clamped == raw.replace(b"1024", b"%d" % room)


@pytest.mark.parametrize(("tokens", "expected"), [(4096, {}), (4097, OVERFLOW)])
def test_an_embedding_may_fill_the_window(tokens, expected):
    assert outcome(policy(), {"input": ["Hi", " tide" * tokens]}, "/v1/embeddings") == expected


def test_stored_state_makes_a_count_a_lower_bound():
    request = {"input": LONG, "previous_response_id": "resp_1", "max_output_tokens": 61}
    assert outcome(policy(**vllm("0.31.0")), request, "/v1/responses") == {}


@pytest.mark.parametrize(
    ("raw", "path", "expected"),
    [
        (b"\xef\xbb\xbf { }", ("n",), b'\xef\xbb\xbf {"n":7 }'),
        (b'{"a":1e400,"b":"\xff\\ud800","n" : 9.0\n}', ("n",), b'{"a":1e400,"b":"\xff\\ud800","n" : 7\n}'),
        (b'{"n":9,"x":{"n":9},"\\u006e":9}', ("n",), b'{"n":7,"x":{"n":9},"\\u006e":7}'),
        (b'{"x":"\\"n\\":9"}', ("n",), b'{"n":7,"x":"\\"n\\":9"}'),
        (b'{"o":null}', ("o", "n"), b'{"o":{"n":7}}'),
        (b'{"o":{"t":0.10}}', ("o", "n"), b'{"o":{"n":7,"t":0.10}}'),
    ],
)
def test_a_clamp_keeps_every_other_byte(raw, path, expected):
    assert clamp.apply(raw, clamp.edits_for(raw, [path], 7)) == expected


_LIMITS = st.none() | st.integers(-1, 300)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    engine=st.sampled_from(Engine),
    text=st.text(max_size=40),
    limits=st.fixed_dictionaries({}, optional=dict.fromkeys(("max_tokens", "max_completion_tokens"), _LIMITS)),
    ceiling=st.none() | st.integers(1, 200),
    style=st.sampled_from([{}, {"indent": 1}, {"ensure_ascii": False}]),
)
def test_a_clamped_request_fits_and_nothing_else_in_it_changes(engine, text, limits, ceiling, style):
    guard = policy(engine=engine, context_length=160, budget=CLAMP | {"max_output_tokens": ceiling})
    request = question(text, **limits, metadata={"max_tokens": 999})
    raw = json.dumps(request, **style).encode()
    verdict = assess(guard, raw)
    if verdict.clamped_to is None:
        return
    clamped = clamp.apply(raw, verdict.edits)
    others = {key: value for key, value in request.items() if key not in limits}
    assert {key: value for key, value in json.loads(clamped).items() if not key.startswith("max_")} == others
    assert assess(guard, clamped).facts.max_tokens == verdict.clamped_to <= (ceiling or 160)
    (count,) = counts(guard, clamped)
    assert not count.exact or count.low + verdict.clamped_to <= 160
    assert outcome(guard, json.loads(clamped)) == {}
