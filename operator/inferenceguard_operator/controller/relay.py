"""The xDS port. A follower passes its connections on to the leader, still encrypted.

So one process sees every acknowledgement and report, which staging, status and health all need. While the leader
cannot be reached, a follower serves its own snapshot, which is built from the same objects.

While the Lease changes hands, two operators may each take the other for the leader. A connection that comes back to
one of them is known by its opening bytes, and is served there.
"""

import asyncio
import contextlib
from collections.abc import Callable

from inferenceguard_filters.programs.addresses import Address

_CONNECT_SECONDS = 1
_CHECK_SECONDS = 0.5
_OPENING_BYTES = 43
"""A TLS ClientHello this far, which ends with the client's 32 random bytes."""
_OPENING_SECONDS = 10

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Relay:
    def __init__(self, local: Address, other_leader: Callable[[], Address | None]) -> None:
        self._local, self._other_leader = local, other_leader
        self._relayed: list[bytes] = []
        """The opening of each open connection."""

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError, OSError, EOFError):
            opening = await asyncio.wait_for(reader.readexactly(_OPENING_BYTES), _OPENING_SECONDS)
            leader, came_back = self._other_leader(), opening in self._relayed
            relayed = await _connect(leader) if leader and not came_back else None
            if far := relayed or await _connect(self._local):
                self._relayed.append(opening)
                far[1].write(opening)
                misplaced = self._until_misplaced(leader if relayed or came_back else None)
                tasks = [asyncio.create_task(job) for job in (_copy(reader, far[1]), _copy(far[0], writer), misplaced)]
                try:
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    self._relayed.remove(opening)
                    far[1].close()
                    for task in tasks:
                        task.cancel()

    async def _until_misplaced(self, target: Address | None) -> None:
        """Returns when the peer would be better off connecting again."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            leader = self._other_leader()
            if target and leader != target:
                return
            if not target and leader and (probe := await _connect(leader)):
                probe[1].close()
                return


async def _connect(address: Address) -> _Connection | None:
    try:
        return await asyncio.wait_for(asyncio.open_connection(*address), _CONNECT_SECONDS)
    except OSError:
        return None


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 18):
            writer.write(data)
            await writer.drain()
