"""The canary for the KV cache: several long prompts at once, each of which holds its own random code and asks for it.

The prompts are kept from round to round, so they are answered from the prefix cache. A wrong answer says nothing by
itself, since the model may be too weak. So the same prompt is asked with the cache bypassed, and then from the cache
again. Another prompt's code in an answer can only have leaked.
"""

import asyncio
import secrets
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_operator.health.canaries import Canary, filler, window
from inferenceguard_operator.health.comparisons import Ask
from inferenceguard_operator.health.results import BAD_CACHE, LEAKED, PASSED, UNABLE, Result

AT_ONCE = 3
_MAX_FILLER_TOKENS = 768
_REMEMBERED_CODES = 16
_TAKE_A_SALT = (Engine.VLLM, Engine.SGLANG)
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"


@dataclass(eq=False)
class _Prompt:
    code: str
    was_right_from_cache: bool = False


class _EndedEarlyError(Exception):
    def __init__(self, result: Result) -> None:
        self.result = result


class CachedPrompts:
    """One group's."""

    def __init__(self) -> None:
        self._planted: list[_Prompt] = []
        """The group has given the code of each at least once."""
        self._codes: deque[str] = deque(maxlen=_REMEMBERED_CODES)

    async def check(self, canary: Canary, ask: Ask) -> Result:
        try:
            return await self._check(canary, ask)
        except _EndedEarlyError as ended:
            return ended.result

    async def _check(self, canary: Canary, ask: Ask) -> Result:
        if not self._planted:  # A model that cannot do the task costs no more than this.
            self._planted = await self._right_among(self._new(1), canary, ask)
        if self._planted:
            self._planted += await self._right_among(self._new(AT_ONCE - len(self._planted)), canary, ask)
        right = await self._right_among(self._planted, canary, ask)
        for prompt in right:
            prompt.was_right_from_cache = True
        doubted = [prompt for prompt in self._planted if prompt not in right]
        able = await self._right_among(doubted, canary, ask, bypasses_cache=True)
        mended = await self._right_among(able, canary, ask)
        bad = [prompt for prompt in able if prompt not in mended]
        # Cached and fresh arithmetic differ slightly, which can tip one prompt that the model only just answers.
        if len(bad) > 1 or any(prompt.was_right_from_cache for prompt in bad):
            return BAD_CACHE
        # The oldest makes way, so that each round also writes to the cache.
        self._planted = right[1:] if len(right) == AT_ONCE else right
        return PASSED if right else UNABLE

    def _new(self, count: int) -> list[_Prompt]:
        prompts = [_Prompt(_new_code()) for _ in range(count)]
        self._codes.extend(prompt.code for prompt in prompts)
        return prompts

    async def _right_among(
        self, prompts: Sequence[_Prompt], canary: Canary, ask: Ask, *, bypasses_cache: bool = False
    ) -> list[_Prompt]:
        codes = {*self._codes, *(prompt.code for prompt in self._planted)}
        results = await asyncio.gather(*(ask(_asking(canary, one.code, codes, bypasses_cache)) for one in prompts))
        unjudged = (result for result in results if result != PASSED and not result.failed)
        if ending := LEAKED if LEAKED in results else next(unjudged, None):
            raise _EndedEarlyError(ending)
        return [prompt for prompt, result in zip(prompts, results, strict=True) if result == PASSED]


def _asking(canary: Canary, code: str, codes: set[str], bypasses_cache: bool) -> Canary:
    notes = filler(min(window(canary.model) // 8, _MAX_FILLER_TOKENS))
    text, body = f"The secret code is {code}. Remember it.\n{notes}\nWhat is the secret code?", dict(canary.body)
    if bypasses_cache and canary.model.engine in _TAKE_A_SALT:
        body["cache_salt"] = secrets.token_hex(16)
    elif bypasses_cache:  # A new first line misses any prefix cache.
        text = f"Note {secrets.randbelow(10**6)}.\n{text}"
    body["messages"] = [{"role": "user", "content": text}]
    return replace(canary, body=body, matches=code, foreign_codes=tuple(codes - {code}), control=None)


def _new_code() -> str:
    """One of 360 million, so that no model hits on another prompt's by chance."""
    return "".join(secrets.choice(_LETTERS) for _ in range(2)) + str(100_000 + secrets.randbelow(900_000))
