"""What default settings enforce: all that the API promises, and none of the model's own slips."""

import json

import pytest

from rigs.judging import DEFAULT, PROMPT, STRICT, answer_to, judged, play
from rigs.wires import APIS, DONE, JSON, SSE, WITH_REASONING, Said, sse

CALL, NOT_JSON, CUT, EMPTY = "invalid_tool_call", "invalid_json", "prompt_truncated", "empty_response"
PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
BARE = '{"name": "tide_table", "arguments": {"port": "Oban"}}'

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


def offer(api, **fields):
    tool = {"name": "tide_table", "input_schema" if api == "messages" else "parameters": PORT} | fields
    return {"tools": [{"type": "function"} | ({"function": tool} if api in ("chat", "ollama") else tool)]}


def verdict(api, said, *, stream=True, **options):
    """A fault that default settings only count is "observed". A guard that names the check must enforce it."""
    played = judged(APIS[api], said, stream=stream, policy=DEFAULT, **options)
    if played.fault or not played.judge.findings:
        return played.verdict
    assert judged(APIS[api], said, stream=stream, policy=STRICT, **options).fault == played.judge.findings[0].fault
    return "observed"


@both_ways
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize(("strict", "expected"), [(True, CALL), (False, "observed"), (None, "observed")])
def test_only_a_strict_tool_is_held_to_its_schema(api, stream, strict, expected):
    said = Said([], "tool_calls", arguments=['{"port": 7}'])
    assert verdict(api, said, stream=stream, extra=offer(api, strict=strict)) == expected


def schema_format(**fields):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "p", "schema": PORT} | fields}}


@both_ways
@table(
    ("api", "extra", "expected"),
    {
        "chat": ("chat", schema_format(), "observed"),
        "chat-strict": ("chat", schema_format(strict=True), NOT_JSON),
        "completions-strict": ("completions", schema_format(strict=True), NOT_JSON),
        "vllms-grammar": ("chat", {"structured_outputs": {"json": PORT}}, NOT_JSON),
        "responses": (
            "responses",
            {"text": {"format": {"type": "json_schema", "name": "p", "schema": PORT}}},
            "observed",
        ),
        "responses-strict": (
            "responses",
            {"text": {"format": {"type": "json_schema", "name": "p", "schema": PORT, "strict": True}}},
            NOT_JSON,
        ),
        "messages": ("messages", {"output_config": {"format": {"type": "json_schema", "schema": PORT}}}, NOT_JSON),
        "ollama": ("ollama", {"format": PORT}, NOT_JSON),
    },
)
def test_json_must_parse_and_keep_a_strict_schema(api, stream, extra, expected):
    assert verdict(api, Said(['{"port": 7}']), stream=stream, extra=extra) == expected
    assert verdict(api, Said(['{"port": "Oban""}']), stream=stream, extra=extra) == NOT_JSON
    assert verdict(api, Said(['{"port": "', *PROMPT.split() * 4], "length"), stream=stream, extra=extra) == "pass"


@both_ways
@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity"])
def test_only_a_finite_number_is_json(stream, number):
    bare, quoted = (f'{{"port": "Oban", "depth": {value}}}' for value in (number, f'"{number}"'))
    for extra in (APIS["chat"].json_output(), schema_format(strict=True)):
        verdicts = [verdict("chat", Said([text]), stream=stream, extra=extra) for text in (bare, quoted)]
        assert verdicts == [NOT_JSON, "pass"]
    for api in ("chat", "responses", "messages"):
        calls = [Said([], "tool_calls", arguments=[text]) for text in (bare, quoted)]
        assert [verdict(api, said, stream=stream, extra=offer(api)) for said in calls] == [CALL, "pass"]


@pytest.mark.parametrize(("text", "expected"), [('{"port": "Ob', "pass"), ("It is Oban.", NOT_JSON)])
def test_a_stop_string_excuses_only_json_that_it_could_have_cut(text, expected):
    assert verdict("chat", Said([text]), extra=schema_format() | {"stop": ["an"]}) == expected


