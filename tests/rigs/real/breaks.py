"""Real replicas whose streams break on request, behind a guard that resumes, as the official SDKs see them."""

import contextlib
import itertools
import re
import select
import socket
import socketserver
import threading
import time
import uuid
from dataclasses import dataclass
from urllib.parse import urlsplit

import anthropic
import openai

from rigs.gateway import gateway
from rigs.llama import SERVED_NAME

TOPICS = ("tides", "rain", "bread", "chess", "volcanoes")
_WISH = re.compile(rb"x-break-after: (\d+) (\w+)", re.IGNORECASE)
_INTO_THE_EVENT_BYTES = 30
"""The shortest event of the Messages API has 45."""


class _Relay(socketserver.BaseRequestHandler):
    """Passes bytes both ways. It hangs up inside the event that a request names, the first time that it is asked."""

    def handle(self):
        events_left = None
        with contextlib.suppress(OSError), socket.create_connection(self.server.replica) as engine:
            while data := (source := select.select([self.request, engine], [], [])[0][0]).recv(1 << 16):
                if source is self.request:
                    if (wish := _WISH.search(data)) and wish[2] not in self.server.granted:
                        self.server.granted.add(wish[2])
                        events_left = int(wish[1])
                    engine.sendall(data)
                    continue
                starts = [found.start() for found in re.finditer(b"data: ", data)]
                if events_left is not None and (events_left := events_left - len(starts)) < 0:
                    self.request.sendall(data[: starts[events_left] + _INTO_THE_EVENT_BYTES])
                    return
                self.request.sendall(data)


@contextlib.contextmanager
def resuming_gateway(replicas):
    granted, urls = set(), []
    with contextlib.ExitStack() as stack:
        for url in map(urlsplit, replicas):
            relay = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay))
            relay.replica, relay.granted, relay.daemon_threads = (url.hostname, url.port), granted, True
            threading.Thread(target=relay.serve_forever, daemon=True).start()
            stack.callback(relay.shutdown)
            urls.append(f"http://127.0.0.1:{relay.server_address[1]}")
        model = {"names": [SERVED_NAME], "contextLength": 2048}
        spec = {"model": model, "responses": {"resume": True}, "health": {"canaries": []}}
        yield stack.enter_context(gateway(*urls, spec=spec))


@dataclass
class Heard:
    text: str
    ids: set
    finishes: list
    usage: tuple
    longest_pause_seconds: float
    reasoning: str = ""
    reasoning_tokens: int | None = None
    shape: list | None = None
    """Each event's type and the number of its part, on an API that has those."""


def _listen_to_a_response(url, topic, max_tokens, headers, extra_body):
    """The SDK's helper builds the answer from the events, and raises if they do not fit together."""
    options = {"model": SERVED_NAME, "max_output_tokens": max_tokens, "temperature": 0, "extra_headers": headers}
    part = {"type": "input_text", "text": f"List five facts about {topic}."}
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client,
        client.responses.stream(
            input=[{"role": "user", "content": [part]}], extra_body=extra_body, **options
        ) as stream,
    ):
        events, times = zip(*((event, time.monotonic()) for event in stream), strict=True)
    final = events[-1].response
    thought = "".join(part.text for item in final.output if item.type == "reasoning" for part in item.content)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    for kind, whole in (("output_text", final.output_text), ("reasoning_text", thought)):
        assert whole == "".join(event.delta for event in events if event.type == f"response.{kind}.delta")
        assert whole == "".join(event.text for event in events if event.type == f"response.{kind}.done")
    assert all(one.item_id == final.output[one.output_index].id for one in events if hasattr(one, "item_id"))
    ids, usage = {events[0].response.id, final.id}, (final.usage.input_tokens, final.usage.output_tokens)
    reasoning = thought, final.usage.output_tokens_details.reasoning_tokens
    shape = [(event.type, getattr(event, "output_index", None)) for event in events]
    return Heard(final.output_text, ids, [final.status], usage, _longest_gap(times), *reasoning, shape)


def _listen_to_a_message(url, topic, max_tokens, headers, extra_body):
    messages = [{"role": "user", "content": f"List five facts about {topic}."}]
    options = {"extra_headers": headers, "extra_body": {"temperature": 0} | (extra_body or {})}
    with (
        anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client,
        client.messages.stream(model=SERVED_NAME, max_tokens=max_tokens, messages=messages, **options) as stream,
    ):
        sent = (one for one in stream if one.type.startswith(("message_", "content_block_")))  # The SDK adds others.
        events, times = zip(*((event, time.monotonic()) for event in sent), strict=True)
        final = stream.get_final_message()
    assert all(block.signature for block in final.content if block.type == "thinking")
    text, thought = ("".join(getattr(block, kind, "") for block in final.content) for kind in ("text", "thinking"))
    usage = final.usage.input_tokens, final.usage.output_tokens
    shape = [(one.delta.type, one.index) if one.type == "content_block_delta" else (one.type, None) for one in events]
    return Heard(text, {final.id}, [final.stop_reason], usage, _longest_gap(times), thought, shape=shape)


def _longest_gap(times):
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def listen(url, api, topic, max_tokens, break_after=None, on_chunk=lambda count: None, extra_body=None):
    """`api` is "chat", "completions", "responses" or "messages". The SDK raises on any error."""
    headers = {} if break_after is None else {"x-break-after": f"{break_after} {uuid.uuid4().hex}"}
    if listener := {"responses": _listen_to_a_response, "messages": _listen_to_a_message}.get(api):
        return listener(url, topic, max_tokens, headers, extra_body)
    options = {"model": SERVED_NAME, "max_tokens": max_tokens, "temperature": 0, "extra_headers": headers}
    options |= {"stream": True, "stream_options": {"include_usage": True}, "extra_body": extra_body}
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        if api == "chat":
            messages = [{"role": "user", "content": f"List five facts about {topic}."}]
            stream = client.chat.completions.create(messages=messages, **options)
        else:
            stream = client.completions.create(prompt=f"Five facts about {topic}:\n\n1.", **options)
        chunks, times = [], []
        for chunk in stream:
            chunks.append(chunk)
            times.append(time.monotonic())
            on_chunk(len(chunks))
    choices = [choice for chunk in chunks for choice in chunk.choices]
    deltas = [choice.model_dump().get("delta", {}) for choice in choices]
    usage = chunks[-1].usage.model_dump()
    return Heard(
        "".join((choice.delta.content if api == "chat" else choice.text) or "" for choice in choices),
        {chunk.id for chunk in chunks},
        [choice.finish_reason for choice in choices if choice.finish_reason],
        (chunks[-1].usage.prompt_tokens, chunks[-1].usage.completion_tokens),
        _longest_gap(times),
        "".join(one.get("reasoning") or one.get("reasoning_content") or "" for one in deltas),
        (usage["completion_tokens_details"] or usage).get("reasoning_tokens"),
    )
