"""Replicas that answer every API, fail as they were drawn to, and note all that they do."""

import gzip
import json
import random
import threading
import time
from dataclasses import dataclass

from rigs.any_route import AnyRouteEngine
from rigs.engine import Reply, json_reply
from rigs.simulation.draw import LATE_FAULTS, REFUSALS
from rigs.wires import APIS, DONE, JSON, Said, sse

CALL_HEADER = "x-call"
PROMPT_TOKENS = 20
MAX_TOKENS = 2000
"""Far more than any answer uses, so that a reservation that is left over shows in the quota."""
_ANSWER_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30
_WORDS = "moon tide sea pulls water shore rises falls twice daily sun spring neap wind coast".split()  # noqa: SIM905


@dataclass(frozen=True)
class Visit:
    """One request at one replica."""

    replica: "Replica"
    fault: str | None
    reply: Reply | None
    """None if the replica hung up without a word."""
    tokens: int = 0
    """The usage that it reported, if its answer was good."""
    ran: bool = True
    """False if it was turned away, so that it had no side effect."""


class Log:
    """What callers and replicas share. A step is one HTTP request of a call, named `CALL/STEP`."""

    def __init__(self, calls):
        self.calls, self.visits = {call.id: call for call in calls}, {}
        self.reached = {call.id: threading.Event() for call in calls}
        self.has_left = {call.id: threading.Event() for call in calls}


class Replica(AnyRouteEngine):
    def __init__(self, log, model, fault, seed):
        super().__init__(self._answer)
        self.log, self.model, self.fault, self.seed, self.stored = log, model, fault, seed, set()

    def _answer(self, request):
        step = request.headers.get(CALL_HEADER)
        if step is None:  # One of the guard's own questions.
            return json_reply({}, 404)
        call = self.log.calls[step.partition("/")[0]]
        fails = self.fault and random.Random(f"{self.seed} {step}").random() < self.fault.share
        visit = self._visit(request, call, step, self.fault.kind if fails else None)
        self.log.visits.setdefault(step, []).append(visit)
        if visit.reply is None:
            raise ConnectionResetError
        return visit.reply

    def _visit(self, request, call, step, fault):
        if fault in REFUSALS:
            return Visit(self, fault, _status(int(fault)), ran=False)
        body = json.loads(gzip.decompress(request.body) if call.gzip_request else request.body) if request.body else {}
        named = body.get("previous_response_id") or (request.method == "GET" and request.path.rpartition("/")[2])
        if request.headers["authorization"] != f"Bearer key-of-{self.model}":
            return Visit(self, None, _status(401), ran=False)
        if body.get("model", self.model) != self.model or (named and named not in self.stored and fault != "hang-up"):
            return Visit(self, None, _status(404), ran=False)
        if fault in ("hang-up", "500"):
            return Visit(self, fault, _status(500) if fault == "500" else None)
        if call.kind == "video" or request.method == "GET":
            return Visit(self, None, json_reply({"id": step, "from": self.address}))
        return self._generate(call, step, fault if call.stream or fault not in LATE_FAULTS else None)

    def _generate(self, call, step, fault):
        said = _said(call, random.Random(f"{self.seed} {step}"), fault)
        pieces, wire = _pieces(call, said), APIS[call.api]
        error = wire_error(call)
        options = {"content_type": wire.stream_type if call.stream else JSON, "chunked": True, "gzip": call.gzip_answer}
        if fault:
            begun = [*pieces[: len(pieces) // 2], lambda: time.sleep(0.1)]
            broken = {
                "hang-up-after-head": [],
                "error-in-200": [error],
                "late-error": [*begun, error],
                "late-hang-up": begun,
                "late-end": begun,
            }
            then = "reset" if "hang-up" in fault else "close"
            return Visit(self, fault, Reply(broken.get(fault, pieces), then=then, gap_seconds=0, **options))
        self.stored.add(call.id)
        self.log.reached[call.id].set()
        # A good answer takes a while, so that the sound replicas carry load while the bad ones fail at once.
        gone = self.log.has_left[call.id]
        waits = [lambda: gone.wait(_LONGEST_WAIT_SECONDS) if call.leaves else time.sleep(_ANSWER_SECONDS)]
        at = len(pieces) - 3 if call.stream and call.leaves != "before-output" else 0
        reply = Reply([*pieces[:at], *waits, *pieces[at:]], gap_seconds=0, **options)
        return Visit(self, None, reply, said.prompt_tokens + said.tokens)


def wire_error(call):
    error = {"error": {"message": "The worker died.", "code": 500}}
    return sse(error) if call.stream and call.api != "ollama" else json.dumps(error).encode() + b"\n"


def _status(status):
    return json_reply({"error": {"message": f"The engine's own {status}."}}, status)


def _said(call, chance, fault):
    if fault in ("empty", "nan"):
        return Said(["!"] * 200 if fault == "nan" else [], "length", prompt_tokens=PROMPT_TOKENS, spent=MAX_TOKENS)
    words = [f" {word}" for word in chance.sample(_WORDS, call.tokens)]
    if call.kind == "tools":
        return Said(finish="tool_calls", arguments=['{"port": "', *words, '"}'], prompt_tokens=PROMPT_TOKENS)
    return Said(words, prompt_tokens=PROMPT_TOKENS, spent=len(words) * (2 if call.kind == "batch" else 1))


def _pieces(call, said):
    wire = APIS[call.api]
    if not call.stream:
        whole = wire.whole(said)
        if call.kind == "batch":
            whole["choices"].append(whole["choices"][0] | {"index": 1})
        if call.api == "ollama":
            whole["prompt_eval_count"] = said.prompt_tokens
        return [json.dumps(whole).encode()]
    events = wire.stream(said)
    if call.api == "ollama":
        events[-1] = json.dumps(json.loads(events[-1]) | {"prompt_eval_count": said.prompt_tokens}).encode() + b"\n"
    if call.kind == "batch":  # Half of these events are the first prompt's, whole.
        *choice, usage, _ = events
        events = [*choice, *(event.replace(b'"index": 0', b'"index": 1') for event in choice), usage, DONE]
    return events
