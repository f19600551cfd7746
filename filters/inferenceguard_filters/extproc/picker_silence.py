"""How long a request waits for an endpoint picker's choice.

A sound picker may keep a request in its queue, so each gets the guard's whole `pickerTimeout`. But once one has waited
that long, and the picker has answered no other meanwhile, it has stopped choosing. From then on only one request at a
time waits so long, and any answer ends that.
"""

import contextlib
from collections.abc import Iterator

BRIEF_SECONDS = 2
"""Ample for a picker that has no queue."""


class PickerSilence:
    def __init__(self) -> None:
        self._answers = 0
        self.has_stopped = False
        self._waiting_in_full = 0

    @contextlib.contextmanager
    def waiting(self, timeout_seconds: float) -> Iterator[float]:
        """Yields how long to wait. The block ends with the picker's answer, or raises."""
        answers, in_full = self._answers, not (self.has_stopped and self._waiting_in_full)
        self._waiting_in_full += in_full
        try:
            yield timeout_seconds if in_full else min(timeout_seconds, BRIEF_SECONDS)
        except TimeoutError:
            self.has_stopped |= answers == self._answers
            raise
        else:
            self._answers, self.has_stopped = self._answers + 1, False
        finally:
            self._waiting_in_full -= in_full
