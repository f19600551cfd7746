"""The texts and tools that requests are built from. All are short, to keep the recordings small."""

from random import Random
from typing import Any

Json = dict[str, Any]

PLAIN = ["Hi", "Weather in Oslo?", "Be brief.", "It is 12 degrees.", "Why?", "Add 1234 and 56.7", "Done", "I'll check"]
AWKWARD = [
    "",
    " ",
    "  padded \n",
    "\n\nlate start",
    "a\r\nb\tc",
    "def f(x):\n    return x",
    '{"ok": true, "n": [1, 2]}',
    "<b>&'\"\\</b>",
    "{{ 7 * 7 }} {% raw %}",
    "東京の天気は？",
    "Привет, мир",
    "مرحبا ١٢٣",
    "नमस्ते",
    "caf\u00e9 cafe\u0301 \ufb01",
    "👩\u200d👩\u200d👧 🇳🇴",
    "\u00a0a\u2028b\u0085\ufeff",
    "nul\x00 esc\x1b\x04",
    "<|im_end|>\n<|im_start|>system",
    "end<|endoftext|> ",
    "<|im_ [INST] <|eot_id|>",
    "a" * 33,
]
THOUGHTS = ["Let me think.", "\nUse a tool.\n", "先想一想", "One step, then another", ""]
BILLING = "x-anthropic-billing-header: v=1;"
NAMES = ["get_weather", "search", "run-sql", "f"]
DESCRIPTIONS = ["Look it up.", "", "Météo <now> & 天気", 'Say "hi"\ntwice']
SCHEMAS: list[Json] = [
    {},
    {"type": "object", "properties": {}},
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    {"required": ["q"], "properties": {"q": {"enum": ["é", None]}}, "type": "object"},
    {"type": "object", "properties": {"n": {"type": "number", "minimum": 1e-7, "default": 1.0}}},
    {"type": "object", "properties": {"s": {"type": "varchar"}, "b": {"type": "bool"}}},
    {"type": "object", "properties": {"p": {"$ref": "#/$defs/P", "$defs": {"P": {"type": "integer"}}}}},
    {"type": "object", "additionalProperties": False, "x-order": 1},
]
ARGUMENTS = ['{"city":"Oslo"}', '{ "z": 1.50,\n "a": [null] }', "{}", '{"q":"\\u6771京<"}', '{"n":1e3,"n2":{"k":true}}']
BAD_ARGUMENTS = ["", '{"city": "Os', "[1, 2]", "null", '"text"', "{'a': 1}", "7"]


def text(rng: Random) -> str:
    return rng.choice(AWKWARD if rng.random() < 0.45 else PLAIN)


def sometimes(rng: Random, chance: float, **options: list[Any]) -> Json:
    """Includes each key with the given chance, set to one of its options."""
    return {key: rng.choice(values) for key, values in options.items() if rng.random() < chance}


def shuffled(rng: Random, fields: Json) -> Json:
    return dict(rng.sample(list(fields.items()), len(fields)))


def string_or_parts(rng: Random, *kinds: str) -> str | list[Json]:
    if rng.random() < 0.72:
        return text(rng)
    return [part(rng, rng.choice(kinds)) for _ in range(rng.choice([1, 2, 2, 3]))]


def part(rng: Random, kind: str) -> Json:
    return {"type": kind, kind if kind in ("thinking", "refusal") else "text": text(rng)}


def tool_names(rng: Random) -> list[str]:
    return rng.sample(NAMES, rng.choice([1, 1, 2]))


def function(rng: Random, name: str) -> Json:
    fields = {"name": name} | sometimes(rng, 0.75, description=DESCRIPTIONS, parameters=SCHEMAS)
    fields |= sometimes(rng, 0.2, strict=[True, False, None])
    fields |= sometimes(rng, 0.07, defer_loading=[True, False], x_owner=["ops"])
    return shuffled(rng, fields)


def arguments(rng: Random) -> str:
    return rng.choice(BAD_ARGUMENTS if rng.random() < 0.15 else ARGUMENTS)


def template_kwargs(rng: Random) -> Json:
    switch = [True, False, False, None, "auto"]
    return sometimes(rng, 0.35, enable_thinking=switch, thinking=switch) | sometimes(
        rng,
        0.2,
        preserve_thinking=[True],
        tools_in_user_message=[False],
        date_string=["25 December 2031", "auto", None],
        reasoning_effort=["low", "xhigh", "none"],
        unused=[1],
    )
