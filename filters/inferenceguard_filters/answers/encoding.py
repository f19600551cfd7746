"""Content encodings: reading them, and ending an encoded stream early with bytes of our own."""

import struct
import zlib
from collections.abc import Callable
from functools import partial

import brotli
import zstandard

MAX_DECODED_BYTES = 32 << 20
"""What one chunk may decode to. Events are much alike, so a burst of them packs very small."""
_FLUSH_MARK = b"\x00\x00\xff\xff"
_GZIP, _RAW_DEFLATE = 31, -15
_STEP_BYTES = 16 << 10
"""zlib copies what follows a member, so it is given a chunk in steps."""
_ZSTD_STEP_BYTES = 256
"""Its library takes no limit on output. This much gives 8 MiB at most."""
_MAX_REPLAYED_BYTES = 1 << 20
_BROTLI_BLOCK_BYTES = 1 << 16
_BROTLI_END = b"\x03"

Finisher = Callable[[bytes], bytes | None] | None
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


class Brotli(Identity):
    def __init__(self) -> None:
        self._stream = brotli.Decompressor()
        self._raw = bytearray()
        """The start of the body, kept to try an ending on."""
        self._raw_size = self._size = self._crc = 0

    def decode(self, raw: bytes, max_bytes: int) -> bytes:
        self._raw_size += len(raw)
        if self._raw_size <= _MAX_REPLAYED_BYTES:
            self._raw += raw
        plain = bytearray()
        try:
            # The library may keep output back even when it is under the limit.
            while len(plain) <= max_bytes and (piece := self._stream.process(raw, output_buffer_limit=1 << 20)):
                plain += piece
                raw = b""
            self.may_be_over = self._stream.is_finished()
        except brotli.error:
            self.failed = True
        self.failed = self.failed or len(plain) > max_bytes
        self._crc, self._size = zlib.crc32(plain, self._crc), self._size + len(plain)
        return bytes(plain)

    def finisher(self) -> Finisher:
        if not self._raw_size:
            return partial(brotli.compress, quality=1)
        is_kept = self._raw_size == len(self._raw) and self._size <= MAX_DECODED_BYTES
        return partial(self._ending, self._raw_size, self._crc) if is_kept else None

    def _ending(self, raw_size: int, crc: int, plain: bytes) -> bytes | None:
        """Blocks that are not compressed can follow where the engine flushed. Only decoding it all shows if it did."""
        blocks = (plain[start : start + _BROTLI_BLOCK_BYTES] for start in range(0, len(plain), _BROTLI_BLOCK_BYTES))
        ending = b"".join(map(_uncompressed_block, blocks)) + _BROTLI_END
        trial = Brotli()
        trial.decode(bytes(self._raw[:raw_size]) + ending, 2 * MAX_DECODED_BYTES)
        return ending if trial.may_be_over and trial._crc == zlib.crc32(plain, crc) else None


def _uncompressed_block(plain: bytes) -> bytes:
    """RFC 7932, section 9.2: three bits of zero, the length less one in 16 bits, and a bit for "not compressed"."""
    return ((len(plain) - 1) << 3 | 1 << 19).to_bytes(3, "little") + plain


class Deflate(Identity):
    def __init__(self) -> None:
        self._stream = zlib.decompressobj()

    def decode(self, raw: bytes, max_bytes: int) -> bytes:
        try:
            plain = self._stream.decompress(raw, max_bytes + 1)
        except zlib.error:
            plain, self.failed = b"", True
        self.failed = self.failed or len(plain) > max_bytes or bool(self._stream.unused_data)
        self.may_be_over = self._stream.eof
        return plain

    def finisher(self) -> Finisher:
        return None


class Zstd(Identity):
    def __init__(self) -> None:
        self._stream = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)

    def decode(self, raw: bytes, max_bytes: int) -> bytes:
        plain, start = bytearray(), 0
        try:
            while start < len(raw) and not self.failed:
                plain += self._stream.decompress(raw[start : (start := start + _ZSTD_STEP_BYTES)])
                self.failed = len(plain) > max_bytes
        except zstandard.ZstdError:
            self.failed = True
        return bytes(plain)

    def finisher(self) -> Finisher:
        return None


_DECODERS = {"": Identity, "identity": Identity, "gzip": Gzip, "x-gzip": Gzip}
_DECODERS |= {"br": Brotli, "deflate": Deflate, "zstd": Zstd}


def for_header(content_encoding: str) -> Identity | None:
    decoder = _DECODERS.get(content_encoding.strip().lower())
    return decoder() if decoder else None
