"""The chunks of an answer that have not gone to the caller yet.

A chunk may go once every event that it touches has been judged sound. An error event then never lands inside another
event, or after the end mark. Chunks are delayed but never rewritten, so Envoy has every byte if the processor dies.
"""

from collections import deque

from inferenceguard_filters.answers.encoding import MAX_DECODED_BYTES, Finisher, Identity

MAX_HELD_BYTES = 2 << 20
"""Half of Envoy's buffer: holding all of it would stall the stream."""

_Chunk = tuple[bytes, int, Finisher]
"""Its decoded bytes, the room that it takes in Envoy, and what could end the encoding after it."""


class Holdback:
    """Offsets count the bytes of the decoded body."""

    def __init__(self, decoder: Identity) -> None:
        self.decoder = decoder
        self.received = 0
        self.sent = 0
        self._chunks: deque[_Chunk] = deque()
        self._size = 0
        self._finisher = decoder.finisher()

    def __len__(self) -> int:
        return len(self._chunks)

    @property
    def full(self) -> bool:
        return self._size > MAX_HELD_BYTES or self.received - self.sent > MAX_HELD_BYTES

    def add(self, raw: bytes) -> bytes:
        """Returns the chunk decoded."""
        plain = self.decoder.decode(raw, MAX_DECODED_BYTES)
        self._chunks.append((plain, len(raw), self.decoder.finisher()))
        self._size += len(raw)
        self.received += len(plain)
        return plain

    def skip(self, size: int) -> None:
        """So many bytes of a body with no encoding went out while none was held."""
        self.received += size
        self.sent += size

    def count_sendable(self, sound_bytes: int) -> int:
        """Those that are sound, or all if the rest are too large to hold, as a burst is that ends inside an event."""
        count = self._count_within(sound_bytes)
        if self._size > MAX_HELD_BYTES and sum(size for _, size, _ in list(self._chunks)[count:]) > MAX_HELD_BYTES:
            return len(self._chunks)
        return count

    def _count_within(self, sound_bytes: int) -> int:
        """How many of the oldest chunks lie wholly in the sound part of the body."""
        if self.decoder.may_be_over:
            return 0
        room, count = sound_bytes - self.sent, 0
        for position, (plain, _, _) in enumerate(self._chunks, 1):
            if not room or (room := room - len(plain)) < 0:
                break
            if plain:  # One that decodes to nothing may start the encoding's end, so it waits for the next.
                count = position
        return count

    def release(self, count: int) -> None:
        for _ in range(count):
            plain, size, self._finisher = self._chunks.popleft()
            self.sent += len(plain)
            self._size -= size

    def sound(self, sound_bytes: int) -> bytes | None:
        """The sound part of the held chunks. None if what has gone out ends inside an event that is not sound."""
        plain = b"".join(plain for plain, _, _ in self._chunks)
        return plain[: sound_bytes - self.sent] if sound_bytes >= self.sent else None

    def ending(self, plain: bytes) -> bytes | None:
        """These bytes, encoded to end the body in place of the held chunks. None if they cannot be."""
        return self._finisher(plain) if self._finisher else None
