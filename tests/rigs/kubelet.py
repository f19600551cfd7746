"""Plays the kubelet of one node in a private network, so that real controllers can manage Pods that are only threads.

A Pod's image names its behaviour, from `replicas.BEHAVIOURS`. As with a real multi-node engine, only a group's leader
listens, and only once all of the group's Pods run.
"""

import base64
import itertools
import json
import ssl
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import httpx

from rigs import manifests, replicas

NODE = "gpu-1"
LWS = "leaderworkerset.sigs.k8s.io/"
_START_SECONDS = 0.5
_STOP_SECONDS = 1


def client_of(cluster):
    """Polling with kubectl would cost more CPU than the cluster does."""
    config = json.loads(cluster.kubeconfig.read_text())
    server, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
    tls = ssl.create_default_context(cadata=base64.b64decode(server["certificate-authority-data"]).decode())
    headers = {"authorization": f"Bearer {token}"}
    return httpx.Client(base_url=server["server"], headers=headers, verify=tls, trust_env=False, timeout=None)


@dataclass
class Pod:
    """One of a LeaderWorkerSet."""

    body: dict
    ip: str
    since: float = field(default_factory=time.monotonic)
    stack: ExitStack = field(default_factory=ExitStack)
    engine: replicas.Replica | None = None
    unready_since: float | None = None
    ending_since: float | None = None
    is_gone: bool = False
    has_exited: bool = False
    """Set this to end its container, which is then not started again."""

    @property
    def name(self):
        return self.body["metadata"]["name"]

    @property
    def image(self):
        return self.body["spec"]["containers"][0]["image"]

    @property
    def group(self):
        """A group that is made again has new Pods under the old names, and this does not tell them apart."""
        return self.body["metadata"]["namespace"], self.body["metadata"]["labels"][f"{LWS}group-index"]

    @property
    def is_leader(self):
        return self.body["metadata"]["labels"][f"{LWS}worker-index"] == "0"

    def listens(self, running):
        """Given the Pods that run."""
        size = int(self.body["metadata"]["annotations"][f"{LWS}size"])
        return self.is_leader and sum(one.group == self.group for one in running) >= size

    @property
    def passes_its_probe(self):
        return bool(self.engine) or "readinessProbe" not in self.body["spec"]["containers"][0]

    def new_engine(self):
        return replicas.Replica(replicas.BEHAVIOURS[self.image], (self.ip, 8000))

    @property
    def is_running(self):
        return self.ending_since is None and time.monotonic() > self.since + _START_SECONDS

    def condition(self, kind):
        return manifests.condition(self.body["status"], kind)

    @property
    def is_ready(self):
        return self.condition("Ready").get("status") == "True"


class Kubelet:
    """`lag_seconds` is how long a Pod stays Ready after one of its readiness gates has closed."""

    def __init__(self, cluster, pod_type=Pod):
        self.api, self.lag_seconds, self._pod_type = client_of(cluster), 0, pod_type
        self._pods, self._stopped = {}, threading.Event()
        self._addresses = (f"192.0.2.{number}" for number in itertools.cycle(range(1, 254)))
        status = {"conditions": [{"type": "Ready", "status": "True"}]}
        self.api.post("/api/v1/nodes", json={"metadata": {"name": NODE}, "status": status}).raise_for_status()

    def __enter__(self):
        threading.Thread(target=self._watch, daemon=True).start()
        self._worker = threading.Thread(target=self._work)
        self._worker.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._worker.join()
        for pod in list(self._pods.values()):
            pod.stack.close()

    def history(self, namespace):
        """Every Pod that there has been, oldest first."""
        return [pod for pod in list(self._pods.values()) if pod.body["metadata"]["namespace"] == namespace]

    def pods(self, namespace):
        return {pod.name: pod for pod in self.history(namespace) if not pod.is_gone}

    def _watch(self):
        query = {"watch": "true", "resourceVersion": "0", "fieldSelector": f"spec.nodeName={NODE}"}
        with suppress(httpx.TransportError), self.api.stream("GET", "/api/v1/pods", params=query) as events:
            for event in map(json.loads, events.iter_lines()):
                body = event["object"]
                if (uid := body["metadata"]["uid"]) not in self._pods:
                    self._pods[uid] = self._pod_type(body, next(self._addresses))
                self._pods[uid].body, self._pods[uid].is_gone = body, event["type"] == "DELETED"

    def _work(self):
        for tick in itertools.count():
            if self._stopped.wait(0.1):
                return
            if tick % 100 == 0:
                beat = {"type": "Ready", "lastHeartbeatTime": f"{datetime.now(UTC):%FT%TZ}"}
                self._patch(f"/api/v1/nodes/{NODE}/status", {"status": {"conditions": [beat]}})
            for pod in list(self._pods.values()):
                if pod.is_gone or "deletionTimestamp" in pod.body["metadata"]:
                    self._end(pod)
                elif pod.is_running:
                    self._run(pod)

    def _end(self, pod):
        pod.stack.close()
        pod.ending_since, metadata = pod.ending_since or time.monotonic(), pod.body["metadata"]
        is_due = time.monotonic() > pod.ending_since + _STOP_SECONDS
        if is_due and not pod.is_gone and metadata["deletionGracePeriodSeconds"]:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            self.api.request("DELETE", _path(pod), json=options)

    def _run(self, pod):
        spec, metadata = pod.body["spec"], pod.body["metadata"]
        if not pod.engine and pod.listens([one for one in list(self._pods.values()) if one.is_running]):
            pod.engine = pod.stack.enter_context(pod.new_engine())
        (container,) = spec["containers"]
        containers_ready = pod.passes_its_probe and not pod.has_exited
        gates = [pod.condition(gate["conditionType"]).get("status") for gate in spec.get("readinessGates", ())]
        is_ready = containers_ready and set(gates) <= {"True"}
        pod.unready_since = None if is_ready else pod.unready_since or time.monotonic()
        if pod.is_ready and not is_ready and time.monotonic() < pod.unready_since + self.lag_seconds:
            return
        wanted = {"ContainersReady": str(containers_ready), "Ready": str(is_ready)}
        if any(pod.condition(kind).get("status") != status for kind, status in wanted.items()):
            now = f"{datetime.now(UTC):%FT%TZ}"
            conditions = [{"type": kind, "status": one, "lastTransitionTime": now} for kind, one in wanted.items()]
            life = {"terminated": {"exitCode": 0}} if pod.has_exited else {"running": {}}
            state = {"name": container["name"], "ready": containers_ready, "state": life}
            status = {"phase": "Running", "podIP": pod.ip, "conditions": conditions, "containerStatuses": [state]}
            self._patch(f"{_path(pod)}/status", {"metadata": {"uid": metadata["uid"]}, "status": status})

    def _patch(self, path, change):
        self.api.patch(path, json=change, headers={"content-type": "application/strategic-merge-patch+json"})


def _path(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod.body["metadata"])
