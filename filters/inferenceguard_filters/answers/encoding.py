"""Content encodings: reading them, and ending an encoded stream early with bytes of our own."""

import struct
import zlib

_FLUSH_MARK = b"\x00\x00\xff\xff"


class UndecodableError(ValueError):
    pass


class Identity:
    ended = False
    """The encoding's own end has been read: once that is sent, nothing can follow it."""

    def decode(self, raw: bytes, max_bytes: int) -> bytes:
        return raw

    def sent(self, raw: bytes, plain: bytes) -> None:
        """Notes a chunk that has gone to the client."""

    def ending(self, plain: bytes) -> bytes | None:
        """Bytes that follow what was sent and decode to `plain`, or None if there can be none."""
        return plain


class Gzip(Identity):
    def __init__(self) -> None:
        self._reader = zlib.decompressobj(wbits=31)
        self._crc = 0
        self._size = 0
        self._last_sent = b""

    def decode(self, raw: bytes, max_bytes: int) -> bytes:
        try:
            plain = self._reader.decompress(raw, max_bytes)
        except zlib.error as error:
            raise UndecodableError from error
        if self._reader.unconsumed_tail or self._reader.unused_data:
            raise UndecodableError
        self.ended = self._reader.eof
        return plain

    def sent(self, raw: bytes, plain: bytes) -> None:
        self._crc = zlib.crc32(plain, self._crc)
        self._size += len(plain)
        self._last_sent = (self._last_sent + raw[-4:])[-4:]

    def ending(self, plain: bytes) -> bytes | None:
        if not self._last_sent:
            return zlib.compress(plain, wbits=31)
        # A new deflate block can only start where the engine flushed.
        if self._last_sent != _FLUSH_MARK:
            return None
        trailer = struct.pack("<II", zlib.crc32(plain, self._crc), (self._size + len(plain)) & 0xFFFFFFFF)
        return zlib.compress(plain, wbits=-15) + trailer


def for_header(content_encoding: str) -> Identity | None:
    name = content_encoding.strip().lower()
    return Identity() if name in ("", "identity") else Gzip() if name in ("gzip", "x-gzip") else None
