"""Lanes of jobs for child processes. Each has processes of its own, so a slow job holds up no other lane.

Lanes share only the pool's limit on the number of processes. At that limit, the one that has idled longest is ended.
A runner is the task that keeps one process and feeds it.
"""

import asyncio
import contextlib
from asyncio.subprocess import Process
from typing import Protocol

from inferenceguard_filters.workers.process import WorkerError, exchange, started
from inferenceguard_filters.workers.turns import Turns, Waiter

MAX_PROCESSES = 16
PROCESSES_PER_LANE = 2
_WAIT_BEFORE_GROWING_SECONDS = 0.1
_IDLE_SECONDS = 300
_SET_UP_SECONDS = 60


class Turn(Waiter, Protocol):
    async def take(self, process: Process) -> bool:
        """Uses the process, and says whether it is fit for more."""

    def fail(self, error: WorkerError) -> None:
        """No process is to be had."""


class _WarmUp:
    guard, cost = None, 0.0

    def __init__(self) -> None:
        self.over = asyncio.Event()
        self.error: WorkerError | None = None

    async def take(self, process: Process) -> bool:
        self.over.set()
        return True

    def fail(self, error: WorkerError) -> None:
        self.error = error
        self.over.set()


class Pool:
    def __init__(self, program: str, size: int = MAX_PROCESSES) -> None:
        self.program = program
        self.slots = asyncio.Semaphore(size)
        self.waiting = 0
        self.closed = False
        self.idle: dict[asyncio.Task[None], set[asyncio.Task[None]]] = {}
        """The idle runners, longest idle first. Each maps to the set of its lane's runners."""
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


class Lane:
    def __init__(self, pool: Pool, set_up: object, payload: bytes, resident: bool) -> None:
        """Each new process first gets the job `set_up`. A `resident` lane keeps one process while it is idle."""
        self._set_up_answer: object = None
        self.warm = 0
        """How many of its processes are set up."""
        self._pool, self._set_up, self._resident = pool, (set_up, payload), resident
        self._turns: Turns[Turn] = Turns()
        self._runners: set[asyncio.Task[None]] = set()
        self._closed = False
        self._growth: asyncio.TimerHandle | None = None

    @property
    def idle(self) -> bool:
        return self._turns.empty() and any(runner in self._pool.idle for runner in self._runners)

    async def warm_up(self) -> object:
        """Starts a process, and returns its answer to `set_up`."""
        turn = _WarmUp()
        self.put(turn)
        await turn.over.wait()
        if turn.error:
            raise turn.error
        return self._set_up_answer

    def put(self, turn: Turn) -> None:
        self._turns.put_nowait(turn)
        self._grow(1)
        if self._growth is None:
            self._grow_later()

    def start_if_room(self) -> None:
        if not self._pool.slots.locked():
            self._grow(1)

    def close(self) -> None:
        """Jobs in the lane are still served, and then the processes end."""
        self._closed = True
        for runner in [runner for runner in self._runners if self.idle and runner in self._pool.idle]:
            self._runners.discard(runner)
            runner.cancel()

    def _grow_later(self) -> None:
        self._growth = asyncio.get_running_loop().call_later(_WAIT_BEFORE_GROWING_SECONDS, self._grow_if_warm)

    def _grow_if_warm(self) -> None:
        # A second process would start no sooner than the one that is starting.
        if self.warm and not self._pool.slots.locked():
            self._grow(PROCESSES_PER_LANE)
        if not self._pool.closed:
            self._grow_later()

    def _stop_growing(self) -> None:
        if self._growth and self._turns.empty():
            self._growth.cancel()
            self._growth = None

    def _grow(self, size: int) -> None:
        if len(self._runners) < size and not self._pool.closed:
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
                        self._set_up_answer = (await exchange(process, *self._set_up)).message
                except TimeoutError:
                    raise WorkerError("the chat template takes too long to compile, so simplify it") from None
                await self._serve(runner, process)
        except WorkerError as error:
            while len(self._runners) <= 1 and not self._turns.empty():
                self._turns.get_nowait().fail(error)
        finally:
            self._runners.discard(runner)
            self._pool.slots.release()
            self._stop_growing()
            if not self._turns.empty():
                self._grow(1)

    async def _serve(self, runner: asyncio.Task[None], process: Process) -> None:
        self.warm += 1
        try:
            while turn := await self._next(runner):
                self._stop_growing()
                if not await turn.take(process):
                    return
        finally:
            self.warm -= 1

    async def _next(self, runner: asyncio.Task[None]) -> Turn | None:
        """None when the process should end."""
        if self._pool.waiting and self.warm > 1:  # Another lane has no process at all.
            return None
        if not self._turns.empty():
            return self._turns.get_nowait()
        self._stop_growing()
        while not self._pool.waiting and not self._closed:
            self._pool.idle[runner] = self._runners
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_IDLE_SECONDS):
                        return await self._turns.get()
            finally:
                self._pool.idle.pop(runner, None)
            if not self._resident or len(self._runners) > 1:
                break
        return None
