"""What a parent and its child process say to each other: a pickled message, then a payload of raw bytes."""

import pickle
import struct
from dataclasses import dataclass

HEADER = struct.Struct("!II")


def frame(message: object, payload_bytes: int = 0) -> bytes:
    packed = pickle.dumps(message)
    return HEADER.pack(len(packed), payload_bytes) + packed


@dataclass(frozen=True, slots=True)
class Failed:
    """An answer that becomes a WorkerError in the parent."""

    reason: str
