"""Sends a canary straight to a replica, and judges the answer with the checks that live traffic gets."""

import asyncio
from collections.abc import Sequence

import aiohttp

from inferenceguard_filters.answers.framing import Framer
from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.policy.responses import DEFAULT_CHECKS, Action
from inferenceguard_operator.health import results
from inferenceguard_operator.health.canaries import Canary
from inferenceguard_operator.health.results import PASSED, UNREACHABLE, Result, Verdict

USER_AGENT = "inferenceguard-canary"
TIMEOUT_SECONDS = 60
_MAX_ANSWER_BYTES = 2 << 20
_ENOUGH_PIECES = 64
"""A model that rambles on after the right answer is not waited for."""
_CHECKS: dict[str, Action] = {
    code: Action.OFF if code is Code.REASONING_EXHAUSTED else action for code, action in DEFAULT_CHECKS.items()
}


async def probe(
    session: aiohttp.ClientSession,
    addresses: Sequence[str],
    canary: Canary,
    api_key: str | None,
    timeout_seconds: float = TIMEOUT_SECONDS,
) -> Result:
    """A group passes when every pod that serves passes every repeat."""
    worst = PASSED
    for address in addresses:
        for _ in range(canary.repeat):
            result = await _ask(session, address, canary, api_key, timeout_seconds)
            if result.failed:
                return result
            if result != PASSED:
                worst = result
                break
    return worst


async def _ask(
    session: aiohttp.ClientSession, address: str, canary: Canary, api_key: str | None, timeout_seconds: float
) -> Result:
    headers = {"user-agent": USER_AGENT} | ({"authorization": f"Bearer {api_key}"} if api_key else {})
    url, timeout = f"http://{address}{canary.path}", aiohttp.ClientTimeout(total=timeout_seconds)
    try:
        async with session.post(url, json=canary.body, headers=headers, timeout=timeout, allow_redirects=False) as got:
            if got.status != 200:
                return results.of_status(got.status)
            judge = await _read(got, canary)
    except TimeoutError:
        return Result(Verdict.INCONCLUSIVE, "no answer in time")
    except (aiohttp.ClientError, ValueError):  # ValueError: a key that cannot go in a header.
        return UNREACHABLE
    # In a thread, because a user's pattern may use all the time that it is given.
    return await asyncio.to_thread(results.of_answer, canary, judge)


async def _read(response: aiohttp.ClientResponse, canary: Canary) -> Judge:
    framer = Framer.for_content_type(response.headers.get("content-type", ""), canary.facts.expects.stream)
    judge = Judge(canary.dialect, canary.facts, _CHECKS, framer or Framer(streamed=False))
    size, look_at = 0, _ENOUGH_PIECES
    async for chunk in response.content.iter_chunked(16 << 10):
        size += len(chunk)
        judge.feed(chunk)
        if size > _MAX_ANSWER_BYTES:
            judge.give_up("too_large")
        if judge.done:
            return judge
        if canary.built_in and not canary.tool_call and judge.answer.pieces >= look_at:
            look_at *= 2
            if results.miss_in(canary, judge.answer) is None:
                return judge
        await asyncio.sleep(0)
    judge.feed(b"", end=True)
    return judge
