"""Runs the operator's model on a scenario, with a dictionary in place of the API server.

A scenario has `steps`, or is itself one step. After each, the model is built and its writes are applied until there are
no more, and the outcome is summed up. A step may have:

    use       names in tests/golden/parts.yaml, whose objects are applied first
    apply     objects, oldest first. Left out: the namespace is `team`, and a guard's backend is the Service `llama`
    delete    each as `Kind namespace/name`
    seconds   time that passes first
    delivery  fields of the data plane's answer, which otherwise is that all is well
    refuse    what the API server says against a kind of write
    unlisted  why a kind of another gateway, by its plural, cannot be listed
    absent    such kinds that have no CRD

`settings` are the operator's, for the whole scenario. Unless a guard is given a `status.discovered`, the engine behind
`llama` says that it serves one model, named as the guard is, with 4096 tokens of context.
"""

import itertools
import json
import re
from dataclasses import replace
from pathlib import Path

import yaml

from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.contract.reports import POLICY_TYPE_URL
from inferenceguard_operator.attach import CREATED, WATCHED
from inferenceguard_operator.controller.health import HealthLoop
from inferenceguard_operator.kube.cache import Cache
from inferenceguard_operator.model import Model, build, resolve_all, services, status
from inferenceguard_operator.model.attaching import Gateways
from inferenceguard_operator.model.delivery import Delivery
from inferenceguard_operator.model.learned import Learned
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.spec.status import Status, timestamp
from inferenceguard_operator.xds import protos, shared, snapshot

