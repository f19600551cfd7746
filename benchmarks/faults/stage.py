"""A whole install on loopback: API server, operator, Envoy, processor and three replicas, and ways to harm each."""

import contextlib
import functools
import re
import tempfile
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace

import grpc
import psutil
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from rigs import manifests
from rigs.apiserver import api_server
from rigs.gateway import merged
from rigs.install import Install, Operator, installed
from rigs.load_engine import load_engine
from rigs.processes import CommandFailed, answers, free_port, running, wait_until
from rigs.smollm import tokenizer_folder

_NAMESPACE, _NAME = "team", "demo"
_UNJUDGED = re.compile(r"^(?:\S*failure_mode_allowed|inferenceguard_unjudged_total)\S* (\S+)$", re.MULTILINE)


class Stage:
    def __init__(self, install: Install, engines: list[str]) -> None:
        self.url = install.url
        self._install, self._engines = install, engines

    def program(self, name: str) -> psutil.Process:
        """One of our own children: kube-apiserver, operator, envoy or processor."""
        (found,) = [
            child
            for child in psutil.Process().children()
            if child.status() != psutil.STATUS_ZOMBIE and name in [Path(word).name for word in child.cmdline()[:4]]
        ]
        return found

    @contextlib.contextmanager
    def without(self, name: str, end: Callable[[psutil.Process], None], **env: str) -> Iterator[None]:
        """Ends a program, and on leaving starts it again."""
        process = self.program(name)
        command, env = process.cmdline(), process.environ() | env
        end(process)
        process.wait(60)
        yield
        log = self._install.folder / f"{name}-{free_port()}.log"
        self._install.stack.enter_context(running(command, log, env=env, grace_seconds=1))

    def until_judging(self) -> None:
        """Envoy's view alone could still be of the processor before this one."""
        ports = self._install.ports
        with grpc.insecure_channel(
            f"127.0.0.1:{ports['processor']}", [("grpc.max_reconnect_backoff_ms", 200)]
        ) as channel:
            check = functools.partial(HealthStub(channel).Check, HealthCheckRequest(), timeout=120, wait_for_ready=True)
            wait_until(lambda: check().status == HealthCheckResponse.SERVING, "the processor", 120)
        wait_until(lambda: answers(f"http://127.0.0.1:{ports['probes']}/judging"), "Envoy to see it", 120)

    def until_api_answers(self) -> None:
        def asked() -> bool:
            with contextlib.suppress(CommandFailed):
                return bool(self._install.cluster.get("ig", _NAME, namespace=_NAMESPACE))
            return False

        wait_until(asked, "the API server", 120)

    def configure(self, spec: dict | None = None, counting: str = "Exact") -> None:
        model = {"names": [_NAME], "tokenizer": str(tokenizer_folder()), "contextLength": 8192}
        cluster = self._install.cluster
        cluster.apply(manifests.guard(_NAMESPACE, _NAME, **merged({"model": model}, spec or {})))
        manifests.status_when(cluster, _NAMESPACE, _NAME, 180, Programmed="Programmed", Counting=counting)

    def replica(self, index: int, mode: str) -> None:
        urllib.request.urlopen(f"{self._engines[index]}/mode/{mode}", b"", timeout=30).close()

    def list_replica(self, index: int, listed: bool) -> None:
        pod, port = f"{_NAME}-{index}", _port(self._engines[index])
        self._install.cluster.apply(manifests.endpoint_slice(_NAMESPACE, pod, _NAME, port, [pod] * listed))

    def unjudged(self) -> float:
        """Envoy's count of requests that failed open, and this processor's of those that it could not judge."""
        address = next(word for word in self.program("processor").cmdline() if word.startswith("--metrics="))
        with urllib.request.urlopen(f"http://{address.partition('=')[2]}/metrics", timeout=30) as response:
            pages = response.read().decode() + self._install.admin("/stats/prometheus")
        return sum(map(float, _UNJUDGED.findall(pages)))

    def until_idle(self) -> None:
        """A request that nobody waits for any more would be a leak."""
        path = "/stats?filter=downstream_rq_active$"
        busy = re.compile(r"^http\.(public|attempt)\.\S+: [1-9]", re.MULTILINE)
        wait_until(lambda: not busy.search(self._install.admin(path)), "every request to end")

    def megabytes(self, name: str) -> float:
        process = self.program(name)
        return sum(one.memory_info().rss for one in (process, *process.children(recursive=True))) / 1e6


@contextlib.contextmanager
def staged() -> Iterator[Stage]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engines = [stack.enter_context(load_engine(folder))[1] for _ in range(3)]
        install = stack.enter_context(installed(stack.enter_context(api_server()), folder))
        install.start_gateway(install.start_operator(Operator()))
        pods = [SimpleNamespace(server_port=_port(url)) for url in engines]
        install.serve(install.create_namespace(_NAMESPACE), _NAME, *pods)
        stage = Stage(install, engines)
        stage.configure()
        yield stage


def _port(url: str) -> int:
    return int(url.rpartition(":")[2])
