"""Plays an answer through the real dialects and Gate, in process, as the attempt filter does."""

import json
from collections import deque
from dataclasses import dataclass

from inferenceguard_filters import dialects
from inferenceguard_filters.answers.gate import Gate
from inferenceguard_filters.contract.policy.responses import DEFAULT_CHECKS, Action, ResponsePolicy
from inferenceguard_filters.dialects.facts import Facts
from rigs.wires import JSON

PROMPT = "Why do tides change?"
STRICT = ResponsePolicy(checks=dict.fromkeys(DEFAULT_CHECKS, Action.ENFORCE))


@dataclass
class Played:
    gate: Gate
    sent: bytes
    """What the client got with a 200. Nothing, if the fault came in time to be an HTTP error."""
    chunks_read: int

    @property
    def fault(self):
        return self.gate.judge.fault

    @property
    def verdict(self):
        """The fault's code, "pass", or "unjudged"."""
        return self.fault.code if self.fault else "unjudged" if self.gate.judge.unjudged else "pass"


def gate_for(path, request, content_type, encoding="", policy=STRICT, **facts):
    dialect = dialects.for_path(path).for_body(request)
    read = dialect.read_request(request)
    known = {"max_tokens": read.max_tokens, "context_length": 8192} | facts
    return Gate(dialect, Facts(api=dialect.name, expects=read.expects, **known), policy, content_type, encoding)


def play(gate, chunks):
    """The end of the body comes in an empty chunk of its own, as it often does from Envoy."""
    held, sent, count = deque(), [], 0
    gate.feed(None)
    for count, chunk in enumerate([*chunks, b""], 1):
        held.append(chunk)
        sent += [held.popleft() for _ in range(gate.feed(chunk, end=count > len(chunks)))]
        if fault := gate.judge.fault:
            sent += [gate.ending(fault) or b""] if gate.open else []
            break
    return Played(gate, b"".join(sent), count)


def on_the_wire(api, said, stream):
    """The content type and the chunks."""
    return (api.stream_type, api.stream(said)) if stream else (JSON, [json.dumps(api.whole(said)).encode()])


def judged(api, said, *, stream, prompt=PROMPT, max_tokens=512, extra=None, **options):
    content_type, chunks = on_the_wire(api, said, stream)
    request = api.request(prompt, max_tokens) | {"stream": stream} | (extra or {})
    played = play(gate_for(api.path, request, content_type, **options), chunks)
    assert played.fault or played.sent == b"".join(chunks), "a good answer must arrive byte for byte"
    return played
