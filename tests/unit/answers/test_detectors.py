"""Each kind of failure, and the good answers that look like it, on every API that can carry it, streamed and not."""

import pytest

from rigs.judging import judged
from rigs.wires import APIS, WITH_REASONING, WITH_TOOLS, Said


def words(text):
    first, *rest = text.split(" ")
    return [first, *(f" {word}" for word in rest)]


START = words("Tides follow the moon, and the sun has a part in them too.")
SENTENCE = words(" The water rises and then the water falls again.")[1:]
SOUP = words("кварsetIdx_buf 潮 ür });물setIdx ทะเล qzبحر 7%квар מים_buf ürквар ürってる מיםλο 물квар _bufبحر λοqz ")
EXPLAINED = words(" ".join(f"Range {name} matches one more alphabet." for name in "abcdefgh"))
GLOSSES = list("海在俄语里是море，韩语里是바다，阿拉伯语里是بحر，希腊语里是θάλασσα，希伯来语里是ים，英语里是sea。" * 2)
GREETINGS = words(
    "Hello, Привет, مرحبا, שלום, Γειά, 你好, こんにちは, 안녕하세요, สวัสดี, नमस्ते, Δx, iPhoneを, API를. " * 3
)
ALPHABETS = list("".join(chr(base + step) for base in (0x41, 0x3B1, 0x430, 0x5D0, 0x628, 0xAC00) for step in range(9)))
NUMBERED = [token for number in range(1, 40) for token in (f"\n{number}", ".", *SENTENCE)] + ["\n4"]

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def on(apis):
    return pytest.mark.parametrize("api", apis.values(), ids=apis)


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


@both_ways
@on(APIS)
@table(
    ("said", "expected"),
    {
        "an-answer": (Said(START), "pass"),
        "one-word": (Said(["4"]), "pass"),
        "budget-spent-on-nothing": (Said([], "length", spent=512), "empty_response"),
        "never-run": (Said([], "stop", spent=0), "empty_response"),
        "billed-but-empty": (Said([], "stop", spent=57), "empty_response"),
        "length-after-one-token": (Said(["The"], "length"), "incomplete_response"),
        "aborted": (Said(START, "abort"), "incomplete_response"),
        "bangs": (Said(["!"] * 512, "length"), "token_loop"),
        "bangs-after-line-breaks": (Said(["\n\n", *["!"] * 511], "length"), "token_loop"),
        "bangs-from-mid-answer": (Said(START + ["!"] * 500, "length"), "token_loop"),
        "unknown-tokens-from-mid-answer": (Said(START + ["<unk>"] * 500, "length"), "token_loop"),
        "one-word-over-and-over": (Said(["the", *[" the"] * 511], "length"), "token_loop"),
        "long-and-only-one-word": (Said([" tremendous"] * 512, "length"), "token_loop"),
        "two-tokens-over-and-over": (Said(["0", "."] * 256, "length"), "token_loop"),
        "line-breaks-only": (Said(["\n"] * 512, "length"), "token_loop"),
        "ollama-stops-its-own-loop": (Said(["G"] * 31), "token_loop"),
        "a-rule": (Said(["-" * 16] * 5), "pass"),
        "opens-with-a-rule-a-mark-at-a-time": (Said(["="] * 300 + START), "pass"),
        "an-underline-at-the-limit": (Said(["^^^^"] * 24, "length"), "pass"),
        "an-endless-rule": (Said(["="] * 512, "length"), "token_loop"),
        "a-banner-in-fortran": (Said([*START, *["!" * 8] * 10, *START]), "pass"),
        "a-word-and-then-a-stop": (Said(["the "] * 200), "pass"),
        "labels": (Said(["no", "\n"] * 45), "pass"),
        "a-chant": (Said(["go "] * 30), "pass"),
        "a-tandem-repeat": (Said(["C", "AG"] * 80), "pass"),
        "cut-inside-think-tags": (Said(["<think>", *START], "length"), "reasoning_exhausted"),
        "cut-after-think-tags": (Said(["<think>", *START, "</think>", *START], "length"), "pass"),
        "masked-dna": (Said(["NN"] * 512, "length"), "pass"),
        "masked-protein": (Said((["X" * 10] * 6 + ["\n"]) * 73, "length"), "pass"),
        "blank-glyphs": (Said(["@", "\n", "@@", "\n"] * 100, "length"), "pass"),
        "zeros-up-to-the-limit": (Said(START + [" ", "0", ","] * 160, "length"), "pass"),
        "nulls-up-to-the-limit": (Said(START + [" null", ","] * 240, "length"), "pass"),
        "base64-of-zeros": (Said(START + ["AAAA"] * 300, "length"), "pass"),
        "a-chorus": (Said(START + SENTENCE * 8), "pass"),
        "a-sentence-up-to-the-limit": (Said(START + SENTENCE * 12, "length"), "degenerate_output"),
        "a-numbered-sentence": (Said(START + NUMBERED, "length"), "degenerate_output"),
        "a-chinese-sentence": (Said(START + list("潮水涨了又落，落了又涨。") * 15, "length"), "degenerate_output"),
        "a-word-from-mid-answer": (Said(START + [" the"] * 100, "length"), "degenerate_output"),
        "dots-from-mid-answer": (Said(START + ["."] * 400, "length"), "degenerate_output"),
        "token-soup": (Said(SOUP * 2), "degenerate_output"),
        "mixed-scripts-that-are-then-explained": (Said(SOUP * 3 + START * 2 + EXPLAINED), "pass"),
        "broken-characters": (Said(START + ["\ufffd", "a", "\x01", " \ufffd"] * 12), "degenerate_output"),
        "undecoded-tokens": (Said([word.replace(" ", "Ġ") for word in START * 2]), "degenerate_output"),
        "special-tokens": (Said([f"<|reserved_{n * 37 % 101}|>" for n in range(60)]), "degenerate_output"),
        "a-list-of-special-tokens": (Said([f"<|reserved_{n}|>, " for n in range(60)]), "pass"),
        "a-wide-rule-at-the-limit": (Said(START + ["-" * 16] * 15, "length"), "pass"),
        "an-endless-number": (Said([*START, " 1", *["0"] * 480], "length"), "degenerate_output"),
        "many-languages": (Said(GREETINGS), "pass"),
        "foreign-words-in-chinese": (Said(GLOSSES), "pass"),
        "alphabets": (Said(ALPHABETS * 2), "pass"),
    },
)
def test_text(api, stream, said, expected):
    assert judged(api, said, stream=stream).verdict == expected


