"""Decides which chunks of an answer may go to the client, and what replaces them after a fault.

Chunks are only ever delayed, never rewritten, until there is a fault. So if the processor dies, Envoy still has every
byte. Nothing goes out before real output, so that a bad attempt can be retried unseen. After that a chunk goes out
once every event that it touches has been judged, so that an error event never lands inside another event or after
the end mark.
"""

from collections import deque

from inferenceguard_filters.answers import encoding
from inferenceguard_filters.answers.framing import Framer
from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.facts import Facts

MAX_HELD_BYTES = 2 << 20
"""Half of Envoy's buffer: holding all of it would stall the stream."""


class Gate:
    def __init__(
        self, dialect: Dialect, facts: Facts, policy: ResponsePolicy, content_type: str, content_encoding: str = ""
    ) -> None:
        framer = Framer.for_content_type(content_type, facts.expects.stream)
        decoder = encoding.for_header(content_encoding)
        self._dialect = dialect
        self._framer = framer or Framer(streamed=False)
        self._decoder = decoder or encoding.Identity()
        self._encoded = isinstance(decoder, encoding.Gzip)
        self._enforces = Action.ENFORCE in policy.checks.values()
        self._known = framer is not None and decoder is not None
        self._held: deque[tuple[bytes, bytes]] = deque()
        self._held_bytes = 0
        self._sent_bytes = 0
        self._received_bytes = 0
        self.judge = Judge(dialect, facts, policy.checks, self._framer)
        self.open = not self._enforces
        """The response headers may go out."""

    @property
    def held(self) -> int:
        return len(self._held)

    @property
    def streamed(self) -> bool:
        return bool(self._framer.streamed)

    def feed(self, raw: bytes | None, end: bool = False) -> int:
        """Takes one chunk, if any, and returns how many of the held chunks may now go out unchanged, oldest first."""
        judge = self.judge
        if not self._known and (raw or not end):  # No body at all is an empty answer in any format.
            judge.give_up("unknown_format")
        if raw is None and not end:
            return self._settle()
        plain = (self._decode(raw) if self._encoded else raw) if raw else b""
        self._received_bytes += len(plain)
        judge.feed(plain, end)
        if raw is None:
            return self._settle()
        is_sound = judge.good_bytes == self._received_bytes and raw and not judge.fault
        if is_sound and self.open and not (self._held or self._encoded):  # Most chunks of most streams.
            self._sent_bytes = self._received_bytes
            return 1
        self._held.append((raw, plain))
        self._held_bytes += max(len(raw), len(plain))
        return self._settle()

    def ending(self, fault: Fault, request_id: str = "") -> bytes | None:
        """What replaces the held chunks: their sound events, then one error event. None if it cannot be encoded."""
        sound = b"".join(plain for _, plain in self._held)[: self.judge.good_bytes - self._sent_bytes]
        return self._decoder.ending(sound + self._dialect.error_event(fault, request_id, sse=self._framer.sse))

    def _settle(self) -> int:
        judge = self.judge
        if self._held_bytes > MAX_HELD_BYTES or not self._enforces:
            self._make_room()
        if judge.fault:
            return 0
        self.open = self.open or judge.begun or judge.done
        return self._release() if self.open else 0

    def _decode(self, raw: bytes) -> bytes:
        try:
            return b"" if self.judge.done else self._decoder.decode(raw, MAX_HELD_BYTES)
        except encoding.UndecodableError:
            self.judge.give_up("unknown_format")
            return b""

    def _make_room(self) -> None:
        """Sound events can go out early, at the cost of a retry. One that is still arriving cannot be judged."""
        if self.judge.done:
            return
        self.open = True
        stuck = self._enforces and not self._sendable()
        if stuck or self._received_bytes - self.judge.good_bytes > MAX_HELD_BYTES:
            self.judge.give_up("too_large")

    def _sendable(self) -> int:
        if self.judge.done or not self._enforces:
            return len(self._held)
        if self._decoder.ended:
            return 0
        # A chunk that decodes to nothing waits for the next: it may be the start of the encoding's end.
        room, count = self.judge.good_bytes - self._sent_bytes, 0
        for position, (_, plain) in enumerate(self._held, 1):
            if not room or (room := room - len(plain)) < 0:
                break
            if plain:
                count = position
        return count

    def _release(self) -> int:
        count = self._sendable()
        for _ in range(count):
            raw, plain = self._held.popleft()
            self._decoder.sent(raw, plain)
            self._sent_bytes += len(plain)
            self._held_bytes -= max(len(raw), len(plain))
        return count
