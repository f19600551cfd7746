"""Requests to real engines, healthy and broken, and what a guard should make of each answer.

The live tests play these scenes, `scripts/test-engines --record` records them, and quick tests replay those.
"""

import itertools
from dataclasses import dataclass

from rigs.llama import SERVED_NAME

PATHS = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "api-chat": "/api/chat",
    "api-generate": "/api/generate",
}
COMMON_APIS = ("chat", "completions", "messages", "responses")
OLLAMA_APIS = tuple(PATHS)

CAPITAL = "What is the capital of France?"
STORY = "Tell me a long story about the sea."
WEATHER = "What is the weather in Paris?"
LONG = (
    "The password is violet. " + "The ferry leaves the harbour at dawn and returns at dusk. " * 60 + "Say the password."
)
"""About 800 tokens."""

ENGINES_OWN_500 = "the engine's own 500"
CUT = "a cut connection"


def _object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


CITY = _object(city={"type": "string", "maxLength": 20})
CITY_AS_JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}}
WEATHER_TOOL = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
SAVE_TOOL = {"type": "function", "function": {"name": "save", "parameters": _object(text={"type": "string"})}}
NAMED_TOOL = {"tools": [WEATHER_TOOL], "tool_choice": {"type": "function", "function": {"name": "weather"}}}


@dataclass(frozen=True)
class Scene:
    engine: str
    name: str
    api: str
    stream: bool
    request: dict
    fault: str | None
    """What is done to the engine meanwhile. rigs.real.faults does it."""
    codes: tuple[str, ...]
    """A guard must fail the answer with one of these. With none, the answer must pass unchanged."""

    @property
    def id(self):
        return f"{self.engine}-{self.name}-{self.api}-{'streamed' if self.stream else 'whole'}"

    @property
    def path(self):
        return PATHS[self.api]


def request_for(api, prompt, max_tokens, **fields):
    """A greedy request, so that asking again gives the same answer."""
    messages = [{"role": "user", "content": prompt}]
    if api.startswith("api-"):
        options = {"temperature": 0, "num_predict": max_tokens} | fields.pop("options", {})
        body = ({"messages": messages} if api == "api-chat" else {"prompt": prompt}) | {"options": options}
    elif api == "responses":
        body = {"input": prompt, "max_output_tokens": max_tokens, "temperature": 0}
    else:
        body = {"prompt": prompt} if api == "completions" else {"messages": messages}
        body |= {"max_tokens": max_tokens, "temperature": 0}
    return {"model": SERVED_NAME} | body | fields


