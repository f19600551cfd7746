"""The real health monitor, canaries and processor's meters in virtual time, before scripted groups of two Pods."""

import asyncio
import contextlib
import json
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlsplit

from inferenceguard_filters.attempts.traffic import Meters
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.contract.reports import Report
from inferenceguard_filters.dialects import DIALECTS
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.processor.tasks import cancel_and_wait
from inferenceguard_operator.health import Monitor, monitor
from inferenceguard_operator.spec.health import Health
from inferenceguard_operator.workloads.groups import Members, Replica
from inferenceguard_operator.workloads.offer import Offer
from inferenceguard_operator.workloads.pods import GATE, presences_of, read_pod
from rigs import replicas, worker_pods
from rigs.client import question
from rigs.engine import Received
from rigs.virtual_time import VirtualLoop

_LWS = "leaderworkerset.sigs.k8s.io/"
_POLICY = Policy(name="guard", model=ModelPolicy(names=("demo",)))
_REPORT_SECONDS = 5


class Engine:
    def __init__(self, has_counters):
        self.is_stuck, self.tokens, self.has_counters = False, 0, has_counters
        self.answers_pages = True
        self.refusal = None
        """The error that a new connection meets. Those that are open go on."""
        self.takes_requests = True
        self.keys = []
        """The `authorization` of each request."""
        self.without_threads = 0
        """As in llama.cpp, each new connection gets a thread for one of these requests, and waits in its place."""
        self.stops_at = lambda request, piece: False
        """It gets stuck before the first piece of a canary's answer for which this is true."""

    async def step(self):
        await asyncio.sleep(0.25)
        while self.is_stuck:
            await asyncio.sleep(0.25)
        self.tokens += 1


class _Caller:
    """It has one endless request open."""

    def __init__(self, prompt_tokens, stream):
        self.facts = Facts(api="chat", expects=DIALECTS["chat"].read_request(question(stream=stream)).expects)
        self.prompt_tokens, self.rules = prompt_tokens, _POLICY.responses


