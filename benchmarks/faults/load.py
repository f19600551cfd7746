"""Clients that check every answer by hash, and a tally of what they saw."""

import asyncio
import contextlib
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import AsyncIterator

import aiohttp
import orjson

from rigs.client import CHAT, question
from rigs.load_engine import expected

WHOLE, CAUGHT, REFUSED, CUT, CORRUPTED, SILENT = OUTCOMES = ("whole", "caught", "refused", "cut", "corrupted", "silent")
"""Caught and silent are what became of an empty answer. The others are what became of a good one."""
DEFERRED = "deferred"
"""It was told to come back later."""
RESUMED = "resumed"
"""It is not the same bytes, but it is the same events."""
_CLIENTS = 16
_numbers = itertools.count()


@contextlib.asynccontextmanager
async def traffic(url: str, rude: bool = False) -> AsyncIterator[Counter[str]]:
    """The tally is complete on leaving. Rude traffic also has slow clients and clients that vanish."""
    tally: Counter[str] = Counter()
    stop = asyncio.Event()
    timeout = aiohttp.ClientTimeout(total=120)
    async with aiohttp.ClientSession(url, timeout=timeout) as session, asyncio.TaskGroup() as clients:

        async def repeat(client) -> None:
            while not stop.is_set():
                tally[await client(session, next(_numbers))] += 1
                await asyncio.sleep(0.05)

        for client in [_ordinary] * _CLIENTS + [_slow, _vanishing, _vanishing] * 2 * rude:
            clients.create_task(repeat(client))
        try:
            yield tally
        finally:
            stop.set()


async def _ordinary(session: aiohttp.ClientSession, number: int) -> str:
    """Two in three are streams, one in ten is empty from every replica, and one in seven is counted in full."""
    user = f"doomed {number}" if number % 10 == 0 else str(number)
    text = f"Tide {number}? " * (1 if number % 7 else 500)
    return await ask(session, question(text, user=user, max_tokens=20 + number % 60, stream=number % 3 > 0))


async def _slow(session: aiohttp.ClientSession, number: int) -> str:
    """Reads far more slowly than the engine writes, so the socket's buffers fill."""
    request = question(user=str(number), max_tokens=3000, stream=True, tokens_per_second=10**6)
    return await ask(session, request, pause_seconds=0.03, headers={"connection": "close"}, read_bufsize=2048)


async def _vanishing(session: aiohttp.ClientSession, number: int) -> str:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.001 + number % 20 / 50):
            await ask(session, question(user=str(number), max_tokens=3000, stream=True))
    return "vanished"


async def ask(session: aiohttp.ClientSession, request: dict, pause_seconds: float = 0, **options) -> str:
    doomed, body = request["user"].startswith("doomed"), bytearray()
    try:
        async with session.post(CHAT, data=orjson.dumps(request), **options) as response:
            async for piece in response.content.iter_chunked(4096):
                body += piece
                await asyncio.sleep(pause_seconds)
    except aiohttp.ClientError:
        return CUT
    if response.status in (429, 503) and "retry-after" in response.headers:
        return DEFERRED
    if response.status != 200:
        return CAUGHT if doomed and "x-inferenceguard-error" in response.headers else REFUSED
    if doomed:
        return SILENT
    if hashlib.sha256(body).digest() == hashlib.sha256(expected(request)).digest():
        return WHOLE
    return RESUMED if request.get("stream") and _events(body) == _events(expected(request)) else CORRUPTED


def _events(stream: bytes) -> list:
    whole = re.findall(rb"data: (\{.*\})\n\n|(.+)", stream)
    return [orjson.loads(data) if data else other for data, other in whole]
