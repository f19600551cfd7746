"""A Python environment for each engine, since their needs conflict with ours and with each other's."""

import hashlib
import subprocess
import venv
from pathlib import Path

from rigs.cache import cached

_PINS = Path(__file__).with_name("pins")


def python_with(*lists: str) -> Path:
    """Returns a Python that has exactly the packages in these files of pins/, installing them on first use."""
    files = [_PINS / f"{name}.txt" for name in lists]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]

    def install(folder: Path) -> None:
        venv.create(folder, with_pip=True, symlinks=True)
        # One call for each file, because a hash in one file makes pip ask for hashes in all of them.
        for file in files:
            command = [
                folder / "bin/python",
                "-m",
                "pip",
                "install",
                "--quiet",
                "--no-deps",
                "--no-compile",
                "-r",
                file,
            ]
            pip = subprocess.run(command, capture_output=True, text=True)
            if pip.returncode:
                raise RuntimeError(
                    f"pip could not install {file.name}. If it found no CPU build of torch, set PIP_EXTRA_INDEX_URL "
                    f"to PyTorch's index of CPU builds.\n{pip.stderr}"
                )

    return cached(f"python/{lists[0]}-{digest}", install) / "bin/python"
