"""Finds an engine's token counts in a body that is too large, or too strange, to parse. It keeps none of the body.

A model cannot write such a count in its text, where every quote is escaped. A caller can have one echoed in a tool's
schema, so the highest is taken, and a forgery can only raise its own charge.
"""

import re
from collections import Counter

from inferenceguard_filters.dialects.update import Usage

_PROMPT = (b"prompt_tokens", b"input_tokens", b"prompt_eval_count")
_CACHED_PROMPT = (b"cache_read_input_tokens", b"cache_creation_input_tokens")
"""Messages leaves these out of its `input_tokens`."""
_OUTPUT = (b"completion_tokens", b"output_tokens", b"eval_count", b"generated_tokens")
_COUNT = re.compile(rb'"(%b)"\s{0,8}:\s{0,8}(\d{1,12})(?=\D)' % b"|".join((*_PROMPT, *_CACHED_PROMPT, *_OUTPUT)))
_PENDING = re.compile(rb'"status"\s{0,8}:\s{0,8}"(?:queued|in_progress)"')
_OVERLAP_BYTES = 64


class Tally:
    def __init__(self) -> None:
        self.received = 0
        self.counted_at = 0
        """The offset of the latest count."""
        self.has_ended = False
        self.is_pending = False
        """Some part of it says that a response is still being written, as every stream of Responses does at first."""
        self._counts: Counter[bytes] = Counter()
        self._first_byte = self._tail = b""

    def feed(self, chunk: bytes, end: bool = False) -> None:
        self.received, self.has_ended = self.received + len(chunk), self.has_ended or end
        self._first_byte = self._first_byte or chunk.lstrip()[:1]
        text, start = self._tail + chunk, len(self._tail)
        self._tail = text[-_OVERLAP_BYTES:]
        self.is_pending = self.is_pending or _PENDING.search(text) is not None
        if b'_tokens"' not in text and b'eval_count"' not in text:
            return
        for found in _COUNT.finditer(text):
            if found.end() >= start:
                name, count, before = found[1], int(found[2]), self._counts[found[1]]
                # A list has one answer for each prompt. A stream's counts are running totals.
                self._counts[name] = before + count if self._first_byte == b"[" else max(before, count)
                self.counted_at = self.received - len(text) + found.end()

    @property
    def usage(self) -> Usage:
        counts = self._counts
        prompt = max(counts[name] for name in _PROMPT)
        prompt = max(prompt, counts[b"input_tokens"] + sum(counts[name] for name in _CACHED_PROMPT))
        return Usage(prompt or None, max((counts[name] for name in _OUTPUT if name in counts), default=None))
