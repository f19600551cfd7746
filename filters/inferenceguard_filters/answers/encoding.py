"""Content encodings: reading them, and ending an encoded stream early with bytes of our own."""

import struct
import zlib
from collections.abc import Callable
from functools import partial

_FLUSH_MARK = b"\x00\x00\xff\xff"
_GZIP, _RAW_DEFLATE = 31, -15
_STEP_BYTES = 16 << 10
"""zlib copies what follows a member, so it is given a chunk in steps."""

Finisher = Callable[[bytes], bytes] | None
"""Encodes a last piece of text so that it can follow the bytes read so far. None where nothing can follow them."""


class Identity:
    failed = False
    """The body stopped making sense. What came before that place has been returned."""
    may_be_over = False
    """The encoding's own end has been read, and many clients read nothing after it."""

    def decode(self, raw: bytes, max_bytes: int) -> bytes:
        return raw

    def finisher(self) -> Finisher:
        return bytes


class Gzip(Identity):
    """A gzip body is one member or several in a row. Some proxies make a member of each event."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP)
        self._members = 1
        self._crc = self._size = 0
        self._last_bytes = b""

    def decode(self, raw: bytes, max_bytes: int) -> bytes:
        self._last_bytes = (self._last_bytes + raw[-4:])[-4:]
        plain, start = bytearray(), 0
        while start < len(raw) and not self.failed:
            if self._member.eof:
                self._member, self._members = zlib.decompressobj(_GZIP), self._members + 1
                self._crc = self._size = 0
            step = raw[start : start + _STEP_BYTES]
            try:
                piece = self._member.decompress(step, max_bytes + 1 - len(plain))
            except zlib.error:
                self.failed = True
                break
            self._crc, self._size = zlib.crc32(piece, self._crc), self._size + len(piece)
            plain += piece
            start += len(step) - len(self._member.unused_data)
            self.failed = len(plain) > max_bytes
        self.may_be_over = self._member.eof and self._members == 1
        return bytes(plain)

    def finisher(self) -> Finisher:
        if self._member.eof or not self._last_bytes:
            return partial(zlib.compress, wbits=_GZIP)
        # A new deflate block can only start where the engine flushed.
        return partial(_end_of_member, self._crc, self._size) if self._last_bytes == _FLUSH_MARK else None


def _end_of_member(crc: int, size: int, plain: bytes) -> bytes:
    trailer = struct.pack("<II", zlib.crc32(plain, crc), (size + len(plain)) & 0xFFFFFFFF)
    return zlib.compress(plain, wbits=_RAW_DEFLATE) + trailer


def for_header(content_encoding: str) -> Identity | None:
    name = content_encoding.strip().lower()
    return Identity() if name in ("", "identity") else Gzip() if name in ("gzip", "x-gzip") else None
