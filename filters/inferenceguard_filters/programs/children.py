"""The one supervisor of the programs that we start: Envoy under `run`, and the processor's workers."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import tempfile
import time
from asyncio.subprocess import DEVNULL, Process
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO

from inferenceguard_filters.programs import tether
from inferenceguard_filters.programs.exit_status import describe_exit
from inferenceguard_filters.programs.problems import UserError

_log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.1
_STABLE_SECONDS = 60
"""Once a child has run for this long, the pauses start afresh."""
_MAX_FAILED_STARTS = 5
_MAX_SOCKET_FOLDER_CHARS = 60
"""A Unix socket's whole path must fit in about 100 bytes."""


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """For Unix sockets that other users must not reach."""
    parent = None if len(tempfile.gettempdir()) < _MAX_SOCKET_FOLDER_CHARS else "/tmp"
    with tempfile.TemporaryDirectory(prefix="inferenceguard-", dir=parent) as folder:
        yield Path(folder)


class Child:
    """A program that is started again whenever it dies, and that dies with us."""

    def __init__(self, title: str, command: Sequence[str], log: IO[bytes] | None, max_pause_seconds: float) -> None:
        """`title` begins a sentence of the log. The pause before a new start doubles up to `max_pause_seconds`."""
        self.process: Process | None = None
        self._title, self._command, self._log, self._max_pause_seconds = title, command, log, max_pause_seconds

    @property
    def ending(self) -> str | None:
        """How it stopped, if it has."""
        status = self.process.returncode if self.process else None
        return None if status is None else describe_exit(status)

    async def start(self) -> None:
        """A subclass may go on to wait until the program is ready, and raise UserError if it will not be."""
        tethered = (sys.executable, "-I", "-S", tether.__file__, *self._command)
        # In a session of its own, so that Ctrl-C reaches only us and we choose the order in which things stop.
        self.process = await asyncio.create_subprocess_exec(
            *tethered, stdin=DEVNULL, stdout=self._log, stderr=self._log, start_new_session=True
        )

    async def keep_running(self) -> None:
        """Runs until cancelled, or until several starts in a row have failed."""
        pause, failed_starts = _FIRST_PAUSE_SECONDS, 0
        while self.process:
            since = time.monotonic()
            await self.process.wait()
            if time.monotonic() - since > _STABLE_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            _log.error("%s stopped with %s. Starting another in %g s.", self._title, self.ending, pause)
            await asyncio.sleep(pause)
            pause = min(2 * pause, self._max_pause_seconds)
            try:
                await self.start()
                failed_starts = 0
            except UserError:
                if (failed_starts := failed_starts + 1) == _MAX_FAILED_STARTS:
                    raise
                await self.stop()

    async def stop(self, patience_seconds: float = 3) -> None:
        if not (process := self.process):
            return
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            await asyncio.wait_for(process.wait(), patience_seconds)
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


def stop_on_signals() -> asyncio.Event:
    """An event that SIGTERM and SIGINT set."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def reap_orphans(own: Collection[int]) -> None:
    """Process 1 of a container inherits the children of a worker that dies. asyncio waits only for our `own`."""
    with contextlib.suppress(ChildProcessError):
        while os.getpid() == 1 and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if ended.si_pid in own:
                return
            os.waitpid(ended.si_pid, 0)
