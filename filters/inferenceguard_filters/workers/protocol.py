"""What a parent and its child process say to each other: a pickled message, then a payload of raw bytes."""

import pickle
import struct
from dataclasses import dataclass

MAX_QUICK_BYTES = 768 << 10
"""A larger payload is never tried in the quick lane, since no signal can interrupt the parsing of it."""
HEADER = struct.Struct("!IId")
"""The two lengths, and CPU seconds: for a job its limit, where zero is none, and for an answer what it took."""


def frame(message: object, payload_bytes: int = 0, cpu_seconds: float = 0) -> bytes:
    packed = pickle.dumps(message)
    return HEADER.pack(len(packed), payload_bytes, cpu_seconds) + packed


@dataclass(frozen=True, slots=True)
class Failed:
    """An answer that becomes a WorkerError in the parent."""

    reason: str


@dataclass(frozen=True, slots=True)
class Unfinished:
    """The answer to a job that needs more CPU time than it was given."""
