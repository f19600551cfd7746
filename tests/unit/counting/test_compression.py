"""Telling a body's codec from its bytes."""

import tracemalloc

import brotli
import pytest

from inferenceguard_filters.budget.compression import TooLargeError, inflate


def body(size):
    return b'{"prompt":"%s"}' % (b"a" * (size - 13))


@pytest.mark.parametrize("window_bits", [10, 16, 22, 24])
def test_brotli_is_read_whatever_it_begins_like(window_bits):
    """Its first bytes hold the length, so some lengths look like gzip, deflate or white space."""
    for size in [*range(13, 2300), 65536 + 985]:
        plain, codec = inflate(brotli.compress(body(size), quality=4, lgwin=window_bits))
        assert plain == body(size)
        assert brotli.decompress(codec.compress(b"edited")) == b"edited"


@pytest.mark.parametrize("start", [b"", b" ", b"\n", b"\r\n", b"\t", b"\xef\xbb\xbf"])
def test_plain_json_is_left_as_it_is(start):
    for size in (20, 2000, 200_000):
        assert inflate(start + body(size)) == (start + body(size), None)


def test_brotli_that_is_cut_short_is_not_read():
    cut = brotli.compress(str(list(range(9999))).encode(), quality=1)[:-9]
    assert inflate(cut) == (cut, None)


def test_brotli_is_inflated_no_further_than_the_limit():
    assert inflate(brotli.compress(body(1 << 20), quality=4), 1 << 20)[0] == body(1 << 20)
    packed = brotli.compress(body(64 << 20), quality=1)
    tracemalloc.start()
    with pytest.raises(TooLargeError):
        inflate(packed, 1 << 20)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 << 20
