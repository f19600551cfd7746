"""Knows a stream's next token by its frame, so that it can take a short way through the processor.

Most events of a stream differ only in one JSON string, their piece of output. Such an event can bring no finish, error
or count, and the detectors look only at every few pieces. So until their next look, it can go out at once, and its
piece can be added to the answer later, with the others. No verdict depends on that. It saves most of a chunk's cost,
because between two tokens of a stream the code of the long way falls out of the CPU's caches.
"""

import json

import orjson

_MAX_EVENT_BYTES = 2048
"""It bounds what a stream keeps unread."""
_EAGER_TRIES, _TRY_EVERY_CHUNKS = 4, 16


class Skimmer:
    __slots__ = ("_after", "_before", "_chunks", "_misses", "_pieces", "_room")

    def __init__(self) -> None:
        self._before = self._after = b""
        """The frame, with the quotes of the piece."""
        self._room = self._misses = 0
        self._chunks: list[bytes] = []
        self._pieces: list[str] = []

    @property
    def is_worth_trying(self) -> bool:
        """Some streams have no steady frame, as when each event is numbered."""
        return self._misses <= _EAGER_TRIES or self._misses % _TRY_EVERY_CHUNKS == 0

    def expect(self, event: bytes, piece: str, count: int) -> None:
        """Takes up to `count` events like this one, unless it is unclear where its piece stands."""
        # Engines write what is not ASCII either as it is or as escapes.
        written = json.dumps(piece, ensure_ascii=event.isascii()).encode(errors="replace")
        before, found, after = event.partition(written)
        if found and event.rfind(written) == len(before):
            self._before, self._after, self._room = before + b'"', b'"' + after, count

    def takes(self, chunk: bytes) -> bool:
        before, after = self._before, self._after
        if not (self._room and chunk.startswith(before) and chunk.endswith(after) and len(chunk) <= _MAX_EVENT_BYTES):
            return False
        try:
            piece = orjson.loads(chunk[len(before) - 1 : len(chunk) - len(after) + 1])
        except orjson.JSONDecodeError:  # What stands between them is not one string.
            return False
        if not piece:
            return False
        self._room -= 1
        self._chunks.append(chunk)
        self._pieces.append(piece)
        return True

    def stop(self) -> tuple[list[bytes], list[str]] | None:
        """Returns the chunks that it took and their pieces. It takes no more until it is told what to expect."""
        self._room = 0
        if not self._chunks:
            self._misses += 1
            return None
        taken, self._chunks, self._pieces, self._misses = (self._chunks, self._pieces), [], [], 0
        return taken
