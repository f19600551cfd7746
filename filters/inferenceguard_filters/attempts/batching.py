"""Larger pieces for a processor that is filling up. A chunk costs much the same however many tokens it holds.

There are two ways to get them. The filter asks the engine for several tokens a chunk, and the proxy reads its sockets
less often. Either way the first token goes out at once, and no later one waits for more than MAX_WAIT_SECONDS.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass

MAX_WAIT_SECONDS = 0.09
"""With the loop's own delays, that is about 100 ms."""
MAX_BODY_BYTES = 1 << 20
"""A changed request is sent back to Envoy whole, which must cost less than the chunks that it saves."""
_MAX_TOKENS_PER_CHUNK = 5
"""An engine counts tokens and not time, so this bounds the wait if it slows down after it was asked."""
_TICK_SECONDS = MAX_WAIT_SECONDS / 6
_SAMPLE_TOKENS = 16
_SAMPLE_WEIGHT = 0.1
_SLOWEST_SAMPLE_SECONDS = 2 * MAX_WAIT_SECONDS
"""For a token. It keeps one stream's long pause from outweighing all the others."""


@dataclass(slots=True)
class Pace:
    """How one replica streams, on one API, the answers that it could be asked to batch."""

    seconds_per_token: float | None = None
    reasons: bool = False
    """Some of vLLM's reasoning parsers lose or misplace text when a marker shares its chunk with other tokens."""

    def note(self, seconds_per_token: float) -> None:
        sample = min(seconds_per_token, _SLOWEST_SAMPLE_SECONDS)
        before = sample if self.seconds_per_token is None else self.seconds_per_token
        self.seconds_per_token = before + _SAMPLE_WEIGHT * (sample - before)


class Stopwatch:
    """Times one stream while it runs, since a burst of long answers cannot wait for the first of them to end."""

    def __init__(self) -> None:
        self._tokens, self._at = 0, 0.0

    def lap(self, pace: Pace, tokens: int) -> None:
        if self._tokens and tokens - self._tokens < _SAMPLE_TOKENS:
            return
        now = time.monotonic()
        if self._tokens:
            pace.note((now - self._at) / (tokens - self._tokens))
        self._tokens, self._at = tokens, now


def tokens_per_chunk(paces: Iterable[Pace]) -> int:
    """What to ask of whichever of these replicas gets the request. It is 1 until one of them has been timed."""
    paces = list(paces)
    slowest = max((pace.seconds_per_token for pace in paces if pace.seconds_per_token), default=None)
    if slowest is None or any(pace.reasons for pace in paces):
        return 1
    return min(1 + int(MAX_WAIT_SECONDS / slowest), _MAX_TOKENS_PER_CHUNK)


def with_interval(body: bytes, tokens: int) -> bytes:
    """`body` is a JSON object that has other fields, and lacks this one. Every byte of it stays."""
    return body.replace(b"{", b'{"stream_interval":%d,' % tokens, 1)


def seconds_until_next_read(now: float) -> float:
    """Every wait ends on one grid of ticks, so that many streams share a wake-up, here and in Envoy.

    A wait lasts several ticks. With only one, all the streams would be read at once, and hold up new requests.
    """
    return MAX_WAIT_SECONDS - now % _TICK_SECONDS
