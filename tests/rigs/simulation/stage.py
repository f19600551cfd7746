"""Plays scenes. Each has its own guard and replicas, and several share one Envoy and one processor of two workers."""

import contextlib
import gzip
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.addresses import Address
from inferenceguard_operator.plan import plan_for
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.xds.shared import Tenant
from rigs.any_route import connect
from rigs.client import Seen, ask, question
from rigs.gateway import guard_document
from rigs.processes import free_port, wait_until
from rigs.shared_port import shared_gateway
from rigs.simulation.draw import QUOTA_TOKENS, Scene
from rigs.simulation.pool import CALL_HEADER, MAX_TOKENS, Log, Replica
from rigs.wires import APIS

_ENGINE_TOOLS = [{"type": "mcp", "server_label": "mail", "server_url": "https://mail.example/mcp"}]


@dataclass
class Run:
    scene: Scene
    log: Log
    tenant: Tenant
    seen: dict[str, Seen] = field(default_factory=dict)
    """By step. A caller that left has none."""

    @property
    def url(self):
        return f"http://127.0.0.1:{self.tenant.port}"

    def play(self):
        with ThreadPoolExecutor(len(self.scene.calls)) as callers:
            list(callers.map(self._call, self.scene.calls))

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
        runs = [_prepare(scene, stack) for scene in scenes]
        plans = [plan for run in runs for plan in (run.tenant.plan, run.tenant.plan.fallback) if plan]
        ready = _plan("ready", "demo", {}, [_refusing_address(stack)])
        processor.publish([plan.policy for plan in (*plans, ready)])
        others = [_tenant(plan) for plan in (ready, *(run.tenant.plan.fallback for run in runs)) if plan]
        workers = [Address.parse(address) for address in processor.listens]
        stack.enter_context(shared_gateway(*others, *(run.tenant for run in runs), processors=workers))
        url, too_long = f"http://127.0.0.1:{others[0].port}", question(" tide" * 5000)
        wait_until(lambda: ask(url, too_long).code == "context_length_exceeded", "Envoy to reach the processor")
        yield runs


def _prepare(scene, stack):
    log = Log(scene.calls)

    def start(model, fault, number):
        if fault and fault.kind == "dead":
            return _refusing_address(stack)
        return stack.enter_context(Replica(log, model, fault, f"{scene.seed} {number}")).address

    addresses = [start("demo", fault, number) for number, fault in enumerate(scene.faults)]
    plan = _plan(f"seed-{scene.seed}", "demo", scene.spec, addresses)
    if scene.has_fallback:
        plan = replace(plan, fallback=_plan(f"spare-{scene.seed}", "spare", {}, [start("spare", None, "spare")]))
    return Run(scene, log, _tenant(plan))


def _refusing_address(stack):
    """The port is kept, so that no other test can listen on it."""
    holder = stack.enter_context(socket.socket())
    holder.bind(("127.0.0.1", 0))
    return "{}:{}".format(*holder.getsockname())


def _plan(name, model, spec, replicas):
    guard = Guard.model_validate(guard_document(spec | {"model": {"names": [model]}}, name))
    return plan_for(guard, ModelPolicy(), replicas, f"key-of-{model}")


def _tenant(plan):
    return Tenant(plan, free_port(), {}, {})
