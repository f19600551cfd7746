"""Ollama's CPU build from conda-forge, healthy or with broken weights."""

import contextlib
import hashlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from rigs.cache import cached
from rigs.client import ask
from rigs.conda import program
from rigs.llama import SERVED_NAME
from rigs.processes import answers, free_port, output_of, running
from rigs.smollm import MODEL, gguf_file

WINDOW = 512
# SmolLM2's own chat template, in Go's syntax. Ollama refuses tools unless the template shows how a call is written.
_MODELFILE = '''FROM {weights}
PARAMETER num_thread 1
PARAMETER stop <|im_end|>
TEMPLATE """<|im_start|>system
{{ if .System }}{{ .System }}{{ else }}You are a helpful AI assistant named SmolLM, trained by Hugging Face{{ end }}
{{- range .Tools }}
{{ . }}{{ end }}<|im_end|>
{{ range .Messages }}{{ if ne .Role "system" }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls -}}
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""
'''


@contextlib.contextmanager
def server(poisoned: bool = False, rope_theta: int | None = None, model: str = MODEL) -> Iterator[str]:
    """Yields the base URL of a server that holds one model, which it has loaded."""
    modelfile = _MODELFILE.replace("{weights}", str(gguf_file(poisoned, rope_theta, model)))

    def create(store: Path) -> None:
        (store / "Modelfile").write_text(modelfile)
        with _serving(store) as (_, env):
            output_of([program("ollama"), "create", SERVED_NAME, "--file", store / "Modelfile"], env=env)

    with _serving(cached(f"ollama/{hashlib.sha256(modelfile.encode()).hexdigest()[:12]}", create)) as (url, _):
        loaded = ask(url, {"model": SERVED_NAME}, "/api/generate", timeout=300)
        assert loaded.status == 200, loaded.body
        yield url


@contextlib.contextmanager
def replicas() -> Iterator[list[str]]:
    with server() as url:
        yield [url]


def starve(url: str, seconds: float) -> None:
    """For so long, the model of a server that this process started runs only for a moment every few seconds."""
    children = psutil.Process().children(recursive=True)
    (runner,) = (one for one in children if "runner" in one.cmdline() and one.environ()["OLLAMA_HOST"] == url)
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        runner.suspend()
        try:
            time.sleep(5)
        finally:
            runner.resume()
        time.sleep(0.01)


@contextlib.contextmanager
def _serving(store: Path) -> Iterator[tuple[str, dict[str, str]]]:
    url = f"http://127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory(prefix="ollama-") as home:
        env = {
            "HOME": home,
            "OLLAMA_HOST": url,
            "OLLAMA_MODELS": str(store),
            "OLLAMA_CONTEXT_LENGTH": str(WINDOW),
            "OLLAMA_KEEP_ALIVE": "-1",
            "OLLAMA_NO_CLOUD": "1",
            "OMP_NUM_THREADS": "1",
            "MKL_NUM_THREADS": "1",
        }
        with running([program("ollama"), "serve"], Path(home, "log"), env=env) as ollama:
            ollama.wait_until(lambda: answers(f"{url}/api/version"), "Ollama to listen", timeout=120)
            yield url, env
