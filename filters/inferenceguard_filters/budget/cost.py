"""Which bodies the event loop may read itself. Every stream waits while it does."""

MAX_BYTES = 64 << 10
MAX_BYTES_FOR_WORDS = 8 << 10
"""For an engine whose prompts have their words counted, which takes a step of Python's for each."""
MAX_VALUES = 256
"""Each input, message, part, tool and field takes some microseconds, however few its bytes."""


def is_cheap(body: bytes, *, counts_words: bool) -> bool:
    """It does not parse the body, since equal keys would vanish, and a clamp has to visit them all."""
    if len(body) > (MAX_BYTES_FOR_WORDS if counts_words else MAX_BYTES):
        return False
    if len(body) <= MAX_VALUES:
        return True
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * MAX_VALUES)
    if len(pieces) > 4 * MAX_VALUES:  # A value and its key have four quotes at most.
        return False
    outside_strings = b"".join(pieces[::2])
    return sum(map(outside_strings.count, b",[{")) <= MAX_VALUES