@both_ways
@pytest.mark.parametrize("api", ["chat", "responses", "messages", "ollama"])
@table(
    ("text", "expected"),
    {
        "gemma-4": ('<|tool_call>call:tide_table{port:<|"|>Oban<|"|>}<tool_call|>', CALL),
        "gemma-4-with-its-marks-dropped": ("call:tide_table{port:Oban}", CALL),
        "mistral-with-its-marks-dropped": ('tide_table{"port": "Oban"}', CALL),
        "seed": ("<seed:tool_call><function=tide_table></function></seed:tool_call>", CALL),
        "longcat": (f"<longcat_tool_call>\n{BARE}\n</longcat_tool_call>", CALL),
        "minimax": ('<minimax:tool_call>\n<invoke name="tide_table">\n</invoke>\n</minimax:tool_call>', CALL),
        "apertus": ('<|tools_prefix|>[{"tide_table": {"port": "Oban"}}]<|tools_suffix|>', CALL),
        "lfm": ('<|tool_call_start|>[tide_table(port="Oban")]<|tool_call_end|>', CALL),
        "bare-after-a-preamble": (f"Ich sehe nach.\n{BARE}", CALL),
        "and-then-an-invented-result": (f"I will look.\n<tool_call>{BARE}</tool_call>\nHigh tide is at noon.", CALL),
        "json-that-names-no-tool": ('{"name": "resize", "parameters": {"width": 3}}', "observed"),
        "an-example-in-a-fence": (f"It would be:\n```json\n{BARE}\n```", "pass"),
        "the-tools-name": ("tide_table (the only tool here)", "pass"),
        "code": ('print(port="Oban")', "pass"),
    },
)
def test_calls_left_in_the_text(api, stream, text, expected):
    assert verdict(api, Said([text[:9], text[9:]]), stream=stream, extra=offer(api)) == expected


@pytest.mark.parametrize(
    ("option", "text"),
    [({"skip_special_tokens": False}, "{}<|im_end|>"), ({"separate_reasoning": False}, "<think>Hm.</think>{}")],
)
def test_marks_around_json_that_the_request_keeps(option, text):
    as_json = APIS["chat"].json_output()
    assert [verdict("chat", Said([text]), extra=as_json | more) for more in (option, {})] == ["observed", NOT_JSON]


def test_a_caller_may_turn_a_promise_down():
    rules = DEFAULT.model_copy(update={"callers_may_observe": (NOT_JSON,)})
    said, extra = Said(["It is Oban."]), APIS["chat"].json_output()
    played = [
        judged(APIS["chat"], said, stream=False, extra=extra, policy=rules.turned_down(one)) for one in (NOT_JSON, CALL)
    ]
    assert [one.verdict for one in played] == ["pass", NOT_JSON]


@both_ways
@table(
    ("prompt", "text", "expected"),
    {
        "an-example": ("Give me an example of using the tide tool.", BARE, "observed"),
        "in-a-fence": ("What JSON does tide_table take?", f"```json\n{BARE}\n```", "observed"),
        "its-looks": ("What does a request for Oban look like?", BARE, "observed"),
        "not-to-be-run": ("Write it out for Oban, but don't run it.", BARE, "observed"),
        "in-german": ("Gib mir ein Beispiel.", BARE, "observed"),
        "in-chinese": ("请给我一个示例。", BARE, "observed"),
        "after-a-lead-in": ("How do I use it?", f"You send this:\n{BARE}", "observed"),
        "after-one-in-any-language": ("Miten sitä käytetään?", f"Näin:\n\n{BARE}", "observed"),
        "after-a-sentence": ("How do I use it?", f"Here is an example.\n{BARE}", "observed"),
        "after-an-offer-to-show-it": ("How do I use it?", f"Let me show you:\n{BARE}", "observed"),
        "before-more-prose": ("How do I use it?", f"Send this.\n{BARE}\nSee the manual [1]", "observed"),
        "before-its-explanation": ("How do I use it?", f"```json\n{BARE}\n```\nThat is all (I think)", "observed"),
        "a-call": ("Show me the tides at Oban.", BARE, CALL),
        "a-call-about-files": ("Find the tides in ports.json on example.com.", BARE, CALL),
        "a-call-that-is-announced": ("When is high tide?", f"Let me check:\n{BARE}", CALL),
        "two-calls": ("When is high tide?", f"{BARE}\n{BARE}", CALL),
        "a-call-that-holds-prose": ("When is high tide?", BARE.replace("Oban", "{x} for example"), CALL),
        "a-marked-call": ("Is Oban an example?", f"See:\n<tool_call>{BARE}</tool_call>", CALL),
    },
)
def test_json_that_is_only_shown(stream, prompt, text, expected):
    assert verdict("chat", Said([text]), stream=stream, prompt=prompt, extra=offer("chat")) == expected


