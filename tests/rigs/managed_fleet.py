"""What the tests under a workload's real controller share: a cluster with a stand-in kubelet, and one fleet."""

from contextlib import contextmanager
from dataclasses import dataclass

from inferenceguard_operator.workloads.pods import GATE
from rigs import manifests
from rigs.apiserver import api_server
from rigs.cluster import Cluster
from rigs.install import Operator, installed
from rigs.kubelet import Kubelet, Pod
from rigs.private_network import private_network
from rigs.processes import wait_until


@contextmanager
def cluster_under(controller, folder, pod_type=Pod, has_gateway=False):
    """Yields our install and the kubelet. `folder` makes a folder from a name. The operator has the chart's RBAC."""
    values = f"--set=operator.allowReadinessGate=true,operator.allowRestart=true,gateway.replicas={int(has_gateway)}"
    with (
        private_network(),
        api_server(controller_manager=True) as cluster,
        installed(cluster, folder("install"), values) as install,
        controller(cluster, folder("controller")),
        Kubelet(cluster, pod_type) as kubelet,
    ):
        install.send_reviews_to(operator := install.start_operator(Operator()))
        if has_gateway:
            install.start_gateway(operator)
        yield install, kubelet
        assert "forbidden" not in operator.program.output(), "the chart's RBAC is missing a right"
        assert "Traceback" not in operator.program.output()


@dataclass
class ManagedFleet:
    """The Pods of one namespace, and their guard, which is named llama."""

    cluster: Cluster
    kubelet: Kubelet
    space: str

    @property
    def pods(self):
        return self.kubelet.pods(self.space)

    def status(self):
        path = f"/apis/inferenceguard.io/v1alpha1/namespaces/{self.space}/inferenceguards/llama"
        return self.kubelet.api.get(path).json().get("status", {})

    def wait_until(self, predicate, what):
        try:
            return wait_until(predicate, what, 90)
        except AssertionError as error:
            pods = {name: (pod.image, pod.is_ready, pod.condition(GATE)) for name, pod in self.pods.items()}
            raise AssertionError(f"{error}\n{pods}\n{self.status().get('replicas')}") from None

    def events(self, reason):
        return [one["message"] for one in manifests.events(self.cluster, self.space, reason)]
