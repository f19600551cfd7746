"""When glibc returns freed memory to the kernel. With another C library, these do nothing."""

import contextlib
import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_REUSED_BLOCK_BYTES = 4 << 20
_KEPT_BYTES = 16 << 20


def keep_some_memory() -> None:
    """By default each copy of a long prompt gets fresh pages, and faulting them in costs more than the copy."""
    with contextlib.suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _REUSED_BLOCK_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def give_back_memory() -> None:
    """glibc keeps what parsing a vocabulary or a large body has freed."""
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)
