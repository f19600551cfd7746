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
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.errors import Fault
from inferenceguard_filters.facts import Facts
from inferenceguard_filters.policy.responses import Action, ResponsePolicy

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
        self._enforces = Action.ENFORCE in policy.checks.values()
        self._held: deque[tuple[bytes, bytes]] = deque()
        self._sent_bytes = 0
        self._received_bytes = 0
        self.judge = Judge(dialect, facts, policy.checks, self._framer)
        self.open = not self._enforces
        """The response headers may go out."""
        if framer is None or decoder is None:
            self.judge.give_up("unknown_format")

    @property
    def held(self) -> int:
        return len(self._held)

    @property
    def streamed(self) -> bool:
        return bool(self._framer.streamed)

    def feed(self, raw: bytes | None, end: bool = False) -> int:
        """Takes one chunk, if any, and returns how many of the held chunks may now go out unchanged, oldest first."""
        judge = self.judge
        try:
            plain = self._decoder.decode(raw or b"", MAX_HELD_BYTES)
        except encoding.UndecodableError:
            plain = b""
            judge.give_up("unknown_format")
        if raw is not None:
            self._held.append((raw, plain))
        self._received_bytes += len(plain)
        judge.feed(plain, end)
        judged_from = self._sent_bytes if self._enforces else judge.good_bytes
        if not judge.done and self._received_bytes - judged_from > MAX_HELD_BYTES:
            judge.give_up("too_large")
        if judge.fault:
            return 0
        self.open = self.open or judge.begun or judge.done
        return self._release() if self.open else 0

    def ending(self, fault: Fault, request_id: str = "") -> bytes | None:
        """What replaces the held chunks: their sound events, then one error event. None if it cannot be encoded."""
        sound = b"".join(plain for _, plain in self._held)[: self.judge.good_bytes - self._sent_bytes]
        return self._decoder.ending(sound + self._dialect.error_event(fault, request_id, sse=self._framer.sse))

    def _release(self) -> int:
        everything = self.judge.done or not self._enforces
        count = 0
        while self._held and (everything or self._sent_bytes + len(self._held[0][1]) <= self.judge.good_bytes):
            raw, plain = self._held.popleft()
            self._decoder.sent(raw, plain)
            self._sent_bytes += len(plain)
            count += 1
        return count
