"""The proxy's two ends, where they depend on aiohttp's behaviour or on where a stream stands."""

import asyncio
import threading
from unittest.mock import AsyncMock, Mock

import aiohttp
import pytest

from inferenceguard_filters.proxy import caller, leg
from rigs.engine import Engine, stream_reply


async def test_the_bytes_before_a_broken_connection_are_read_first():
    def hang_up():
        has_head.wait(30)
        raise ConnectionAbortedError

    has_head = threading.Event()
    with Engine(stream_reply([b"data: [DONE]\n\n", hang_up])) as engine:
        async with aiohttp.ClientSession() as session, session.post(engine.url) as response, asyncio.timeout(30):
            has_head.set()
            while not response.content.exception():
                await asyncio.sleep(0.01)
            assert await leg._next_bytes(response.content) == b"data: [DONE]\n\n"
            with pytest.raises(aiohttp.ClientError):
                await leg._next_bytes(response.content)


@pytest.mark.parametrize(
    ("sent", "is_kept_alive"), [(b"data: {}\n\n", True), (b"data: {}\r\n\r\n", True), (b"data: {", False)]
)
async def test_a_keep_alive_never_lands_inside_an_event(monkeypatch, sent, is_kept_alive):
    monkeypatch.setattr(caller, "KEEP_ALIVE_SECONDS", 0.001)
    client = caller.Caller(Mock(), Mock(), takes_comments=True)
    client.response = AsyncMock()
    await client.write(sent)
    keeping_alive = asyncio.create_task(client.keep_alive())
    for _ in range(10):
        await asyncio.sleep(0.002)
    keeping_alive.cancel()
    assert (client.response.write.await_count > 1) == is_kept_alive
