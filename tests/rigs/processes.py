"""Starting programs, waiting for them, and ending them."""

import fcntl
import os
import socket
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rigs.cache import cache_root

T = TypeVar("T")

_PORTS = range(30000, 32768)
"""Above the guards' own ports, and below those that the kernel gives out."""


def free_port() -> int:
    """Returns a loopback port that is free now. Tests that run side by side take turns, so no two get the same."""
    cache_root().mkdir(parents=True, exist_ok=True)
    with (cache_root() / "ports-given").open("ab") as tally:
        fcntl.flock(tally, fcntl.LOCK_EX)
        for _ in _PORTS:
            given = tally.seek(0, os.SEEK_END)
            tally.truncate((given + 1) % len(_PORTS))
            with socket.socket() as probe, suppress(OSError):
                probe.bind(("127.0.0.1", _PORTS[given]))
                return _PORTS[given]
    raise OSError("no port is free")


def wait_until(predicate: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """Returns the predicate's first truthy value. An OSError, such as a refused connection, means "not yet"."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        try:
            if last := predicate():
                return last
        except OSError as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}; last saw {last!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)


def answers(url: str, tls: ssl.SSLContext | None = None) -> bool:
    """A predicate for `wait_until`: the URL returns 200, asked directly even if the user has a proxy."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    with opener.open(url, timeout=5) as response:
        return response.status == 200


def output_of(command: Sequence[object], *, input: str | None = None, **options: Any) -> str:
    """Runs a command to its end and returns its stdout, or raises CommandFailed."""
    words = [str(word) for word in command]
    result = subprocess.run(words, input=input or "", capture_output=True, text=True, **options)
    if result.returncode:
        raise CommandFailed(result.returncode, words, result.stdout, result.stderr)
    return result.stdout


class CommandFailed(subprocess.CalledProcessError):
    """Has stderr in its message, so that `pytest.raises(match=...)` can check a refusal's wording."""

    def __str__(self) -> str:
        return f"{Path(self.cmd[0]).name} exited with status {self.returncode}: {self.stderr or self.stdout}"


@dataclass(frozen=True)
class Running:
    process: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_until(self, predicate: Callable[[], T | None], what: str, timeout: float = 60) -> T:
        """Like `wait_until`, but gives up as soon as the program exits, and shows the end of its log."""

        def while_alive() -> T | None:
            if self.process.poll() is not None:
                raise AssertionError(f"the program exited with status {self.process.returncode} before {what}")
            return predicate()

        try:
            return wait_until(while_alive, what, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log} ends:\n{self.output()[-4000:]}") from None


@contextmanager
def running(
    command: Sequence[object], log: Path, *, env: dict[str, str] | None = None, grace_seconds: float = 10
) -> Iterator[Running]:
    """Runs a program, with `env` added to ours. On leaving: SIGTERM, then SIGKILL after the grace."""
    with log.open("wb") as sink:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(env or {})},
        )
    try:
        yield Running(process, log)
    finally:
        process.terminate()
        try:
            process.wait(grace_seconds)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
