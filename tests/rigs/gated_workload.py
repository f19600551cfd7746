"""Pods with the readiness gate, before a real API server. It plays the kubelet and the EndpointSlice controller."""

import json
import subprocess

from inferenceguard_operator.workloads.pods import GATE
from rigs import manifests, replicas
from rigs.install import COMMAND
from rigs.processes import wait_until


class Workload:
    def __init__(self, cluster, space, stack):
        self.cluster, self.space, self._stack, self.engines = cluster, space, stack, {}
        cluster.apply(manifests.service(space, "llama", selector={"app": "llama"}))

    def start(self, name, behaviour=replicas.healthy, model="first", edit=lambda pod: None, engine=None):
        """The first letter of its name is its revision."""
        engine = self.engines[name] = self._stack.enter_context(engine or replicas.Replica(behaviour, model=model))
        pod = manifests.pod(self.space, name, {"app": "llama", "pod-template-hash": name[0]})
        pod["spec"]["readinessGates"] = [{"conditionType": GATE}]
        edit(pod)
        self.cluster.apply(pod)
        self._set(name, "ContainersReady", phase="Running", podIP="127.0.0.1")
        self.cluster.apply(manifests.endpoint_slice(self.space, name, "llama", engine.server_port, [name]))

    def gate(self, name, reason):
        """Waits for that reason, and makes the Pod as Ready as its gate allows."""

        def found():
            status = self.cluster.get("pod", name, namespace=self.space)["status"]
            assert manifests.condition(status, "ContainersReady")["status"] == "True"
            return (gate := manifests.condition(status, GATE)).get("reason") == reason and gate

        gate = wait_until(found, f"the gate of {name} to be {reason}")
        self._set(name, "Ready", gate["status"])
        return gate["status"], gate["message"]

    def _set(self, name, kind, status="True", **more):
        change = json.dumps({"status": {"conditions": [{"type": kind, "status": status}], **more}})
        self.cluster.kubectl("patch", "pod", name, "-n", self.space, "--subresource=status", "-p", change)

    def events(self, reason):
        return [one["message"] for one in manifests.events(self.cluster, self.space, reason)]

    def check(self):
        printed = subprocess.run([*COMMAND, "check"], env=self.cluster.environment(), capture_output=True, text=True)
        return [line for line in printed.stdout.splitlines() if self.space in line]
