"""The real OpenAI and Anthropic SDKs raise for each kind of failure, and show our code."""

import contextlib
import threading
from dataclasses import dataclass

import anthropic
import openai
import pytest

from inferenceguard_filters.detectors import DEFAULT_CHECKS
from rigs import wires
from rigs.cases import RESAMPLED
from rigs.engine import GOOD_TOKENS, Reply, json_reply
from rigs.judging import PROMPT, on_the_wire
from rigs.wires import Said

STRICT = {"checks": dict.fromkeys(DEFAULT_CHECKS, "Enforce")}
strict = pytest.mark.spec({"responses": STRICT})
every_api = pytest.mark.parametrize("name", ["chat", "responses", "messages"])
ERRORS = (openai.APIError, anthropic.APIError)


@dataclass
class Kind:
    said: Said
    status: int = 502
    wants: str = ""
    prompt: str = PROMPT
    then: dict | None = None
    """An error that the engine sends after what it said."""
    early: bool = False
    """In a stream, it shows before any output."""


BOOM = {"error": {"message": "boom", "code": 500}}
OVERFLOW = {"error": {"message": "The input is longer than the model's context length (512 tokens).", "code": 400}}
LONG_PROMPT = "The moon pulls on the sea. " * 400
KINDS = {
    "empty_response": Kind(Said([], "length", spent=512), early=True),
    "empty_response/stranded": Kind(Said(reasoning=GOOD_TOKENS)),
    "engine_error/first": Kind(Said(finish=None), 500, then=BOOM, early=True),
    "engine_error/later": Kind(Said(GOOD_TOKENS, None), 500, then=BOOM),
    "context_length_exceeded": Kind(Said(finish=None), 400, then=OVERFLOW, early=True),
    "incomplete_response/one-token": Kind(Said(["The"], "length"), early=True),
    "incomplete_response/aborted": Kind(Said(GOOD_TOKENS, "abort")),
    "token_loop/first": Kind(Said(["!"] * 300, "length"), early=True),
    "token_loop/later": Kind(Said(GOOD_TOKENS + ["!"] * 300, "length")),
    "degenerate_output": Kind(Said(["Well: ", *GOOD_TOKENS * 20], "length")),
    "reasoning_exhausted": Kind(Said([], "length", GOOD_TOKENS * 2, spent=512), 400),
    "prompt_truncated": Kind(Said(GOOD_TOKENS, prompt_tokens=1024), prompt=LONG_PROMPT),
    "invalid_tool_call": Kind(Said(GOOD_TOKENS), wants="tools"),
    "invalid_json": Kind(Said(GOOD_TOKENS), wants="json"),
}


@contextlib.contextmanager
def creating(gateway, name):
    """The SDK's `create` for an API, with the SDK's own retries left on."""
    if name == "messages":
        with anthropic.Anthropic(base_url=gateway.url, api_key="none", timeout=60) as client:
            yield client.messages.create
    else:
        with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none", timeout=60) as client:
            yield (client.chat.completions if name == "chat" else getattr(client, name)).create


def request_for(api, kind, stream):
    extra = {"tools": api.tools(required=True), "json": api.json_output(), "": {}}[kind.wants]
    return api.request(kind.prompt, 512) | extra | {"model": "demo", "stream": stream}


def code_of(error):
    return error.body["error"]["code"] if isinstance(error, anthropic.APIError) else error.code


def cases(*earliness):
    return [
        pytest.param(name, label.partition("/")[0], kind, id=f"{name}-{label}")
        for name in ("chat", "responses", "messages")
        for label, kind in KINDS.items()
        if kind.early in earliness
    ]


def assert_http_error(error, code, status, engine):
    attempts = 2 if code in RESAMPLED else 1
    assert (error.status_code, code_of(error), error.response.headers["x-inferenceguard-error"]) == (status, code, code)
    assert code in str(error)
    assert len(engine.received) == attempts, "the SDK must not retry what cannot succeed"


