"""Slow-to-make things that tests share, kept in the user's cache folder."""

import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "inferenceguard"


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """Returns the cache's folder `name`, which `make` fills on first use. Callers take turns."""
    folder = cache_root() / name
    # A marker rather than a rename, because conda packages write their folder's path into their files.
    complete = folder / ".complete"
    if complete.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
            make(folder)
            complete.touch()
    return folder
