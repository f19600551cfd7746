"""The pure parts of resuming: the request for the rest, and the join."""

import json
from dataclasses import replace

import pytest

from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.engines import continuation, profile_for
from inferenceguard_filters.proxy.messages_splice import MessagesSplice
from inferenceguard_filters.proxy.responses_splice import ResponsesSplice
from inferenceguard_filters.proxy.splice import Seam, SeamError, Splice
from rigs.client import question
from rigs.engine import chat_stream, chunk, event

VLLM = profile_for(Engine.VLLM)
PREFILL = {"role": "assistant", "content": "Tides"}


def spliced(seam, body):
    out = Splice({"id": "first"}, seam).feed(body)
    return [json.loads(line[5:]) for line in out.splitlines() if line.startswith(b"data: {")]


def text_of(events):
    return "".join(choice["delta"].get("content", "") for one in events for choice in one["choices"])


def test_the_join_is_the_same_at_every_split():
    body, seam = chat_stream([" 潮", "汐"], usage=(12, 2)).body, Seam("The", tokens=2)
    whole = Splice({"id": "first"}, seam).feed(body)
    assert [whole.count(word) for word in (b'"first"', b"c1", b"role", b"[DONE]")] == [3, 0, 0, 1]
    for cut in range(len(body)):
        splice = Splice({"id": "first"}, seam)
        assert splice.feed(body[:cut]) + splice.feed(body[cut:]) == whole


@pytest.mark.parametrize(
    ("trimmed", "tokens", "expected"),
    [
        ("", [" ", "1"], " 1"),
        (" ", [" 1", " 2"], "1 2"),
        ("\n\n", ["\n", "\n", "  x"], "  x"),
        ("\n", ["\n\n", "x"], "\nx"),
        ("\n\n", [" x", "\n"], "x\n"),
    ],
)
def test_space_that_the_template_trimmed_is_not_sent_twice(trimmed, tokens, expected):
    assert text_of(spliced(Seam(f"a{trimmed}", trimmed=trimmed), chat_stream(tokens).body)) == expected


@pytest.mark.parametrize(
    ("seam", "body"),
    [
        pytest.param(Seam("The year ", trimmed=" "), chunk({"content": "s"}), id="a-word-would-be-split"),
        pytest.param(Seam("a E", stops=["END"]), chat_stream(["N", "D"]).body, id="a-stop-string-across-the-seam"),
        pytest.param(Seam("a"), chunk({"reasoning": "b"}), id="text-taken-for-reasoning"),
    ],
)
def test_a_continuation_that_does_not_follow_is_refused(seam, body):
    with pytest.raises(SeamError):
        spliced(seam, body)


def test_the_start_of_a_stop_string_is_no_stop():
    assert text_of(spliced(Seam("a E", stops=["END"]), chat_stream(["N", "Z"]).body)) == "NZ"


def test_a_text_that_had_reached_its_limit_gets_only_its_ending_and_usage():
    ending, last = spliced(Seam("a b", tokens=2, is_full=True), chat_stream([" c"], "stop", usage=(12, 1)).body)
    assert (ending["choices"][0]["delta"], ending["choices"][0]["finish_reason"]) == ({}, "length")
    assert last["usage"] == {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}


def test_no_more_of_the_prompt_is_cached_than_the_caller_sent():
    usage = {"prompt_tokens": 12, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 11}}
    (last,) = spliced(Seam("a b", tokens=2), event({"choices": [], "usage": usage}))
    assert last["usage"]["prompt_tokens_details"] == {"cached_tokens": 10}


MESSAGE, CALL = {"type": "message", "id": "new"}, {"type": "function_call", "name": "f"}