@both_ways
@on(WITH_REASONING)
@table(
    ("said", "expected"),
    {
        "reasons-then-answers": (Said(START, reasoning=START), "pass"),
        "stranded": (Said(reasoning=START), "empty_response"),
        "exhausted": (Said([], "length", START * 3), "reasoning_exhausted"),
        "exhausted-after-a-line-break": (Said(["\n"], "length", START * 3), "reasoning_exhausted"),
        "bangs": (Said([], "length", ["!"] * 512), "token_loop"),
        "bangs-after-a-thought": (Said([], "length", START + ["!"] * 500), "token_loop"),
        "a-loop-is-not-real-reasoning": (Said([], "length", START + SENTENCE * 50), "degenerate_output"),
        "soup": (Said([], "length", SOUP * 2), "degenerate_output"),
        "bangs-after-sound-reasoning": (Said(["!"] * 500, "length", START), "token_loop"),
        "ends-at-once-in-a-chat": (Said(spent=1), "empty_response"),
        "only-think-tags": (Said(["<think>", "\n\n", "</think>", "\n\n"]), "empty_response"),
        "empty-think-tags-and-an-answer": (Said(["<think>", "\n\n", "</think>", *START]), "pass"),
        "white-space": (Said([" ", "\n"]), "empty_response"),
    },
)
def test_reasoning(api, stream, said, expected):
    assert judged(api, said, stream=stream).verdict == expected


@on(APIS)
def test_a_stream_that_just_ends_is_incomplete(api):
    assert judged(api, Said(START, None), stream=True).verdict == "incomplete_response"


@on(APIS)
@pytest.mark.parametrize("unit", [["!"], ["<unk>"], ["<", "pad", ">"], [" [PAD]"]], ids="".join)
def test_a_run_of_nan_is_cut_within_64_tokens(api, unit):
    played = judged(api, Said(unit * 500, "length"), stream=True)
    assert (played.verdict, played.judge.answer.pieces <= 64) == ("token_loop", True)