def held_tool_call(api, characters):
    """Ollama sends nothing of a tool call until it is whole. The grammar makes this small model write a long one."""
    text = _object(text={"type": "string", "minLength": characters, "maxLength": characters})
    call = _object(name={"const": "save"}, arguments=text)
    as_json = {"type": "json_schema", "json_schema": {"name": "call", "schema": call}}
    grammar = {"format": call} if api == "api-chat" else {"response_format": as_json}
    return request_for(api, STORY, characters // 2, tools=[SAVE_TOOL], **grammar)


def _scenes(engine, name, apis, prompt, max_tokens, fault=None, codes=(), streams=(False, True), **fields):
    for api in apis:
        request = prompt(api) if callable(prompt) else request_for(api, prompt, max_tokens, **fields)
        for stream in streams:
            yield Scene(engine, name, api, stream, request | {"stream": stream}, fault, codes)


def _openings(text, opening, max_tokens):
    """A raw completion needs a sentence to continue, where the other APIs need a question."""
    return lambda api: request_for(api, opening if api == "completions" else text, max_tokens)


def _on_any_engine(engine, apis):
    yield from _scenes(engine, "healthy", apis, _openings(CAPITAL, "The capital of France is", 12), None)
    yield from _scenes(engine, "budget-of-16", ["responses"], STORY, 16)
    # Ollama puts its chat template round a completion's prompt, unless its own API is told not to.
    api, fields = ("api-generate", {"raw": True}) if engine == "ollama" else ("completions", {})
    yield from _scenes(engine, "pattern-continued", [api], "a, a, a, a, a,", 70, **fields)


_NO_TEXT = ("empty_response", "incomplete_response", "token_loop")
_TALE = "Once upon a time, there was a"
_WITH_USAGE = {"stream_options": {"include_usage": True}}
_NAN_MIDWAY = {"fault": "nan-midway", "codes": _NO_TEXT}


def _vllm():
    yield from _on_any_engine("vllm", COMMON_APIS)
    yield from _scenes("vllm", "zeros-asked-for", ["chat"], "Hello", 80, structured_outputs={"regex": "0{64}"})
    yield from _scenes("vllm", "json-schema", ["chat"], WEATHER, 30, **CITY_AS_JSON)
    yield from _scenes("vllm", "named-tool", ["chat"], WEATHER, 40, **NAMED_TOOL)
    yield from _scenes("vllm", "ignore-eos", ["chat", "completions"], "Say hi.", 48, ignore_eos=True)
    # A load test on random tokens can get nothing but special ones. Here the bias makes sure of it.
    only_special = {"ignore_eos": True, "logit_bias": {"0": 100}}
    yield from _scenes("vllm", "ignore-eos-no-text", ["chat", "completions"], "Say hi.", 32, **only_special)

    yield from _scenes("vllm", "nan", COMMON_APIS, CAPITAL, 32, "nan", _NO_TEXT)
    yield from _scenes("vllm", "nan-midway", COMMON_APIS, _openings(STORY, _TALE, 70), None, **_NAN_MIDWAY)
    yield from _scenes("vllm", "nan-midway-usage", ["chat"], STORY, 70, streams=[True], **_NAN_MIDWAY, **_WITH_USAGE)
    yield from _scenes("vllm", "nan-json-schema", ["chat"], WEATHER, 30, "nan", _NO_TEXT, **_UNBOUNDED_JSON)
    yield from _scenes("vllm", "nan-named-tool", ["chat"], WEATHER, 30, "nan", _NO_TEXT, [False], **_UNBOUNDED_TOOL)
    # Streamed, this is a name with no arguments. A healthy parser sends the same when the limit cuts a call.
    yield from _scenes("vllm", "nan-named-tool", ["chat"], WEATHER, 30, "nan", (), [True], **_UNBOUNDED_TOOL)
    story = _openings(STORY, _TALE, 400)
    yield from _scenes("vllm", "killed", COMMON_APIS, story, None, "killed", (ENGINES_OWN_500,), [False])
    yield from _scenes("vllm", "killed", COMMON_APIS[:3], story, None, "killed", _ENDED, [True])
    # Here vLLM hangs up, and Envoy then gives a processor no turn in which to write an error event.
    yield from _scenes("vllm", "killed", ["responses"], story, None, "killed", (CUT,), [True])


_ANY_CITY = _object(city={"type": "string"})
_UNBOUNDED_JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": _ANY_CITY}}}
_UNBOUNDED_TOOL = NAMED_TOOL | {
    "tools": [{"type": "function", "function": {"name": "weather", "parameters": _ANY_CITY}}]
}
_ENDED = ("engine_error", "incomplete_response")


def _sglang():
    yield from _on_any_engine("sglang", COMMON_APIS)
    yield from _scenes("sglang", "named-tool", ["chat"], WEATHER, 40, **NAMED_TOOL)
    yield from _scenes("sglang", "ignore-eos", ["chat", "completions"], "Say hi.", 48, ignore_eos=True)
    story = _openings(STORY, _TALE, 400)
    yield from _scenes("sglang", "aborted", ["chat", "completions", "responses"], story, None, "aborted", _ENDED)
    # On this API SGLang reports an abort as a normal end_turn, so no guard can tell.
    yield from _scenes("sglang", "aborted", ["messages"], story, None, "aborted")


def _ollama():
    yield from _on_any_engine("ollama", OLLAMA_APIS)
    yield from _scenes("ollama", "held-tool-call", ["chat", "api-chat"], lambda api: held_tool_call(api, 120), None)
    yield from _scenes("ollama", "wrong-rope", ["chat"], STORY, 24, "wrong-rope")

    yield from _scenes("ollama", "nan", OLLAMA_APIS, CAPITAL, 70, "nan", _NO_TEXT)
    yield from _scenes("ollama", "nan-with-number", ["chat"], "Name 3 rivers.", 70, "nan", _NO_TEXT)
    yield from _scenes("ollama", "cut-prompt", OLLAMA_APIS, LONG, 8, None, _TOO_LONG)
    yield from _scenes("ollama", "dropped-turn", ["chat", "messages", "api-chat"], _long_chat, None, None, _TOO_LONG)
    window = {"options": {"num_ctx": 512}}
    yield from _scenes(
        "ollama", "dropped-turn-num-ctx", ["api-chat"], lambda api: _long_chat(api, **window), None, None, _TOO_LONG
    )


_TOO_LONG = ("context_length_exceeded", "prompt_truncated")


def _long_chat(api, **fields):
    turns = [("user", LONG), ("assistant", "Noted."), ("user", "What is the password?")]
    return request_for(api, "", 8, **fields) | {"messages": [{"role": role, "content": text} for role, text in turns]}


SCENES = [*_vllm(), *_sglang(), *_ollama()]
GROUPS = {key: list(scenes) for key, scenes in itertools.groupby(SCENES, lambda scene: (scene.engine, scene.name))}
"""The scenes of a group differ only in their API and in whether they stream."""
