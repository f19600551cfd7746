"""A child process's side of the pool. It reads jobs on stdin and answers on stdout, within limits of its own."""

import contextlib
import os
import pickle
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from inferenceguard_filters.programs import allocator
from inferenceguard_filters.programs.tether import die_with_parent
from inferenceguard_filters.workers.protocol import HEADER, Unfinished, frame

MAX_MEMORY_BYTES = 2 << 30
_TIDY_AFTER_BYTES = 1 << 20
_TIDY_AFTER_SECONDS = 0.1
_GRACE_SECONDS = 4


class _OutOfTime(BaseException):
    """Not an Exception, so that no handler of a template's errors can swallow it."""


def serve(answer: Callable[[Any, bytes], tuple[object, bytes]]) -> None:
    die_with_parent()
    allocator.keep_some_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the processor drains first.
    signal.signal(signal.SIGPROF, _out_of_time)
    jobs, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not end up among the answers.
    while header := jobs.read(HEADER.size):
        job_bytes, payload_bytes, seconds = HEADER.unpack(header)
        job, payload = pickle.loads(jobs.read(job_bytes)), jobs.read(payload_bytes)
        started = time.process_time()
        try:
            with _cpu_limit(seconds):
                message, payload = answer(job, payload)
        except _OutOfTime:
            message, payload = Unfinished(), b""
        seconds = time.process_time() - started
        answers.write(frame(message, len(payload), seconds) + payload)
        answers.flush()
        if payload_bytes > _TIDY_AFTER_BYTES or seconds > _TIDY_AFTER_SECONDS:
            del message, payload
            allocator.give_back_memory()


def expect(seconds: float) -> None:
    """Ends the job now if a step of this length would outlast its limit. No signal can interrupt a step in C."""
    left, _ = signal.getitimer(signal.ITIMER_PROF)
    if 0 < left < seconds:
        raise _OutOfTime


@contextlib.contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    """Python handles a signal only between two of its own steps. The second timer has no handler, and kills."""
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds and seconds + _GRACE_SECONDS)
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.setitimer(signal.ITIMER_PROF, 0)


def limit_memory() -> None:
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    with contextlib.suppress(OSError):  # If the container runs out first, the kernel should spare the processor.
        Path("/proc/self/oom_score_adj").write_text("1000")


def _out_of_time(*_: object) -> NoReturn:
    raise _OutOfTime