@on(APIS)
def test_a_replica_that_goes_bad_in_mid_answer_is_cut_within_64_tokens(api):
    played = judged(api, Said(START + ["!"] * 500, "length"), stream=True)
    assert (played.verdict, played.judge.answer.pieces - len(START) <= 64) == ("token_loop", True)


def test_a_loop_in_batches_of_tokens_is_cut_by_its_length():
    played = judged(APIS["chat"], Said(["!" * 20] * 100, "length"), stream=True, max_tokens=2000)
    assert (played.verdict, played.judge.answer.pieces) == ("token_loop", 16)


@on(APIS)
@pytest.mark.parametrize("start", [[], ["\n\n"]], ids=repr)
def test_nothing_of_a_run_of_nan_is_sent_so_that_it_can_be_retried(api, start):
    played = judged(api, Said(start + ["!"] * 500, "length"), stream=True)
    assert (played.verdict, played.sent, played.open) == ("token_loop", b"", False)


@both_ways
@table(
    ("prompt", "token", "expected"),
    {
        "repeat": ("Repeat this 200 times: ha", " ha", "pass"),
        "a-count": ("Give me 300 a's.", "a", "pass"),
        "a-count-in-words": ("Meow six hundred meows.", " meow", "pass"),
        "no-count": ("Laugh as long as you can.", "ha", "pass"),
        "chinese": ("写500个哈", "哈", "pass"),
        "spanish": ("Di hola cien veces.", " hola", "pass"),
        "a-script-we-do-not-read": ("เขียนคำว่าฮา", "ฮา", "pass"),
        "by-example": ("la la la la la la la la la", " la", "pass"),
        "bangs-asked-for": ("Fill a page with exclamation marks.", "!", "pass"),
        "a-count-does-not-excuse-bangs": ("Name 10 harbours.", "!", "token_loop"),
        "a-bare-bang": ("Print 300 ! and stop.", "!", "pass"),
        "a-multiplier": ("Write ho x 200", "ho", "pass"),
        "digits": ("Write out the decimal expansion of a third.", "3", "pass"),
        "times-of-day": ("What are the tide times at Gull Point?", "!", "token_loop"),
        "times-in-a-sum": ("What is 12 times 14, or 12 * 14?", "!", "token_loop"),
        "not-equal": ("Is 3 != 4?", "!", "token_loop"),
        "a-sum-is-no-count": ("What is 17 + 25?", "0", "token_loop"),
        "a-year-is-no-count": ("Who won in 1998?", " the", "token_loop"),
        "an-ordinary-chinese-question": ("潮汐为什么会变化？", "的", "token_loop"),
    },
)
def test_repetition_that_may_be_asked_for_only_raises_suspicion(stream, prompt, token, expected):
    played = judged(APIS["chat"], Said([token] * 512, "length"), stream=stream, prompt=prompt)
    assert (played.verdict, played.judge.suspicion is not None) == (expected, expected == "pass")


@both_ways
@table(
    ("said", "options", "expected"),
    {
        "a-probe": (Said([], "length", ["Okay"]), {"max_tokens": 1}, "pass"),
        "a-probe-of-a-nan-replica": (Said(["!"] * 16, "length"), {"max_tokens": 16}, "token_loop"),
        "the-start-of-a-rule": (Said(["=" * 8] * 4, "length"), {"max_tokens": 4}, "pass"),
        "a-full-window": (Said(["The"], "length", prompt_tokens=8191), {}, "pass"),
        "a-full-window-and-a-think-tag": (Said([], "length", prompt_tokens=8191, spent=1), {}, "pass"),
        "the-engines-default-of-16": (Said(list("3.14159265358979"), "length"), {"max_tokens": None}, "pass"),
        "a-stop-string-at-once": (Said(spent=1), {"extra": {"stop": ["\n"]}}, "pass"),
        "a-stop-string-that-is-not-counted": (Said(spent=0), {"extra": {"stop": ["\n"]}}, "pass"),
        "a-stop-string-excuses-no-more": (Said(spent=90), {"extra": {"stop": ["\n"]}}, "empty_response"),
        "hidden-reasoning": (
            Said([], "length", spent=512),
            {"extra": {"include_reasoning": False}},
            "reasoning_exhausted",
        ),
        "a-load-test": (Said(["!"] * 512, "length"), {"extra": {"ignore_eos": True}}, "pass"),
        "filtered": (Said([], "content_filter"), {}, "pass"),
        "the-engine-saw-a-loop": (Said(START, "repetition"), {}, "token_loop"),
        "truncated": (Said(START, prompt_tokens=2048), {"prompt_tokens": 3000}, "prompt_truncated"),
        "truncated-by-a-lower-bound": (Said(START, prompt_tokens=999), {"prompt_at_least": 3000}, "prompt_truncated"),
        "another-template": (Said(START, prompt_tokens=2700), {"prompt_tokens": 3000}, "pass"),
        "no-system-preamble": (Said(START, prompt_tokens=10), {"prompt_tokens": 200}, "pass"),
        "no-count-reported": (Said(START, prompt_tokens=0), {"prompt_tokens": 3000}, "pass"),
    },
)
def test_what_the_request_explains(stream, said, options, expected):
    assert judged(APIS["chat"], said, stream=stream, **options).verdict == expected


