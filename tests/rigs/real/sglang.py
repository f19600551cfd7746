"""SGLang's official wheel, run on plain torch."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rigs.client import ask
from rigs.llama import SERVED_NAME
from rigs.processes import answers, free_port, running
from rigs.real.environments import python_with
from rigs.smollm import model_folder

WINDOW = 1024
_ADMIN_KEY = "only-for-tests"
_ENVIRONMENT = {
    "PYTHONPATH": str(Path(__file__).with_name("for_sglang")),
    "PYTHONDONTWRITEBYTECODE": "",  # Otherwise each of its processes compiles torch anew.
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
}


@contextlib.contextmanager
def replicas(*flags: object) -> Iterator[list[str]]:
    """Yields the base URL of one replica. A request with a `seed` and a temperature above 0 kills this build."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [
        *(python_with("sglang"), "-m", "sglang.launch_server", "--model-path", model_folder()),
        *("--served-model-name", SERVED_NAME, "--host", "127.0.0.1", "--port", port, "--nccl-port", free_port()),
        *("--device", "cpu", "--attention-backend", "torch_native", "--sampling-backend", "pytorch"),
        *("--context-length", WINDOW, "--max-total-tokens", 4096, "--max-running-requests", 8),
        *("--disable-overlap-schedule", "--skip-server-warmup", "--watchdog-timeout", 900),
        *("--dtype", "float32", "--admin-api-key", _ADMIN_KEY),
        *("--sleep-on-idle", "--enable-metrics", "--tool-call-parser", "hermes", *flags),
    ]
    with (
        tempfile.TemporaryDirectory(prefix="sglang-") as folder,
        running(command, Path(folder, "log"), env=_ENVIRONMENT) as server,
    ):
        server.wait_until(lambda: answers(f"{url}/v1/models"), "SGLang to load its model", timeout=1500)
        yield [url]


@contextlib.contextmanager
def slowed(url: str, seconds_per_token: float) -> Iterator[None]:
    _tell(url, "/slow_down", forward_sleep_time=seconds_per_token)
    try:
        yield
    finally:
        _tell(url, "/slow_down", forward_sleep_time=None)


def abort_all(url: str) -> None:
    """Ends every running request, as SGLang does itself when it runs out of memory or its weights are replaced."""
    _tell(url, "/abort_request", abort_all=True)


def _tell(url: str, path: str, **fields: object) -> None:
    seen = ask(url, fields, path, {"authorization": f"Bearer {_ADMIN_KEY}"})
    assert seen.status == 200, seen.body