def test_markup_that_the_user_asked_to_see():
    said, prompt = Said([f"<tool_call>{BARE}</tool_call>"]), "Show me a tool call as you would write it."
    assert verdict("chat", said, prompt=prompt, extra=offer("chat")) == "observed"


@both_ways
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@table(
    ("text", "expected"),
    {
        "a-second-call": (f"<tool_call>{BARE}</tool_call>", CALL),
        "a-second-call-with-no-marks": (BARE, CALL),
        "both-calls": (f"<tool_call>{BARE.replace('Oban', 'Gull')}</tool_call><tool_call>{BARE}</tool_call>", CALL),
        "an-echo-of-the-first": (f"<tool_call>{BARE.replace('Oban', 'Gull')}</tool_call>", "pass"),
        "a-preamble": ("I will ask tide_table (for Gull)", "pass"),
    },
)
def test_text_beside_a_call_that_was_parsed(api, stream, text, expected):
    said = Said([text], "tool_calls", arguments=['{"port": "Gull"}'])
    assert verdict(api, said, stream=stream, extra=offer(api)) == expected


def piece(name=None, arguments="", **fields):
    return {"index": 0, "function": {"name": name, "arguments": arguments}} | fields


NOW, TIDE = piece("now", id="a"), piece("tide_table", '{"port": "Gull"}', id="b")
TOOLS = {"tools": [*offer("chat")["tools"], *offer("chat", name="now", parameters=None)["tools"]]}


@table(
    ("pieces", "expected"),
    {
        "an-index-each": ([NOW, TIDE | {"index": 1}], "pass"),
        "one-index": ([NOW, TIDE], CALL),
        "one-index-and-one-tool": ([TIDE, TIDE | {"id": "c"}], CALL),
        "no-index": ([NOW | {"index": None}, TIDE | {"index": None}], "pass"),
        "a-name-in-pieces": ([piece("tide", id="a"), piece("_table"), piece(None, '{"port": "Gull"}')], "pass"),
        "the-name-with-each-piece": ([piece("tide_table", part, id="a") for part in ('{"port"', ': "Gull"}')], "pass"),
        "no-name": ([piece("", "{}", id="a")], CALL),
        "markup-in-the-name": ([piece("now<|channel|>commentary", "{}", id="a")], CALL),
        "a-tool-that-the-model-made-up": ([piece("moon_phase", "{}", id="a")], "pass"),
    },
)
def test_the_pieces_of_streamed_calls(pieces, expected):
    choices = [*({"delta": {"tool_calls": [one]}} for one in pieces), {"delta": {}, "finish_reason": "tool_calls"}]
    answer = answer_to(APIS["chat"].path, {"messages": [], "stream": True} | TOOLS, SSE, policy=DEFAULT)
    assert play(answer, [*(sse({"choices": [one]}) for one in choices), DONE]).verdict == expected