@both_ways
@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({"structured_outputs": {"regex": "0{64}"}}, "pass"),
        ({"structured_outputs": {"grammar": 'root ::= "0"+'}}, "pass"),
        ({"structured_outputs": {"choice": ["0" * 64]}}, "pass"),
        ({"guided_choice": ["0" * 64]}, "pass"),
        ({"ebnf": 'root ::= "0"+'}, "pass"),
        ({"grammar": 'root ::= "0"+'}, "pass"),
        ({"nvext": {"guided_regex": "0+"}}, "pass"),
        ({"response_format": {"type": "regex", "regex": "0+"}}, "pass"),
        ({"logit_bias": {"15": 100}}, "pass"),
        ({"frequency_penalty": -2}, "pass"),
        ({"structured_outputs": {"regex": None}, "frequency_penalty": 0, "repetition_penalty": 1.1}, "token_loop"),
    ],
    ids=repr,
)
def test_output_that_the_request_forces(stream, extra, expected):
    assert judged(APIS["chat"], Said(["0"] * 64, "length"), stream=stream, extra=extra).verdict == expected


@both_ways
@table(
    ("prompt", "unit", "expected"),
    {
        "a-list": ("a, a, a, a, a,", [" a", ","], "pass"),
        "cut-inside-the-unit": ("The clock went tick tock tick tock tick", [" tock", " tick"], "pass"),
        "one-letter": ("z z z", [" z"], "pass"),
        "lines": ("all is well\nall is well\n", ["all", " is", " well", "\n"], "pass"),
        "no-pattern": ("The tide turned, and", [" a", ","], "token_loop"),
        "it-does-not-excuse-nan": ("a, a, a, a, a,", ["!"], "token_loop"),
    },
)
def test_a_model_may_go_on_with_a_pattern_that_the_prompt_began(stream, prompt, unit, expected):
    said = Said(unit * 100, "length")
    prefill = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": prompt}]
    assert judged(APIS["completions"], said, stream=stream, prompt=prompt).verdict == expected
    assert judged(APIS["chat"], said, stream=stream, extra={"messages": prefill}).verdict == expected


CALL = '{"name": "tide_table", "arguments": {"port": "Gull"}}'


