"""Runs the operator's own loops on a scenario, in virtual time. The API server, engines and data plane are scripted.

A scenario has `steps`, or is itself one step. After each, the loops run until they write no more, and the outcome is
summed up. A step may have:

    use       names in tests/golden/parts.yaml, whose objects are applied first
    apply     objects, oldest first. Left out: the namespace is `team`, and a guard's backend is the Service `llama`
    delete    each as `Kind namespace/name`
    seconds   time that is skipped first
    wait      seconds for which the loops run afterwards; one if left out
    engines   by a Pod's name, a behaviour in rigs/replicas.py from now on. Until it has one, it keeps us waiting
    delivery  fields of the data plane's answer, which otherwise is that all is well
    refuse    what the API server says against writes of a kind
    slow      seconds that writes of a kind take
    outage    true if the API server is down, so that the Lease lapses
    unlisted  why a kind of another gateway, by its plural, cannot be listed
    absent    such kinds that have no CRD

`settings` are the operator's, for the whole scenario. Unless a guard is given a `status.discovered`, its engine says
that it serves one model, named as the guard is, with 4096 tokens of context.
"""

import asyncio
import contextlib
import json
import random
import re
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlsplit

import yaml

from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.contract.reports import POLICY_TYPE_URL
from inferenceguard_filters.processor.tasks import cancel_and_wait
from inferenceguard_operator.attach import CREATED, WATCHED
from inferenceguard_operator.controller.cluster import ClusterSource
from inferenceguard_operator.controller.discovery import DiscoveryLoop
from inferenceguard_operator.controller.loops import Controller
from inferenceguard_operator.controller.publisher import Publisher
from inferenceguard_operator.controller.writer import Writer
from inferenceguard_operator.discovery import Discovered
from inferenceguard_operator.model.attaching import Gateways
from inferenceguard_operator.model.delivery import Delivery
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.workloads.pods import GATE
from inferenceguard_operator.xds import protos
from rigs.engine import Received
from rigs.paper_cluster import STORES, PaperCluster
from rigs.replicas import BEHAVIOURS
from rigs.virtual_time import VirtualLoop

PARTS = yaml.safe_load((Path(__file__).parents[1] / "golden" / "parts.yaml").read_text())
_START = 1_767_225_600
_QUIET_SECONDS = 0.4
_ROUTINE = {"Accepted", "Programmed", "Ready", "NotAccepted", "NotProgrammed", "Exact", "NoCanaryPassed", "NoReplicas"}
"""Reasons whose messages say nothing of the scenario."""


def outcomes(scenario):
    with contextlib.closing(World(Settings(**scenario.get("settings", {})))) as world:
        return [world.run(step) for step in scenario.get("steps", [scenario])]


class _Source(ClusterSource):
    def __init__(self, world):
        super().__init__(world.cluster, world.settings)
        self._world, world.cluster.watcher = world, self._watch

    def _watch(self, body, deleted):
        if body["kind"] not in STORES:
            self.changed.set()
        elif (store := getattr(self.cache, STORES[body["kind"]])).apply(body, deleted=deleted):
            self.on_change(store, body["metadata"]["namespace"])

    def gateways(self):
        kinds, step = {kind.plural: kind for kind in WATCHED}, self._world.step
        return Gateways(
            [one for one in self._world.objects.values() if one["kind"] not in STORES],
            {kinds[plural]: why for plural, why in step.get("unlisted", {}).items()},
            frozenset(kinds[plural] for plural in step.get("absent", ())),
        )


class _Publisher(Publisher):
    """Nobody connects to it. It keeps what Envoy would be sent, and the step says what would come back."""

    def __init__(self, world):
        with mock.patch("grpc.aio.server"):
            super().__init__(world.settings)
        self._world, self.config = world, {}

    def _serialised(self, config):
        self.config |= config
        return super()._serialised(config)

    def delivery(self):
        exact = {name: {"reason": "Exact"} for name in self.xds.snapshot[POLICY_TYPE_URL].by_name}
        fields = {"connected": True, "answered": True, "policies_answered": True, "counting": [exact]}
        fields |= self._world.step.get("delivery", {})
        counting = [{key: CountingState(**state) for key, state in one.items()} for one in fields.pop("counting")]
        return Delivery(**fields, counting=counting)


