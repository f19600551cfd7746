"""Notices when the processor fills up and when it falls behind, and says how many streams to stop watching.

Watching streams that have begun well is nearly all of a busy processor's work, and the least important part of it. So
that is what gives way, first to larger pieces and then to shedding. Admission, quotas and the first output never do.
"""

import asyncio
import math
import time

_TICK_SECONDS = 0.05
_SMOOTHING = 0.25
_MAX_LEVEL = 4

# Each of these means that the processor just keeps up. On a machine that is short of cores, the last two come first.
_FULL_CPU = 0.9
"""Python runs one thread at a time, so a processor can use little more than one core."""
_FULL_LAG_SECONDS = 0.025
_FULL_QUEUE_SECONDS = 0.1

_FILLING_LEVEL = 0.25
"""It is low, because an engine can be asked for larger chunks only before a stream begins."""
_GRACE_SECONDS = 1.0
_GRACE_EARNED = 0.2
"""For each second of keeping up. So a passing squeeze sheds nothing, and lasting overload is met promptly."""
_PATIENCE_TICKS = 4
_SHED_SHARE = 0.15
_FEW_STREAMS = 32
"""So few are never the reason for falling behind."""


class Load:
    def __init__(self) -> None:
        self.level = 0.0
        """At 1 the processor is just keeping up."""
        self.streams = 0
        """How many answers are being watched."""
        self._queue_seconds = 0.0
        self._arrivals = 0
        self._grace_seconds = _GRACE_SECONDS
        self._behind_ticks = 0
        self._to_shed = 0

    @property
    def backed_up(self) -> bool:
        """New requests are queueing inside gRPC, which hands them over in the order that they came."""
        return self._queue_seconds >= _FULL_QUEUE_SECONDS

    @property
    def is_filling(self) -> bool:
        """Streams should be judged in larger pieces."""
        return self.streams > _FEW_STREAMS and self.level >= _FILLING_LEVEL

    @property
    def is_shedding(self) -> bool:
        return self._to_shed > 0

    def is_behind_with(self, streams: int) -> bool:
        """Whether it is behind, and so many streams could be the reason."""
        return self.level >= 1 and streams > _FEW_STREAMS

    def arrived(self, queue_seconds: float) -> None:
        self._queue_seconds = queue_seconds
        self._arrivals += 1

    def tick(self, seconds: float, cpu_seconds: float) -> None:
        """Takes how long a tick really lasted, and the CPU time used in it."""
        self._queue_seconds, self._arrivals = self._queue_seconds if self._arrivals else 0, 0
        lag = seconds - _TICK_SECONDS
        now = max(cpu_seconds / seconds / _FULL_CPU, lag / _FULL_LAG_SECONDS, self._queue_seconds / _FULL_QUEUE_SECONDS)
        self.level += _SMOOTHING * (min(now, _MAX_LEVEL) - self.level)
        is_behind = self.is_behind_with(self.streams)
        grace = self._grace_seconds + (-seconds if is_behind else seconds * _GRACE_EARNED)
        self._grace_seconds = min(max(grace, 0), _GRACE_SECONDS)
        self._behind_ticks = self._behind_ticks + 1 if is_behind and grace <= 0 else 0
        must_shed = now >= 1 and self._behind_ticks >= _PATIENCE_TICKS
        self._to_shed = math.ceil(self.streams * _SHED_SHARE) if must_shed else 0

    def sheds(self, *, metered: bool) -> bool:
        """Whether to let go of the stream at hand.

        One that is `metered` by a quota is then charged by an estimate, so it goes only if that is still needed after
        the others have had time to go.
        """
        if not self._to_shed or (metered and self._behind_ticks < 2 * _PATIENCE_TICKS):
            return False
        self._to_shed -= 1
        return True

    async def follow(self) -> None:
        """Runs for ever."""
        while True:
            started, cpu = time.perf_counter(), time.process_time()
            await asyncio.sleep(_TICK_SECONDS)
            self.tick(time.perf_counter() - started, time.process_time() - cpu)
