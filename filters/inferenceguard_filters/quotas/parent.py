"""Counters that several workers share with no Valkey: their parent keeps them, and answers on a Unix socket.

The messages are pickled, so the socket must be in a folder that no other user can enter.
"""

import asyncio
import contextlib
import itertools
import pickle
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

from inferenceguard_filters.quotas.claims import Balance, Ticket
from inferenceguard_filters.quotas.store import Store, StoreError
from inferenceguard_filters.workers.protocol import HEADER, frame


@contextlib.asynccontextmanager
async def serving(store: Store, socket: Path) -> AsyncIterator[None]:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError, asyncio.CancelledError):
            while True:
                number, method, arguments, options = await _read(reader)
                try:
                    result = await getattr(store, method)(*arguments, **options)
                except StoreError as error:
                    result = error
                writer.write(frame((number, result)))
                await writer.drain()

    with contextlib.closing(await asyncio.start_unix_server(answer, socket)):
        yield


class ParentStore:
    timeout_seconds = 5.0
    """The parent is never away for good, since its workers end with it. It can only be short of CPU."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self._connecting = asyncio.Lock()
        self._connection: tuple[asyncio.StreamWriter, asyncio.Task[None]] | None = None
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    async def ping(self) -> None:
        await self._call("ping")

    async def reserve(self, ticket: Ticket, *, force: bool) -> list[Balance]:
        return list(await self._call("reserve", ticket, force=force))

    async def renew(self, tickets: Sequence[Ticket]) -> None:
        await self._call("renew", tickets)

    async def settle(self, ticket: Ticket, tokens: int) -> None:
        await self._call("settle", ticket, tokens)

    async def close(self) -> None:
        if self._connection:
            writer, receiver = self._connection
            writer.close()
            await receiver

    async def _call(self, method: str, *arguments: object, **options: object) -> Any:
        writer, number = await self._writer(), next(self._numbers)
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            writer.write(frame((number, method, arguments, options)))
            result = await answer
        finally:
            del self._waiting[number]
        if isinstance(result, StoreError):
            raise result
        return result

    async def _writer(self) -> asyncio.StreamWriter:
        async with self._connecting:
            if self._connection is None or self._connection[0].is_closing():
                try:
                    reader, writer = await asyncio.open_unix_connection(str(self._socket))
                except OSError as error:
                    raise StoreError(str(error)) from error
                self._connection = writer, asyncio.create_task(self._receive(reader, writer))
            return self._connection[0]

    async def _receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            while True:
                self._resolve(*await _read(reader))
        for number in self._waiting:
            self._resolve(number, StoreError("the parent process hung up"))

    def _resolve(self, number: int, result: object) -> None:
        if (answer := self._waiting.get(number)) and not answer.done():
            answer.set_result(result)


async def _read(reader: asyncio.StreamReader) -> Any:
    size, *_ = HEADER.unpack(await reader.readexactly(HEADER.size))
    return pickle.loads(await reader.readexactly(size))
