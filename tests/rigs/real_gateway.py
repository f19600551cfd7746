"""What the tests under a gateway's real controller share: a team with one model, and a view of the gateway's Envoy."""

import json
import os
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from rigs import cases
from rigs import gateway_api as api
from rigs.client import CHAT, ask, question
from rigs.engine import GOOD_TOKENS, Engine, chat_stream, empty, healthy
from rigs.gateway import guard_document
from rigs.install import NAMESPACE, RELEASE, Operator, installed
from rigs.manifests import endpoint_slice, guard, pod, status_when
from rigs.processes import wait_until

PROCESSORS = f"{RELEASE}-processor"
NO_TIMEOUT = {"request": "0s"}
JUDGED, UNJUDGED = 502, 200
CASES = [case for case in cases.load("core", "field") if not case.keys() & {"peer", "spec"}]
"""Those that need only one replica and the default settings."""


def new(thing):
    """One of `rigs.gateway_api`, as it is before the API server has seen it."""
    thing["metadata"].pop("creationTimestamp")
    thing.pop("status", None)
    return thing


def route(name, *rules):
    for one in rules:
        one["backendRefs"][0]["name"] = "llama"
    return new(api.route(f"team/{name}", rules))


def open_gateway(*more_listeners):
    """The class `edge` and the Gateway `edge/main`, which takes every namespace's routes."""
    listeners = [one | {"allowedRoutes": {"namespaces": {"from": "All"}}} for one in (api.HTTP, *more_listeners)]
    return tuple(map(new, api.gateway("edge", listeners=listeners)))


def llama(*targets, name="llama", **spec):
    references = [api.target("HTTPRoute", *one.split("#")) for one in targets or ["llama"]]
    defaults = {"model": guard_document()["spec"]["model"], "health": {"canaries": []}, "failurePolicy": "FailClosed"}
    return guard("team", name, "llama", targetRefs=references, **defaults | spec)


def processors_endpoints(install, pods=("gateway",)):
    found = endpoint_slice(NAMESPACE, PROCESSORS, PROCESSORS, install.ports["attached"], pods)
    found["ports"][0]["name"] = "grpc"
    return found


def by_user(request):
    return empty(request) if request.json.get("user") == "unlucky" else healthy(request)


@contextmanager
def team_with_a_model(cluster, folder):
    """Our chart with attaching on, and the Service `team/llama`, whose replica is the result's `engine`.

    It needs a private network. The operator has the chart's own RBAC.
    """
    with (
        Engine(by_user, address=("0.0.0.0", 0)) as engine,
        installed(cluster, folder, "--set=attach.enabled=true") as install,
    ):
        operator = install.start_operator(Operator())
        install.send_reviews_to(operator)
        install.start_gateway(operator, attached_host="192.0.2.1")
        for namespace in (NAMESPACE, "edge", "team"):
            install.create_namespace(namespace)
        install.serve("team", "llama", engine)
        cluster.apply(pod(NAMESPACE, "gateway"), processors_endpoints(install))
        install.engine, install.operators = engine, [operator]
        yield install
        assert "forbidden" not in operator.program.output(), "the chart's RBAC is missing a right"
        assert "Traceback" not in operator.program.output()


@dataclass(frozen=True)
class TheirEnvoy:
    url: str
    """Where it has the Gateway's port 80."""
    admin: str

    def fate(self, prefix="", headers=None, **fields):
        """The status of a request that the engine answers with nothing."""
        return ask(self.url, question(user="unlucky", stream=True, **fields), prefix + CHAT, headers).status

    def attach(self, cluster, resource, prefix=""):
        """Applies a guard, and waits until it is in force. Returns its status."""
        cluster.apply(resource)
        name, fails_open = resource["metadata"]["name"], resource["spec"]["failurePolicy"] == "FailOpen"
        status = status_when(cluster, "team", name, 120, Programmed="Programmed", Counting="Exact")
        wait_until(lambda: self.fate(prefix) == JUDGED, "the gateway to call the guard")
        wait_until(lambda: self.listener_has('"failure_mode_allow": true') == fails_open, "its failure policy")
        return status

    @contextmanager
    def open_stream(self, engine, prefix=""):
        """It must arrive whole, however long it is held."""
        begun, go_on = threading.Event(), threading.Event()
        reply = chat_stream([*GOOD_TOKENS, lambda: go_on.wait(300), " Yes."])
        engine.play(lambda request: reply if request.json.get("user") == "patient" else by_user(request))
        with ThreadPoolExecutor(1) as pool:
            request = question(user="patient", stream=True)
            asking = pool.submit(ask, self.url, request, prefix + CHAT, on_piece=lambda _: begun.set(), timeout=300)
            try:
                assert begun.wait(60)
                yield
            finally:
                go_on.set()
        assert (asking.result().cut, asking.result().body) == (False, reply.body)

    def listener_has(self, text):
        return text in json.dumps(self._listeners())

    def config_in_force(self):
        """The Gateway's listener and routes, and the clusters by name."""
        (listener,), (routes,) = self._listeners(), self._dump("dynamic_route_configs", "route_config")
        clusters = {one["name"]: one for one in self._dump("dynamic_active_clusters", "cluster")}
        return {"listener": listener, "routes": routes, "clusters": clusters}

    def _listeners(self):
        return [
            one for one in self._dump("dynamic_listeners", "active_state", "listener") if "ready" not in one["name"]
        ]

    def _dump(self, resource, *path):
        with urllib.request.urlopen(f"{self.admin}/config_dump?resource={resource}", timeout=30) as response:
            found = json.load(response).get("configs", [])
        for key in path:
            found = [one[key] for one in found if key in one]
        return [{key: value for key, value in one.items() if key != "@type"} for one in found]


def assert_as_recorded(config, recording):
    """With INFERENCEGUARD_RECORD=1, this writes the recording again."""
    if os.environ.get("INFERENCEGUARD_RECORD"):
        recording.write_text(json.dumps(config, indent=1, sort_keys=True) + "\n")
    assert config == json.loads(recording.read_text())
