"""The Vercel AI SDK and openai-node raise for each form of error, and show our code where there is one.

The Vercel SDK checks every event against a schema, so the engine's answers here have all of their fields.
"""

import json
import threading

import pytest

from rigs.engine import GOOD_TOKENS, chat_reply, chat_stream, json_reply, stream_reply
from rigs.node_clients import node_clients
from rigs.wires import sse

TEXT = "".join(GOOD_TOKENS)
USAGE = {"input_tokens": 35, "output_tokens": 7}
QUOTA = {"name": "teams", "key": {"header": "x-team"}, "tokens": 1000, "per": "1h", "onMissingKey": "Reject"}
CLIENTS = [*(("vercel", api) for api in ("chat", "responses", "messages")), ("openai", "chat"), ("openai", "responses")]
pytestmark = pytest.mark.parametrize(("sdk", "api"), CLIENTS)


def whole(api, text):
    if api == "chat":
        return json.loads(chat_reply(text).body)
    if api == "messages":
        content = [{"type": "text", "text": text}] if text else []
        return {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": USAGE}
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [{"type": "message", "id": "m1", "role": "assistant", "content": content}]
    names = {"id": "r1", "object": "response", "created_at": 1, "model": "demo"}
    return names | {"status": "completed", "output": output, "usage": USAGE}


def events(api, tokens):
    """The last two close the stream."""
    answer = whole(api, "".join(tokens))
    if api == "chat":
        return chat_stream(tokens).pieces
    if api == "messages":
        deltas = [{"type": "text_delta", "text": token} for token in tokens]
        payloads = [
            {"type": "message_start", "message": answer | {"content": [], "stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE},
            {"type": "message_stop"},
        ]
        return [sse(payload, payload["type"]) for payload in payloads]
    place, item = {"item_id": "m1", "output_index": 0, "content_index": 0}, answer["output"][0]
    payloads = [
        {"type": "response.created", "response": answer | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        *({"type": "response.output_text.delta", **place, "delta": token} for token in tokens),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": answer},
    ]
    return [sse(one | {"sequence_number": number}, one["type"]) for number, one in enumerate(payloads)]


@pytest.fixture(scope="module")
def node(_single):
    with node_clients(_single.url) as process:
        yield process


@pytest.fixture
def began():
    return threading.Event()


@pytest.fixture
def call(node, single, began, sdk, api):
    """Plays the engine's script to the SDK. Returns the text that it gave, and the error that it raised."""

    def call(script, stream=True):
        single.engines[0].play(script)
        print(json.dumps({"sdk": sdk, "api": api, "stream": stream}), file=node.stdin, flush=True)
        while (result := json.loads(node.stdout.readline())) == "began":
            began.set()
        return result

    return call


def broken_off(api, began, then):
    """The engine goes on only once the client has its first text, so the fault cannot be an HTTP error."""
    return stream_reply([*events(api, GOOD_TOKENS)[:-2], lambda: began.wait(60)], then=then)


def test_a_good_answer_raises_nothing(call, api):
    assert call(json_reply(whole(api, TEXT)), stream=False) == {"text": TEXT}
    assert call(stream_reply(events(api, GOOD_TOKENS))) == {"text": TEXT}


@pytest.mark.parametrize("stream", [False, True])
def test_an_http_error(call, api, stream):
    error = call(stream_reply(events(api, [])) if stream else json_reply(whole(api, "")), stream)["error"]
    assert (error["status"], "(InferenceGuard: empty_response" in error["message"]) == (502, True)


@pytest.mark.spec({"quotas": [QUOTA]})
def test_a_refusal(call):
    error = call(json_reply({}), stream=False)["error"]
    assert (error["status"], "(InferenceGuard: quota_key_missing" in error["message"]) == (400, True)


def test_an_error_of_envoys(call):
    def crash(_):
        raise ConnectionResetError

    error = call(crash)["error"]
    assert (error["status"], "(InferenceGuard: incomplete_response" in error["message"]) == (502, True)


@pytest.mark.parametrize("resume", [False, True])
def test_an_error_event(single, call, api, began, resume):
    single.configure({"responses": {"resume": True}} if resume else None)
    result = call(broken_off(api, began, "close"))
    assert (result["text"], "(InferenceGuard: incomplete_response" in result["error"]["message"]) == (TEXT, True)
    assert "Validation" not in result["error"].get("name", "")


def test_a_cut_connection(call, api, began):
    result = call(broken_off(api, began, "reset"))
    assert (began.is_set(), TEXT.startswith(result["text"]), "error" in result) == (True, True, True)
