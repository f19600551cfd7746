"""vLLM across two nodes, one stage of its pipeline on each, and ways to lose the second.

A node is a network namespace with a /dev/shm of its own, so that all that passes between two of them crosses their
veth pair. They are made inside a user namespace, which needs no root and leaves the host's network alone. The leader
serves on a Unix socket, to which a port on the host's loopback is relayed.
"""

import contextlib
import select
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from rigs.client import ask
from rigs.processes import Running, answers, free_port, output_of, running
from rigs.real import vllm

_ADDRESSES = ("192.0.2.1", "192.0.2.2")
_LINK = "eth0"
_OWN_SHARED_MEMORY = ("sh", "-c", "mount -t tmpfs tmpfs /dev/shm && echo made && exec sleep infinity")


@dataclass(frozen=True)
class TwoNodes:
    url: str
    second_node: psutil.Process
    """`vllm serve --headless`, which is what a worker Pod's container would run."""

    @classmethod
    def at(cls, url: str) -> "TwoNodes":
        """From one of the URLs that `replicas` yields."""
        base, _, pid = url.partition("#")
        return cls(base, psutil.Process(int(pid)))

    @property
    def address(self) -> str:
        return urlsplit(self.url).netloc

    @property
    def server_port(self) -> int | None:
        return urlsplit(self.url).port

    @property
    def second_node_has_exited(self) -> bool:
        return not self.second_node.is_running() or self.second_node.status() == psutil.STATUS_ZOMBIE

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        worker = self._worker()
        worker.suspend()
        try:
            yield
        finally:
            worker.resume()

    @contextlib.contextmanager
    def cut(self) -> Iterator[None]:
        output_of(_inside(self.second_node.pid, "ip", "link", "set", _LINK, "down"))
        try:
            yield
        finally:
            output_of(_inside(self.second_node.pid, "ip", "link", "set", _LINK, "up"))

    @contextlib.contextmanager
    def killed(self) -> Iterator[None]:
        """The group does not come back."""
        self._worker().kill()
        yield

    def _worker(self) -> psutil.Process:
        (worker,) = (child for child in self.second_node.children() if "Worker" in " ".join(child.cmdline()))
        return worker


@contextlib.contextmanager
def replicas() -> Iterator[list[str]]:
    """Two groups. Each URL's fragment is the process id of its second node."""
    with tempfile.TemporaryDirectory(prefix="vllm-") as folder, contextlib.ExitStack() as stack:
        groups = [_start_group(Path(folder, name), stack) for name in "ab"]
        for url, leader, follower in groups:
            follower.wait_until(lambda url=url, leader=leader: _serves(url, leader), "vLLM to load its model", 1500)
            # --enforce-eager skips the warm-up that makes the second stage's buffers, and a request would kill it.
            assert ask(url, {"method": "execute_dummy_batch"}, "/collective_rpc", timeout=300).status == 200
        yield [f"{url}#{follower.process.pid}" for url, _, follower in groups]


def _serves(url: str, leader: Running) -> bool:
    leader.wait_until(lambda: True, "it served")
    return answers(f"{url}/health")


def _start_group(folder: Path, stack: contextlib.ExitStack) -> tuple[str, Running, Running]:
    folder.mkdir()
    servers, own_flags = [], (("--uds", folder / "api"), ("--headless",))
    for rank, node in enumerate(_linked_nodes(folder, stack)):
        flags = ("--nnodes", 2, "--node-rank", rank, "--master-addr", _ADDRESSES[0], "--pipeline-parallel-size", 2)
        serve = vllm.serve(*flags, "--kv-cache-memory-bytes", 100_000_000, *own_flags[rank])
        env = {"VLLM_HOST_IP": _ADDRESSES[rank], "GLOO_SOCKET_IFNAME": _LINK, "VLLM_CACHE_ROOT": str(folder)}
        log = folder / f"vllm-{rank}.log"
        servers.append(stack.enter_context(running(_inside(node, *serve), log, env=vllm.ENVIRONMENT | env)))
        stack.callback(_kill_children, servers[-1])
    return stack.enter_context(_relayed(folder / "api")), *servers


def _kill_children(server: Running) -> None:
    """One that waits for a lost node would outlive its parent."""
    for child in psutil.Process(server.process.pid).children(recursive=True) if server.process.poll() is None else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()


def _linked_nodes(folder: Path, stack: contextlib.ExitStack) -> tuple[int, int]:
    """The id of a process in each."""

    def node(rank: int, *unshare: object) -> int:
        command = (*unshare, "--net", "--mount", *_OWN_SHARED_MEMORY)
        holder = stack.enter_context(running(command, folder / f"node-{rank}.log"))
        holder.wait_until(lambda: "made" in holder.output(), "the node's namespaces")
        return holder.process.pid

    first = node(0, "unshare", "--user", "--map-root-user")
    second = node(1, *_inside(first, "unshare"))
    output_of(
        _inside(first, "ip", "link", "add", "name", _LINK, "type", "veth", "peer", "name", _LINK, "netns", second)
    )
    for pid, address in zip((first, second), _ADDRESSES, strict=True):
        commands = f"link set lo up\naddress add {address}/24 dev {_LINK}\nlink set {_LINK} up\n"
        output_of(_inside(pid, "ip", "-batch", "-"), input=commands)
    return first, second


def _inside(pid: int, *command: object) -> list[object]:
    return ["nsenter", "--target", pid, "--user", "--preserve-credentials", "--net", "--mount", *command]


@contextlib.contextmanager
def _relayed(path: Path) -> Iterator[str]:
    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as engine:
                engine.connect(str(path))
                while data := (source := select.select([self.request, engine], [], [])[0][0]).recv(1 << 16):
                    (self.request if source is engine else engine).sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 128

    with Server(("127.0.0.1", free_port()), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
