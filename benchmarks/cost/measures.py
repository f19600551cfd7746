"""What is measured of each target."""

import asyncio
import contextlib
import http.client
import itertools
import json
import statistics
import sysconfig
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import psutil
from targets import API_KEY, Target
from tokenizers import Tokenizer

from rigs.client import CHAT, question

CONVERSATION_TOKENS = 85_000
STREAMS = 32
"""A processor that watches no more than this neither batches nor sheds, so every token is judged as one chunk."""
STREAM_TOKENS = 150
_HEADERS = {"content-type": "application/json", "authorization": f"Bearer {API_KEY}"}


def short_requests(*, usage: bool = True) -> Iterator[dict]:
    """All differ, and SmolLM2's template makes 43 tokens of each."""
    texts = (f"Why do tides change on day {number:05}?" for number in itertools.count())
    return (question(text, max_tokens=16, prompt_tokens=43 if usage else 0) for text in texts)


def conversation(tokenizer_folder: Path) -> list[dict]:
    """An agent's history: Python's own source code, in turns of 4,000 characters."""
    tokenizer = Tokenizer.from_file(str(tokenizer_folder / "tokenizer.json"))
    text = "".join(path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-d]*.py")))
    messages, tokens = [], 0
    while tokens < CONVERSATION_TOKENS or len(messages) % 2:
        piece = text[len(messages) * 4000 :][:4000]
        messages.append({"role": "assistant" if len(messages) % 2 else "user", "content": piece})
        tokens += len(tokenizer.encode(piece))
    return messages


def next_turns(history: list[dict]) -> Iterator[dict]:
    for number in itertools.count():
        history = [*history, {"role": "user", "content": f"Now explain part {number}."}]
        yield {"model": "demo", "messages": history, "max_tokens": 16}
        history = [*history, {"role": "assistant", "content": f"Part {number} parses the arguments."}]


def median_ms(target: Target, requests: Iterable[dict], count: int) -> float:
    """One request at a time on one connection. The first fifth warm it up."""
    times = []
    with contextlib.closing(http.client.HTTPConnection(urlsplit(target.url).netloc, timeout=60)) as connection:
        for request in itertools.islice(requests, count):
            body, started = json.dumps(request).encode(), time.perf_counter()
            connection.request("POST", CHAT, body, _HEADERS)
            response = connection.getresponse()
            answer = response.read()
            times.append(time.perf_counter() - started)
            assert response.status == 200, answer
    return statistics.median(times[count // 5 :]) * 1000


def cpu_ms_per_chunk(target: Target) -> float:
    """All the CPU time of the target's processes, divided by the tokens that passed, with the cost of each request."""
    before = cpu_seconds(target)
    asyncio.run(_stream(target.url))
    return (cpu_seconds(target) - before) / (STREAMS * STREAM_TOKENS) * 1000


def processes(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def cpu_seconds(target: Target) -> float:
    return sum(sum(process.cpu_times()[:2]) for pid in target.pids for process in processes(pid))


async def _stream(url: str) -> None:
    async def one(session: aiohttp.ClientSession, number: int) -> None:
        await asyncio.sleep(number * 0.013)
        request = question(stream=True, max_tokens=STREAM_TOKENS, user=str(number))
        async with session.post(url + CHAT, json=request) as response:
            assert (await response.read()).count(b"data:") > STREAM_TOKENS

    async with aiohttp.ClientSession(headers=_HEADERS) as session:
        await asyncio.gather(*(one(session, number) for number in range(STREAMS)))
