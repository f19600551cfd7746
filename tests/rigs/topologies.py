"""Stand-ins for ranks, for prefill and decode workers and for routers, and a virtual world in which they are Pods.

Each is a behaviour: a function from a request to a reply.
"""

import asyncio
import contextlib
import itertools
import json
import random
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlsplit

from inferenceguard_filters.contract.reports import Outcome, Report, Traffic
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.workloads.pods import GATE
from rigs import engine, replicas
from rigs.scenario import World

RANK, PREFILLER = "x-data-parallel-rank", "x-prefiller-host-port"


def frozen(_):
    return engine.stream_reply([], then="hang")


class Ranks:
    """vLLM's ranks behind one port. `behaviours` can be changed. Without the header, they take turns."""

    def __init__(self, count=2, has_metrics=True):
        self.behaviours, self._tokens = [replicas.healthy] * count, [0] * count
        self._turns, self._has_metrics = itertools.cycle(range(count)), has_metrics

    def __call__(self, request):
        if request.path == "/metrics":
            line = 'vllm:generation_tokens_total{{engine="{}",model_name="demo"}} {}\n'
            lines = [line.format(*one).encode() for one in enumerate(self._tokens) if self._has_metrics]
            return engine.Reply(lines, "text/plain")
        rank = int(request.headers[RANK]) if RANK in request.headers else next(self._turns)
        if rank >= len(self.behaviours):
            return engine.json_reply({"error": {"message": "The rank is out of range."}}, 400)
        self._tokens[rank] += self.behaviours[rank] is not frozen
        return self.behaviours[rank](request)

    def work_for_others(self):
        self._tokens = [count + (one is not frozen) for count, one in zip(self._tokens, self.behaviours, strict=True)]


class Worker:
    """A prefill or decode worker. `alone` is how it answers by itself, and `paired` how a pair with it does.

    As llm-d's does, a decode worker finds its partner in `by_address`. With `is_sglang`, it answers only in a pair.
    """

    def __init__(self, by_address, is_sglang=False):
        self.alone = self.paired = replicas.healthy
        self.pairs, self.rooms, self._by_address, self._is_sglang = [], set(), by_address, is_sglang

    def __call__(self, request):
        if request.path == "/metrics":
            return engine.Reply([b"vllm:generation_tokens_total 1"], "text/plain")
        partner = request.headers.get(PREFILLER)
        if self._is_sglang:
            if "bootstrap_room" not in request.json:
                return engine.json_reply({"error": {"message": "There is no bootstrap room."}}, 400)
            self.rooms.add(request.json["bootstrap_room"])
            partner = f"{request.json['bootstrap_host']}:8000"
        if not partner:
            return self.alone(request)
        prefill = self._by_address[partner]
        self.pairs.append(partner)
        faults = (
            one for one in (prefill.alone, prefill.paired, self.alone, self.paired) if one is not replicas.healthy
        )
        return next(faults, replicas.healthy)(request)


def routed(behaviour, worker):
    """As SGLang's router answers."""

    def script(request):
        reply = behaviour(request)
        reply.headers = {"x-smg-routed-worker-id": worker}
        return reply

    return script


