"""Tokens that were generated and never shown: when that is a fault, and when a healthy engine does the same."""

import json

import pytest

from rigs.judging import PROMPT, answer_to, judged, play
from rigs.wires import APIS, JSON, WITH_REASONING, WITH_TOOLS, Said

CHAT = APIS["chat"]
FOUR_WORDS = ["The", " moon", " pulls", " on"]
PARAGRAPH = [f" wave{n}" for n in range(100)]
CUT = "incomplete_response"

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def on(apis):
    return pytest.mark.parametrize("api", apis.values(), ids=apis)


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


def outcome(played):
    return "suspicion" if played.verdict == "pass" and played.judge.suspicion else played.verdict


def whole(body, api=CHAT, max_tokens=70, prompt=PROMPT, **extra):
    request = api.request(prompt, max_tokens) | {"stream": False} | extra
    return play(answer_to(api.path, request, JSON), [json.dumps(body).encode()])


@both_ways
@on(APIS)
@table(
    ("said", "expected"),
    {
        "four-words-of-70-tokens": (Said(FOUR_WORDS, "length", spent=70), CUT),
        "a-paragraph-of-2000-tokens": (Said(PARAGRAPH, "length", spent=2000), CUT),
        "stripped-markup": (Said(list("3.14159265358979"), "length", spent=32), "pass"),
        "a-token-a-byte": (Said(list("𓀀𓂀𓃠𓆣𓇳𓈖𓉐𓊝𓋹𓌳"), "length", spent=40), "pass"),
        "many-tokens-a-chunk": (Said(["".join(PARAGRAPH[:50]), "".join(PARAGRAPH[50:])], "length", spent=300), "pass"),
        "it-ends-by-itself": (Said(FOUR_WORDS, spent=70), "pass"),
    },
)
def test_more_tokens_than_the_text_has_bytes(api, stream, said, expected):
    assert outcome(judged(api, said, stream=stream, max_tokens=said.tokens)) == expected


@table(
    ("tokens", "expected"),
    {
        "up-to-the-limit": (PARAGRAPH + [""] * 40, CUT),
        "half-a-character": (PARAGRAPH + [""] * 3, "pass"),
        "keep-alives-in-a-pause": ([*PARAGRAPH, *[""] * 40, " and"], "pass"),
    },
)
@pytest.mark.parametrize("name", ["chat", "completions", "sglang"])
def test_empty_chunks_show_it_where_the_count_cannot(name, tokens, expected):
    assert outcome(judged(APIS[name], Said(tokens, "length"), stream=True, max_tokens=len(tokens))) == expected


@both_ways
@on(WITH_TOOLS)
def test_json_that_stops_while_the_tokens_go_on(api, stream):
    said = Said(["{", '"city"', ":", '"'], "length", spent=30)
    assert outcome(judged(api, said, stream=stream, max_tokens=30, extra=api.json_output())) == CUT


def without_usage(said):
    return [chunk for chunk in CHAT.stream(said) if b"usage" not in chunk]


@table(
    ("text", "max_tokens", "facts", "expected"),
    {
        "the-budget-tells": (list('{"city":"'), 30, {"prompt_tokens": 40}, CUT),
        "so-does-a-bound-on-the-prompt": (list('{"city":"'), 30, {"surely_fits": True}, CUT),
        "the-prompt-may-fill-the-window": (list('{"city":"'), 30, {}, "suspicion"),
        "the-prompt-does-fill-it": (list('{"city":"'), 30, {"prompt_tokens": 8192 - 20}, "pass"),
        "the-server-has-a-lower-cap": (list(str(7**75)), 4096, {"prompt_tokens": 9}, "pass"),
    },
)
def test_a_stream_with_no_count(text, max_tokens, facts, expected):
    answer = answer_to(CHAT.path, CHAT.request(PROMPT, max_tokens) | {"stream": True}, CHAT.stream_type, **facts)
    assert outcome(play(answer, without_usage(Said(text, "length")))) == expected


@table(
    ("text", "spent", "extra", "expected"),
    {
        "a-call": ('<tool_call>{"name": "tide_table",', 33, CHAT.tools(required=True), CUT),
        "json": ('{"harbour_master_on_duty":"', 30, CHAT.json_output(), CUT),
        "whole-words": ('{"harbour_master_on_duty":"Ada Lovelace, of Gull Point', 20, CHAT.json_output(), "pass"),
        "digits": ('{"data":[1,2,3,4,5,6,7,8,9,1,2', 30, CHAT.json_output(), "pass"),
        "no-grammar": ("abcdefghijklmnopqrstuvwxyz", 26, {}, "pass"),
    },
)
def test_a_grammar_makes_nan_spell_a_letter_a_token(text, spent, extra, expected):
    assert outcome(whole(CHAT.whole(Said([text], "length", spent=spent)), max_tokens=spent, **extra)) == expected


@on(WITH_TOOLS)
@table(
    ("said", "required", "expected"),
    {
        "half-a-call-as-text": (Said(['<tool_call>\n{"name": "'], "length", spent=200), True, CUT),
        "inside-an-argument": (Said([], "length", arguments=['{"port": "G\\"u'], spent=200), True, CUT),
        "a-call-held-back": (Said(FOUR_WORDS, "length", spent=200), False, "suspicion"),
        "a-required-call-held-back": (Said(FOUR_WORDS, "length", spent=200), True, "suspicion"),
        "every-argument-held-back": (Said([], "length", arguments=[], spent=200), True, "suspicion"),
        "an-argument-held-back": (Said([], "length", arguments=['{"port": "Gull"'], spent=200), True, "suspicion"),
    },
)
def test_a_tool_parser_may_drop_what_the_limit_cut(api, said, required, expected):
    assert outcome(judged(api, said, stream=True, max_tokens=200, extra=api.tools(required))) == expected


