"""The host's side of a run: checks, downloads, the namespaces, and clearing up."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from rigs.cache import cache_root
from rigs.conda import program
from rigs.node import REPOSITORY
from rigs.node.components import CNI_PLUGINS
from rigs.processes import wait_until
from rigs.released import FIRST, LATEST
from rigs.smollm import tokenizer_folder

_DEBIAN_PACKAGES = {
    "buildah": "buildah",
    "conntrack": "conntrack",
    "containerd": "containerd",
    "containernetworking-plugins": str(CNI_PLUGINS / "ptp"),
    "iproute2": "ip",
    "iptables": "iptables",
    "mmdebstrap": "mmdebstrap",
    "runc": "runc",
    "util-linux": "setpriv",
}
# One program from each conda package that the node uses.
_PROGRAMS = ["coredns", "etcd", "helm", "kube-apiserver", "kubectl", "kubelet"]
_CGROUPS = Path("/sys/fs/cgroup")


def run_on_cluster(command: list[str]) -> int:
    _check_host()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    signal.signal(signal.SIGHUP, lambda *_: sys.exit(128 + signal.SIGHUP))
    _say("installing programs and building images")
    for name in _PROGRAMS:
        program(name)
    tokenizer_folder()
    # Not /tmp, which is often held in memory.
    with tempfile.TemporaryDirectory(prefix="test-cluster-", dir="/var/tmp") as folder:
        state = Path(folder)
        return _in_namespaces([], "rigs.node.images", folder, *_releases(command)) or _run_node(state, command)


def _releases(command: list[str]) -> list[str]:
    """An image takes a while to build, so a run of named files gets only the releases that they upgrade from."""
    files = {Path(word.partition("::")[0]).name for word in command if ".py" in word}
    users = {"test_upgrade.py": LATEST, "test_rollback.py": LATEST, "test_upgrade_from_first.py": FIRST}
    return [release.commit for file, release in users.items() if file in files or not files]


def _say(message: str) -> None:
    print(f"test-cluster: {message}", file=sys.stderr)


def _check_host() -> None:
    if sys.platform != "linux" or os.geteuid() != 0:
        sys.exit("test-cluster: a node needs Linux and root")
    if missing := [package for package, binary in _DEBIAN_PACKAGES.items() if not shutil.which(binary)]:
        sys.exit(f"test-cluster: Debian packages are missing. Run: apt-get install {' '.join(missing)}")


def _run_node(state: Path, command: list[str]) -> int:
    _say("starting the node")
    cgroups_before = _pod_cgroup_parents()
    try:
        status = _in_namespaces(["--net", "--uts", "--ipc"], "rigs.node.inside", str(state), *command)
    finally:
        _remove_cgroups(state, cgroups_before)
    if status:
        _keep_logs(state)
    return status


def _in_namespaces(more_namespaces: list[str], module: str, *args: str) -> int:
    # The death signal ends the namespaces even if this process is killed outright.
    unshare = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    process = subprocess.Popen(
        [*unshare, *more_namespaces, sys.executable, "-m", module, *args],
        env={**os.environ, "PYTHONPATH": str(REPOSITORY / "tests")},
    )
    try:
        return process.wait()
    except KeyboardInterrupt:
        # The command got the Ctrl-C too. Let it report; a second one ends it.
        process.wait()
        raise
    finally:
        process.kill()
        process.wait()


def _pod_cgroup_parents() -> set[Path]:
    return {*_CGROUPS.glob("k8s.io"), *_CGROUPS.glob("*/k8s.io")}


def _remove_cgroups(state: Path, parents_before: set[Path]) -> None:
    """Cgroups outlive namespaces. Ours are those named after this run's containers."""
    containers = {task.name for task in state.glob("containerd/io.containerd.runtime.v2.task/k8s.io/*")}
    for parent in _pod_cgroup_parents():
        for cgroup in (parent / container for container in containers):
            wait_until(partial(_removed, cgroup), f"{cgroup} to be empty")
        if parent not in parents_before:
            with suppress(OSError):  # Another run is using it.
                parent.rmdir()


def _removed(cgroup: Path) -> bool:
    with suppress(FileNotFoundError):
        cgroup.rmdir()
    return True


def _keep_logs(state: Path) -> None:
    kept = cache_root() / "last-failure"
    shutil.rmtree(kept, ignore_errors=True)
    for log in [*state.glob("*.log"), *state.glob("pod-logs/**/*.log")]:
        target = kept / log.relative_to(state)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(log, target)
    _say(f"the logs of the node and its pods are kept in {kept}")
