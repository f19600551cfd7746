"""A real Valkey that a test can kill and start again, alone or in a cluster."""

import contextlib

import redis

from rigs.conda import program
from rigs.processes import free_port, running, wait_until

_SLOTS = 16384


class Valkey:
    def __init__(self, folder, password="sesame", flags=()):
        self.port, self.password, self._folder, self._flags = free_port(), password, folder, flags
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, password=password, decode_responses=True, retry=None)
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        settings = ["--bind", "127.0.0.1", "--port", self.port, "--requirepass", self.password, "--save", ""]
        command = [program("valkey-server"), *settings, "--dir", self._folder, *self._flags]
        self.program = self._stack.enter_context(running(command, self._folder / "valkey.log"))
        self.program.wait_until(lambda: "Ready to accept" in self.program.output(), "Valkey")
        return self

    def __exit__(self, *_):
        self.program.process.kill()
        self._stack.close()

    def total(self, part):
        """The sum of every `spent` or `reserved` counter."""
        return sum(int(self.client.get(key) or 0) for key in self.client.keys(f"inferenceguard:v1:*:{part}"))


class ClusterNode(Valkey):
    def __init__(self, folder):
        folder.mkdir()
        self.bus_port = free_port()
        flags = ["--cluster-enabled", "yes", "--cluster-port", self.bus_port, "--primaryauth", "sesame"]
        super().__init__(folder, flags=[*flags, "--repl-diskless-sync-delay", 0, "--cluster-ping-interval", 100])

    def cluster(self, *words):
        return self.client.execute_command("CLUSTER", *words)

    @property
    def id(self):
        return self.cluster("MYID")

    def join(self, other):
        self.cluster("MEET", "127.0.0.1", other.port, other.bus_port)
        wait_until(lambda: other.id in self.cluster("NODES") and self.id in other.cluster("NODES"), "the handshake")


@contextlib.contextmanager
def valkey_cluster(folder, size=3):
    """Primaries that share the slots evenly, in order."""
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(ClusterNode(folder / f"node-{number}")) for number in range(size)]
        for number, node in enumerate(nodes):
            node.cluster("ADDSLOTSRANGE", _SLOTS * number // size, _SLOTS * (number + 1) // size - 1)
            node.cluster("SET-CONFIG-EPOCH", number + 1)
        for node in nodes[1:]:
            node.join(nodes[0])
        wait_until(lambda: all("cluster_state:ok" in node.cluster("INFO") for node in nodes), "the cluster")
        yield nodes
