"""How large an answer is on the wire, and so about how many tokens are in the part of it that nobody read.

Nearly all of a stream's bytes are the frames of its events, which are all alike. So the events that were judged give a
rate that holds for the rest, whatever the API and the encoding.
"""

from typing import NamedTuple

_PIECES_FOR_A_RATE = 8
# What a token takes once it is compressed: a few letters in a document, and in a stream also a frame's remains.
_PACKED_BYTES_PER_TOKEN = 3
_PACKED_BYTES_PER_EVENT = 24


class _Mark(NamedTuple):
    received: int
    pieces: int


class Extent:
    def __init__(self) -> None:
        self.received = 0
        """The bytes of the body, as they were sent."""
        self._first = self._last = _Mark(0, 0)

    def note_output(self, pieces: int) -> None:
        """The bytes received so far hold this many pieces of output."""
        self._last = _Mark(self.received, pieces)
        if not self._first.pieces:  # The events that open a stream may be large, and are left out of the rate.
            self._first = self._last

    @property
    def has_rate(self) -> bool:
        return self._last.pieces - self._first.pieces >= _PIECES_FOR_A_RATE

    def unread_tokens(self, read_tokens: int, *, streamed: bool) -> int:
        """Of what came after the last output that was noted. With no rate, the body is taken to be compressed."""
        first, last = self._first, self._last
        unread_bytes = self.received - last.received
        if not self.has_rate:
            return unread_bytes // (_PACKED_BYTES_PER_EVENT if streamed else _PACKED_BYTES_PER_TOKEN)
        bytes_per_piece = max(last.received - first.received, 1) / (last.pieces - first.pieces)
        return round(unread_bytes / bytes_per_piece * read_tokens / last.pieces)
