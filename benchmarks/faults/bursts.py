"""What one loud caller sends. Each burst returns a tally, in which `WRONG` counts what the guard should not allow."""

import asyncio
import contextlib
import itertools
import random
import time
from collections import Counter
from collections.abc import Awaitable, Iterable

from aiohttp import ClientPayloadError, ClientSession
from load import DEFERRED, WHOLE, ask

from rigs.client import CHAT, question

WRONG = "wrong"
_STREAMS_FOR_3000 = 60
"""They have 50 tokens a second each."""
_PROMPT_TOKENS, _ASKED_TOKENS = 35, 65
_SMALL = question(user="loud", max_tokens=_ASKED_TOKENS, prompt_tokens=_PROMPT_TOKENS)
_ROOM = 10
OVERRIDES = dict.fromkeys(("burst", "spent", "kept"), _ROOM * (_PROMPT_TOKENS + _ASKED_TOKENS))
QUOTAS = 8
"""Each new key then takes this many counters, which fills the memory store sooner."""


async def nothing(_: ClientSession) -> Counter[str]:
    await asyncio.sleep(10)
    return Counter()


async def burst_of_3000_against_room_for_10(session: ClientSession) -> Counter[str]:
    tally = await _all(_as("burst", session, _SMALL) for _ in range(3000))
    return tally + Counter({WRONG: abs(tally[WHOLE] - _ROOM)})


async def dna_with_no_quota_left(session: ClientSession) -> Counter[str]:
    await _spend("spent", session)
    tally = await _all(_as("spent", session, request) for request in _dna())
    return tally + Counter({WRONG: tally[WHOLE]})


async def dna_with_quota(session: ClientSession) -> Counter[str]:
    return await _all(_as("loud", session, request) for request in _dna())


async def batches_of_8000_tiny_inputs(session: ClientSession) -> Counter[str]:
    async def embed() -> str:
        body = b'{"model":"demo","input":[%s]}' % b",".join([b'"a"'] * 8000)
        async with session.post("/v1/embeddings", data=body, headers={"x-team": "loud"}) as response:
            if "retry-after" in response.headers:
                return DEFERRED
            return WHOLE if response.status == 200 and len((await response.json())["data"]) == 8000 else WRONG

    return await _all(embed() for _ in range(50))


async def images_of_16_mib(session: ClientSession) -> Counter[str]:
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * (16 << 20)}}]
    users = ["loud", "doomed"] * 12
    return await _all(_as("loud", session, question(image, user=user, max_tokens=20)) for user in users)


async def four_hundred_streams(session: ClientSession) -> Counter[str]:
    users = [str(number) for number in range(400)] + ["doomed"] * 20
    return await _all(_as("loud", session, question(user=user, max_tokens=300, stream=True)) for user in users)


async def new_keys_past_a_full_store(session: ClientSession) -> Counter[str]:
    """A team that has spent its quota asks all along, and must never be served."""
    await _spend("kept", session)
    keys, tally = iter(range(14_000)), Counter[str]()

    async def client() -> None:
        for key in keys:
            tally[await _as(f"new-{key}", session, _SMALL)] += 1
            tally[WRONG] += key % 20 == 0 and await _as("kept", session, _SMALL) != DEFERRED

    await asyncio.gather(*(client() for _ in range(8)))
    return tally


async def good_tokens_that_end_in_a_loop(session: ClientSession) -> Counter[str]:
    async def left(request: dict) -> int:
        async with session.post(CHAT, json=request, headers={"x-team": "looping"}) as response:
            with contextlib.suppress(ClientPayloadError):  # The guard cuts the loop.
                await response.read()
            return int(response.headers["x-ratelimit-remaining-tokens"])

    before = await left(_SMALL)
    await left(question(user="looping", max_tokens=3200, stream=True, tokens_per_second=1000))
    await asyncio.sleep(1)
    return Counter({"caught": 1, WRONG: int(before - await left(_SMALL) < 3000)})


async def streams_at_3000_a_second(session: ClientSession, times: int = 1) -> Counter[str]:
    tally, numbers, until = Counter[str](), itertools.count(), time.monotonic() + 12

    async def client() -> None:
        await asyncio.sleep(random.uniform(0, 3))
        while time.monotonic() < until:
            request = question(user=str(next(numbers)), max_tokens=200, stream=True)
            tally[await _as("loud", session, request)] += 1

    await asyncio.gather(*(client() for _ in range(_STREAMS_FOR_3000 * times)))
    return tally


async def streams_at_6000_a_second(session: ClientSession) -> Counter[str]:
    return await streams_at_3000_a_second(session, 2)


async def streams_at_15000_a_second(session: ClientSession) -> Counter[str]:
    return await streams_at_3000_a_second(session, 5)


def _dna() -> Iterable[dict]:
    bases = bytes.maketrans(bytes(range(256)), b"ACGT" * 64)
    for seed in range(100):
        yield question(random.Random(seed).randbytes(700_000).translate(bases).decode(), user="loud", max_tokens=20)


async def _spend(team: str, session: ClientSession) -> None:
    for _ in range(_ROOM):
        await _as(team, session, _SMALL)


async def _as(team: str, session: ClientSession, request: dict) -> str:
    return await ask(session, request, headers={"x-team": team})


async def _all(requests: Iterable[Awaitable[str]]) -> Counter[str]:
    return Counter(await asyncio.gather(*requests))


BURSTS = (
    burst_of_3000_against_room_for_10,
    dna_with_no_quota_left,
    dna_with_quota,
    batches_of_8000_tiny_inputs,
    images_of_16_mib,
    four_hundred_streams,
    good_tokens_that_end_in_a_loop,
    streams_at_3000_a_second,
    streams_at_6000_a_second,
    streams_at_15000_a_second,
    new_keys_past_a_full_store,
)
