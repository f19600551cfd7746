"""Plays scenes. Each has its own guard and replicas, and several share one Envoy and one processor of two workers."""

import contextlib
import gzip
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator import plan as plans
from rigs.any_route import connect
from rigs.client import Seen, ask
from rigs.guards import plan, refusing_address, serving
from rigs.picker import Choice, Picker
from rigs.simulation.draw import QUOTA_TOKENS, Scene
from rigs.simulation.pool import CALL_HEADER, MAX_TOKENS, Log, Replica
from rigs.wires import APIS

_ENGINE_TOOLS = [{"type": "mcp", "server_label": "mail", "server_url": "https://mail.example/mcp"}]
_PICKER_DIES_AFTER_SECONDS = 0.4


@dataclass
class Run:
    scene: Scene
    log: Log
    url: str
    picker: Picker | None
    seen: dict[str, Seen] = field(default_factory=dict)
    """By step. A caller that left has none."""

    def play(self):
        with ThreadPoolExecutor(len(self.scene.calls)) as callers:
            calls = callers.map(self._call, self.scene.calls)
            if self.picker and self.scene.picker.fault == "dies":
                time.sleep(_PICKER_DIES_AFTER_SECONDS)
                self.picker.__exit__()
            list(calls)
        if self.picker:  # The charges are read through it.
            self.picker.play(Choice())
            if self.scene.picker.fault == "dies":
                self.picker.__enter__()

    def charged(self, team):
        """What the team has spent or still has reserved, from the refusal of a request for all of its quota."""
        request = {"model": "demo", "prompt": [1], "max_tokens": 1, "n": QUOTA_TOKENS - 1}
        seen = ask(self.url, request, "/v1/completions", {"x-team": team})
        return QUOTA_TOKENS - int(seen.headers["x-ratelimit-remaining-tokens"]) if seen.status == 429 else 0

    def _call(self, call):
        time.sleep(call.starts_after)
        path, request = _request(call)
        if self._step(call, "first", path, request).status == 200 and call.kind == "stored":
            self._step(call, "follow-on", path, request | {"previous_response_id": call.id})
            self._step(call, "retrieve", f"{path}/{call.id}", None)

    def _step(self, call, name, path, request):
        step, body = f"{call.id}/{name}", request and json.dumps(request).encode()
        headers = {CALL_HEADER: step, "x-team": call.team, "authorization": "Bearer key-of-demo"}
        if body and call.gzip_request:
            body, headers = gzip.compress(body), headers | {"content-encoding": "gzip"}
        if call.leaves:
            self._leave(call, path, headers, body)
            return Seen()
        self.seen[step] = ask(self.url, body, path, headers, "POST" if body else "GET")
        return self.seen[step]

    def _leave(self, call, path, headers, body):
        """It hangs up once a sound replica has its request, or once it has been sent something."""
        head = [f"POST {path} HTTP/1.1", "host: demo", f"content-length: {len(body)}", *map(": ".join, headers.items())]
        with connect(self.url) as connection:
            connection.sendall("\r\n".join([*head, "", ""]).encode() + body)
            connection.settimeout(0.05)
            while call.leaves == "in-output" or not self.log.reached[call.id].is_set():
                with contextlib.suppress(TimeoutError):
                    connection.recv(1)
                    break
        time.sleep(0.3)  # Envoy hears of it before the replica goes on.
        self.log.has_left[call.id].set()


def _request(call):
    wire, prompt = APIS[call.api], f"Why do tides change at port {call.conversation}?"
    if call.kind == "video":
        return "/v1/videos", {"model": "demo", "prompt": prompt}
    request = wire.request([prompt, "And why?"] if call.kind == "batch" else prompt, MAX_TOKENS)
    tools = {"tools": lambda: wire.tools(required=False), "engine-tools": lambda: {"tools": _ENGINE_TOOLS}}
    return wire.path, {"model": "demo", "stream": call.stream, **request, **tools.get(call.kind, dict)()}


@contextlib.contextmanager
def staged(scenes, processor):
    """Yields a Run for each scene, ready to play."""
    with contextlib.ExitStack() as stack:
        logs = {scene.seed: Log(scene.calls) for scene in scenes}
        pickers = {scene.seed: stack.enter_context(_picker(scene)) for scene in scenes if scene.picker}
        guards = (_picked(_guard(one, logs[one.seed], stack), one.picker, pickers.get(one.seed)) for one in scenes)
        urls = stack.enter_context(serving(processor, *guards))
        yield [Run(one, logs[one.seed], urls[f"seed-{one.seed}"], pickers.get(one.seed)) for one in scenes]


def _picker(scene):
    def choose(asked):
        chance = random.Random(f"{scene.seed} {asked.headers.get(CALL_HEADER)}")
        silent_from = {"never-chooses": "request_body", "silent-in-answers": "response_body"}.get(scene.picker.fault)
        return Choice(chance.sample(asked.offered, scene.picker.choices), silent_from=silent_from)

    return Picker(choose)


def _picked(guard, drawn, picker):
    if not picker:
        return guard
    asks = plans.Picker((plans.PickerServer(Address.parse(picker.address), False),), drawn.fails_open)
    return replace(guard, picker=asks._replace(timeout_seconds=0.5) if drawn.fault == "never-chooses" else asks)


def _guard(scene, log, stack):
    def start(model, fault, number):
        is_dead = fault and fault.kind == "dead"
        return stack.enter_context(
            refusing_address() if is_dead else Replica(log, model, fault, f"{scene.seed} {number}")
        )

    spare = plan(f"spare-{scene.seed}", [start("spare", None, "spare")], model="spare") if scene.has_fallback else None
    replicas = [start("demo", fault, number) for number, fault in enumerate(scene.faults)]
    return plan(f"seed-{scene.seed}", replicas, scene.spec, fallback=spare)
