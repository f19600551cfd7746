"""vLLM's CPU build, and ways to break it while it runs."""

import contextlib
import ssl
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rigs.client import ask
from rigs.llama import SERVED_NAME
from rigs.processes import answers, free_port, running
from rigs.real.environments import python_with
from rigs.smollm import model_folder

WINDOW = 2048
ENVIRONMENT = {
    "PYTHONPATH": str(Path(__file__).with_name("for_vllm")),
    "PYTHONDONTWRITEBYTECODE": "",  # Otherwise each of its processes compiles torch anew.
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # This puts the worker in the EngineCore's process.
    "VLLM_ENABLE_RESPONSES_API_STORE": "1",
    "VLLM_SERVER_DEV_MODE": "1",  # This opens /collective_rpc.
}


def command(*arguments: object) -> list[object]:
    """The command line of `vllm ARGUMENTS`, which needs ENVIRONMENT."""
    return [python_with("vllm", "vllm-needs"), "-m", "vllm.entrypoints.cli.main", *arguments]


def serve(*flags: object) -> list[object]:
    """The command line that serves SmolLM2. These flags win over its own."""
    return command(
        *("serve", model_folder(), "--served-model-name", SERVED_NAME),
        *("--max-model-len", WINDOW, "--max-num-seqs", 8, "--dtype", "float32", "--enforce-eager"),
        *("--kv-cache-memory-bytes", 300_000_000, "--gpu-memory-utilization", 0.1),
        *("--worker-extension-cls", "sabotage.Sabotage", *flags),
    )


def replicas() -> contextlib.AbstractContextManager[list[str]]:
    tools = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")
    return servers(tools, tools)


@contextlib.contextmanager
def servers(
    *flags_of_each: Sequence[object],
    environment: Callable[[], dict[str, str]] = dict,
    tls: ssl.SSLContext | None = None,
) -> Iterator[list[str]]:
    """Starts the servers side by side, and yields their base URLs. `environment` is called for each.

    `tls` verifies servers whose flags give them a certificate.
    """
    with tempfile.TemporaryDirectory(prefix="vllm-") as folder, contextlib.ExitStack() as stack:
        started = {}
        for flags in flags_of_each:
            port = free_port()
            line = serve("--host", "127.0.0.1", "--port", port, *flags)
            env = ENVIRONMENT | {"VLLM_PORT": str(free_port()), "VLLM_CACHE_ROOT": folder} | environment()
            started[f"{'https' if tls else 'http'}://127.0.0.1:{port}"] = stack.enter_context(
                running(line, Path(folder, f"{port}.log"), env=env)
            )
        for url, server in started.items():
            server.wait_until(lambda url=url: answers(f"{url}/health", tls), "vLLM to load its model", timeout=1500)
        yield list(started)


def poisoned(url: str, after_tokens: int = 0) -> contextlib.AbstractContextManager[None]:
    """Meanwhile the replica has a NaN in its weights, from the start or once it has made that many tokens."""
    return _sabotaged(url, "poison", after_tokens)


def slowed(url: str, seconds_per_token: float) -> contextlib.AbstractContextManager[None]:
    return _sabotaged(url, "slow_down", seconds_per_token)


@contextlib.contextmanager
def _sabotaged(url, method, amount):
    _call(url, method, str(amount))
    try:
        yield
    finally:
        _call(url, "mend")


def alter(url: str, method: str, argument: object) -> None:
    """Calls that method of `Sabotage`, and drops what the replica computed before."""
    _call(url, method, str(argument))
    assert ask(url, {}, "/reset_prefix_cache").status == 200


def mend(url: str) -> None:
    """Ends any sabotage but that of the weights, and drops what the replica computed meanwhile."""
    _call(url, "mend")
    assert ask(url, {}, "/reset_prefix_cache").status == 200


def shift_cache(url: str) -> None:
    """All that the replica has cached is wrong from now on. `mend` drops it."""
    _call(url, "shift_cache")


def slow_down(url: str, seconds_per_token: float) -> None:
    """For good."""
    _call(url, "slow_down", str(seconds_per_token))


def kill_engine_core(url: str) -> None:
    """The replica does not come back."""
    _call(url, "die")


def _call(url, method, *args):
    assert ask(url, {"method": method, "args": args}, "/collective_rpc", timeout=300).status == 200
