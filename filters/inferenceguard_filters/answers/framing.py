"""Splits a body into events: server-sent events, JSON lines, or one JSON document.

Everything stays in bytes until an event is whole, because a chunk may end inside a character. Every event carries
the offset at which it ends, so that a bad stream can be cut between two events.
"""

import re
from typing import NamedTuple

_LINE_END = re.compile(rb"\r\n|\n|\r")
_SSE_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")
_BOM = b"\xef\xbb\xbf"
_LINE_TYPES = ("application/jsonlines", "application/x-ndjson", "application/jsonl", "application/ndjson")


class Event(NamedTuple):
    data: bytes
    """Empty for a comment or a blank line."""
    end: int


class Framer:
    def __init__(self, *, streamed: bool | None, sse: bool = False) -> None:
        self.streamed = streamed
        """None while a body labelled as JSON may yet turn out to be a stream."""
        self.sse = sse
        self._partial = bytearray()
        self._offset = 0
        self._data: list[bytes] = []
        self._in_event = False
        self._after_cr = False

    @classmethod
    def for_content_type(cls, content_type: str, stream_requested: bool) -> "Framer | None":
        media_type = content_type.partition(";")[0].strip().lower()
        if media_type == "text/event-stream":
            return cls(streamed=True, sse=True)
        if media_type in _LINE_TYPES:
            return cls(streamed=True)
        if media_type in ("application/json", "") or media_type.endswith("+json"):
            return cls(streamed=None if stream_requested else False)
        return None

    def feed(self, chunk: bytes) -> list[Event]:
        if self.streamed is None and b"\n" in chunk:
            chunk = self._sniff(chunk)
        if not self.streamed:
            self._partial += chunk
            return []
        events: list[Event] = []
        start = 0
        if self._after_cr and chunk.startswith(b"\n"):  # The second half of a CRLF.
            start = 1
            if not self._in_event:
                events.append(Event(b"", self._offset + 1))
        for match in _LINE_END.finditer(chunk, start):
            line = chunk[start : match.start()]
            if self._partial:
                line = bytes(self._partial) + line
                self._partial.clear()
            start = match.end()
            if (data := self._line(line)) is not None:
                events.append(Event(data, self._offset + start))
        self._partial += chunk[start:]
        self._offset += len(chunk)
        self._after_cr = chunk.endswith(b"\r") if chunk else self._after_cr
        return events

    def close(self) -> Event:
        """Whatever was left without its line ending."""
        rest = bytes(self._partial)
        if not self.streamed:
            return Event(rest.strip(), len(rest))
        return Event(self._line(rest) or self._line(b"") or b"", self._offset)

    def _sniff(self, chunk: bytes) -> bytes:
        # Some engines label a stream as JSON, and some ignore `stream` and send one document.
        body = bytes(self._partial) + chunk
        first_line, ended, _ = body.lstrip().partition(b"\n")
        if not ended:
            return chunk
        self._partial.clear()
        self.sse = first_line.startswith(_SSE_STARTS)
        self.streamed = self.sse or first_line.rstrip().endswith(b"}")
        return body

    def _line(self, line: bytes) -> bytes | None:
        """The data of the event that this line completes, or None while the event goes on."""
        line = line.removeprefix(_BOM)
        if line.startswith(b"data:"):
            self._data.append(line[5:])
        elif not line:
            data, self._data, self._in_event = b"\n".join(self._data).strip(), [], False
            return data
        elif not self._in_event and not line.startswith(_SSE_STARTS[1:4]):
            return self._unframed(line.strip())
        self._in_event = True
        return None

    def _unframed(self, line: bytes) -> bytes:
        # SSE clients drop both of these, which is how such errors stay silent. The first is llama.cpp's.
        if line.startswith(b"error: {"):
            return b'{"error":%s}' % line[6:]
        return b"" if line.startswith(b":") else line
