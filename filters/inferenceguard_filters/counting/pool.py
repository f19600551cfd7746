"""Runs counting in processes of its own, so that it never blocks a stream and can be stopped."""

import asyncio
import os
import pickle
import struct
import sys
from asyncio.subprocess import PIPE, Process

from inferenceguard_filters.request import Prompt

Source = tuple[str, str | None]
"""A tokenizer, and the chat template that replaces its own."""


class CountingError(Exception):
    pass


class Pool:
    def __init__(self, size: int = 2) -> None:
        self._idle: asyncio.LifoQueue[Process | None] = asyncio.LifoQueue()
        for _ in range(size):
            self._idle.put_nowait(None)

    async def count(self, source: Source, prompts: tuple[Prompt, ...]) -> list[int | None]:
        job = pickle.dumps((source, prompts))
        worker = await self._idle.get()
        try:
            worker = worker or await _spawn()
            result = await _ask(worker, job)
        except BaseException:
            if worker and worker.returncode is None:
                worker.kill()
            worker = None
            raise
        finally:
            self._idle.put_nowait(worker)
        if isinstance(result, str):
            raise CountingError(result)
        return result

    async def close(self) -> None:
        while not self._idle.empty():
            if (worker := self._idle.get_nowait()) and worker.returncode is None:
                worker.kill()
                await worker.wait()


async def _spawn() -> Process:
    quiet = {"TRANSFORMERS_VERBOSITY": "critical", "HF_HUB_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    command = (sys.executable, "-P", "-m", "inferenceguard_filters.counting.worker")
    return await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, env=os.environ | quiet)


async def _ask(worker: Process, job: bytes) -> list[int | None] | str:
    assert worker.stdin
    assert worker.stdout
    worker.stdin.write(struct.pack("!I", len(job)) + job)
    try:
        (size,) = struct.unpack("!I", await worker.stdout.readexactly(4))
        result: list[int | None] | str = pickle.loads(await worker.stdout.readexactly(size))
    except asyncio.IncompleteReadError:
        raise CountingError("the counting process died") from None
    return result