class World:
    def __init__(self, settings):
        self.settings, self.step, self._loop = settings, {}, VirtualLoop()
        self.cluster = PaperCluster(self.clock)
        self.objects, self._engines, self._tell_nothing = self.cluster.objects, {}, set()
        source, self._publisher = _Source(self), _Publisher(self)
        self.cache = source.cache
        self._controller = controller = Controller(
            source, self._publisher, DiscoveryLoop(self._discover), lambda: not self.cluster.is_down, self.clock
        )
        writer = Writer(self.cluster, self.cache, controller, lambda: {"uid": "release"})
        loops = (controller.publish_for_ever(), controller.health.run_while_leading(), writer.run())
        self._tasks = [self._loop.create_task(loop) for loop in loops]

    @property
    def model(self):
        return self._controller.model

    @property
    def learned(self):
        return self._controller.discovery.learned

    def clock(self):
        return _START + self._loop.time()

    def close(self):
        self._loop.run_until_complete(cancel_and_wait(asyncio.all_tasks(self._loop)))
        self._loop.close()

    def run(self, step):
        cluster, self.step = self.cluster, step
        cluster.refusals, cluster.delays = step.get("refuse", {}), step.get("slow", {})
        cluster.is_down, cluster.events = step.get("outage", False), []
        self._engines |= step.get("engines", {})
        self._loop.skip(step.get("seconds", 0))
        for body in (*(one for name in step.get("use", ()) for one in PARTS[name]), *step.get("apply", ())):
            self._loop.skip(1)
            uid = cluster.put(body)["metadata"]["uid"]
            if "discovered" in body.get("status", {}):
                self._tell_nothing.add(uid)
        for title in step.get("delete", ()):
            cluster.delete(title)
        self._controller.rebuild()
        random.seed(0)
        # The health loop paces itself by the CPU time that it uses.
        with mock.patch("aiohttp.request", self._request), mock.patch("time.thread_time", float):
            self._loop.run_until_complete(self._settle(step.get("wait", 1)))
        return self.summary()

    async def _settle(self, seconds):
        for pause in (seconds, *[1] * 10):
            ended, _ = await asyncio.wait(self._tasks, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()
            if self.clock() - self.cluster.last_write > _QUIET_SECONDS:
                return
        raise AssertionError("The operator's writes never settle.")

    async def _discover(self, guarded, before):
        if before and guarded.resource.uid in self._tell_nothing:
            return before
        return Discovered(ModelPolicy(names=[guarded.resource.name], context_length=4096))

    @contextlib.asynccontextmanager
    async def _request(self, method, url, *, headers, data=None, **options):
        """In place of aiohttp's, for all that the operator asks of an engine."""
        pods = (one for one in self.objects.values() if one["kind"] == "Pod")
        names = {pod["status"].get("podIP"): pod["metadata"]["name"] for pod in pods}
        while (name := names.get(urlsplit(url).hostname)) not in self._engines:
            await asyncio.sleep(0.5)
        behaviour = BEHAVIOURS[self._engines[name]]
        body = data or json.dumps(options.get("json") or {}).encode()
        reply, content = behaviour(Received(method, urlsplit(url).path, headers, body)), asyncio.StreamReader()
        content.feed_data(reply.body)
        content.feed_eof()
        yield SimpleNamespace(status=reply.status, headers={"content-type": reply.content_type}, content=content)

    def summary(self):
        made = [one for one in self.objects.values() if one["kind"] in {kind.name for kind in CREATED}]
        warnings = (one for one in self.cluster.events if one["type"] == "Warning")
        found = {
            "status": {guarded.resource.key: _status(guarded.resource.status) for guarded in self.model.guards},
            "warnings": ["{involvedObject[namespace]}/{involvedObject[name]} {reason}".format(**e) for e in warnings],
            "gates": self.gates(),
            "services": self.own_services(),
            "attached": [_attached(one) for one in made if one["metadata"]["name"].startswith("inferenceguard-")],
            "xds": _xds(self._publisher),
        }
        return {name: value for name, value in found.items() if value}

    def gates(self):
        """The readiness gate's condition on each Pod that has one."""
        return {
            body["metadata"]["name"]: f"{one['status']}, {one.get('reason')}"
            for body in self.objects.values()
            for one in (body["status"]["conditions"] if body["kind"] == "Pod" else ())
            if one["type"] == GATE
        }

    def own_services(self):
        found = {}
        for title, body in self.objects.items():
            key = title.partition(" ")[2]
            if body["kind"] == "Service" and body["metadata"].get("labels"):
                found.setdefault(key, {})["port"] = body["spec"]["ports"][0]["port"]
            if body["kind"] == "EndpointSlice" and body["metadata"].get("ownerReferences"):
                ends = list(map(_endpoint, body["endpoints"]))
                found.setdefault(key, {})["targetPort"] = body["ports"][0]["port"]
                found[key] |= {"endpoints": ends} if ends else {}
        return found


def _endpoint(end):
    pod = "{kind} {namespace}/{name}".format(**end["targetRef"]) if "targetRef" in end else None
    words = (
        end["addresses"][0],
        pod,
        end.get("nodeName"),
        end.get("zone"),
        not end["conditions"]["ready"] and "not ready",
    )
    return " ".join(filter(None, words))


def _conditions(conditions):
    def worded(one):
        routine = one["reason"] in _ROUTINE or one["type"] == "Limited"
        message = one["message"].partition(" Never passed by this model")[0]  # It lists the embedding canary, say.
        return f"{one['status']}, {one['reason']}" + ("" if routine else f". {message}")

    return {one["type"]: worded(one) for one in conditions}


def _status(stored):
    rows = [" ".join([one["group"], one["state"], *one["nodes"]]) for one in stored.get("replicas", ())]
    ancestors = {
        "{kind} {namespace}/{name}".format(**one["ancestorRef"]): _conditions(one["conditions"])
        for one in stored.get("ancestors", ())
    }
    plain = ("address", "gatewayPort", "claims", "readyReplicas", "contextLength", "notes")
    fields = {name: stored.get(name) for name in plain} | {"replicas": rows, "ancestors": ancestors}
    fields = {name: one for name, one in fields.items() if one not in (None, [], {})}
    return _conditions(stored.get("conditions", ())) | fields


def _attached(body):
    targets = [
        "#".join(filter(None, [one["name"], one.get("sectionName")])) for one in body["spec"].get("targetRefs", ())
    ]
    return f"{body['kind']} in {body['metadata']['namespace']}" + (f" on {', '.join(targets)}" if targets else "")


def _xds(publisher):
    """Who gets which requests. guards.rendered.yaml has the whole of Envoy's config."""
    config, sent = publisher.config, publisher.xds.snapshot
    endpoints = {
        one["cluster_name"]: re.findall(r"[\w.:\[\]]+:\d+", json.dumps(one)) for one in config[protos.ENDPOINTS]
    }
    guards = {}
    for name, raw in sent[POLICY_TYPE_URL].by_name.items():
        policy = Policy.model_validate_json(raw)
        facts = {"tokenizer": policy.model.tokenizer, "apiKey": policy.api_key, "routes": list(policy.routes)}
        facts["passed"] = list(policy.passed_routes)
        guards[name] = {"endpoints": sorted(set(endpoints[f"guard/{name}"]))} | {k: v for k, v in facts.items() if v}
        guards[name] |= {} if policy.enforce else {"enforce": False}
    (table,) = (one for one in config[protos.ROUTES] if one["name"] == "public")
    routes = [_route(route) for host in table["virtual_hosts"] for route in host["routes"] if "route" in route]
    return guards | ({"shared port": list(dict.fromkeys(routes))} if routes else {})


def _route(route):
    tests = [one["string_match"] for one in route["match"].get("headers", ()) if one["name"] == ":authority"]
    pattern = tests[0]["safe_regex"]["regex"] if tests else "any host"
    host = pattern.removeprefix("(?i)").removesuffix(r"(:\d*)?").replace(".*", "*").replace("\\", "")
    models = re.findall(r'"exact": "(.*?)"', json.dumps(route["match"].get("dynamic_metadata")))
    if route.get("name", "").startswith("fallback/"):
        host += ", after a failure" if "x-inferenceguard-fallback" in json.dumps(route["match"]) else ", at once"
    return f"{host}, {' or '.join(models) or 'any model'} -> {route['route']['cluster'].partition('/')[2]}"
