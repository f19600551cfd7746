"""Attempts whose charge waits for Envoy's access log, which quotes the receipt that the filter gave each of them.

A caller who leaves before any output pays for the prompt, and a replica's hang-up is free. To a filter the two look
alike, so it releases the reservation at once. If it was the caller, the log says so a moment later.

A stream that was shed goes on without the filter. At its end the log says how many bytes it had.
"""

import asyncio
from collections.abc import Callable

_WAIT_SECONDS = 15

Charge = Callable[[int | None], object]
"""Takes the bytes of the answer, or None if Envoy has not told of it."""


class Departures:
    def __init__(self) -> None:
        self.address = ""
        """This worker's. The log goes to any worker of the pod, so a receipt names the one that gave it."""
        self._waiting: dict[str, tuple[Charge, asyncio.TimerHandle]] = {}
        self._unclaimed: dict[str, int] = {}
        """The log can overtake a filter that is behind."""

    def receipt(self, ticket_id: str) -> str:
        return f"{ticket_id}@{self.address}"

    def if_caller_left(self, receipt: str, charge: Callable[[], object]) -> None:
        self.when_over(receipt, lambda sent_bytes: sent_bytes is None or charge(), 0)

    def when_over(self, receipt: str, charge: Charge, longest_seconds: float) -> None:
        """`charge` is called once, whatever happens. The answer may go on for `longest_seconds`."""
        if receipt in self._unclaimed:
            charge(self._unclaimed.pop(receipt))
        else:
            timer = asyncio.get_running_loop().call_later(longest_seconds + _WAIT_SECONDS, self._call, receipt, None)
            self._waiting[receipt] = charge, timer

    def ended(self, receipt: str, sent_bytes: int) -> None:
        """Most callers who leave have had output, and have been charged already."""
        if receipt in self._waiting:
            self._call(receipt, sent_bytes)
        else:
            self._unclaimed[receipt] = sent_bytes
            asyncio.get_running_loop().call_later(_WAIT_SECONDS, self._unclaimed.pop, receipt, None)

    def close(self) -> None:
        for receipt in list(self._waiting):
            self._call(receipt, None)

    def _call(self, receipt: str, sent_bytes: int | None) -> None:
        charge, timer = self._waiting.pop(receipt)
        timer.cancel()
        charge(sent_bytes)


def worker_of(receipt: str) -> str:
    return receipt.partition("@")[2]
