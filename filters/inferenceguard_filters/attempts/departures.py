"""Attempts that closed after the engine's headers and before any output, and wait to learn who left.

A caller who leaves pays for the prompt, and a replica's hang-up is free. To a filter the two look alike, so it releases
the reservation at once. If it was the caller, Envoy's access log says so a moment later, and quotes the receipt that
the filter gave the attempt.
"""

import asyncio
from collections.abc import Callable

_WAIT_SECONDS = 15


class Departures:
    def __init__(self) -> None:
        self.address = ""
        """This worker's. The log goes to any worker of the pod, so a receipt names the one that gave it."""
        self._charges: dict[str, Callable[[], object]] = {}

    def receipt(self, ticket_id: str) -> str:
        return f"{ticket_id}@{self.address}"

    def if_caller_left(self, receipt: str, charge: Callable[[], object]) -> None:
        self._charges[receipt] = charge
        asyncio.get_running_loop().call_later(_WAIT_SECONDS, self._charges.pop, receipt, None)

    def caller_left(self, receipt: str) -> None:
        """Most callers who leave have had output, and have been charged already."""
        if charge := self._charges.pop(receipt, None):
            charge()


def worker_of(receipt: str) -> str:
    return receipt.partition("@")[2]