PARTS = yaml.safe_load((Path(__file__).parents[1] / "golden" / "parts.yaml").read_text())
_START = 1_767_225_600
_STORES = {
    "InferenceGuard": "guards",
    "Service": "services",
    "EndpointSlice": "slices",
    "Pod": "pods",
    "Secret": "secrets",
}
_DEFAULTS = {
    "InferenceGuard": {"spec": {"backend": {"service": {"name": "llama", "port": 8000}}}},
    "Service": {"spec": {"ports": [{"port": 8000}]}},
    "EndpointSlice": {"addressType": "IPv4", "ports": [{"port": 8000}]},
    "Pod": {
        "spec": {"containers": [{"name": "engine"}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    },
}
_ROUTINE = {"Accepted", "Programmed", "Ready", "NotAccepted", "NotProgrammed", "Exact", "NoCanaryPassed", "NoReplicas"}
"""Reasons whose messages say nothing of the scenario."""


def outcomes(scenario):
    world = World(Settings(**scenario.get("settings", {})))
    return [world.run(step) for step in scenario.get("steps", [scenario])]


class World:
    def __init__(self, settings):
        self.settings, self.cache, self.model, self.now = settings, Cache(settings), Model(), _START
        self.health = HealthLoop(lambda: False, lambda: None)
        self.objects, self.learned, self.versions = {}, {}, itertools.count(1)

    def run(self, step):
        self.now += step.get("seconds", 0)
        for body in (*(one for name in step.get("use", ()) for one in PARTS[name]), *step.get("apply", ())):
            self.now += 1
            self.put(body)
        for title in step.get("delete", ()):
            self.delete(title)
        self.events = []
        for _ in range(10):
            before = dict(self.objects)
            self.settle_once(step)
            if self.objects == before:
                return self.summary()
        raise AssertionError("The operator's writes never settle.")

    def put(self, body):
        """Fields that it leaves out stay as they were, two levels deep."""
        kind = body["kind"]
        place = {"namespace": "" if kind == "GatewayClass" else "team"} | body["metadata"]
        title = f"{kind} {place['namespace']}/{place['name']}"
        created = {"uid": f"uid-{place['name']}-{place['namespace']}", "creationTimestamp": timestamp(self.now)}
        old = self.objects.get(title) or _DEFAULTS.get(kind, {}) | {"metadata": place | created | {"generation": 0}}
        new = old | {key: old.get(key, {}) | one if isinstance(one, dict) else one for key, one in body.items()}
        if kind == "InferenceGuard" and "discovered" not in new.get("status", {}):
            self.learned[created["uid"]] = Learned(
                "llama:8000", ModelPolicy(names=[place["name"]], context_length=4096)
            )
        generation = old["metadata"]["generation"] + (title not in self.objects or new.get("spec") != old.get("spec"))
        self.store(title, new | {"metadata": new["metadata"] | {"generation": generation}})

    def store(self, title, body, deleted=False):
        self.objects[title] = body = body | {"metadata": body["metadata"] | {"resourceVersion": next(self.versions)}}
        if body["kind"] in _STORES:
            getattr(self.cache, _STORES[body["kind"]]).apply(body, deleted=deleted)

    def delete(self, title):
        self.store(title, self.objects[title], deleted=True)
        uid = self.objects.pop(title)["metadata"]["uid"]
        for other, body in list(self.objects.items()):
            if any(owner.get("uid") == uid for owner in body["metadata"].get("ownerReferences", ())):
                self.delete(other)

    def settle_once(self, step):
        kinds, refuse = {kind.plural: kind for kind in WATCHED}, step.get("refuse", {})
        gateways = Gateways(
            [one for one in self.objects.values() if one["kind"] not in _STORES],
            {kinds[plural]: why for plural, why in step.get("unlisted", {}).items()},
            frozenset(kinds[plural] for plural in step.get("absent", ())),
        )
        objects, attachments = self.cache.objects(self.learned), replace(self.model.attachments, gateways=gateways)
        model = self.model = build(objects, self.health.follow(resolve_all(objects)), attachments, self.now)
        refusals = {}
        for resource, body, _ in services.writes(model.guards, objects, {"uid": "release"}):
            if body["kind"] in refuse:
                refusals[resource.key, body["kind"]] = refuse[body["kind"]]
            else:
                self.put(body | {"metadata": body["metadata"] | {"namespace": resource.namespace}})
        for namespace, name in services.surplus_slices(model.guards, objects):
            self.delete(f"EndpointSlice {namespace}/{name}")
        for changes in model.changes:
            for put in changes.puts if changes.processors_are_ready else ():
                self.put(put.wanted)
            for thing in changes.removals:
                self.delete("{kind} {metadata[namespace]}/{metadata[name]}".format(**thing))
        fields = {"connected": True, "answered": True, "counting": [{key: {"reason": "Exact"} for key in model.plans}]}
        fields |= step.get("delivery", {})
        counting = [{key: CountingState(**state) for key, state in one.items()} for one in fields.pop("counting")]
        for guarded in model.guards:
            derived = status.derive(guarded, Delivery(**fields, counting=counting), refusals, self.now)
            Status.model_validate(derived)
            if derived != (resource := guarded.resource).status:
                self.events += [
                    f"{resource.key} {e.reason}" for e in status.events(resource.status, derived) if e.type == "Warning"
                ]
                self.store(title := f"InferenceGuard {resource.key}", self.objects[title] | {"status": derived})

    def summary(self):
        made = [one for one in self.objects.values() if one["kind"] in {kind.name for kind in CREATED}]
        found = {
            "status": {guarded.resource.key: _status(guarded.resource.status) for guarded in self.model.guards},
            "warnings": self.events,
            "services": self.own_services(),
            "attached": [_attached(one) for one in made if one["metadata"]["name"].startswith("inferenceguard-")],
            "xds": _xds(self.model, self.settings),
        }
        return {name: value for name, value in found.items() if value}

    def own_services(self):
        found = {}
        for title, body in self.objects.items():
            key = title.partition(" ")[2]
            if body["kind"] == "Service" and body["metadata"].get("labels"):
                found[key] = {"port": body["spec"]["ports"][0]["port"]}
            if body["kind"] == "EndpointSlice" and body["metadata"].get("ownerReferences"):
                ends = list(map(_endpoint, body["endpoints"]))
                found[key] |= {"targetPort": body["ports"][0]["port"]} | ({"endpoints": ends} if ends else {})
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
        return f"{one['status']}, {one['reason']}" + ("" if routine else f". {one['message']}")

    return {one["type"]: worded(one) for one in conditions}


def _status(stored):
    rows = [" ".join([one["group"], one["state"], *one["nodes"]]) for one in stored.get("replicas", ())]
    ancestors = {
        "{kind} {namespace}/{name}".format(**one["ancestorRef"]): _conditions(one["conditions"])
        for one in stored.get("ancestors", ())
    }
    plain = ("address", "gatewayPort", "claims", "readyReplicas", "contextLength", "notes")
    fields = {name: stored.get(name) for name in plain} | {"replicas": rows, "ancestors": ancestors}
    return _conditions(stored["conditions"]) | {name: one for name, one in fields.items() if one not in (None, [], {})}


def _attached(body):
    targets = [
        "#".join(filter(None, [one["name"], one.get("sectionName")])) for one in body["spec"].get("targetRefs", ())
    ]
    return f"{body['kind']} in {body['metadata']['namespace']}" + (f" on {', '.join(targets)}" if targets else "")


def _xds(model, settings):
    """Who gets which requests. guards.rendered.yaml has the whole of Envoy's config."""
    plans = list(model.plans.values())
    config = snapshot.backends(plans, settings.processors) | shared.frontends(model.tenants, settings.gateway)
    sent = snapshot.serialised(config) | snapshot.policy_snapshot([plan.policy for plan in plans])
    endpoints = {
        one["cluster_name"]: re.findall(r"[\w.:\[\]]+:\d+", json.dumps(one)) for one in config[protos.ENDPOINTS]
    }
    guards = {}
    for name, raw in sent[POLICY_TYPE_URL].by_name.items():
        policy = Policy.model_validate_json(raw)
        facts = {"tokenizer": policy.model.tokenizer, "apiKey": policy.api_key, "routes": list(policy.routes)}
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
