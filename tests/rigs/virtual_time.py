"""An event loop on which waiting takes no time, and from which nothing can be dialled."""

import asyncio
import selectors


class _Selector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Every task is waiting, and no timer is set."
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

    def skip(self, seconds):
        """As if the process had been suspended for that long."""
        self._clock.now += seconds

    def run_in_executor(self, executor, function, *arguments):
        """At once, since the clock would race ahead of a thread."""
        future = self.create_future()
        future.set_result(function(*arguments))
        return future

    async def sock_connect(self, sock, address):
        raise AssertionError(f"Something tried to dial {address}.")
