"""Splits a body into events: server-sent events, JSON lines, or one JSON document.

Everything stays in bytes until an event is whole, because a chunk may end inside a character. Every event carries
the offset at which it ends, so that a bad stream can be cut between two events.
"""

import re

_FIELDS = (b"event:", b"id:", b"retry:")
_SSE_STARTS = (b"data:", b":", *_FIELDS)
_BOM = b"\xef\xbb\xbf"
_LINE_TYPES = ("application/jsonlines", "application/x-ndjson", "application/jsonl", "application/ndjson")
_LIST_START = re.compile(rb'\s*\{[^\[]{0,4096}?"(?:data|embeddings)"\s*:\s*\[\s*(?=[\[{])')
_BETWEEN_ITEMS = {ord("{"): re.compile(rb"\}\s{0,64},\s{0,64}\{"), ord("["): re.compile(rb"\]\s{0,64},\s{0,64}\[")}
_PART_BYTES = 256 << 10
_OVERLAP_BYTES = 256

Event = tuple[bytes, int, bool]
"""Its data (empty for a comment or a blank line), the offset of its end, and whether its framing calls it an error."""


class Framer:
    def __init__(self, *, streamed: bool | None, sse: bool = False) -> None:
        self.streamed = streamed
        """None while a body labelled as JSON may yet turn out to be a stream."""
        self.sse = sse
        self._partial = bytearray()
        self._list_start = b""
        """The document up to its first vector, once it is being read in parts."""
        self._offset = 0
        self._data: list[bytes] = []
        self._in_event = False
        self._in_bare_json = False
        self._is_error = False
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
        if not self.streamed and not self._partial and not chunk.strip():
            # Some servers ping with white space while they work on a JSON document.
            self._offset += len(chunk)
            return [(b"", self._offset, False)]
        if self.streamed is None:
            chunk = self._sniff(chunk)
        if not self.streamed:
            self._partial += chunk
            return self._parts(len(chunk)) if len(self._partial) > _PART_BYTES else []
        lines = chunk.splitlines(keepends=True)
        is_usual = len(lines) == 2 and lines[1] == b"\n" and chunk[:5] == b"data:"
        if is_usual and not (self._partial or self._in_event or self._after_cr):
            self._offset += len(chunk)
            return [(chunk[5:].strip(), self._offset, False)]
        return [event for line in lines if (event := self._piece(line))]

    def skip(self, size: int) -> None:
        """So many bytes of whole events were read elsewhere."""
        self._offset += size

    def close(self) -> Event:
        """Whatever was left without its line ending."""
        rest = bytes(self._partial)
        if not self.streamed:
            return (self._list_start + rest).strip(), self._offset + len(rest), False
        return self._line(rest) or self._dispatch()

    @property
    def in_parts(self) -> bool:
        return bool(self._list_start)

    def _parts(self, new_bytes: int) -> list[Event]:
        """Cuts a long list of vectors into documents of a few each, so that the whole is never in memory.

        A cut in the wrong place, as in a list of lists of vectors, gives a part that does not parse, and so passes.
        """
        body, parts = self._partial, []
        if not self._list_start:
            if not (start := _LIST_START.match(body)):
                return []
            self._list_start, new_bytes = bytes(start[0]), len(body)
            self._offset += len(self._list_start)
            del body[: len(self._list_start)]
        between = _BETWEEN_ITEMS[body[0]]
        while cut := between.search(body, max(_PART_BYTES, len(body) - new_bytes - _OVERLAP_BYTES)):
            end, following = cut.start() + 1, cut.end() - 1
            self._offset += following
            parts.append((self._list_start + body[:end] + b"]}", self._offset, False))
            del body[:following]
        return parts

    def _sniff(self, chunk: bytes) -> bytes:
        # Some engines label a stream as JSON, and some ignore `stream` and send one document.
        if b"\n" not in (chunk if self._partial else chunk.lstrip()):
            return chunk
        body = bytes(self._partial) + chunk
        self._partial.clear()
        first_line = body.lstrip().partition(b"\n")[0]
        self.sse = first_line.startswith(_SSE_STARTS)
        self.streamed = self.sse or first_line.rstrip().endswith(b"}")
        return body

    def _piece(self, piece: bytes) -> Event | None:
        """Takes a line, or the part of one that a chunk holds."""
        self._offset += len(piece)
        after_cr, self._after_cr = self._after_cr, piece.endswith(b"\r")
        if after_cr and piece == b"\n":  # The second half of a CRLF.
            return None if self._in_event else self._dispatch()
        line = piece.rstrip(b"\r\n")
        if len(line) == len(piece):
            self._partial += piece
            return None
        if self._partial:
            line = bytes(self._partial) + line
            self._partial.clear()
        return self._line(line)

    def _line(self, line: bytes) -> Event | None:
        """The event that this line completes, if any."""
        line = line.removeprefix(_BOM)
        if not line:
            return self._dispatch()
        if line.startswith(b"data:"):
            self._data.append(line[5:])
        elif line.startswith(_FIELDS):
            self._is_error = self._is_error or line.replace(b" ", b"") == b"event:error"
        elif self._in_bare_json or (line == b"{" and not self._in_event):
            self._in_bare_json = True
            self._data.append(line)
        elif not self._in_event:
            return self._unframed(line.strip())
        self._in_event = True
        return None

    def _dispatch(self) -> Event:
        event = b"\n".join(self._data).strip(), self._offset, self._is_error
        self._data.clear()
        self._in_event = self._in_bare_json = self._is_error = False
        return event

    def _unframed(self, line: bytes) -> Event:
        # SSE clients drop such lines, which is how errors in them stay silent. The `error:` field is llama.cpp's.
        if line.startswith(b"error:"):
            return line[6:].strip(), self._offset, True
        return b"" if line.startswith(b":") else line, self._offset, False
