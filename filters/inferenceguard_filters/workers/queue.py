"""Shares one kind of process fairly, so that a short job does not wait for a long one.

Nobody can tell a job's cost from its size: 700 KB may be a conversation that is cached, or one unbroken word. So a job
is tried in the quick lane, where it may use only a slice of CPU time, and starts again in the slow lane if that is
not enough. A flow whose jobs keep being long goes straight to the slow lane, until one of them is short.

Only the first job of a flow waits in a lane, so a flow never holds more than one of that lane's processes.
"""

import asyncio
from asyncio.subprocess import Process
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from inferenceguard_filters.workers.flows import Flow, History, Job
from inferenceguard_filters.workers.pool import PROCESSES_PER_LANE, Lane, Pool
from inferenceguard_filters.workers.process import ProcessLostError, Reply, RunawayError, WorkerError, exchange
from inferenceguard_filters.workers.protocol import MAX_QUICK_BYTES, Unfinished

_SLICE_SECONDS = 0.05
_HUNG_SECONDS = 60
"""A process ends itself when it uses too much CPU time. This is for one that gets none, even on a busy machine."""


@dataclass(slots=True)
class _Turn:
    queue: "WorkQueue"
    flow: Flow
    lane: Lane
    cost: float

    @property
    def guard(self) -> Hashable:
        return self.flow.guard

    async def take(self, process: Process) -> bool:
        return await self.queue.serve(self.flow, self.lane, process)

    def fail(self, error: WorkerError) -> None:
        self.queue.abandon(self.flow, self.lane, error)


class WorkQueue:
    def __init__(self, pool: Pool, set_up: object, payload: bytes) -> None:
        """Each new process first gets the job `set_up`."""
        self._quick, self._slow = (Lane(pool, set_up, payload, resident) for resident in (True, False))
        self._jobs: dict[tuple[Flow, Lane], deque[Job]] = {}
        self._history = History()
        self._ran_away: set[tuple[Hashable, Hashable]] = set()
        """Each guard and kind of job whose latest was a runaway."""

    @property
    def idle(self) -> bool:
        return self._quick.idle

    async def warm_up(self) -> Any:
        """Starts a process, and returns its answer to `set_up`."""
        return await self._quick.warm_up()

    async def run(
        self, message: object, payload: bytes, flow: Flow, cpu_seconds: float, wait_seconds: float
    ) -> tuple[Any, bytes]:
        """Raises WorkerError, or BusyError after `wait_seconds`. A caller may give up at any time."""
        loop = asyncio.get_running_loop()
        job = Job(message, payload, cpu_seconds, loop.create_future())
        self._add(job, flow, self._quick)
        timer = loop.call_later(wait_seconds, job.expire)
        try:
            return await job.result
        finally:
            job.payload = b""
            timer.cancel()

    def close(self) -> None:
        """Jobs in the queue are still served, and then the processes end."""
        self._quick.close()
        self._slow.close()

    async def serve(self, flow: Flow, lane: Lane, process: Process) -> bool:
        """Runs the flow's first job. False if the process is of no more use."""
        job = self._jobs[flow, lane][0]
        job.running = True
        try:
            if not job.result.done() and process.returncode is None:
                limit = _SLICE_SECONDS if lane is self._quick else job.cpu_seconds
                async with asyncio.timeout(_HUNG_SECONDS):
                    self._settle(job, flow, lane, await exchange(process, job.message, job.payload, limit))
        except RunawayError as error:
            self._stop_runaway(job, flow, error)
        except ProcessLostError as error:
            job.lost_processes += 1
            if job.lost_processes > PROCESSES_PER_LANE:  # Those that were idle may have been killed before it came.
                job.fail(error)
        except WorkerError as error:
            job.fail(error)
        except TimeoutError:
            job.fail(WorkerError("the counting process hangs"))
            return False
        finally:
            job.running = False
            if job.late:
                job.expire()
            self._advance(flow, lane)
        return process.returncode is None

    def abandon(self, flow: Flow, lane: Lane, error: WorkerError) -> None:
        for job in self._jobs.pop((flow, lane)):
            job.fail(error)

    def _settle(self, job: Job, flow: Flow, lane: Lane, reply: Reply) -> None:
        unfinished = isinstance(reply.message, Unfinished)
        self._history.note(flow, max(reply.cpu_seconds, _SLICE_SECONDS * unfinished), again=job.overran)
        if unfinished and lane is self._slow:
            raise RunawayError
        job.overran = unfinished
        if not unfinished and not job.result.done():
            self._ran_away.discard((flow.guard, flow.kind))
            job.result.set_result((reply.message, reply.payload))

    def _stop_runaway(self, job: Job, flow: Flow, error: RunawayError) -> None:
        """After two in a row, the slow jobs like them fail at once.

        Otherwise a broken template would fill the queue, and callers would be told that we are overloaded.
        """
        job.fail(error)
        if (flow.guard, flow.kind) in self._ran_away:
            for (other, lane), jobs in self._jobs.items():
                if lane is self._slow and (other.guard, other.kind) == (flow.guard, flow.kind):
                    for waiting in jobs:
                        waiting.fail(error)
        self._ran_away.add((flow.guard, flow.kind))

    def _add(self, job: Job, flow: Flow, lane: Lane) -> None:
        jobs = self._jobs.setdefault((flow, lane), deque())
        jobs.append(job)
        if len(jobs) == 1:
            self._advance(flow, lane)

    def _advance(self, flow: Flow, lane: Lane) -> None:
        """Gives the flow a turn in the lane, if it has a job left that belongs there."""
        jobs = self._jobs[flow, lane]
        while jobs:
            if jobs[0].result.done():
                jobs.popleft()
            elif lane is self._quick and self._is_slow(jobs[0], flow):
                self._add(jobs.popleft(), flow, self._slow)
            else:
                lane.put(_Turn(self, flow, lane, self._history.cost(flow, jobs[0])))
                return
        del self._jobs[flow, lane]

    def _is_slow(self, job: Job, flow: Flow) -> bool:
        heavy = self._history.is_heavy(flow)
        if heavy:
            self._slow.start_if_room()
        # A job that may yet be short waits for a process to start only if the flow has to wait for one anyway.
        may_wait = self._slow.warm > 0 or (flow, self._slow) in self._jobs
        return job.overran or len(job.payload) > MAX_QUICK_BYTES or (heavy and may_wait)
