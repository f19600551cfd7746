"""A loud caller beside a quiet one, on one guard of `inferenceguard run`: `python benchmarks/faults --overload`.

The quiet caller keeps four streams of 20 tokens open, each with a 40 KB prompt, and every fifth answer is empty. A
burst also slows the scripted engine and the machine, so one more client sends such requests straight to the engine.
"""

import asyncio
import contextlib
import itertools
import math
import os
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path

import aiohttp
import bursts
import load
import psutil
import uvloop

from rigs.client import question
from rigs.gateway import Gateway, gateway
from rigs.load_engine import load_engine, words

Burst = Callable[[aiohttp.ClientSession], Awaitable[Counter[str]]]
_COUNTS = ("Served", "Told to wait", "Wrong", "Streams shed")
COLUMNS = ("Burst", *_COUNTS, "Quiet p99, s", "Times alone", "With no gateway, s", "Peak MB")
_HARM = (load.REFUSED, load.CUT, load.CORRUPTED, load.SILENT, bursts.WRONG)
_CHAT = "".join(words("history", 8000))
"""About 40 KB."""
_QUIET_CLIENTS = 4


def rows(names: Sequence[str]) -> Iterator[tuple[tuple[object, ...], bool]]:
    """Each row of the table, and whether nobody was harmed. The first is the quiet caller alone."""
    quota = {"key": {"header": "x-team"}, "tokens": 10**9, "per": "1h", "overrides": bursts.OVERRIDES}
    with contextlib.ExitStack() as stack:
        # The loud caller stands for another machine, so it gives way to the guard.
        loud = stack.enter_context(ProcessPoolExecutor(1, initializer=os.nice, initargs=(10,)))
        resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
        _, engine = stack.enter_context(load_engine(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        running, alone = stack.enter_context(gateway(engine)), None
        for burst in (bursts.nothing, *(one for one in bursts.BURSTS if not names or one.__name__ in names)):
            count = bursts.QUOTAS if burst is bursts.new_keys_past_a_full_store else 1
            quotas = [quota | {"name": f"teams-{number}"} for number in range(count)]
            running.configure({"model": {"contextLength": 2**20}, "quotas": quotas})
            shed, failed_open = _shed(running), running.failed_open()
            sending = loud.submit(_send, running.url, burst)
            quiet, p99, direct_p99, peak = uvloop.run(_quiet_caller(running, engine, sending))
            tally, alone = sending.result(), alone or p99
            wrong = sum((tally + quiet)[one] for one in _HARM) + quiet[load.DEFERRED]
            wrong += round(running.failed_open() - failed_open)
            counts = (tally[load.WHOLE] + tally[load.CAUGHT], tally[load.DEFERRED], wrong, _shed(running) - shed)
            times = (f"{p99:.2f}", f"{p99 / alone:.1f}", f"{direct_p99:.2f}")
            yield (burst.__name__.replace("_", " "), *counts, *times, peak), not wrong


def _send(url: str, burst: Burst) -> Counter[str]:
    async def send() -> Counter[str]:
        options = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout(total=120)}
        async with aiohttp.ClientSession(url, **options) as session:
            return await burst(session)

    return uvloop.run(send())


async def _quiet_caller(running: Gateway, engine: str, until: Future) -> tuple[Counter[str], float, float, int]:
    """Its tally, the 99th percentile of its requests' whole time with and without the gateway, and peak memory."""
    tallies = {url: Counter[str]() for url in (running.url, engine)}
    seconds: dict[str, list[float]] = {url: [] for url in tallies}
    numbers, peak = itertools.count(), 0

    async def client(url: str) -> None:
        async with aiohttp.ClientSession(url) as session:
            while not until.done():
                number, started = next(numbers), time.monotonic()
                user = str(number) if number % 5 else "doomed"
                request = question(f"{_CHAT} {number}?", user=user, max_tokens=20, stream=True)
                tallies[url][await load.ask(session, request, headers={"x-team": "quiet"})] += 1
                seconds[url].append(time.monotonic() - started)

    async with asyncio.TaskGroup() as clients:
        for url in (*[running.url] * _QUIET_CLIENTS, engine):
            clients.create_task(client(url))
        while not until.done():
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(child.memory_info().rss for child in running.children()))
            await asyncio.sleep(0.25)
    return tallies[running.url], _p99(seconds[running.url]), _p99(seconds[engine]), round(peak / 1e6)


def _p99(seconds: list[float]) -> float:
    return sorted(seconds)[math.ceil(len(seconds) * 0.99) - 1]


def _shed(running: Gateway) -> int:
    return round(running.metric("inferenceguard_unjudged_total", stage="response", reason="overload"))
