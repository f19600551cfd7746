"""A Python environment for each engine, since their needs conflict with ours and with each other's."""

import hashlib
import subprocess
from pathlib import Path

from rigs import conda
from rigs.cache import cached

_PINS = Path(__file__).with_name("pins")
_TORCH = ("python 3.11.*", "pytorch ==2.13.0 cpu_mkl*")
"""PyPI has only CUDA builds of torch. So each environment is laid over this one, from conda-forge."""


def python_with(*lists: str) -> Path:
    """Returns a Python that has torch and the packages in these files of pins/, installing them on first use."""
    files = [_PINS / f"{name}.txt" for name in lists]
    digest = hashlib.sha256(repr(_TORCH).encode() + b"".join(file.read_bytes() for file in files)).hexdigest()[:12]

    def install(folder: Path) -> None:
        _run(conda.environment(*_TORCH) / "bin/python", "-m", "venv", "--system-site-packages", folder)
        # One call for each file, because a hash in one file makes pip ask for hashes in all of them.
        for file in files:
            _run(folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "-r", file)

    return cached(f"python/{lists[0]}-{digest}", install) / "bin/python"


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"`{' '.join(map(str, command))}` failed:\n{done.stderr}")