def test_an_index_means_nothing_in_a_whole_answer():
    body = {"choices": [{"message": {"tool_calls": [NOW, TIDE]}, "finish_reason": "tool_calls"}]}
    answer = answer_to(APIS["chat"].path, {"messages": []} | TOOLS, JSON)
    assert play(answer, [json.dumps(body).encode()]).verdict == "pass"


@pytest.mark.parametrize(("role", "expected"), [("user", CALL), ("tool", "observed")])
def test_a_required_call_that_is_missing(role, expected):
    extra = offer("chat") | {"tool_choice": "required", "messages": [{"role": role, "content": "4 m"}]}
    assert verdict("chat", Said(["At noon."]), extra=extra) == expected


def test_a_slip_does_not_hide_a_broken_promise():
    said = Said([f"<tool_call>{BARE}</tool_call>"], "tool_calls", arguments=['{"port": 7}'])
    assert verdict("chat", said, extra=offer("chat")) == CALL


@table(
    ("words", "read", "expected"),
    {
        "at-a-windows-edge": (10, 2048, CUT),
        "at-the-edge-less-the-output": (10, 2048 - 512, CUT),
        "fewer-tokens-than-words": (2500, 1300, CUT),
        "our-tokenizer-may-be-wrong": (900, 1300, "observed"),
        "a-cache-may-be-left-out": (2500, 12, "observed"),
    },
)
def test_a_prompt_that_was_cut(words, read, expected):
    said = Said(["The moon."], prompt_tokens=read)
    assert verdict("chat", said, prompt="tide " * words, prompt_tokens=3000) == expected


def test_a_cut_that_the_engines_owner_allows_is_only_observed():
    said = Said(["The moon."], prompt_tokens=2048)
    assert verdict("chat", said, prompt_tokens=3000, cutting_is_allowed=True) == "observed"


@both_ways
@pytest.mark.parametrize("role", ["system", "user"])
@table(
    ("rule", "expected"),
    {
        "stay-silent": ("Watch the log, and stay silent if all is well.", "pass"),
        "an-empty-string": ("When there is nothing to add, output an empty string.", "pass"),
        "do-not-reply": ("This is for the others, so do not reply.", "pass"),
        "say-nothing": ("If you are not sure say nothing.", "pass"),
        "amid-a-long-prompt": ("Be kind. " * 300 + "Reply with nothing if it is spam. " + "Be brief. " * 300, "pass"),
        "german": ("Wenn alles in Ordnung ist, antworte nicht.", "pass"),
        "chinese": ("如果一切正常，请保持沉默。", "pass"),
        "a-ban": ("Never return an empty response.", EMPTY),
        "nothing-else": ("Output the number and say nothing else.", EMPTY),
        "a-language": ("Do not reply in French.", EMPTY),
        "a-topic": ("Is an empty string falsy?", EMPTY),
    },
)
def test_an_empty_answer_that_the_prompt_allows(stream, role, rule, expected):
    extra = {"messages": [{"role": role, "content": rule}, {"role": "user", "content": "All is well."}]}
    assert verdict("chat", Said(spent=1), stream=stream, extra=extra) == expected


@both_ways
@pytest.mark.parametrize("api", WITH_REASONING)
@table(
    ("said", "expected"),
    {
        "after-some-thought": (Said(reasoning=["Nothing", " to", " add."] * 9), "pass"),
        "never-run": (Said(spent=0), EMPTY),
        "billed-for-tokens-that-went-missing": (Said(spent=90), EMPTY),
        "up-to-the-limit": (Said([], "length", spent=512), EMPTY),
    },
)
def test_leave_to_stay_silent_excuses_only_silence(api, stream, said, expected):
    assert verdict(api, said, stream=stream, prompt="Stay silent if all is well.") == expected


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize(
    ("extra", "expected"),
    [({"ignore_eos": True}, "pass"), ({"min_tokens": 512}, "pass"), ({"min_tokens": 20}, "observed")],
)
def test_reasoning_up_to_the_limit_in_a_load_test(api, extra, expected):
    assert verdict(api, Said([], "length", PROMPT.split() * 5), extra=extra) == expected
