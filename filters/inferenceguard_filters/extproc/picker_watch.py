"""Tells a picker that has frozen from one that keeps a request in its queue, and ends the wait for the first.

Envoy's health check keeps new calls from a frozen picker, but leaves its open ones alone. HTTP/2 pings would end those,
but a Go server hangs up on pings while it has nothing to say, as when all requests are queued. So we send probes.

A guard may have several pickers, and Envoy does not say which has a call. So the calls of one second share a key with
their probes, and Envoy chooses the picker by that key.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable

from inferenceguard_filters.extproc.picker_call import PickerLostError

Probe = Callable[[str], Awaitable[bool]]
"""Takes a key. Returns False if Envoy has no picker to reach, and never returns while the picker is frozen."""

_STEP_SECONDS = 1.0
_SILENT_STEPS = 7
"""As long as Envoy's health check takes. Steps are counted, so that a stall of our own is not blamed on the picker."""


class Batch:
    """Calls that go to the same picker."""

    def __init__(self, probe: Probe) -> None:
        self.key, self.is_open = secrets.token_hex(8), True
        self._probe, self._is_frozen = probe, False
        self._deadlines: set[asyncio.Timeout] = set()
        asyncio.get_running_loop().call_later(_STEP_SECONDS, self._close)

    def _close(self) -> None:
        self.is_open = False

    @contextlib.asynccontextmanager
    async def waiting(self, seconds: float) -> AsyncIterator[None]:
        """Raises TimeoutError after `seconds`, or PickerLostError as soon as the picker is found frozen."""
        try:
            async with asyncio.timeout(seconds) as deadline:
                self._deadlines.add(deadline)
                try:
                    yield
                finally:
                    self._deadlines.remove(deadline)
        except TimeoutError:
            if self._is_frozen:
                raise PickerLostError from None
            raise

    async def watch(self) -> None:
        """The first probe goes at once. A later one might find the picker marked down, and be sent to another."""
        while (self.is_open or self._deadlines) and not self._is_frozen:
            probe = asyncio.ensure_future(self._probe(self.key))
            try:
                self._is_frozen = await self._goes_unanswered(probe)
            finally:
                probe.cancel()
            if not self._is_frozen:
                await asyncio.sleep(_STEP_SECONDS)
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    async def _goes_unanswered(self, probe: asyncio.Future[bool]) -> bool:
        """A probe that is refused ends nobody's wait, since a picker that is shutting down still serves its queue."""
        await asyncio.wait([probe], timeout=_STEP_SECONDS)
        for _ in range(_SILENT_STEPS - 1):
            if probe.done() or not self._deadlines:
                return False
            is_marked_down, _ = await asyncio.gather(
                self._is_marked_down(), asyncio.wait([probe], timeout=_STEP_SECONDS)
            )
            if is_marked_down:
                break
        return not probe.done()

    async def _is_marked_down(self) -> bool:
        with contextlib.suppress(TimeoutError):
            return not await asyncio.wait_for(self._probe(self.key), _STEP_SECONDS)
        return False


class PickerWatch:
    """One for each guard."""

    def __init__(self) -> None:
        self._latest: Batch | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def batch(self, probe: Probe) -> Batch:
        """The one for a call that starts now."""
        if not (self._latest and self._latest.is_open):
            self._latest = Batch(probe)
            self._tasks.add(task := asyncio.create_task(self._latest.watch()))
            task.add_done_callback(self._tasks.discard)
        return self._latest
