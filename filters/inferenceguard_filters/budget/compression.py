"""Compressed request bodies: zstd, which Ollama and SGLang take, and gzip, deflate and Brotli, which llama.cpp can.

A body is known by its bytes. Its headers are no guide: SGLang has one of its own, and most engines ignore
`content-encoding`, so they serve plain JSON that claims to be compressed.
"""

import contextlib
import gzip
import io
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import brotli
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
    """Stops soon after it has this many bytes."""
    compress: Callable[[bytes], bytes]


def _read_brotli(body: bytes, size: int) -> bytes:
    decoder = brotli.Decompressor()
    plain: bytes = decoder.process(body, output_buffer_limit=size)
    if len(plain) < size and not decoder.is_finished():
        raise EOFError
    return plain


_BROTLI = Codec(_read_brotli, lambda plain: brotli.compress(plain, quality=1))
_GZIP = Codec(
    lambda body, size: gzip.GzipFile(fileobj=io.BytesIO(body)).read(size),
    lambda plain: gzip.compress(plain, compresslevel=1, mtime=0),
)
_DEFLATE = Codec(lambda body, size: zlib.decompressobj().decompress(body, size), lambda plain: zlib.compress(plain, 1))
_ZSTD = Codec(
    lambda body, size: zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(size),
    zstandard.compress,
)


def may_be_compressed(body: bytes) -> bool:
    """Brotli has no mark of its own. It can begin like white space or like another codec, but not with a brace."""
    return body[:1] not in (b"", b"{")


def inflate(body: bytes, max_bytes: int = MAX_INFLATED_BYTES) -> tuple[bytes, Codec | None]:
    """The plain bytes and their codec, or the body itself if no codec reads it. Raises TooLargeError."""
    for codec in filter(None, (_marked_codec(body), _BROTLI) if may_be_compressed(body) else ()):
        with contextlib.suppress(OSError, EOFError, zlib.error, zstandard.ZstdError, brotli.error):
            if len(plain := codec.read(body, max_bytes + 1)) > max_bytes:
                raise TooLargeError
            if plain:
                return plain, codec
    return body, None


def _marked_codec(body: bytes) -> Codec | None:
    if body.startswith(b"\x1f\x8b"):
        return _GZIP
    if body.startswith(zstandard.FRAME_HEADER) or (body[1:4] == b"\x2a\x4d\x18" and body[0] >> 4 == 5):
        return _ZSTD  # The second is a frame that decoders skip.
    is_zlib = len(body) > 1 and body[0] & 0x8F == 8 and int.from_bytes(body[:2]) % 31 == 0
    return _DEFLATE if is_zlib else None
