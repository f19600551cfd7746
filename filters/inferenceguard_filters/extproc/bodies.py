"""The two ways in which Envoy passes a response body through a processor."""

from collections import deque
from collections.abc import Sequence
from typing import Protocol

from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.messages import Reply

_MAX_DUPLEX_CHUNK_BYTES = 64 << 10


class Body(Protocol):
    mode: str
    can_leave: bool
    """Closing the stream early loses nothing."""

    @property
    def waiting(self) -> int:
        """How many chunks have arrived and are not answered yet."""

    def arrived(self, chunk: bytes, end: bool) -> None: ...

    def release(self, count: int) -> Sequence[Reply]:
        """Lets the oldest `count` chunks go on as they are."""

    def replace(self, ending: bytes) -> Sequence[Reply]:
        """Ends the body with these bytes in place of the waiting chunks. Empty when that cannot be done."""

    def drop(self) -> Sequence[Reply]:
        """Discards the waiting chunks."""


class Streamed:
    """Envoy keeps each chunk until we answer it, and forwards what is unanswered if we leave or die."""

    mode = "STREAMED"
    can_leave = True

    def __init__(self) -> None:
        self.waiting = 0

    def arrived(self, chunk: bytes, end: bool) -> None:
        self.waiting += 1

    def release(self, count: int) -> Sequence[Reply]:
        self.waiting -= count
        return [messages.CHUNK_OK] * count

    def replace(self, ending: bytes) -> Sequence[Reply]:
        dropped = self.drop()
        return [messages.proceed("response_body", body=ending), *dropped[1:]] if dropped else []

    def drop(self) -> Sequence[Reply]:
        return [messages.DROP_CHUNK] * len(self.release(self.waiting))


class Duplex:
    """Envoy keeps nothing: the client gets only what we send back, so we stay to the end."""

    mode = "FULL_DUPLEX_STREAMED"
    can_leave = False

    def __init__(self) -> None:
        self._waiting: deque[tuple[bytes, bool]] = deque()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def arrived(self, chunk: bytes, end: bool) -> None:
        self._waiting.append((chunk, end))

    def release(self, count: int) -> Sequence[Reply]:
        chunks = [self._waiting.popleft() for _ in range(count)]
        return _send(b"".join(chunk for chunk, _ in chunks), end=chunks[-1][1])

    def replace(self, ending: bytes) -> Sequence[Reply]:
        self._waiting.clear()
        return _send(ending, end=True)

    def drop(self) -> Sequence[Reply]:
        self._waiting.clear()
        return []


def _send(data: bytes, end: bool) -> Sequence[Reply]:
    size = _MAX_DUPLEX_CHUNK_BYTES
    starts = range(0, len(data) or 1, size)
    return [messages.duplex_chunk(data[start : start + size], end and start == starts[-1]) for start in starts]