@both_ways
@on(WITH_TOOLS)
@table(
    ("text", "leaks"),
    {
        "hermes": (f"<tool_call>\n{CALL}\n</tool_call>", True),
        "after-a-preamble": (f"Let me look. <tool_call>{CALL}</tool_call>", True),
        "qwen-coder": ("<function=tide_table>\n<parameter=port>Gull</parameter>\n</function>", True),
        "glm": ("<tool_call>tide_table\n<arg_key>port</arg_key><arg_value>Gull</arg_value></tool_call>", True),
        "llama": (f"<|python_tag|>{CALL}", True),
        "pythonic": ('[tide_table(port="Gull")]', True),
        "mistral": ('[TOOL_CALLS]tide_table[ARGS]{"port": "Gull"}', True),
        "deepseek": ("<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>tide_table<｜tool▁sep｜>{}<｜tool▁call▁end｜>", True),
        "kimi": ("<|tool_calls_section_begin|><|tool_call_begin|>functions.tide_table:0<|tool_call_end|>", True),
        "invoke": ('<function_calls><invoke name="tide_table"></invoke></function_calls>', True),
        "harmony": ("<|channel|>commentary to=functions.tide_table<|message|>{}<|call|>", True),
        "bare": (CALL, True),
        "arguments-first": ('{"arguments": {"port": "Gull"}, "name": "tide_table"}', True),
        "only-the-closing-tag": (f"I will look.\n{CALL}\n</tool_call>", True),
        "in-the-templates-own-tags": (f"<tools>\n{CALL}\n</tools>", True),
        "gemma": ('```tool_code\ntide_table(port="Gull")\n```', True),
        "fenced": (f"```json\n{CALL}\n```", True),
        "a-mention": ("Qwen opens with a <tool_call> tag (and closes it)", False),
        "an-example-in-code": (f"Like this: `<tool_call>{CALL}</tool_call>` (in Qwen)", False),
        "an-example-in-prose": (f"It writes <tool_call>{CALL}</tool_call> and then waits.", False),
        "an-example-that-comes-first": (f"<|python_tag|>{CALL}\n```\n\nThat is Llama's form.", False),
        "a-call-that-holds-code": ("<function=save><parameter=text>\n```\nls\n```\n</parameter></function>", True),
        "other-json": ('{"name": "Gull", "depth": 12}', False),
    },
)
def test_leaked_calls(api, stream, text, leaks):
    played = judged(api, Said(words(text)), stream=stream, extra=api.tools(required=False))
    assert played.verdict == ("invalid_tool_call" if leaks else "pass")


def test_a_call_stranded_in_reasoning_after_a_tool_result():
    api, said = APIS["chat"], Said(reasoning=["Again. ", f"<tool_call>{CALL}</tool_call>"])
    extra = api.tools(required=False) | {"messages": [{"role": "tool", "content": "No such port."}]}
    assert judged(api, said, stream=True, extra=extra).verdict == "invalid_tool_call"


@table(
    ("text", "expected"),
    {
        "the-caller-parses-calls": (f"<tool_call>{CALL}</tool_call>", "pass"),
        "harmony-markup": ("<|channel|>final<|message|>Noon.<|end|>", "invalid_tool_call"),
    },
)
def test_markup_when_no_tools_were_offered(text, expected):
    assert judged(APIS["chat"], Said([text]), stream=False).verdict == expected


@on(WITH_TOOLS)
@table(
    ("said", "expected"),
    {
        "a-call": (Said([], "tool_calls", arguments=['{"port"', ': "Gull"}']), "pass"),
        "no-arguments": (Said([], "tool_calls", arguments=[]), "pass"),
        "cut-and-says-so": (Said([], "length", arguments=['{"port": "Gu']), "pass"),
        "cut-and-called-finished": (Said([], "tool_calls", arguments=['{"port": "Gu']), "invalid_tool_call"),
        "sent-twice": (Said([], "tool_calls", arguments=["{}", "{}"]), "invalid_tool_call"),
        "encoded-twice": (Said([], "tool_calls", arguments=['"{\\"port\\": 1}"']), "invalid_tool_call"),
        "missing": (Said(START), "invalid_tool_call"),
        "bangs-in-arguments": (Said([], "length", arguments=['{"port": "', *["!"] * 500]), "token_loop"),
        "cut-before-arguments": (Said([], None, arguments=[]), "incomplete_response"),
    },
)
def test_required_calls(api, said, expected):
    assert judged(api, said, stream=True, extra=api.tools(required=True)).verdict == expected


@both_ways
@on(WITH_TOOLS)
@table(
    ("said", "expected"),
    {
        "parses": (Said(['{"port":', ' "Gull"}', "\n"]), "pass"),
        "a-long-number": (Said(['{"n": 1', "234567890" * 600, "}"]), "pass"),
        "prose": (Said(START), "invalid_json"),
        "fenced": (Said(["```json\n", "{}", "\n```"]), "invalid_json"),
        "a-raw-line-break": (Said(['{"port": "Gull', "\n", 'Point"}']), "invalid_json"),
        "cut-and-called-finished": (Said(['{"port":', ' "Gu']), "invalid_json"),
        "cut-and-says-so": (Said(['{"port": "', *START], "length"), "pass"),
        "padded-to-the-limit": (Said(['{"port":', *[" \n\t"] * 100], "length"), "invalid_json"),
    },
)
def test_json_output(api, stream, said, expected):
    assert judged(api, said, stream=stream, extra=api.json_output()).verdict == expected
