"""Asks an engine to count."""

import random
import time
from typing import TYPE_CHECKING, Any

from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.jsontext import as_count, as_object, as_text
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.counting import questions

if TYPE_CHECKING:
    import aiohttp

TIMEOUT_SECONDS = 2.0
_PAUSE_SECONDS = 30
_MAX_OPEN_QUESTIONS = 8
_MAX_ANSWER_BYTES = 4 << 20


class Remote:
    """For one guard. An engine that is slow, or lacks the route, is left alone for a while."""

    def __init__(self) -> None:
        self._paused_until: dict[str, float] = {}
        self._open = 0

    async def count(self, policy: Policy, route: str, question: bytes) -> int | None:
        answer = await self._ask(policy, route, question)
        if route == questions.RENDER_ROUTE and as_text(as_object(answer).get("prompt")):
            answer = await self._ask(policy, *questions.follow_up(answer))
        return _count_in(answer)

    async def _ask(self, policy: Policy, route: str, question: bytes) -> Any:
        import aiohttp  # Slow to import, and most processors never ask.

        if self._open >= _MAX_OPEN_QUESTIONS or time.monotonic() < self._paused_until.get(route, 0):
            return None
        headers = {"content-type": "application/json"}
        headers |= {"authorization": f"Bearer {policy.api_key}"} if policy.api_key else {}
        url, timeout = f"http://{random.choice(policy.replicas)}{route}", aiohttp.ClientTimeout(TIMEOUT_SECONDS)
        self._open += 1
        try:
            async with aiohttp.request(
                "POST", url, data=question, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                if response.status == 200:
                    return await _read(response)
                if response.status not in (401, 403, 404, 405, 501):
                    return None  # It is about this request, which the engine will refuse too.
        except (aiohttp.ClientError, TimeoutError, ValueError):
            pass
        finally:
            self._open -= 1
        self._paused_until[route] = time.monotonic() + _PAUSE_SECONDS
        return None


async def _read(response: "aiohttp.ClientResponse") -> Any:
    text = bytearray()
    async for piece in response.content.iter_any():
        text += piece
        if len(text) > _MAX_ANSWER_BYTES:
            return None
    return jsontext.parse(bytes(text))


def _count_in(answer: Any) -> int | None:
    fields = as_object(answer)
    tokens = answer if isinstance(answer, list) else fields.get("tokens") or fields.get("tokenize_response")
    stated = as_count(fields.get("count", fields.get("input_tokens")))
    return stated or (len(tokens) if isinstance(tokens, list) else None) or None
