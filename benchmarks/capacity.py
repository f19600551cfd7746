"""Time to start, memory under many streams, and bodies at and past each limit: `python benchmarks/capacity.py`.

Memory is the resident size of `run`, Envoy, the processor and its counting processes, added up. The bodies go in order
to one gateway, with the data segment of each process capped at 1 GiB.
"""

import asyncio
import contextlib
import json
import resource
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import aiohttp
import psutil

from inferenceguard_filters.answers.holdback import MAX_HELD_BYTES
from inferenceguard_filters.contract.wire import MAX_REQUEST_BYTES
from rigs.client import CHAT, question
from rigs.engine import Engine, Reply, chat_reply, chat_stream, healthy, stream_reply
from rigs.gateway import Gateway, gateway
from rigs.load_engine import expected, load_engine, words

STREAMS = 2000
CAP_BYTES = 1 << 30
"""On each process's data segment."""
MIB = 1 << 20


@contextlib.contextmanager
def peak_megabytes(running: Gateway) -> Iterator[list[float]]:
    """Samples the resident memory of `run`, Envoy, the processor and its counting workers, added up."""
    peak, done = [0.0], threading.Event()

    def sample() -> None:
        while not done.wait(0.05):
            with contextlib.suppress(psutil.NoSuchProcess):
                everyone = [psutil.Process(running.program.process.pid), *running.children()]
                peak[0] = max(peak[0], sum(one.memory_info().rss for one in everyone) / 1e6)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


def seconds_to_ready(engine: str) -> float:
    started = time.monotonic()
    with gateway(engine):
        return time.monotonic() - started


async def hold_streams(url: str) -> tuple[int, int]:
    """The most that were open at once, and how many arrived whole."""
    now_open = most_open = 0

    async def one(session: aiohttp.ClientSession, number: int) -> bool:
        nonlocal now_open, most_open
        await asyncio.sleep(number / 100)
        request = question(user=str(number), stream=True, max_tokens=30, tokens_per_second=0.7)
        async with session.post(url + CHAT, json=request) as response:
            now_open += 1
            most_open = max(most_open, now_open)
            body = await response.read()
            now_open -= 1
            return body == expected(request)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        whole = await asyncio.gather(*(one(session, number) for number in range(STREAMS)))
    return most_open, sum(whole)


def many_streams(engine: str, *, resume: bool) -> bool:
    with gateway(engine, spec={"responses": {"resume": resume}}) as running, peak_megabytes(running) as peak:
        time.sleep(1)
        idle = peak[0]
        most_open, whole = asyncio.run(hold_streams(running.url))
        memory = f"{peak[0]:.0f} MB at the peak, {idle:.0f} MB before"
        print(f"With resume {'on' if resume else 'off'}: {most_open} streams open at once, {whole} whole, {memory}.")
        return whole == STREAMS and running.failed_open() == 0


def prose(size: int) -> str:
    return "".join(words("prose", size // 4)).encode("ascii", "ignore").decode()[:size].ljust(size)


def prompt(size: int) -> bytes:
    """A request of exactly this many bytes."""
    room = size - len(json.dumps(question("")))
    return json.dumps(question((prose(MIB) * (room // MIB + 1))[:room])).encode()


def picture(size: int) -> bytes:
    part = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * (size - 200)}}
    return json.dumps(question([part])).encode()


def bodies() -> Iterator[tuple[str, bytes, Reply | None, int, str]]:
    """What it is, the request, the engine's reply, how many at once, and what the docs promise."""
    short, stream = (json.dumps(question(stream=flag)).encode() for flag in (False, True))
    yield "A prompt of 3.3 MB", prompt(3_300_000), None, 1, "context_length_exceeded"
    yield "A prompt of 32 MiB", prompt(MAX_REQUEST_BYTES), None, 1, "context_length_exceeded"
    yield "Four of them at once", prompt(MAX_REQUEST_BYTES), None, 4, "context_length_exceeded"
    yield "One byte more", prompt(MAX_REQUEST_BYTES + 1), None, 1, "request_too_large"
    yield "A prompt of 320 MiB", prompt(10 * MAX_REQUEST_BYTES), None, 1, "request_too_large"
    yield "An image of 32 MiB", picture(MAX_REQUEST_BYTES), chat_reply("A harbour."), 1, "whole"
    yield "A request 100,000 levels deep", b"[" * 10**5 + b"]" * 10**5, chat_reply("Hm."), 1, "whole, unjudged"
    yield "An answer just under 2 MiB", short, chat_reply(prose(MAX_HELD_BYTES - 200)), 1, "whole"
    yield "An answer just over 2 MiB", short, chat_reply(prose(MAX_HELD_BYTES + 100_000)), 1, "whole, unjudged"
    yield "An answer of 64 MiB", short, chat_reply(prose(MIB) * 64), 1, "whole, unjudged"
    events = chat_stream(words("long", 300_000)).pieces
    bursts = [b"".join(events[start : start + 100]) for start in range(0, len(events), 100)]
    yield "A stream of 300,000 tokens", stream, stream_reply(bursts, gap_seconds=0.005), 1, "whole"


def outcome(running: Gateway, request: bytes, reply: Reply | None, at_once: int) -> str:
    before = running.metric("inferenceguard_unjudged_total")
    with ThreadPoolExecutor(at_once) as pool:
        seen = list(pool.map(lambda _: running.ask(request, timeout=300), range(at_once)))
    whole = reply.body if reply else None
    kinds = {one.code or ("whole" if one.body == whole else f"status {one.status}") for one in seen}
    time.sleep(0.2)  # The books close just after the last byte.
    return ", ".join(sorted(kinds) + ["unjudged"] * (running.metric("inferenceguard_unjudged_total") > before))


def limits() -> bool:
    sound = True
    print("\n| Body | Outcome | Seconds | Peak memory, MB |\n| --- | --- | --- | --- |")
    with Engine() as engine, gateway(engine, spec={"model": {"contextLength": 131072}}) as running:
        for process in running.children():
            process.rlimit(psutil.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        for name, request, reply, at_once, promised in bodies():
            engine.play(reply or healthy)
            with peak_megabytes(running) as peak:
                started = time.monotonic()
                seen = outcome(running, request, reply, at_once)
            print(f"| {name} | {seen} | {time.monotonic() - started - 0.2:.1f} | {peak[0]:.0f} |", flush=True)
            sound &= seen == promised
        return sound and running.failed_open() == 0


def main() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16384), most_files))
    with tempfile.TemporaryDirectory() as folder, load_engine(Path(folder)) as (_, engine):
        print(f"Ready in {statistics.median(seconds_to_ready(engine) for _ in range(3)):.1f} s.")
        sound = all([many_streams(engine, resume=False), many_streams(engine, resume=True)])
    sys.exit(0 if limits() and sound else "Something did not behave as documented.")


main()