@both_ways
@table(
    ("text", "extra"),
    {
        "hidden-on-request": (FOUR_WORDS, {"include_reasoning": False}),
        "asked-for-and-not-shown": (FOUR_WORDS, {"reasoning_effort": "high"}),
        "dropped-unasked": (["\n\n", *FOUR_WORDS], {}),
        "a-load-test": (FOUR_WORDS, {"ignore_eos": True}),
        "a-minimum": (FOUR_WORDS, {"min_tokens": 70}),
    },
)
def test_what_could_explain_it_leaves_only_suspicion(stream, text, extra):
    assert outcome(judged(CHAT, Said(text, "length", spent=70), stream=stream, extra=extra)) == "suspicion"


@on(WITH_REASONING)
def test_reasoning_that_is_shown_may_be_a_summary(api):
    assert outcome(judged(api, Said(FOUR_WORDS, "length", ["Tides."], spent=512), stream=True)) == "suspicion"


def test_thinking_that_is_signed_and_left_out():
    content = [{"type": "thinking", "thinking": "", "signature": "c2ln"}, {"type": "text", "text": "The moon"}]
    body = {"type": "message", "content": content, "stop_reason": "max_tokens", "usage": {"output_tokens": 70}}
    assert outcome(whole(body, APIS["messages"])) == "suspicion"


@pytest.mark.parametrize(("counted", "expected"), [(66, "suspicion"), (10, CUT), (0, CUT)])
def test_counted_reasoning_explains_only_as_many_tokens(counted, expected):
    body = CHAT.whole(Said(FOUR_WORDS, "length", spent=70))
    body["usage"]["completion_tokens_details"] = {"reasoning_tokens": counted}
    assert outcome(whole(body)) == expected


@table(
    ("texts", "spent", "expected"),
    {
        "both-stop-short": (["The moon", "The sun"], 140, CUT),
        "one-is-whole": (["The moon", "".join(PARAGRAPH[:30])], 140, "pass"),
        "the-count-is-a-sum": (["".join(PARAGRAPH[:12])] * 8, 560, "pass"),
        "best-of-eight": (["".join(PARAGRAPH[:12])], 560, "pass"),
    },
)
def test_several_choices(texts, spent, expected):
    choices = [{"index": n, "message": {"content": text}, "finish_reason": "length"} for n, text in enumerate(texts)]
    assert outcome(whole({"choices": choices, "usage": {"completion_tokens": spent}})) == expected


@both_ways
@pytest.mark.parametrize("name", ["chat", "completions"])
@table(
    ("said", "extra", "expected"),
    {
        "ignore-eos": (Said([""] * 512, "length"), {"ignore_eos": True}, "suspicion"),
        "min-tokens": (Said([""] * 65), {"min_tokens": 64}, "suspicion"),
        "min-tokens-to-the-limit": (Said([""] * 512, "length"), {"min_tokens": 512}, "suspicion"),
        "a-bias": (Said([""] * 512, "length"), {"logit_bias": {"0": 100}}, "suspicion"),
        "far-past-the-minimum": (Said([""] * 512, "length"), {"min_tokens": 1}, "empty_response"),
        "never-run": (Said([], "length", spent=0), {"ignore_eos": True}, "empty_response"),
    },
)
def test_forced_tokens_may_all_decode_to_nothing(name, stream, said, extra, expected):
    assert outcome(judged(APIS[name], said, stream=stream, extra=extra)) == expected


def test_a_load_test_that_asks_for_no_usage():
    chunks = without_usage(Said(["Hi", *[""] * 63], "length"))
    request = CHAT.request(PROMPT, 64) | {"stream": True, "ignore_eos": True}
    for stream in (chunks, [chunk for chunk in chunks if b"Hi" not in chunk]):
        assert play(answer_to(CHAT.path, request, CHAT.stream_type), stream).verdict == "pass"


@table(
    ("max_tokens", "output", "expected"),
    {
        "a-budget-of-16": (16, [], "pass"),
        "a-larger-one": (64, [], "empty_response"),
        "encrypted-reasoning": (64, [{"type": "reasoning", "encrypted_content": "c2ln"}], "reasoning_exhausted"),
    },
)
def test_an_incomplete_response_that_counts_no_tokens(max_tokens, output, expected):
    body = {"status": "incomplete", "output": output, "usage": {"input_tokens": 9, "output_tokens": 0}}
    assert whole(body, APIS["responses"], max_tokens).verdict == expected


def test_a_prompt_that_overflows_is_no_tiny_budget():
    said = Said([], "length", prompt_tokens=9000, spent=0)
    assert judged(CHAT, said, stream=False, max_tokens=16).verdict == "empty_response"


@pytest.mark.parametrize(("name", "finish"), [("chat", None), ("responses", "stop")])
@table(
    ("text", "spent", "prompt", "expected"),
    {
        "dots": (["."] * 31, 0, PROMPT, "token_loop"),
        "a-number-in-the-prompt": (["."] * 31, 0, "Name 10 harbours.", "token_loop"),
        "from-mid-answer": (FOUR_WORDS + [" sea"] * 31, 0, PROMPT, "token_loop"),
        "asked-for": (["."] * 31, 0, "Repeat a dot.", "suspicion"),
        "a-server-that-never-counts": (FOUR_WORDS, 0, PROMPT, "pass"),
        "a-counted-run": (FOUR_WORDS + ["."] * 31, 35, PROMPT, "pass"),
    },
)
def test_ollama_gives_up_on_a_run_and_counts_nothing(name, finish, text, spent, prompt, expected):
    said = Said(text, finish, prompt_tokens=spent, spent=spent)
    assert outcome(judged(APIS[name], said, stream=False, prompt=prompt)) == expected