@pytest.mark.parametrize("items", [[], [MESSAGE], [CALL], [MESSAGE, CALL]], ids=["nothing", "text", "call", "both"])
def test_a_response_is_closed_with_its_whole_text_whatever_follows_the_break(items):
    events = [{"type": "response.created"}]
    for index, item in enumerate(items):
        words = [{"type": "response.output_text.delta", "item_id": "new", "delta": " b"}] * (item is MESSAGE)
        added, done = ({"type": f"response.output_item.{step}", "item": item} for step in ("added", "done"))
        events += [one | {"output_index": index} for one in (added, *words, done)]
    usage = {"input_tokens": 11, "output_tokens": 2}
    events.append({"type": "response.completed", "response": {"id": "new", "output": items, "usage": usage}})
    splice = ResponsesSplice({"id": "first"}, Seam("a", tokens=1), {"item_id": "msg", "sequence_number": 4})
    body = splice.feed(b"".join(map(event, events)))
    out = [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data:")]
    final = out[-1]["response"]
    assert b"new" not in body
    assert body.count(b"event: response.") == len(out)
    assert [one["sequence_number"] for one in out] == list(range(5, 5 + len(out)))
    assert [(one["output_index"], one["item"]) for one in out if one["type"].endswith("item.done")] == [
        *enumerate(final["output"])
    ]
    assert final["output"][0]["content"][0]["text"] == ("a b" if MESSAGE in items else "a")
    assert final["output"][1:] == [CALL] * (CALL in items)
    assert final["usage"] == {"input_tokens": 10, "output_tokens": 3, "total_tokens": 13}


def test_a_completion_keeps_the_limit_that_the_engine_gave_it():
    body = {"prompt": ["One,"], "min_tokens": 5}
    assert continuation.max_tokens(VLLM, "completions", body) == 16
    expected = {"prompt": "One, two,", "min_tokens": 3, "max_tokens": 14}
    assert continuation.with_text("completions", body, " two,") | continuation.with_limits(body, 2, 14) == expected


def test_the_callers_own_prefill_is_extended():
    body = {"messages": [*question()["messages"], PREFILL], "continue_final_message": True, "max_completion_tokens": 9}
    assert continuation.doubt(VLLM, "chat", body) == ""
    sequel = continuation.with_text("chat", body, " are") | continuation.with_limits(body, 1, 8)
    assert (sequel["messages"][1:], sequel["max_completion_tokens"]) == ([PREFILL | {"content": "Tides are"}], 8)
    assert "max_tokens" not in sequel


@pytest.mark.parametrize(
    ("engine", "api", "body"),
    [
        (Engine.GENERIC, "chat", question()),
        (Engine.OLLAMA, "completions", {"prompt": "a"}),
        (Engine.VLLM, "chat", question(tool_choice="required")),
        (Engine.VLLM, "chat", question(guided_regex="a+")),
        (Engine.VLLM, "chat", question(include_reasoning=False)),
        (Engine.VLLM, "chat", {"messages": [PREFILL]}),
        (Engine.VLLM, "completions", {"prompt": [1, 2]}),
        (Engine.VLLM, "messages", question(tool_choice={"type": "any"})),
        (Engine.VLLM, "messages", {"messages": [PREFILL]}),
        (Engine.SGLANG, "messages", question()),
        (Engine.VLLM, "completions", {"prompt": "a", "echo": True}),
    ],
)
def test_what_cannot_be_continued(engine, api, body):
    assert continuation.doubt(profile_for(engine, "0.32.0"), api, body)


def with_usage(delta, prompt, output, **more):
    usage = {"prompt_tokens": prompt, "completion_tokens": output, **more}
    return event({"choices": [] if delta is None else [{"index": 0, "delta": delta}], "usage": usage})


THINKING = Seam(reasoning="Hm", tokens=2, reasoning_tokens=1, prompt_tokens=12, shows_running_usage=False)


@pytest.mark.parametrize("asked", [False, True])
def test_the_caller_gets_only_the_usage_that_it_asked_for(asked):
    steps = [({"role": "assistant"}, 0), ({"reasoning": "m"}, 1), ({"content": "Yes"}, 3)]
    body = b"".join(with_usage(delta, 12, count) for delta, count in steps) + with_usage(
        None, 12, 3, reasoning_tokens=1
    )
    thought, text, *last = spliced(replace(THINKING, shows_final_usage=asked), body)
    assert [thought, text] == [{"choices": [{"index": 0, "delta": delta}]} for delta, _ in steps[1:]]
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15, "reasoning_tokens": 2}
    assert last == [{"choices": [], "usage": usage}] * asked


@pytest.mark.parametrize(
    ("seam", "body"),
    [
        pytest.param(THINKING, with_usage({"reasoning": "Hm"}, 10, 1), id="it-began-again"),
        pytest.param(THINKING, chunk({"reasoning": "Hm"}), id="it-does-not-say"),
        pytest.param(Seam(reasoning="Hm", must_reason=True), chunk({"content": "m"}), id="reasoning-taken-for-text"),
        pytest.param(Seam(reasoning="E", stops=["END"]), chunk({"reasoning": "ND"}), id="a-stop-string"),
    ],
)
def test_a_thought_that_may_not_follow_is_refused(seam, body):
    with pytest.raises(SeamError):
        spliced(seam, body)


def test_a_tool_call_may_end_an_open_thought():
    call = {"tool_calls": [{"index": 0, "function": {"name": "f"}}]}
    (only,) = spliced(Seam(reasoning="Hm", must_reason=True), chunk({"content": "\n\n"}) + chunk(call))
    assert only["choices"][0]["delta"] == call


# Responses and Messages, whose answers have numbered parts.

OPEN, OVER = Seam(reasoning="Hm", tokens=2, prompt_tokens=12), Seam("Yes", 4, reasoning="Hm", prompt_tokens=12)
JOINS = [
    pytest.param(OPEN, ["thought", "text"], [("thought", "Hm+"), ("text", "+")], id="in-the-thought"),
    pytest.param(OPEN, ["text", "call"], [("thought", "Hm"), ("text", "+"), ("call", "+")], id="at-its-end"),
    pytest.param(replace(OPEN, must_reason=True), ["call"], [("thought", "Hm"), ("call", "+")], id="before-a-call"),
    pytest.param(OVER, ["text", "call"], [("thought", "Hm"), ("text", "Yes+"), ("call", "+")], id="in-the-text"),
    pytest.param(OVER, [], [("thought", "Hm"), ("text", "Yes")], id="at-the-very-end"),
    pytest.param(replace(OPEN, is_full=True), ["text"], [("thought", "Hm")], id="at-the-limit"),
]
ITEMS = {"thought": "reasoning", "text": "message", "call": "function_call"}
ITEM_DELTAS = {"thought": "reasoning_text", "text": "output_text", "call": "function_call_arguments"}
BLOCKS = {"thought": "thinking", "text": "text", "call": "tool_use"}
BLOCK_DELTAS = {"thought": "thinking", "text": "text", "call": "partial_json"}


