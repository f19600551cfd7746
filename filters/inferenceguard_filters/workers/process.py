"""One child process, as the event loop sees it."""

import asyncio
import contextlib
import os
import pickle
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from inferenceguard_filters.workers.protocol import HEADER, Failed, frame

_SLICE_BYTES = 1 << 18
_ENVIRONMENT = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "RAYON_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class WorkerError(Exception):
    """Its text is the end of a sentence, and holds nothing of a prompt."""


class ProcessLostError(WorkerError):
    """The process is dead or out of step, and takes no more jobs."""


class RunawayError(WorkerError):
    """The job used all the CPU time that any job of its size may have."""

    def __init__(self) -> None:
        super().__init__("counting ran out of time, so check the chat template")


class Reply(NamedTuple):
    message: Any
    payload: bytes
    cpu_seconds: float


@contextlib.asynccontextmanager
async def started(program: str) -> AsyncIterator[Process]:
    """`program` is the name of a module that calls `child.serve`."""
    command = (sys.executable, "-P", "-m", program)
    try:
        # What libraries print is dropped: a panic may quote the prompt.
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=os.environ | _ENVIRONMENT, limit=_SLICE_BYTES
        )
    except OSError as error:
        raise ProcessLostError(f"no process could be started ({error.strerror}), so raise the limits") from None
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def exchange(process: Process, job: object, payload: bytes = b"", cpu_seconds: float = 0) -> Reply:
    """With no `cpu_seconds` the job has no limit."""
    assert process.stdin
    assert process.stdout
    try:
        process.stdin.write(frame(job, len(payload), cpu_seconds) + payload[:_SLICE_BYTES])
        for start in range(_SLICE_BYTES, len(payload), _SLICE_BYTES):
            await process.stdin.drain()
            await asyncio.sleep(0)
            process.stdin.write(payload[start : start + _SLICE_BYTES])
        answer_bytes, payload_bytes, seconds = HEADER.unpack(await process.stdout.readexactly(HEADER.size))
        answer = pickle.loads(await process.stdout.readexactly(answer_bytes))
        payload = await process.stdout.readexactly(payload_bytes)
    except (asyncio.IncompleteReadError, OSError, RuntimeError):  # uvloop raises the last for a closed pipe.
        if await process.wait() == -signal.SIGVTALRM:
            raise RunawayError from None
        raise ProcessLostError("the counting process died, so give the processor more memory") from None
    if isinstance(answer, Failed):
        raise WorkerError(answer.reason)
    return Reply(answer, payload, seconds)