@strict
@pytest.mark.parametrize(("name", "code", "kind"), cases(True, False))
def test_an_answer_that_is_not_streamed(single, name, code, kind):
    api, (engine,) = wires.APIS[name], single.engines
    engine.play(json_reply(kind.then or api.whole(kind.said)))
    with creating(single, name) as create, pytest.raises(ERRORS) as raised:
        create(**request_for(api, kind, stream=False))
    assert_http_error(raised.value, code, kind.status, engine)


@strict
@pytest.mark.parametrize(("name", "code", "kind"), cases(True))
def test_a_stream_before_its_first_output(single, name, code, kind):
    api, (engine,) = wires.APIS[name], single.engines
    engine.play(Reply(api.stream(kind.said) + [wires.sse(kind.then)] * bool(kind.then), wires.SSE, chunked=True))
    with creating(single, name) as create, pytest.raises(ERRORS) as raised:
        create(**request_for(api, kind, stream=True))
    assert_http_error(raised.value, code, kind.status, engine)


def read_then_fail(gateway, name, kind, then="close"):
    """The engine goes on only once the client has its first output, so the fault cannot be an HTTP error."""
    api, began = wires.APIS[name], threading.Event()
    pieces = api.stream(kind.said) + [wires.sse(kind.then)] * bool(kind.then)
    pieces.insert(5, lambda: began.wait(60))
    gateway.engines[0].play(Reply(pieces, wires.SSE, chunked=True, then=then))
    with creating(gateway, name) as create:
        stream = create(**request_for(api, kind, stream=True))
        next(stream)
        began.set()
        with pytest.raises(Exception) as raised:  # noqa: PT011  Each caller checks which.
            list(stream)
    return raised.value


@strict
@pytest.mark.parametrize(
    ("name", "code", "kind"),
    # Anthropic's first event holds the prompt's count, so there it is an HTTP error.
    [case for case in cases(False) if case.id != "messages-prompt_truncated"],
)
def test_a_stream_after_its_first_output(single, name, code, kind):
    error = read_then_fail(single, name, kind)
    assert isinstance(error, ERRORS)
    assert (code_of(error), code in str(error)) == (code, True)


@strict
@every_api
def test_a_stream_that_just_ends(single, name):
    assert code_of(read_then_fail(single, name, Kind(Said(GOOD_TOKENS, None)))) == "incomplete_response"


@strict
def test_a_bad_embedding(single):
    single.engines[0].play(json_reply({"data": [{"index": 0, "embedding": "AAAAAAAAAAA="}]}))
    with creating(single, "embeddings") as create, pytest.raises(ERRORS) as raised:
        create(model="demo", input="low tide")
    assert_http_error(raised.value, "invalid_embedding", 502, single.engines[0])


@strict
@every_api
@pytest.mark.parametrize("stream", [False, True])
def test_a_good_answer_raises_nothing(single, name, stream):
    api, kind = wires.APIS[name], Kind(Said(GOOD_TOKENS))
    content_type, pieces = on_the_wire(api, kind.said, stream)
    single.engines[0].play(Reply(pieces, content_type, chunked=stream))
    with creating(single, name) as create:
        answer = create(**request_for(api, kind, stream))
        assert " sea" in str(list(answer) if stream else answer)


@pytest.mark.spec({"responses": {"firstOutputTimeout": "1s"}})
@every_api
def test_a_stall_before_the_first_output(single, name):
    single.engines[0].play(Reply([], wires.SSE, chunked=True, then="hang"))
    with creating(single, name) as create, pytest.raises(ERRORS) as raised:
        create(**request_for(wires.APIS[name], Kind(Said()), stream=True))
    assert (raised.value.status_code, code_of(raised.value)) == (504, "stalled")


@pytest.mark.spec({"responses": {"idleTimeout": "2s"}})
@every_api
def test_a_stall_after_the_first_output_cuts_the_connection(single, name):
    """Envoy lets a processor replace a chunk but not add one, and a stalled engine sends none. So there is no code."""
    error = read_then_fail(single, name, Kind(Said(GOOD_TOKENS, None)), then="hang")
    assert "incomplete chunked read" in str(error.__cause__ or error)