class Groups:
    """A group's name is a letter, which is also its leader's name and address. Its worker's name has a 1 added."""

    def __init__(self, names="ab", *, counters=True, gated=False, ranks=1, engine=None, adds_threads=False, **health):
        model = ModelPolicy(names=("demo",), engine=engine)
        self._policy = _POLICY.model_copy(update={"model": model, "api_key": "secret"})
        self._ranks, self._offer = ranks, Offer(adds_threads=adds_threads)
        self._loop, self._health = VirtualLoop(), Health.model_validate({"agreement": "Off"} | health)
        self.engines, self.pods = {name: Engine(counters) for name in names}, {}
        self.events, self.restarts, self._meters = [], [], Meters(self._loop.time)
        for name in names:
            self.pods |= {name: pod(name, gated), f"{name}1": pod(f"{name}1")}
        self._leading, self._lost_nodes, self._unlisted = None, (), ()
        self.new_operator()
        self._loop.create_task(self._report())
        self.wait(30)

    def close(self):
        self._loop.run_until_complete(cancel_and_wait(asyncio.all_tasks(self._loop)))
        self._loop.close()

    def new_operator(self):
        saved = self.view.saved if self._leading and self._leading.cancel() else None
        self._monitor = Monitor(self._loop.time)
        self._monitor.on_change = lambda guard: setattr(self, "view", self._monitor.view(guard))
        self._monitor.on_event = lambda _, event: self.events.append(event)
        self._monitor.on_restart = lambda _, restart: self.restarts.append(restart.group)
        self._tell(saved)
        self._leading = self._loop.create_task(self._monitor.run())
        return self

    def change(self, name, status=None, **metadata):
        self.pods[name] = old = self.pods.get(name) or pod(name)
        self.pods[name] = old | {"metadata": old["metadata"] | metadata, "status": status or old["status"]}
        return self._tell()

    def remove(self, name):
        del self.pods[name]
        return self._tell()

    def unlist(self, *names):
        """The Service stops selecting these leaders."""
        self._unlisted = names
        return self._tell()

    def lose_nodes(self, *names):
        """Each Pod is on a Node of its own name. The Pods' status stays as it was."""
        self._lost_nodes = names
        return self._tell()

    def call(self, names, prompt_tokens=100, stream=True):
        for name in names:
            self._loop.create_task(self._stream(name, _Caller(prompt_tokens, stream)))
        return self

    def stick(self, names, is_stuck=True):
        for name in names:
            self.engines[name].is_stuck = is_stuck
        return self

    def freeze(self, names, is_frozen=True):
        """Its HTTP server stops too."""
        for name in names:
            self.engines[name].answers_pages = not is_frozen
        return self.stick(names, is_frozen)

    def wait(self, seconds):
        self.seconds_until(lambda: False, seconds)
        return self

    def seconds_until(self, has_happened, limit=200):
        """Infinity if it does not happen."""

        async def watch():
            started = self._loop.time()
            while not has_happened():
                if self._loop.time() - started >= limit:
                    return float("inf")
                assert not self._leading.done() or self._leading.result()
                await asyncio.sleep(0.25)
            return self._loop.time() - started

        with (
            mock.patch("aiohttp.request", self._request),
            mock.patch("time.thread_time", float),
            mock.patch.multiple(monitor, _TICK_SECONDS=0.25, _BUSY_TICK_SECONDS=0.25),
        ):
            return self._loop.run_until_complete(watch())

    @property
    def rotation(self):
        return "".join(self.view.replicas)

    @property
    def hung(self):
        return "".join(self.view.policy.hung)

    @property
    def told(self):
        return [event.reason for event in self.events]

    def row(self, name):
        return next(row for row in self.view.rows if row["group"] == f"llm-{name}")

    def _tell(self, saved=None):
        """The Service selects only the leaders."""
        pods = list(map(read_pod, self.pods.values()))
        leaders = [one for one in pods if one.takes_requests and not (one.is_ending or one.name in self._unlisted)]
        listed = [Replica(one.name, one, one.is_ready, one.is_ready, one.has_gate, self._ranks) for one in leaders]
        groups, uids = Members(pods).groups(leaders, listed), {one.uid for one in pods if not one.is_ending}
        groups = [replace(group, offer=self._offer) for group in groups]
        self.view = self._monitor.watch(self._policy, self._health, groups, saved, pod_uids=uids)
        self._monitor.note_pods(_POLICY.name, presences_of(pods, self._lost_nodes))
        return self

    async def _stream(self, name, caller):
        meter = self._meters.start(_POLICY.name, name)
        meter.open.add(caller)
        while True:
            await self.engines[name].step()
            self._meters.note_work(meter)

    async def _report(self):
        while True:
            due = self._loop.time() + _REPORT_SECONDS
            while self._loop.time() < due and not self._meters.has_woken:
                await asyncio.sleep(0.25)
            self._monitor.note(Report(node="node", policy_version="", traffic=self._meters.report()))

    @contextlib.asynccontextmanager
    async def _request(self, method, url, *, headers, timeout, **options):
        """In place of aiohttp's."""
        engine, path = self.engines[urlsplit(url).hostname], urlsplit(url).path
        engine.keys.append(headers.get("authorization"))
        if engine.refusal:
            raise engine.refusal
        deadline = self._loop.time() + timeout.total
        is_in_line, engine.without_threads = engine.without_threads > 0, engine.without_threads - 1
        async with asyncio.timeout_at(deadline):
            while not engine.answers_pages or (is_in_line and engine.without_threads >= 0):
                await asyncio.sleep(0.25)
        if method == "GET":
            pieces, status, kind = [b"vllm:generation_tokens_total %d\n" % engine.tokens], 200, "text/plain"
            status = 200 if engine.has_counters and path == "/metrics" else 404
        elif not engine.takes_requests:
            pieces, status, kind = [], 503, "text/plain"
        else:
            request = Received(method, path, headers, json.dumps(options["json"]).encode())
            reply = replicas.healthy(request)
            pieces, status, kind = reply.pieces, reply.status, reply.content_type
        left = iter(enumerate(pieces))

        async def read(_):
            number, piece = next(left, (0, b""))
            if piece and method == "POST":
                engine.is_stuck |= engine.stops_at(request, number)
                async with asyncio.timeout_at(deadline):
                    await engine.step()
            return piece

        yield SimpleNamespace(status=status, headers={"content-type": kind}, content=SimpleNamespace(read=read))


def pod(name, gated=False):
    labels = {f"{_LWS}name": "llm", f"{_LWS}group-index": name[0], f"{_LWS}worker-index": name[1:] or "0"}
    owners = [{"kind": "StatefulSet", "name": "llm", "controller": True}]
    metadata = {"name": name, "uid": name, "labels": labels, "annotations": {f"{_LWS}size": "2"}}
    spec = {"containers": [{"name": "engine"}, {"name": "logs"}], "readinessGates": [{"conditionType": GATE}] * gated}
    spec["nodeName"] = name
    return {"metadata": metadata | {"ownerReferences": owners}, "spec": spec, "status": worker_pods.RUNNING}
