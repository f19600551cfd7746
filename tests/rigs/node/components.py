"""The node's programs and their settings."""

import json
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rigs.apiserver import component, control_plane
from rigs.cluster import Cluster
from rigs.node import NODE_ADDRESS, NODE_NAME, PAUSE_IMAGE
from rigs.processes import answers, output_of, running

CNI_PLUGINS = Path("/usr/lib/cni")
_POD_RANGE = "10.244.0.0/24"
_CONTAINERD_SOCKET = Path("/run/containerd/containerd.sock")


@contextmanager
def node(state: Path) -> Iterator[Cluster]:
    """Yields once the node is ready, its images are loaded, and Services and DNS work."""
    with ExitStack() as stack:
        command = ["containerd", "--config", _containerd_config(state)]
        containerd = stack.enter_context(running(command, state / "containerd.log", grace_seconds=0))
        containerd.wait_until(_CONTAINERD_SOCKET.exists, "containerd to listen")
        images = stack.enter_context(ThreadPoolExecutor(1)).submit(_import_images, state)

        cluster = stack.enter_context(control_plane(state, NODE_ADDRESS, controller_manager=True))
        access = f"--kubeconfig={cluster.kubeconfig}"
        stack.enter_context(component(state, "kube-scheduler", access, "--leader-elect=false", "--secure-port=0"))
        kubelet = stack.enter_context(component(state, "kubelet", access, f"--config={_kubelet_config(state)}"))
        proxy = stack.enter_context(component(state, "kube-proxy", access, *_PROXY_FLAGS))
        dns = stack.enter_context(component(state, "coredns", f"-conf={_dns_config(state, cluster)}"))

        kubelet.wait_until(lambda: _schedulable(cluster), "the node to be ready", timeout=120)
        proxy.wait_until(lambda: answers("http://127.0.0.1:10256/healthz"), "kube-proxy to be healthy")
        dns.wait_until(lambda: socket.gethostbyname("kubernetes.default.svc.cluster.local."), "cluster DNS")
        images.result()
        yield cluster


def _import_images(state: Path) -> None:
    for archive in sorted((state / "images").iterdir()):
        output_of(["ctr", "--address", _CONTAINERD_SOCKET, "--namespace", "k8s.io", "images", "import", archive])


def _schedulable(cluster: Cluster) -> bool:
    found = cluster.get("node", NODE_NAME)
    if not found or found["spec"].get("taints"):
        return False
    return any(each["type"] == "Ready" and each["status"] == "True" for each in found["status"]["conditions"])


def _write(path: Path, text: str) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def _containerd_config(state: Path) -> Path:
    # ptp routes every packet through the node, so Service rules apply without the bridge's netfilter hooks.
    addresses = {"type": "host-local", "subnet": _POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
    networks = _write(state / "networks" / "pods.conflist", json.dumps(network)).parent
    return _write(
        state / "containerd.toml",
        f"""
        version = 2
        root = "{state}/containerd"
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = "{CNI_PLUGINS}", conf_dir = "{networks}" }}
        """,
    )


def _kubelet_config(state: Path) -> Path:
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{_CONTAINERD_SOCKET}",
        "authentication": {"x509": {"clientCAFile": f"{state}/ca.crt"}},
        "clusterDNS": [NODE_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "podLogsDir": f"{state}/pod-logs",
        "volumePluginDir": f"{state}/volume-plugins",
        # The node is a guest: it neither divides up the host's resources nor reacts to their use.
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "0%"},
    }
    return _write(state / "kubelet.json", json.dumps(config))


_PROXY_FLAGS = [
    f"--cluster-cidr={_POD_RANGE}",
    "--iptables-min-sync-period=0",
    # Zero leaves each of these as the host has it.
    "--oom-score-adj=0",
    "--conntrack-max-per-core=0",
    "--conntrack-tcp-timeout-established=0",
    "--conntrack-tcp-timeout-close-wait=0",
]


def _dns_config(state: Path, cluster: Cluster) -> Path:
    return _write(
        state / "Corefile",
        f"""
        cluster.local {{
            bind {NODE_ADDRESS}
            errors
            kubernetes {{
                kubeconfig {cluster.kubeconfig} test
            }}
        }}
        . {{
            bind {NODE_ADDRESS}
            template ANY ANY {{
                rcode NXDOMAIN
            }}
        }}
        """,
    )
