"""Each cell of the manual's table of SDKs, played with the real SDK and its own retries left on."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import anthropic
import ollama
import openai
import pytest
from langchain_openai import ChatOpenAI
from pydantic import ValidationError

from rigs import wires
from rigs.client import question
from rigs.engine import GOOD_TOKENS, Engine, Reply, json_reply
from rigs.gateway import gateway
from rigs.node_clients import node_clients
from rigs.processes import wait_until
from rigs.wires import Said

pytestmark = pytest.mark.thorough

PAGE = Path(__file__).parents[2] / "docs/errors.md"
ASKED = {"model": "demo", "messages": [{"role": "user", "content": "Why do tides change?"}]}
APIS = {api.path: api for api in wires.APIS.values()}
QUOTA = {"key": {"header": "x-team"}, "tokens": 100_000}
CELLS = {
    "Raises": (1, "failed"),
    "Ends with an error": (1, "failed"),
    "Retries twice": (3, "failed"),
    "Waits, then retries": (2, "answered"),
}


def with_openai(url, hooks, stream):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", http_client=openai.DefaultHttpxClient(**hooks)) as client:
        yield from client.chat.completions.create(**ASKED, stream=stream)


def with_anthropic(url, hooks, stream):
    with anthropic.Anthropic(base_url=url, api_key="none", http_client=anthropic.DefaultHttpxClient(**hooks)) as client:
        yield from client.messages.create(**ASKED, max_tokens=512, stream=stream)


def with_langchain(url, hooks, stream):
    with openai.DefaultHttpxClient(**hooks) as client:
        model = ChatOpenAI(model="demo", base_url=f"{url}/v1", api_key="none", http_client=client)
        yield from (model.stream if stream else model.invoke)(ASKED["messages"])


def with_ollama(url, hooks, stream):
    with ollama.Client(url, **hooks) as client:
        yield from client.chat(**ASKED, stream=stream)


def in_python(sdk, url, stream, on_output):
    sent = []
    pieces = sdk(url, {"event_hooks": {"request": [sent.append]}}, stream)
    try:
        next(pieces)
        on_output()
        list(pieces)
    except ValidationError:  # The script is at fault, not the guard.
        raise
    except Exception:
        return len(sent), "failed"
    return len(sent), "answered"


def in_node(sdk, url, stream, on_output):
    with node_clients(url) as node:
        print(
            json.dumps({"sdk": sdk, "api": "chat", "stream": stream, "ownRetries": True}), file=node.stdin, flush=True
        )
        while (result := json.loads(node.stdout.readline())) == "began":
            on_output()
    return result["sent"], "failed" if "error" in result else "answered"


SDKS = {  # Each with its column of the table.
    "openai": (1, partial(in_python, with_openai)),
    "openai-node": (1, partial(in_node, "openai")),
    "anthropic": (1, partial(in_python, with_anthropic)),
    "langchain": (1, partial(in_python, with_langchain)),
    "vercel": (2, partial(in_node, "vercel")),
    "ollama": (3, partial(in_python, with_ollama)),
}


def assert_row(opening, url, stream=False, on_output=lambda _: None):
    (row,) = (line for line in PAGE.read_text().splitlines() if line.startswith(f"| {opening}"))
    cells = [cell.strip() for cell in row.strip("|").split("|")]
    with ThreadPoolExecutor(len(SDKS)) as pool:  # Side by side, since they sleep between their retries.
        calls = {name: pool.submit(call, url, stream, partial(on_output, name)) for name, (_, call) in SDKS.items()}
    expected = {name: CELLS[cells[column]] for name, (column, _) in SDKS.items()}
    assert {name: call.result() for name, call in calls.items()} == expected


def saying(said):
    return lambda request: json_reply(APIS[request.path].whole(said))


@pytest.mark.spec({"quotas": [QUOTA | {"name": "keyed", "per": "1h", "onMissingKey": "Reject"}]})
def test_a_refusal(single):
    assert_row("A 4xx", single.url)
    assert single.engines[0].received == []


def test_a_bad_answer_that_the_guard_has_retried(pair):
    for engine in pair.engines:
        engine.play(saying(Said([], "length", spent=512)))
    assert_row("A 502 or 504", pair.url)


@pytest.mark.spec({"responses": {"retries": 0}})
def test_a_bad_answer_that_the_guard_has_not_retried(pair):
    for engine in pair.engines:
        engine.play(saying(Said([], "length", spent=512)))
    assert_row("The same, if another replica", pair.url)


@pytest.mark.parametrize(("row", "per"), [("429 `quota_exceeded`", "30s"), ("The same, with a longer wait", "1h")])
def test_a_spent_quota(single, row, per):
    single.configure({"quotas": [QUOTA | {"name": f"spent-in-{per}", "per": per}]})
    single.engines[0].play(saying(Said(GOOD_TOKENS, prompt_tokens=QUOTA["tokens"])))
    assert single.ask(question()).status == 200
    single.engines[0].play(saying(Said(GOOD_TOKENS)))
    assert_row(row, single.url)


def test_no_replica():
    with Engine() as engine, gateway(engine) as empty:
        engine.__exit__()
        wait_until(lambda: empty.ask(question()).code == "no_healthy_replica", "the replica to be gone")
        assert_row("A 503", empty.url)


@pytest.mark.parametrize("status", [429, 500])
def test_the_engines_own_failure(single, status):
    single.engines[0].play(json_reply({"error": {"message": "boom"}}, status))
    assert_row("The engine's own", single.url)


@pytest.mark.parametrize(("row", "then"), [("An error event", "close"), ("A cut connection", "reset")])
def test_a_stream_that_breaks(single, row, then):
    """The engine goes on only once every SDK has its first output, so the fault cannot be an HTTP error."""
    readers, all_began = set(), threading.Event()

    def on_output(name):
        readers.add(name)
        if len(readers) == len(SDKS):
            all_began.set()

    def broken_off(request):
        api = APIS[request.path]
        pieces = [*api.stream(Said(GOOD_TOKENS, None)), lambda: all_began.wait(60)]
        return Reply(pieces, api.stream_type, chunked=True, then=then)

    single.engines[0].play(broken_off)
    assert_row(row, single.url, stream=True, on_output=on_output)
    assert readers == set(SDKS)
