"""A real Kubernetes control plane, with no nodes. It needs no root."""

import secrets
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from rigs.certificates import Authority
from rigs.cluster import Cluster, write_kubeconfig
from rigs.conda import program
from rigs.processes import Running, answers, free_port, running

SERVICE_RANGE = "10.96.0.0/16"
_API_SERVICE_HOSTS = ["10.96.0.1", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"]


@contextmanager
def api_server(controller_manager: bool = False) -> Iterator[Cluster]:
    """etcd and kube-apiserver on loopback, with RBAC.

    The controller manager adds garbage collection, namespace deletion, EndpointSlices, aggregated
    ClusterRoles and each namespace's default ServiceAccount.
    """
    with (
        tempfile.TemporaryDirectory(prefix="apiserver-") as folder,
        control_plane(Path(folder), "127.0.0.1", controller_manager) as cluster,
    ):
        yield cluster


@contextmanager
def control_plane(folder: Path, address: str, controller_manager: bool) -> Iterator[Cluster]:
    """Keeps its data, certificates and logs in `folder`, and serves on `address`."""
    authority = Authority(folder)
    authority.issue("apiserver", group="system:masters", hosts=[address, *_API_SERVICE_HOSTS])
    authority.issue("service-accounts")
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    port, etcd_url = free_port(), f"http://127.0.0.1:{free_port()}"
    cluster = Cluster(folder / "admin.kubeconfig")
    write_kubeconfig(cluster.kubeconfig, f"https://{address}:{port}", folder / "ca.crt", token)
    tls = ssl.create_default_context(cafile=folder / "ca.crt")

    with ExitStack() as stack:
        etcd = stack.enter_context(component(folder, "etcd", *_etcd_flags(folder, etcd_url)))
        etcd.wait_until(lambda: answers(f"{etcd_url}/health"), "etcd to be healthy")
        flags = _api_server_flags(folder, address, port, etcd_url)
        server = stack.enter_context(component(folder, "kube-apiserver", *flags))
        server.wait_until(lambda: answers(f"https://{address}:{port}/readyz", tls), "the API server to be ready", 120)
        server.wait_until(lambda: cluster.get("namespace", "default"), "the default namespace")
        if controller_manager:
            flags = _controller_manager_flags(folder, cluster)
            manager = stack.enter_context(component(folder, "kube-controller-manager", *flags))
            manager.wait_until(lambda: cluster.get("serviceaccount", "default"), "the controllers to start", 120)
        yield cluster


def component(folder: Path, name: str, *flags: str) -> AbstractContextManager[Running]:
    # The data is thrown away, so a graceful end, which can take the API server a minute, buys nothing.
    return running([program(name), *flags], folder / f"{name}.log", grace_seconds=0)


def _etcd_flags(folder: Path, url: str) -> list[str]:
    peer_url = f"http://127.0.0.1:{free_port()}"
    return [
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
        "--unsafe-no-fsync",
    ]


def _api_server_flags(folder: Path, address: str, port: int, etcd_url: str) -> list[str]:
    return [
        f"--etcd-servers={etcd_url}",
        f"--bind-address={address}",
        f"--advertise-address={address}",
        f"--secure-port={port}",
        # A loopback address may not be a Service's endpoint.
        f"--endpoint-reconciler-type={'none' if address == '127.0.0.1' else 'lease'}",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        f"--tls-cert-file={folder}/apiserver.crt",
        f"--tls-private-key-file={folder}/apiserver.key",
        f"--kubelet-client-certificate={folder}/apiserver.crt",
        f"--kubelet-client-key={folder}/apiserver.key",
        f"--token-auth-file={folder}/tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        f"--service-account-key-file={folder}/service-accounts.crt",
        f"--service-account-signing-key-file={folder}/service-accounts.key",
    ]


def _controller_manager_flags(folder: Path, cluster: Cluster) -> list[str]:
    return [
        f"--kubeconfig={cluster.kubeconfig}",
        f"--root-ca-file={folder}/ca.crt",
        f"--service-account-private-key-file={folder}/service-accounts.key",
        f"--flex-volume-plugin-dir={folder}/volume-plugins",
        "--leader-elect=false",
        "--secure-port=0",
    ]
