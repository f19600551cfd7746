"""Requests with known answers: the built-in ones, and the user's made ready to send."""

import hashlib
import itertools
import json
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from inferenceguard_filters import dialects
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.facts import Facts, Tools
from inferenceguard_operator.spec import health as spec

WITH_TOOLS, ADAPTER, CACHE = "answer-with-tools", "adapter", "cache"
_CHAT, _COMPLETIONS = "/v1/chat/completions", "/v1/completions"
_DAYS = "List the days of the week in order, starting with Monday."
_DAYS_AS_TEXT = "The days of the week, in order, are Sunday, Monday,"
_DAYS_IN_ORDER = r"(?is)tuesday.{1,40}wednesday.{1,40}thursday"
ON_TOPIC = (
    r"(?i)monday|tuesday|days of the week|weather|\btools?\b|\bfunctions?\b|order \d|\bnoted\b"
    r"|sorry|can(no|.)t\b|unable"
)
"""Any sign that the model has read the prompt. Some sound models decline a question that none of their tools suits."""
_GOODS = ("apples", "lamps", "bicycles", "blankets", "kettles", "maps", "violins")
_TOWNS = ("Lisbon", "Oslo", "Cairo", "Lima", "Hanoi")
_NOTE_TOKENS = 24
"""More than one line of notes takes in any common vocabulary."""
_MAX_PREFIX_TOKENS = 3072
_OUTPUT_TOKENS = 1024
"""Room to reason first. Other models stop long before."""
_ASSUMED_WINDOW_TOKENS = 2048
_WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
_TOOLS = [{"type": "function", "function": _WEATHER}]
_NEXT_DAY = "Which of the days of the week comes after Monday?"
_OTHER_QUESTIONS = {
    "What is the weather in Lisbon right now?": "lisbon|temperature|forecast",
    _NEXT_DAY: "sunday|wednesday",
    "Which days of the week make up the weekend?": "weekend|saturday|sunday",
    "How many legs does a spider have?": "spider|legs|eight|8",
    "What colour is a ripe banana?": "banana|yellow",
}
"""Each with more signs that the model has read it. The first is one that the tool suits."""
_ADAPTER_TOKENS = 32
_SENTENCES = ["A cat sleeps on the sofa.", "A kitten is napping on the couch.", "Interest rates rose last quarter."]


class Like(StrEnum):
    """The requests that a canary stands for."""

    ALL = "all"
    TOOLS = "tools"
    LONG = "long"
    SYSTEM = "system"
    UNSTREAMED = "unstreamed"


_STANDS_FOR = {
    "long-prefix": Like.LONG,
    CACHE: Like.LONG,
    "system-prompt": Like.SYSTEM,
    "unstreamed": Like.UNSTREAMED,
}


