"""Makes the project's virtual environment on first use, and again whenever the dependencies change."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"


def enter(extras: str, *command: str) -> None:
    """Replaces this process with `python COMMAND...` in the environment."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"InferenceGuard needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    python = VENV / "bin" / "python"
    pins = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp = VENV / f"installed-{hashlib.sha256(pins + extras.encode() + bytes(ROOT)).hexdigest()[:16]}"
    if not stamp.exists():
        print(f"Installing into {VENV}. This takes a minute or two, once.", file=sys.stderr)
        _install(python, extras)
        stamp.touch()
    os.environ["PATH"] = f"{python.parent}{os.pathsep}{os.environ.get('PATH', '')}"
    os.execv(python, [str(python), *command])


def _install(python: Path, extras: str) -> None:
    try:
        if not (python.parent / "pip").exists():
            venv.create(VENV, with_pip=True, symlinks=True)
    except (subprocess.CalledProcessError, SystemExit):
        sys.exit("This Python cannot make a virtual environment. On Debian and Ubuntu, install python3-venv.")
    install = [python, "-m", "pip", "install", "--quiet", "-c", "constraints.txt", "-e", f".[{extras}]"]
    if subprocess.run(install, cwd=ROOT).returncode:
        sys.exit("pip could not install the dependencies. Its message is above.")
