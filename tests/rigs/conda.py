"""Real programs from conda-forge, installed on first use."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler

from rigs.cache import cached

KUBERNETES_VERSION = "1.34.3"

_PACKAGES = {
    "coredns": "coredns ==1.8.4",
    "etcd": "etcd ==3.4.16",
    "helm": "kubernetes-helm ==4.2.0",
    "kube-apiserver": f"kubernetes-server =={KUBERNETES_VERSION}",
    "kube-controller-manager": f"kubernetes-server =={KUBERNETES_VERSION}",
    "kube-proxy": f"kubernetes-node =={KUBERNETES_VERSION}",
    "kube-scheduler": f"kubernetes-server =={KUBERNETES_VERSION}",
    "kubectl": f"kubernetes-client =={KUBERNETES_VERSION}",
    "kubelet": f"kubernetes-node =={KUBERNETES_VERSION}",
    "llama-server": "llama.cpp ==9222 cpu*",
    "node": "nodejs ==22.22.3",
    "ollama": "ollama ==0.24.0 cpu*",
    "prometheus": "prometheus ==2.34.0",
    "valkey-server": "valkey-server ==9.1.0",
}


def program(name: str) -> Path:
    """Returns the path of the program, installing its pinned package if need be."""
    if name not in _PACKAGES:
        raise LookupError(f"no package is pinned for {name!r}; known programs: {', '.join(_PACKAGES)}")
    return environment(_PACKAGES[name]) / "bin" / name


def environment(*specs: str) -> Path:
    """Returns a folder that has these packages, installing them on first use."""
    name = re.sub(r"[^\w.]+", "-", " ".join(specs)).strip("-")
    return cached(f"conda/{name}", lambda folder: _install(specs, folder))


def _install(specs: tuple[str, ...], prefix: Path) -> None:
    async def solve_and_install() -> None:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)

    # On a thread of its own, because an async test already has a loop running on this one.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, solve_and_install()).result()
