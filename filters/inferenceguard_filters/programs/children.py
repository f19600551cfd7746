"""The programs that `run` and the processor start."""

import asyncio
import contextlib
import os
import signal
import sys
import tempfile
from asyncio.subprocess import DEVNULL, Process
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO

from inferenceguard_filters.programs import tether

_MAX_SOCKET_FOLDER_CHARS = 60
"""A Unix socket's whole path must fit in about 100 bytes."""


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """For Unix sockets that other users must not reach."""
    parent = None if len(tempfile.gettempdir()) < _MAX_SOCKET_FOLDER_CHARS else "/tmp"
    with tempfile.TemporaryDirectory(prefix="inferenceguard-", dir=parent) as folder:
        yield Path(folder)


async def start(command: Sequence[str], log: IO[bytes] | None) -> Process:
    """In a session of its own, so that Ctrl-C reaches only us and we choose the order in which things stop."""
    tethered = (sys.executable, "-I", "-S", tether.__file__, *command)
    return await asyncio.create_subprocess_exec(
        *tethered, stdin=DEVNULL, stdout=log, stderr=log, start_new_session=True
    )


async def stop(process: Process, patience_seconds: float = 3) -> None:
    with contextlib.suppress(ProcessLookupError, TimeoutError):
        process.terminate()
        await asyncio.wait_for(process.wait(), patience_seconds)
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


def reap_orphans(own: Collection[int]) -> None:
    """Process 1 of a container inherits the children of a worker that dies. asyncio waits only for our `own`."""
    with contextlib.suppress(ChildProcessError):
        while os.getpid() == 1 and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if ended.si_pid in own:
                return
            os.waitpid(ended.si_pid, 0)
