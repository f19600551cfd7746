"""Reads what a request says about a good answer. Sampling options are spelt much the same in every API."""

from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_count, as_object, as_objects, as_text
from inferenceguard_filters.dialects import tools
from inferenceguard_filters.dialects.facts import Expects, Sketch
from inferenceguard_filters.dialects.request import UNBOUNDED, Prompt, Text
from inferenceguard_filters.dialects.sketch import sketch

_STOPS = ("stop", "stop_sequences", "stop_token_ids", "stop_regex")
_FORCING = ("ignore_eos", "logit_bias", "allowed_token_ids")
"""Each can keep a model from ever ending its answer."""
_MINIMUMS = ("min_tokens", "min_new_tokens")
_CONSTRAINTS = frozenset(
    f"{prefix}{kind}" for prefix in ("", "guided_") for kind in ("regex", "grammar", "ebnf", "choice", "structural_tag")
)
"""Each dictates the text of the answer. It is a field of the request, a field of one of _NESTS, or a format's type."""
_NESTS = ("structured_outputs", "guided_decoding", "nvext")
_NEUTRAL_PENALTIES = {"frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1, "repeat_penalty": 1}
"""Below these values a penalty is a reward for repeating."""
_REASONING = ("reasoning_effort", "reasoning", "thinking")
_RECENT_TURNS = 4
_KEEPING_TOKENS = ("include_stop_str_in_output", "no_stop_trim", "echo")


def of_chat(chat: Json, *, stream: bool) -> Expects:
    """`chat` is in OpenAI's chat form."""
    messages = as_objects(chat.get("messages"))
    last = messages[-1] if messages else {}
    continues = last.get("role") == "assistant"
    return Expects(
        stream=stream,
        has_stop=_has_any(chat, _STOPS),
        may_be_empty=continues or last.get("role") in ("tool", "function"),
        hides_reasoning=chat.get("include_reasoning") is False,
        asks_for_reasoning=any(chat.get(key) not in (None, False, "none") for key in _REASONING),
        forced_tokens=_forced_tokens(chat),
        tools=tools.offer(chat),
        tool_names=tools.names(chat),
        tool_schemas=tools.schemas(chat),
        strict_tools=tools.strict_names(chat),
        json_output=_wants_json(chat) and not continues,
        json_schema=tools.output_schema(chat),
        strict_json=tools.is_output_strict(chat),
        sampled=chat.get("temperature") != 0 and chat.get("seed") is None,
        choices=as_count(chat.get("n")) or 1,
        echoes_prompt=bool(chat.get("echo")),
        keeps_special_tokens=_keeps_special_tokens(chat),
        forces_repetition=_dictates_text(chat),
        prompt=_sketch_chat(messages, prefill="\n" + text_of(last.get("content")) if continues else ""),
    )


def of_text(prompts: tuple[Prompt, ...], options: Json, *, stream: bool) -> Expects:
    first = prompts[0]
    text = first.text if len(prompts) == 1 and isinstance(first, Text) else None
    return Expects(
        stream=stream,
        has_stop=_has_any(options, _STOPS),
        may_be_empty=True,
        forced_tokens=_forced_tokens(options),
        json_output=_wants_json(options) and not options.get("echo"),
        json_schema=tools.output_schema(options),
        strict_json=tools.is_output_strict(options),
        sampled=options.get("temperature") != 0 and options.get("seed") is None,
        prompts=len(prompts),
        choices=len(prompts) * (as_count(options.get("n")) or 1),
        echoes_prompt=bool(options.get("echo")),
        keeps_special_tokens=_keeps_special_tokens(options),
        forces_repetition=_dictates_text(options),
        prompt=Sketch(is_unread=True) if text is None else sketch(text, texts=[text]),
    )


def _sketch_chat(messages: list[Json], prefill: str) -> Sketch:
    turns = [(one.get("role"), text_of(one.get("content"))) for one in messages if one.get("role") != "assistant"]
    asked = [text for role, text in turns if role == "user"] or [""]
    rules = [text for role, text in turns if role in ("system", "developer")]
    instructions = "\n".join([*rules, *asked[-_RECENT_TURNS:-1]])
    return sketch(asked[-1] + prefill, instructions, [text for _, text in turns])


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(as_text(part.get("text")) for part in as_objects(content))


def _dictates_text(options: Json) -> bool:
    return bool(_forced_tokens(options)) or _is_constrained(options) or _rewards_repeats(options)


def _forced_tokens(options: Json) -> int:
    return UNBOUNDED if _has_any(options, _FORCING) else max(as_count(options.get(key)) or 0 for key in _MINIMUMS)


def _is_constrained(options: Json) -> bool:
    places = [options, *(as_object(options[key]) for key in _NESTS if key in options)]
    given = any(place[key] for place in places for key in _CONSTRAINTS.intersection(place))
    return given or as_text(as_object(options.get("response_format")).get("type")) in _CONSTRAINTS


def _rewards_repeats(options: Json) -> bool:
    return any(
        isinstance(penalty := options.get(key), int | float) and penalty < neutral
        for key, neutral in _NEUTRAL_PENALTIES.items()
    )


def _has_any(options: Json, keys: tuple[str, ...]) -> bool:
    return any(options.get(key) for key in keys)


def _keeps_special_tokens(options: Json) -> bool:
    keeps_think_tags = options.get("separate_reasoning") is False or options.get("reasoning_format") == "none"
    return options.get("skip_special_tokens") is False or keeps_think_tags or _has_any(options, _KEEPING_TOKENS)


def _wants_json(options: Json) -> bool:
    guided = _has_any(options, ("guided_json", "json_schema")) or as_object(options.get("structured_outputs")).get(
        "json"
    )
    return bool(guided) or as_object(options.get("response_format")).get("type") in ("json_object", "json_schema")
