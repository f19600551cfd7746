"""Compressed request bodies: zstd, which Ollama and SGLang take, and gzip and deflate, which llama.cpp can.

A body is known by its first bytes, with which no JSON object begins. Its headers are no guide: SGLang has one of its
own, and most engines ignore `content-encoding`, so they serve plain JSON that claims to be compressed.
"""

import gzip
import io
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import zstandard

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code, Fault

MAX_INFLATED_BYTES = wire.MAX_REQUEST_BYTES
TOO_LARGE = Fault(
    Code.REQUEST_TOO_LARGE,
    f"The request's body is over {MAX_INFLATED_BYTES >> 20} MiB once it is decompressed. Send less in one request.",
    status=413,
)


class TooLargeError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Codec:
    read: Callable[[bytes, int], bytes]
    compress: Callable[[bytes], bytes]

    def inflate(self, body: bytes, max_bytes: int) -> bytes:
        """Raises TooLargeError past `max_bytes`, and ValueError for a corrupt body."""
        try:
            plain = self.read(body, max_bytes + 1)
        except (OSError, EOFError, zlib.error, zstandard.ZstdError):
            raise ValueError("corrupt") from None
        if len(plain) > max_bytes:
            raise TooLargeError
        return plain


_GZIP = Codec(
    lambda body, size: gzip.GzipFile(fileobj=io.BytesIO(body)).read(size),
    lambda plain: gzip.compress(plain, compresslevel=1, mtime=0),
)
_DEFLATE = Codec(lambda body, size: zlib.decompressobj().decompress(body, size), lambda plain: zlib.compress(plain, 1))
_ZSTD = Codec(
    lambda body, size: zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(size),
    zstandard.compress,
)


def codec_of(body: bytes) -> Codec | None:
    """None for a plain body."""
    if body.startswith(b"\x1f\x8b"):
        return _GZIP
    if body.startswith(zstandard.FRAME_HEADER) or (body[1:4] == b"\x2a\x4d\x18" and body[0] >> 4 == 5):
        return _ZSTD  # The second is a frame that decoders skip.
    is_zlib = len(body) > 1 and body[0] & 0x8F == 8 and int.from_bytes(body[:2]) % 31 == 0
    return _DEFLATE if is_zlib else None
