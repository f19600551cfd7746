"""One gRPC stream to Envoy, as a filter sees it: a way to reply, and alarms."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import grpc

from inferenceguard_filters.attempts.deadline import Deadline
from inferenceguard_filters.contract import wire
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.messages import Reply

_ASK_FOR_TIME_AFTER_SECONDS = wire.MESSAGE_TIMEOUT_SECONDS / 4
_MAX_WAIT_SECONDS = wire.MESSAGE_TIMEOUT_SECONDS / 4


class Link:
    def __init__(self, context: Any) -> None:
        self.may_ask_for_time = True
        self._context = context
        self._is_writing = False
        self._unsent: deque[Reply] = deque()
        self._first: Sequence[asyncio.Future[None]] = ()
        self._alarms: list[Deadline] = []
        self._writer: asyncio.Task[None] | None = None
        """It sends the replies that no message asked for."""
        self._more_time = self.alarm(lambda: [messages.MORE_TIME])

    def alarm(self, ring: Callable[[], Sequence[Reply]]) -> Deadline:
        self._alarms.append(Deadline(lambda: self.send_later(ring())))
        return self._alarms[-1]

    def owes_reply(self, owes: bool) -> None:
        """Envoy gives up on a message after a short timeout, and each new chunk restarts that timeout.

        Asking for more time costs a message, so we ask only once a reply has been owed for a while.
        """
        if owes and self.may_ask_for_time:
            self._more_time.set(_ASK_FOR_TIME_AFTER_SECONDS)
        else:
            self._more_time.clear()

    def send_nothing_before(self, first: Sequence[asyncio.Future[None]]) -> None:
        """A reply may set off a retry, which must find the failed attempt refunded, and a crash known."""
        self._first = first

    async def send(self, replies: Sequence[Reply]) -> None:
        self._unsent += replies
        while self._writer:  # gRPC takes one write at a time.
            await asyncio.wait([self._writer])
        await self._write()

    def send_later(self, replies: Sequence[Reply]) -> None:
        """They take their place in line now. Envoy fails the stream if the reply to a later chunk overtakes them."""
        self._unsent += replies
        if replies and not (self._is_writing or self._writer):
            self._writer = asyncio.create_task(self._write_if_open())

    def close(self) -> None:
        for alarm in self._alarms:
            alarm.cancel()
        self._alarms.clear()

    async def _write(self) -> None:
        self._is_writing = True
        try:
            while self._first or self._unsent:
                if self._first:
                    first, self._first = self._first, ()
                    await asyncio.wait(first, timeout=_MAX_WAIT_SECONDS)
                else:
                    await self._context.write(self._unsent.popleft())
        finally:
            self._is_writing = False

    async def _write_if_open(self) -> None:
        try:
            with contextlib.suppress(grpc.aio.BaseError, asyncio.InvalidStateError):
                await self._write()
        finally:
            self._writer = None
