"""Ending background tasks."""

import asyncio
from collections.abc import Collection
from typing import Any

_REPEAT_SECONDS = 0.5


async def cancel_and_wait(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancels the tasks again and again, until all have ended.

    Once is not enough. A TaskGroup that is cancelled just as a child fails raises only the child's error, so a loop
    that retries on that error carries on.
    """
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=_REPEAT_SECONDS)