@dataclass(frozen=True)
class Canary:
    name: str
    path: str
    body: Json
    model: ModelPolicy
    repeat: int = 1
    tool_call: str | None = None
    matches: str | None = None
    asked: Json | None = None
    """The request as the user wrote it. None for a built-in canary."""
    until_proven: str | None = None
    """It is a fallback, dropped once the model has passed the canary of this name."""
    control: str | None = None
    """The built-in canary that asks the same with one thing changed."""
    foreign_codes: tuple[str, ...] = ()
    """Only other requests have held these."""

    @property
    def built_in(self) -> bool:
        return self.asked is None

    @cached_property
    def key(self) -> str:
        """Its name in the records. It changes with the user's question, but not with the model's name or window."""
        return self.name if self.built_in else self._digest(self.asked)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the model too. The first release stored this as the key."""
        return self._digest(self.body, self.model.tokenizer)

    def for_name(self, name: str) -> "Canary":
        """The same question, for a replica that knows the model by another name."""
        if "model" in (self.asked or ()):
            return self
        return replace(self, body=self.body | {"model": name}, model=self.model.model_copy(update={"names": (name,)}))

    def _digest(self, body: Json | None, *more: object) -> str:
        content = [self.path, body, self.repeat, self.tool_call, self.matches, *more]
        return f"{self.name}:{hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]}"

    @cached_property
    def dialect(self) -> Dialect:
        return _dialect(self.path, self.body)

    @cached_property
    def facts(self) -> Facts:
        request = self.dialect.read_request(self.body)
        return Facts(api=self.dialect.name, expects=request.expects, max_tokens=request.max_tokens)

    @cached_property
    def few_tokens(self) -> "tuple[Canary, Canary] | None":
        """What to ask if this canary falls silent: a few tokens of chat, and a few of raw text."""
        # NeMo cannot always stream, and it gives a whole batch of requests the output limit of the first.
        if not (self.built_in and self.facts.expects.stream):
            return None
        options = naming(self.model) | {"temperature": 0}
        chat = options | {"messages": [{"role": "user", "content": _DAYS}], "max_tokens": 8}
        raw = options | {"prompt": _DAYS_AS_TEXT, "max_tokens": 4}
        return Canary(self.name, _CHAT, chat, self.model), Canary(self.name, _COMPLETIONS, raw, self.model)

    @property
    def like(self) -> Like:
        if self.facts.expects.tools is not Tools.NONE:
            return Like.TOOLS
        return _STANDS_FOR.get(self.name, Like.ALL) if self.built_in else Like.ALL


def canaries_for(health: spec.Health, model: ModelPolicy) -> list[Canary]:
    built_in = _built_in(model)
    if health.canaries is None:
        return built_in
    kept = {given.name for given in health.canaries if given.request is None}
    own = [_own(given, given.request, model) for given in health.canaries if given.request is not None]
    return [canary for canary in built_in if canary.name in kept] + own


def _own(given: spec.Canary, request: Json, model: ModelPolicy) -> Canary:
    body = naming(model) | request
    dialect = _dialect(given.route, body)
    read = dialect.read_request(body)
    if read.generates and read.max_tokens is None:  # Or a looping replica would only ever time out.
        body = dialect.with_max_tokens(body, _output_tokens(model))
    expect = given.expect
    return Canary(given.name, given.route, body, model, given.repeat, expect.tool_call, expect.matches, asked=request)


def _built_in(model: ModelPolicy) -> list[Canary]:
    options = _options(model)

    def chat(*turns: str) -> Json:
        roles = itertools.cycle(("user", "assistant"))
        return options | {"messages": [{"role": next(roles), "content": turn} for turn in turns]}

    long = chat(filler(min(window(model) // 2, _MAX_PREFIX_TOKENS)), "Noted.", _DAYS)
    weather = chat("What is the weather in Paris right now? Use the tool.")
    weather["tools"] = _TOOLS
    with_tools = chat(_DAYS) | {"tools": _TOOLS}
    system = chat(_DAYS)
    system["messages"].insert(0, {"role": "system", "content": "You are a helpful assistant."})
    unstreamed = Canary("unstreamed", _CHAT, chat(_DAYS) | {"stream": False}, model, matches=_DAYS_IN_ORDER)
    text = options | {"prompt": _DAYS_AS_TEXT, "max_tokens": 32}
    return [
        Canary("answer", _CHAT, chat(_DAYS), model, matches=_DAYS_IN_ORDER, control="unstreamed"),
        Canary("tool-call", _CHAT, weather, model, tool_call="get_weather"),
        # The second time, it is served from the prefix cache.
        Canary("long-prefix", _CHAT, long, model, repeat=2, matches=_DAYS_IN_ORDER, control="answer"),
        Canary(WITH_TOOLS, _CHAT, with_tools, model, matches=ON_TOPIC, control="answer"),
        Canary("system-prompt", _CHAT, system, model, matches=ON_TOPIC, control="answer"),
        *([replace(unstreamed, control="answer")] if options["stream"] else []),
        # `cache_canary.py` writes its prompts.
        Canary(CACHE, _CHAT, chat(), model, control="answer"),
        Canary("embedding", "/v1/embeddings", naming(model) | {"input": _SENTENCES}, model),
        # For base models, and for models too narrow to know the answer, which must at least say something.
        Canary("completion", _COMPLETIONS, text, model, matches=_DAYS_IN_ORDER, until_proven="answer"),
        Canary("any-answer", _CHAT, chat("Say hello in one sentence."), model, until_proven="answer"),
    ]


def tool_questions(model: ModelPolicy) -> list[tuple[Canary, Canary]]:
    """Each with tools and without. They are asked only once every replica fails `answer-with-tools`."""
    pairs = []
    for text, signs in _OTHER_QUESTIONS.items():
        body = _options(model) | {"messages": [{"role": "user", "content": text}]}
        plain = Canary("answer", _CHAT, body, model, matches=f"{ON_TOPIC}|{signs}")
        pairs.append((replace(plain, name=WITH_TOOLS, body=body | {"tools": _TOOLS}, control="answer"), plain))
    return pairs


def adapter_questions(model: ModelPolicy, can_chat: bool) -> list[Canary]:
    """Too short for a fine-tuned model that rambles to be taken for one that loops."""
    options = _options(model) | {"max_tokens": _ADAPTER_TOKENS}
    chats = [(_CHAT, {"messages": [{"role": "user", "content": text}]}) for text in (_DAYS, _NEXT_DAY)]
    texts = [(_COMPLETIONS, {"prompt": text}) for text in (_DAYS_AS_TEXT, "The day that comes after Monday is")]
    asked = chats if can_chat else texts
    return [Canary(ADAPTER, path, options | body, model, matches=ON_TOPIC) for path, body in asked]


def _options(model: ModelPolicy) -> Json:
    # Streamed, a loop is cut short after a few dozen tokens. Not every NeMo backend can stream.
    stream = model.engine is not Engine.NEMO
    return naming(model) | {"temperature": 0, "max_tokens": _output_tokens(model), "stream": stream}


def filler(tokens: int) -> str:
    """The lines differ, because a prompt that repeats itself sets a small model looping."""
    lines = zip(range(1, tokens // _NOTE_TOKENS + 1), itertools.cycle(_GOODS), itertools.cycle(_TOWNS))
    return "\n".join(
        f"Order {n} is for {goods}, and it goes by road to the shop in {town}." for n, goods, town in lines
    )


def _dialect(path: str, body: Json) -> Dialect:
    dialect = dialects.for_path(path)
    assert dialect
    return dialect.for_body(body)


def naming(model: ModelPolicy) -> Json:
    return {"model": model.names[0]} if model.names else {}


def window(model: ModelPolicy) -> int:
    return model.context_length or _ASSUMED_WINDOW_TOKENS


def _output_tokens(model: ModelPolicy) -> int:
    return max(1, min(_OUTPUT_TOKENS, window(model) // 4))
