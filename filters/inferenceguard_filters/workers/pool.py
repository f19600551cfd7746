"""Queues of jobs for child processes. Each has processes of its own, so a slow job holds up no other queue.

Queues share only the pool's limit on the number of processes. At that limit, the one that has idled longest is ended.
A runner is the task that keeps one process and feeds it.
"""

import asyncio
import contextlib
from asyncio.subprocess import Process
from dataclasses import dataclass
from typing import Any

from inferenceguard_filters.workers.process import ProcessLostError, WorkerError, exchange, started

MAX_PROCESSES = 16
_PROCESSES_PER_QUEUE = 2
_WAIT_BEFORE_GROWING_SECONDS = 0.1
_IDLE_SECONDS = 300
_SET_UP_SECONDS = 60
_JOB_SECONDS = 8


@dataclass(slots=True)
class _Job:
    message: object
    payload: bytes
    result: "asyncio.Future[tuple[Any, bytes]]"
    taken: bool = False
    timer: asyncio.TimerHandle | None = None


class Pool:
    def __init__(self, program: str, size: int = MAX_PROCESSES) -> None:
        self.program = program
        self.slots = asyncio.Semaphore(size)
        self.waiting = 0
        self.closed = False
        self.idle: dict[asyncio.Task[None], set[asyncio.Task[None]]] = {}
        """The idle runners, longest idle first. Each maps to the set of its queue's runners."""
        self.tasks: set[asyncio.Task[None]] = set()

    async def take_slot(self) -> None:
        if self.slots.locked() and self.idle:
            runner = next(iter(self.idle))
            self.idle.pop(runner).discard(runner)
            runner.cancel()
        self.waiting += 1
        try:
            await self.slots.acquire()
        finally:
            self.waiting -= 1

    async def close(self) -> None:
        self.closed = True
        for task in self.tasks:
            if not task.cancelling():  # A second cancel would cut short its wait for the process.
                task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)


class WorkQueue:
    def __init__(self, pool: Pool, set_up: object, payload: bytes, resident: bool) -> None:
        """Each new process first gets the job `set_up`. A `resident` queue keeps one process while it is idle."""
        self._pool, self._set_up, self._resident = pool, (set_up, payload), resident
        self._jobs: asyncio.Queue[_Job] = asyncio.Queue()
        self._runners: set[asyncio.Task[None]] = set()
        self._closed = False
        self._busy = 0

    @property
    def idle(self) -> bool:
        return self._jobs.empty() and any(runner in self._pool.idle for runner in self._runners)

    async def warm_up(self) -> Any:
        """Starts a process, and returns its answer to `set_up`."""
        return (await self.run(None, b""))[0]

    async def run(self, message: object, payload: bytes) -> tuple[Any, bytes]:
        """Raises WorkerError. A caller may give up at any time, and the queue carries on."""
        try:
            return await self._run(message, payload)
        except ProcessLostError:  # It may have been killed while it was idle, through no fault of this job.
            return await self._run(message, payload)

    def close(self) -> None:
        """Jobs in the queue are still served, and then the processes end."""
        self._closed = True
        for runner in [runner for runner in self._runners if self.idle and runner in self._pool.idle]:
            self._runners.discard(runner)
            runner.cancel()

    async def _run(self, message: object, payload: bytes) -> tuple[Any, bytes]:
        loop = asyncio.get_running_loop()
        job = _Job(message, payload, loop.create_future())
        self._jobs.put_nowait(job)
        self._grow(1)
        job.timer = loop.call_later(_WAIT_BEFORE_GROWING_SECONDS, self._grow_if_waiting, job)
        try:
            return await job.result
        finally:
            job.timer.cancel()
            job.payload = b""

    def _grow_if_waiting(self, job: _Job) -> None:
        if job.taken or job.message is None:
            return
        if self._busy and not self._pool.slots.locked():
            self._grow(_PROCESSES_PER_QUEUE)
        else:  # A second process would start no sooner than the one that is starting.
            job.timer = asyncio.get_running_loop().call_later(_WAIT_BEFORE_GROWING_SECONDS, self._grow_if_waiting, job)

    def _grow(self, size: int) -> None:
        if len(self._runners) < size:
            task = asyncio.create_task(self._keep_process())
            self._runners.add(task)
            self._pool.tasks.add(task)
            task.add_done_callback(self._pool.tasks.discard)

    async def _keep_process(self) -> None:
        runner = asyncio.current_task()
        assert runner
        await self._pool.take_slot()
        try:
            async with started(self._pool.program) as process:
                try:
                    async with asyncio.timeout(_SET_UP_SECONDS):
                        ready, _ = await exchange(process, *self._set_up)
                    await self._serve(runner, process, ready)
                except TimeoutError:
                    raise WorkerError("the chat template takes too long to compile, so simplify it") from None
        except WorkerError as error:
            while len(self._runners) <= 1 and not self._jobs.empty():
                _settle(self._jobs.get_nowait(), error)
        finally:
            self._runners.discard(runner)
            self._pool.slots.release()
            if not self._jobs.empty() and not self._pool.closed:
                self._grow(1)

    async def _serve(self, runner: asyncio.Task[None], process: Process, ready: object) -> None:
        while job := await self._next(runner):
            job.taken = True
            if job.result.done() or job.message is None:
                _settle(job, (ready, b""))
                continue
            self._busy += 1
            try:
                async with asyncio.timeout(_JOB_SECONDS):
                    _settle(job, await exchange(process, job.message, job.payload))
            except (TimeoutError, ProcessLostError) as error:
                _settle(job, error if isinstance(error, ProcessLostError) else WorkerError("counting took too long"))
                return
            except WorkerError as error:
                _settle(job, error)
            finally:
                self._busy -= 1

    async def _next(self, runner: asyncio.Task[None]) -> _Job | None:
        """None when the process should end."""
        if not self._jobs.empty():
            return self._jobs.get_nowait()
        while not self._pool.waiting and not self._closed:
            self._pool.idle[runner] = self._runners
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_IDLE_SECONDS):
                        return await self._jobs.get()
            finally:
                self._pool.idle.pop(runner, None)
            if not self._resident or len(self._runners) > 1:
                break
        return None


def _settle(job: _Job, outcome: tuple[Any, bytes] | WorkerError) -> None:
    if job.result.done():
        return
    if isinstance(outcome, WorkerError):
        job.result.set_exception(outcome)
    else:
        job.result.set_result(outcome)
