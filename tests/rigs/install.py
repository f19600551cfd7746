"""The chart on an API server with no nodes. Its pods' programs run here, on loopback, with the chart's own RBAC."""

import base64
import json
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from inferenceguard_cli.run.envoy import find_envoy
from rigs import manifests
from rigs.client import ask
from rigs.cluster import Cluster
from rigs.gateway import COMMAND
from rigs.processes import Running, answers, free_port, running, wait_until
from rigs.smollm import tokenizer_folder

CHART = Path(__file__).resolve().parents[2] / "charts" / "inferenceguard"
NAMESPACE = RELEASE = "inferenceguard"
_PORTS = ("gateway", "processor", "absent-worker", "attached", "admin", "probes")


@dataclass
class Operator:
    xds_port: int = field(default_factory=free_port)
    webhook_port: int = field(default_factory=free_port)
    probes_port: int = field(default_factory=free_port)
    program: Running | None = None

    def metrics(self):
        return ask(f"http://127.0.0.1:{self.probes_port}", path="/metrics", method="GET").body.decode()


@dataclass
class Install:
    cluster: Cluster
    folder: Path
    stack: ExitStack
    ports: dict = field(default_factory=lambda: {name: free_port() for name in _PORTS})
    processor: Running | None = None
    operators: list = field(default_factory=list)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.ports['gateway']}"

    def start_operator(self, operator):
        """With the chart's arguments. Later flags win, and these move it to loopback."""
        deployment = self.cluster.get("deployment", f"{RELEASE}-operator", namespace=NAMESPACE)
        arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        arguments = [word for word in arguments if not word.startswith("--processor")]
        ports = {"xds": operator.xds_port, "webhook": operator.webhook_port, "probes": operator.probes_port}
        ports |= {name: self.ports[name] for name in ("gateway", "processor")}
        arguments += [f"--{flag}=127.0.0.1:{port}" for flag, port in ports.items()]
        # The gateway lacks one of the workers that it is told of, as an old pod does while `gateway.workers` rises.
        arguments += [f"--processor=127.0.0.1:{self.ports['absent-worker']}"]
        arguments += [f"--name=operator-{operator.xds_port}", "--advertise=127.0.0.1"]
        arguments += [f"--tokenizer-root={tokenizer_folder()}"]
        env = {"KUBECONFIG": str(self.cluster.kubeconfig_for(NAMESPACE, f"{RELEASE}-operator"))}
        log = self.folder / f"operator-{operator.xds_port}.log"
        operator.program = self.stack.enter_context(running([*COMMAND, *arguments], log, env=env))
        operator.program.wait_until(lambda: answers(f"http://127.0.0.1:{operator.probes_port}/readyz"), "ready", 180)
        return operator

    def send_reviews_to(self, operator):
        change = {"spec": {"type": "ExternalName", "externalName": "localhost", "ipFamilies": None, "selector": None}}
        name = f"service/{RELEASE}-operator"
        self.cluster.kubectl("patch", name, "-n", NAMESPACE, "--type=merge", "-p", json.dumps(change))
        hooks = self.cluster.get("validatingwebhookconfiguration", RELEASE)
        for hook in hooks["webhooks"]:
            hook["clientConfig"]["service"]["port"] = operator.webhook_port
        self.cluster.kubectl("replace", "-f", "-", input=json.dumps(hooks))

    def start_gateway(self, operator, attached_host="127.0.0.1"):
        """From the chart's ConfigMap and the operator's Secret."""
        tls = self.folder / "tls"
        tls.mkdir()
        for name, value in self.cluster.get("secret", f"{RELEASE}-gateway-tls", namespace=NAMESPACE)["data"].items():
            (tls / name).write_bytes(base64.b64decode(value))
        for name, text in self.cluster.get("configmap", f"{RELEASE}-gateway", namespace=NAMESPACE)["data"].items():
            text = text.replace("/etc/envoy", str(self.folder)).replace("/etc/inferenceguard/tls", str(tls))
            for host in (f"{RELEASE}-operator.{NAMESPACE}.svc", "0.0.0.0"):
                text = text.replace(f'"address": "{host}"', '"address": "127.0.0.1"')
            for port, here in ((18000, operator.xds_port), (9900, self.ports["admin"]), (9901, self.ports["probes"])):
                text = text.replace(f'"port_value": {port}\n', f'"port_value": {here}\n')
            (self.folder / name).write_text(text)
        self.start_processor(operator, attached_host)
        command = [find_envoy(), "-c", self.folder / "envoy.json", "--concurrency", 1, "--disable-hot-restart"]
        envoy = self.stack.enter_context(running([*command, "-l", "warn"], self.folder / "envoy.log"))
        envoy.wait_until(lambda: answers(f"http://127.0.0.1:{self.ports['probes']}/judging"), "the gateway", 180)

    def start_processor(self, operator, attached_host, *flags):
        flags += (f"--control-plane=localhost:{operator.xds_port}", f"--tls-folder={self.folder / 'tls'}")
        flags += (f"--listen=127.0.0.1:{self.ports['processor']}", f"--metrics=127.0.0.1:{free_port()}")
        flags += (f"--attached-listen={attached_host}:{self.ports['attached']}", "--drain-seconds=0")
        command, offline = [*COMMAND, "processor", *flags], {"HF_HUB_OFFLINE": "1"}
        self.processor = self.stack.enter_context(running(command, self.folder / "processor.log", env=offline))

    def admin(self, path):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.ports['admin']}{path}", timeout=30) as response:
            return response.read().decode()

    def serve(self, namespace, name, *engines, **container):
        """A Service whose Pods are these stand-in engines."""
        objects = [manifests.service(namespace, name, selector={"app": name})]
        for number, engine in enumerate(engines):
            pod = f"{name}-{number}"
            objects += [manifests.pod(namespace, pod, {"app": name}, **container)]
            objects += [manifests.endpoint_slice(namespace, pod, name, engine.server_port, [pod])]
        self.cluster.apply(*objects)
        self.mark_running(namespace, *(f"{name}-{number}" for number in range(len(engines))))

    def mark_running(self, namespace, *pods):
        """What a kubelet would do."""
        status = {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
        change = json.dumps({"status": status})
        self.cluster.kubectl("patch", "pods", *pods, "-n", namespace, "--subresource=status", "-p", change)

    def create_namespace(self, name):
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}}
        self.cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}, account)
        return name

    def leader(self):
        lease = self.cluster.get("lease", f"{RELEASE}-operator", namespace=NAMESPACE) or {"spec": {}}
        return lease["spec"].get("holderIdentity", "")

    def leading(self):
        holder = wait_until(self.leader, "a leader")
        return next(one for one in self.operators if holder.endswith(f":{one.xds_port}"))


@contextmanager
def installed(cluster: Cluster, folder: Path, *helm_flags: str) -> Iterator[Install]:
    cluster.helm("install", RELEASE, CHART, "--namespace", NAMESPACE, "--create-namespace", *helm_flags)
    wait_until(
        lambda: "inferenceguards" in cluster.kubectl("api-resources", "--api-group=inferenceguard.io"), "the CRD"
    )
    with ExitStack() as stack:
        yield Install(cluster, folder, stack)