def fed(splice, events):
    body = splice.feed(b"".join(map(event, events)))
    out = [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data:")]
    assert [line[7:].decode() for line in body.splitlines() if line.startswith(b"event:")] == [e["type"] for e in out]
    return out


def rest_of_a_response(seam, parts, prompt_tokens=12):
    events, items = [], [{"type": ITEMS[part], "id": "new", "content": [{"text": "+"}]} for part in parts]
    for index, (part, item) in enumerate(zip(parts, items, strict=True)):
        added, done = ({"type": f"response.output_item.{step}", "item": item} for step in ("added", "done"))
        delta = {"type": f"response.{ITEM_DELTAS[part]}.delta", "delta": "+"}
        events += [one | {"output_index": index} for one in (added, delta, done)]
    response = {"output": items, "usage": {"input_tokens": prompt_tokens, "output_tokens": 1}}
    splice = ResponsesSplice({}, seam, {"item_id": "open"}, "first")
    return fed(splice, [*events, {"type": "response.completed", "response": response}])


def rest_of_a_message(seam, parts, prompt_tokens=12):
    usage = {"input_tokens": 1, "cache_read_input_tokens": prompt_tokens - 1}
    events = [{"type": "message_start", "message": {"id": "new", "usage": usage}}]
    for index, part in enumerate(parts):
        deltas = [{BLOCK_DELTAS[part]: "+"}, *[{"signature": "x"}] * (part == "thought")]
        start = {"type": "content_block_start", "content_block": {"type": BLOCKS[part]}}
        block = [start, *({"type": "content_block_delta", "delta": one} for one in deltas)]
        events += [one | {"index": index} for one in (*block, {"type": "content_block_stop"})]
    ending = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage | {"output_tokens": 1}}
    return fed(MessagesSplice(seam), [*events, ending])


@pytest.mark.parametrize(("seam", "parts", "whole"), JOINS)
def test_a_response_that_reasons_ends_with_all_of_its_items(seam, parts, whole):
    *events, last = rest_of_a_response(seam, parts)
    items = last["response"]["output"]
    assert [(one["type"], one["content"][0]["text"]) for one in items] == [(ITEMS[kind], text) for kind, text in whole]
    assert [one["id"] for one in items[: seam.open_part + 1]] == ["first"] * seam.open_part + ["open"]
    closed = [(one["output_index"], one["item"]) for one in events if one["type"].endswith("item.done")]
    assert closed == [*enumerate(items)][seam.open_part :]


@pytest.mark.parametrize(("seam", "parts", "whole"), JOINS)
def test_a_message_has_each_block_once_and_its_thinking_is_signed(seam, parts, whole):
    *events, last = rest_of_a_message(seam, parts)
    texts = [*filter(None, (seam.reasoning, seam.text))]
    for one in events:
        texts += [""] * (one["type"] == "content_block_start")
        assert one["index"] == len(texts) - 1
        texts[-1] += one.get("delta", {}).get(BLOCK_DELTAS[whole[one["index"]][0]], "")
    assert texts == [text for _, text in whole]
    assert [one["index"] for one in events if one["type"].endswith("stop")] == [*range(seam.open_part, len(whole))]
    assert sum(bool(one.get("delta", {}).get("signature")) for one in events) == (not seam.text)
    usage = {"input_tokens": 0, "cache_read_input_tokens": 12 - seam.tokens}
    assert last["usage"] == usage | {"output_tokens": seam.tokens + (not seam.is_full)}
    assert last["delta"]["stop_reason"] == ("max_tokens" if seam.is_full else "end_turn")


@pytest.mark.parametrize("rest", [rest_of_a_response, rest_of_a_message])
@pytest.mark.parametrize(
    ("seam", "parts", "prompt_tokens"),
    [
        pytest.param(OPEN, ["thought"], 10, id="it-began-again"),
        pytest.param(OVER, ["thought"], 12, id="text-taken-for-reasoning"),
        pytest.param(replace(OPEN, must_reason=True), ["text"], 12, id="reasoning-taken-for-text"),
        pytest.param(replace(OVER, stops=["s+"]), ["text"], 12, id="a-stop-string"),
    ],
)
def test_parts_that_may_not_follow_are_refused(rest, seam, parts, prompt_tokens):
    with pytest.raises(SeamError):
        rest(seam, parts, prompt_tokens)
