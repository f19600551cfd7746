"""Jobs, and the flows that they wait in."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from inferenceguard_filters.workers.protocol import MAX_QUICK_BYTES

_LONG_SECONDS = 0.01
_SECONDS_PER_JOB = 0.0005
_SECONDS_PER_BYTE = 2e-8
_MAX_REMEMBERED_FLOWS = 4096


class BusyError(Exception):
    """The job's turn did not come in time. Nothing is wrong with it, or with the processes."""


class Flow(NamedTuple):
    """One caller's jobs of one kind and about one size. They are served in order, and are taken to cost alike."""

    guard: Hashable
    caller: Hashable
    kind: Hashable
    size_class: int


def size_class(payload_bytes: int) -> int:
    """Up to 48 KiB, and then each four times the one before. One of them ends at MAX_QUICK_BYTES."""
    return ((max(payload_bytes - 1, 0) // (MAX_QUICK_BYTES >> 4)).bit_length() + 1) // 2


@dataclass(slots=True)
class Job:
    message: object
    payload: bytes
    cpu_seconds: float
    result: "asyncio.Future[tuple[Any, bytes]]"
    running: bool = False
    late: bool = False
    overran: bool = False
    """A slice was not enough for it."""
    lost_processes: int = 0

    def expire(self) -> None:
        """A job that is running may finish. Otherwise a long queue would begin each job just in time to drop it."""
        self.late = True
        if not self.running:
            self.fail(BusyError())

    def fail(self, error: Exception) -> None:
        if not self.result.done():
            self.result.set_exception(error)


class History:
    """The flows whose last job was long."""

    def __init__(self) -> None:
        self._long: dict[Flow, tuple[float, bool]] = {}
        """That job's CPU time, and whether the one before it was long too."""

    def note(self, flow: Flow, seconds: float, *, again: bool = False) -> None:
        """`again` is for a job that has been noted before."""
        before = self._long.pop(flow, None)
        if seconds > _LONG_SECONDS:
            self._long[flow] = seconds, before is not None and (before[1] or not again)
            if len(self._long) > _MAX_REMEMBERED_FLOWS:
                del self._long[next(iter(self._long))]

    def is_heavy(self, flow: Flow) -> bool:
        """One long job says little, since many people may look like one caller."""
        return flow in self._long and self._long[flow][1]

    def cost(self, flow: Flow, job: Job) -> float:
        return self._long[flow][0] if flow in self._long else _SECONDS_PER_JOB + _SECONDS_PER_BYTE * len(job.payload)