class Fleet(World):
    """The guard `llama`, whose Service selects every Pod that is added."""

    def __init__(self, **settings):
        super().__init__(Settings(**settings))
        self.behaviours, self.addresses, self.warnings, self._pods = {}, {}, [], []
        self._gone = set()
        self.evicted, self._conversations, self._random = [], itertools.count(), random.Random(0)

    def add(self, name, behaviour, command="", labels=None, gated=False):
        """The first letter of its name is its revision. A list of behaviours has one for each port."""
        ip = f"10.0.0.{len(self.addresses) + 1}"
        self.addresses[name] = f"{ip}:8000"
        for port, one in enumerate(behaviour if isinstance(behaviour, list) else [behaviour], start=8000):
            self.behaviours[f"{ip}:{port}"] = one
        owner = {"kind": "ReplicaSet", "name": f"llama-{name[0]}", "uid": name[0], "controller": True}
        labels = {"pod-template-hash": name[0]} | (labels or {})
        spec = {"containers": [{"name": "engine", "command": command.split()}]}
        spec |= {"readinessGates": [{"conditionType": GATE}]} if gated else {}
        conditions = [{"type": "ContainersReady" if gated else "Ready", "status": "True"}]
        metadata = {"name": name, "labels": labels, "ownerReferences": [owner]}
        status = {"podIP": ip, "conditions": conditions}
        self._pods.append({"kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
        return behaviour

    def remove(self, *names):
        """From the Service, as the Pods that have just been added join it."""
        self._gone.update(names)
        return self

    def start(self, **health):
        guard = {"kind": "InferenceGuard", "metadata": {"name": "llama"}, "spec": {"health": health}}
        self._pods += [{"kind": "Service", "metadata": {"name": "llama"}}, guard]
        return self.wait(10)

    def wait(self, seconds):
        listed = {name: at.partition(":")[0] for name, at in self.addresses.items() if name not in self._gone}
        ends = [{"addresses": [ip], "targetRef": {"name": name}} for name, ip in listed.items()]
        metadata = {"name": "llama", "labels": {"kubernetes.io/service-name": "llama"}}
        new, self._pods = self._pods, []
        objects = [*new, {"kind": "EndpointSlice", "metadata": metadata, "endpoints": ends}] if new else []
        with mock.patch("inferenceguard_operator.kube.evictions.evict", self._evict):
            self.run({"apply": objects, "wait": seconds})
        self.warnings += [(one["reason"], one["message"]) for one in self.cluster.events if one["type"] == "Warning"]
        return self

    def report_fault(self, name, **fields):
        outcome = Outcome(
            guard="team/llama", replica=self.addresses[name], request_id="r", attempt=1, code="empty_response", **fields
        )
        self._controller.health.monitor.note(Report(node="n", policy_version="", outcomes=(outcome,)))
        return self

    def compare_callers(self, bad, rounds):
        """Each Pod answers 100 new conversations of two tenants a round, and that one fails a fifth of them."""
        for _ in range(rounds):
            traffic, outcomes = [], []
            for name, address in self.addresses.items():
                place = {"guard": "team/llama", "replica": address}
                asked = {tenant: [f"{next(self._conversations):x}" for _ in range(50)] for tenant in (1, 2)}
                traffic.append(Traffic(**place, requests=100, worked=True, traits={"asked": asked}))
                outcomes += [
                    Outcome(**place, request_id=one, attempt=1, code="empty_response", conversation=one, tenant=tenant)
                    for tenant, conversations in asked.items()
                    for one in conversations[: 10 * (name == bad)]
                ]
            self._controller.health.monitor.note(Report(node="n", policy_version="", traffic=traffic))
            self._controller.health.monitor.note(Report(node="n", policy_version="", outcomes=outcomes))
            self.wait(5)
        return self

    def compare_pairs(self, pairs, bad, rounds):
        """Each round, a pair (prefill, decode) answers so many conversations of each of two tenants.

        A tenth fail where `bad` names one of the two.
        """
        for _ in range(rounds):
            traffic, outcomes = [], []
            for pair, count in pairs.items():
                prefill, decode = (self.addresses[name] for name in pair)
                place = {"guard": "team/llama", "replica": decode}
                asked = {tenant: [f"{next(self._conversations):x}" for _ in range(count)] for tenant in (1, 2)}
                traits = {"asked": asked}
                traffic.append(Traffic(**place, worked=True, traits=traits, prefills={prefill: traits}))
                fault = place | {"attempt": 1, "code": "empty_response", "prefill": prefill}
                outcomes += [
                    Outcome(**fault, request_id=one, conversation=one, tenant=tenant)
                    for tenant, conversations in asked.items()
                    for one in conversations[: count // 10 * any(name in bad for name in pair)]
                ]
            self._random.shuffle(outcomes)
            self._controller.health.monitor.note(
                Report(node="n", policy_version="", traffic=traffic, outcomes=outcomes)
            )
            self.wait(1)
        return self

    def serve_callers(self, name, seconds):
        """Meanwhile some callers get tokens from that Pod, and some wait."""
        for _ in range(seconds // 5):
            self.behaviours[self.addresses[name]].work_for_others()
            traffic = Traffic(guard="team/llama", replica=self.addresses[name], requests=9, in_flight=3, worked=True)
            self._controller.health.monitor.note(Report(node="n", policy_version="", traffic=(traffic,)))
            self.wait(5)
        return self

    @property
    def policy(self):
        return self.model.guards[0].plan.policy

    @property
    def status(self):
        return self.objects["InferenceGuard team/llama"]["status"]

    @property
    def healthy(self):
        return next(one for one in self.status["conditions"] if one["type"] == "Healthy")

    @property
    def bad(self):
        """The rows of status that are not Healthy."""
        return {
            row["group"]: (row["state"], row["reason"]) for row in self.status["replicas"] if row["state"] != "Healthy"
        }

    async def _evict(self, api, namespace, pods, known):
        self.evicted += [pod.name for pod in pods]

    @contextlib.asynccontextmanager
    async def _request(self, method, url, *, headers, timeout, data=None, **options):
        parts, body = urlsplit(url), data or json.dumps(options.get("json") or {}).encode()
        reply = self.behaviours[parts.netloc](engine.Received(method, parts.path, headers, body))
        if reply.then == "hang":
            await asyncio.sleep(timeout.total)
            raise TimeoutError
        await asyncio.sleep(0.01)
        content = asyncio.StreamReader()
        content.feed_data(reply.body)
        content.feed_eof()
        headers = {"content-type": reply.content_type, **reply.headers}
        yield SimpleNamespace(status=reply.status, headers=headers, content=content)
