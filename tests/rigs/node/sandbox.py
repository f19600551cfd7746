"""Makes fresh namespaces fit for a node, and keeps what the node writes away from the host."""

import os
import socket
from pathlib import Path

from rigs.node import NODE_ADDRESS, NODE_NAME
from rigs.processes import output_of

# The kubelet writes these unless they already read so, and they belong to the whole machine.
_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def require_own_namespaces() -> None:
    if os.getpid() != 1:
        raise SystemExit("this would change the host's mounts and network: start it with scripts/test-cluster")


def shield(folder: str, scratch: Path) -> None:
    """Leaves the folder readable, and sends writes to `scratch`."""
    for part in ("upper", "work"):
        (scratch / part).mkdir(parents=True)
    options = f"lowerdir={folder},upperdir={scratch}/upper,workdir={scratch}/work"
    output_of(["mount", "-t", "overlay", "overlay", "-o", options, folder])


def prepare(state: Path) -> None:
    require_own_namespaces()
    _shield_files(state)
    _shield_sysctls(state)
    _make_network()


def _shield_files(state: Path) -> None:
    # unshare has cut our mounts off from the host's. The kubelet needs them shared among themselves.
    output_of(["mount", "--make-rshared", "/"])
    for folder in ("/run", "/var/log"):
        output_of(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder])
    for folder in ("/etc", "/var/lib"):
        shield(folder, state / "shield" / Path(folder).name)
    for folder in (Path("/var/lib/kubelet"), Path("/var/lib/cni")):
        folder.mkdir(exist_ok=True)
        (state / folder.name).mkdir()
        output_of(["mount", "--bind", state / folder.name, folder])
    _replace(Path("/etc/hosts"), f"127.0.0.1 localhost\n{NODE_ADDRESS} {NODE_NAME}\n")
    _replace(Path("/etc/resolv.conf"), f"nameserver {NODE_ADDRESS}\nsearch svc.cluster.local cluster.local\n")


def _replace(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)  # It may be a link to somewhere that is not shielded.
    path.write_text(text)


def _shield_sysctls(state: Path) -> None:
    for folder in ("/proc/sys/vm", "/proc/sys/kernel"):
        output_of(["mount", "--bind", "-o", "ro", folder, folder])
    for name, value in _KUBELET_SYSCTLS.items():
        stand_in = state / "shield" / Path(name).name
        stand_in.write_text(f"{value}\n")
        output_of(["mount", "--bind", stand_in, f"/proc/sys/{name}"])


def _make_network() -> None:
    socket.sethostname(NODE_NAME)
    # Service addresses need a route before iptables sees them. A bridge with no ports leads nowhere.
    commands = f"""
        link set lo up
        link add node type bridge
        address add {NODE_ADDRESS}/24 dev node
        link set node up
        route add default dev node
    """
    output_of(["ip", "-batch", "-"], input=commands.strip() + "\n")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
