"""One gRPC stream to Envoy, as a filter sees it: a way to reply, and alarms."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

import grpc

from inferenceguard_filters.contract import wire
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.messages import Reply

_ASK_FOR_TIME_AFTER_SECONDS = wire.MESSAGE_TIMEOUT_SECONDS / 4
_MAX_WAIT_SECONDS = wire.MESSAGE_TIMEOUT_SECONDS / 4


class Alarm:
    """A deadline that is cheap to push back, which a stream does at every chunk."""

    def __init__(self, link: "Link", ring: Callable[[], Sequence[Reply]]) -> None:
        self._link, self._ring = link, ring
        self._due: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0

    def set(self, seconds: float) -> None:
        self._due = time.monotonic() + seconds
        if self._timer is None or self._due < self._timer_due:
            self._start(self._due)

    def clear(self) -> None:
        self._due = None

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _start(self, due: float) -> None:
        self.close()
        self._timer_due = due
        self._timer = asyncio.get_running_loop().call_later(due - time.monotonic(), self._wake)

    def _wake(self) -> None:
        self._timer = None
        if self._due is not None and self._due > self._timer_due:
            self._start(self._due)
        elif self._due is not None:
            self._due = None
            self._link.send_later(self._ring())


class Link:
    def __init__(self, context: Any) -> None:
        self._context = context
        self._writing = asyncio.Lock()
        self._unsent: deque[Reply] = deque()
        self._first: list[asyncio.Future[None]] = []
        self._alarms: list[Alarm] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._more_time = self.alarm(lambda: [messages.MORE_TIME])

    def alarm(self, ring: Callable[[], Sequence[Reply]]) -> Alarm:
        self._alarms.append(Alarm(self, ring))
        return self._alarms[-1]

    def owes_reply(self, owes: bool) -> None:
        """Envoy gives up on a message after a short timeout, and each new chunk restarts that timeout.

        Asking for more time costs a message, so we ask only once a reply has been owed for a while.
        """
        if owes:
            self._more_time.set(_ASK_FOR_TIME_AFTER_SECONDS)
        else:
            self._more_time.clear()

    def send_nothing_before(self, *first: asyncio.Future[None] | None) -> None:
        """A reply may set off a retry, which must find the failed attempt refunded, and a crash known."""
        self._first = list(filter(None, first))

    async def send(self, replies: Sequence[Reply]) -> None:
        self._unsent += replies
        async with self._writing:
            if self._first:
                first, self._first = self._first, []
                await asyncio.wait(first, timeout=_MAX_WAIT_SECONDS)
            while self._unsent:
                await self._context.write(self._unsent.popleft())

    def send_later(self, replies: Sequence[Reply]) -> None:
        """They take their place in line now. Envoy fails the stream if the reply to a later chunk overtakes them."""
        if replies:
            self._unsent += replies
            self._start(self._send_if_open())

    def in_background(self, job: Callable[[], Awaitable[Sequence[Reply]]]) -> None:
        """Sends the job's replies when it has them."""

        async def run() -> None:
            self.send_later(await job())

        self._start(run())

    def close(self) -> None:
        for alarm in self._alarms:
            alarm.close()
        self._alarms.clear()

    def _start(self, job: Coroutine[Any, Any, None]) -> None:
        self._tasks = [task for task in self._tasks if not task.done()]
        self._tasks.append(asyncio.create_task(job))

    async def _send_if_open(self) -> None:
        with contextlib.suppress(grpc.aio.BaseError, asyncio.InvalidStateError):
            await self.send(())
