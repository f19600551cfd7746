"""JavaScript packages from npm, installed on first use, with Node from conda-forge."""

import os
import re
import subprocess
from pathlib import Path

from rigs import conda
from rigs.cache import cached


def project(*packages: str) -> Path:
    """Returns a folder whose `node_modules` has these packages. Each is `name@version`."""
    name = re.sub(r"[^\w.]+", "-", " ".join(packages)).strip("-")
    return cached(f"npm/{name}", lambda folder: _install(packages, folder))


def _install(packages: tuple[str, ...], folder: Path) -> None:
    programs = conda.program("node").parent
    command = [programs / "npm", "install", "--prefix", folder, "--no-package-lock", "--ignore-scripts", "--no-audit"]
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([*command, *packages], env=environment, check=True, timeout=600)
