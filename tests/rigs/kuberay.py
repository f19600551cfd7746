"""The real KubeRay operator, and stand-ins for what runs in its Pods. They need a private network."""

import http.server
import json
import threading
from contextlib import contextmanager
from typing import ClassVar
from urllib.parse import urlsplit

from rigs.controllers import controller, source
from rigs.engine import json_reply
from rigs.kubelet import Pod
from rigs.private_network import ADDRESSES
from rigs.processes import answers, free_port, running

HOSTS = 2
"""In each replica of a multi-host worker group."""
SERVE_IMAGE = "ray-serve/"
"""Before an image's name: the Pod's port is a Ray Serve proxy. Otherwise a replica's first host runs an engine."""


class RayPod(Pod):
    @property
    def labels(self):
        return self.body["metadata"]["labels"]

    @property
    def image(self):
        return super().image.removeprefix(SERVE_IMAGE)

    @property
    def group(self):
        return self.labels.get("ray.io/worker-group-replica-name", self.name)

    @property
    def is_head(self):
        return self.labels["ray.io/node-type"] == "head"

    @property
    def is_leader(self):
        return self.labels.get("ray.io/replica-host-index") == "0"

    def listens(self, running):
        if super().image.startswith(SERVE_IMAGE):
            return _Dashboard.key(self) in _Dashboard.deployed or not self._is_of_a_ray_service
        return self.is_leader and sum(one.group == self.group for one in running) >= HOSTS

    @property
    def _is_of_a_ray_service(self):
        return "ray.io/serve" in self.labels

    @property
    def passes_its_probe(self):
        """KubeRay's own probes ask Ray. Only on a RayService's worker do they ask the proxy too."""
        return bool(self.engine) or "/-/healthz" not in str(self.body["spec"]["containers"][0]["readinessProbe"])

    def new_engine(self):
        engine = super().new_engine()
        engine.pages["/-/healthz"] = json_reply("success")
        return engine


class _Dashboard(http.server.BaseHTTPRequestHandler):
    """The dashboard of every head. KubeRay has it as its HTTP proxy, since no DNS here knows a head's Service."""

    deployed: ClassVar = set()
    """The clusters that KubeRay has sent their Serve application."""

    @staticmethod
    def key(pod):
        return f"{pod.labels['ray.io/cluster']}-head-svc.{pod.body['metadata']['namespace']}"

    @property
    def _key(self):
        return urlsplit(self.path).hostname.partition(".svc.")[0]

    def do_GET(self):
        self._reply({"applications": {"llm": {"status": "RUNNING"}} if self._key in self.deployed else {}})

    def do_PUT(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.deployed.add(self._key)
        self._reply({})

    def _reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def kuberay_controller(cluster, folder):
    cluster.kubectl("create", "--filename", source("kuberay") / "ray-operator/config/crd/bases")
    cluster.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=120s")
    probes = f"127.0.0.1:{free_port()}"
    command = [controller("kuberay-operator"), "--enable-leader-election=false", "--metrics-addr=0"]
    command += [f"--health-probe-bind-address={probes}"]
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Dashboard) as dashboard:
        threading.Thread(target=dashboard.serve_forever, daemon=True).start()
        env = {"HTTP_PROXY": f"http://127.0.0.1:{dashboard.server_port}", "NO_PROXY": ADDRESSES}
        try:
            with running(command, folder / "log", env=env | {"KUBECONFIG": str(cluster.kubeconfig)}) as manager:
                manager.wait_until(lambda: answers(f"http://{probes}/readyz"), "KubeRay to be ready", 120)
                yield manager
        finally:
            dashboard.shutdown()
