"""A real engine: llama.cpp's server with SmolLM2, healthy or broken."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rigs.conda import program
from rigs.processes import answers, free_port, running
from rigs.smollm import MODEL, gguf_file

SERVED_NAME = "smollm"
_ONE_THREAD = {"MKL_NUM_THREADS": "1"}  # Prompts go through BLAS, which --threads does not govern.


@contextmanager
def llama_server(
    poisoned: bool = False,
    context_length: int = 4096,
    flags: Sequence[object] = (),
    model: str = MODEL,
    tokenizer: Path | None = None,
) -> Iterator[str]:
    """Yields the base URL, without /v1. A poisoned server answers 200 with one token repeated."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [
        program("llama-server"),
        *("--model", gguf_file(poisoned, model=model, tokenizer=tokenizer), "--alias", SERVED_NAME, "--jinja"),
        *("--ctx-size", context_length, "--threads", 1),
        *("--host", "127.0.0.1", "--port", port, *flags),
    ]
    with (
        tempfile.TemporaryDirectory(prefix="llama-") as folder,
        running(command, Path(folder, "log"), env=_ONE_THREAD) as server,
    ):
        server.wait_until(lambda: answers(f"{url}/health"), "llama-server to load its model", timeout=120)
        yield url
