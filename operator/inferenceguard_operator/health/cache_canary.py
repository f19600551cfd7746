"""The canary for the KV cache: several long prompts at once, each of which holds its own random code and asks for it.

The prompts are kept from round to round, so they are answered from the prefix cache. A wrong answer says nothing by
itself, since the model may be too weak. So the same prompt is asked with the cache bypassed, and then from the cache
again. Another prompt's code in an answer can only have leaked.
"""

import asyncio
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.health.canaries import filler, window
from inferenceguard_operator.health.results import BAD_CACHE, LEAKED, PASSED, UNABLE, Result

Ask = Callable[[Json, str], Awaitable[str | Result]]
"""Takes fields for a chat request, and the right code. Returns all that the model wrote, or why there is no answer."""

AT_ONCE = 3
_MAX_FILLER_TOKENS = 768
_REMEMBERED_CODES = 16
_TAKE_A_SALT = (Engine.VLLM, Engine.SGLANG)
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"


@dataclass(eq=False)
class _Prompt:
    code: str
    was_right_from_cache: bool = False

    def fields(self, model: ModelPolicy, *, bypasses_cache: bool = False) -> Json:
        notes = filler(min(window(model) // 8, _MAX_FILLER_TOKENS))
        text = f"The secret code is {self.code}. Remember it.\n{notes}\nWhat is the secret code?"
        salt = secrets.token_hex(16) if bypasses_cache else ""
        if salt and model.engine not in _TAKE_A_SALT:  # A new first line misses any prefix cache.
            text, salt = f"Note {secrets.randbelow(10**6)}.\n{text}", ""
        return {"messages": [{"role": "user", "content": text}]} | ({"cache_salt": salt} if salt else {})


class CachedPrompts:
    """One replica's."""

    def __init__(self) -> None:
        self._planted: list[_Prompt] = []
        """The replica has given the code of each at least once."""
        self._codes: deque[str] = deque(maxlen=_REMEMBERED_CODES)

    async def check(self, model: ModelPolicy, ask: Ask) -> Result:
        try:
            return await self._check(model, ask)
        except _EndedEarlyError as ended:
            return ended.result

    async def _check(self, model: ModelPolicy, ask: Ask) -> Result:
        if not self._planted:  # A model that cannot do the task costs no more than this.
            await self._plant(model, ask, 1)
        if 0 < len(self._planted) < AT_ONCE:
            await self._plant(model, ask, AT_ONCE - len(self._planted))
        prompts = list(self._planted)
        right = await self._ask_all(ask, prompts, model)
        for prompt in right:
            prompt.was_right_from_cache = True
        doubted = [prompt for prompt in prompts if prompt not in right]
        able = await self._ask_all(ask, doubted, model, bypasses_cache=True)
        mended = await self._ask_all(ask, able, model)
        bad = [prompt for prompt in able if prompt not in mended]
        # Cached and fresh arithmetic differ slightly, which can tip one prompt that the model only just answers.
        if len(bad) > 1 or any(prompt.was_right_from_cache for prompt in bad):
            return BAD_CACHE
        # The oldest makes way, so that each round also writes to the cache.
        self._planted = right[len(right) == AT_ONCE :]
        return PASSED if right else UNABLE

    async def _plant(self, model: ModelPolicy, ask: Ask, count: int) -> None:
        prompts = [_Prompt(_new_code()) for _ in range(count)]
        self._codes.extend(prompt.code for prompt in prompts)
        self._planted += await self._ask_all(ask, prompts, model)

    async def _ask_all(
        self, ask: Ask, prompts: list[_Prompt], model: ModelPolicy, *, bypasses_cache: bool = False
    ) -> list[_Prompt]:
        """Returns those that got their own code back."""
        questions = (ask(one.fields(model, bypasses_cache=bypasses_cache), one.code) for one in prompts)
        answers = list(zip(prompts, await asyncio.gather(*questions), strict=True))
        texts = [(prompt, said) for prompt, said in answers if isinstance(said, str)]
        codes = {*self._codes, *(prompt.code for prompt in self._planted)}
        if any(code in said for prompt, said in texts for code in codes - {prompt.code}):
            raise _EndedEarlyError(LEAKED)
        if failure := next((said for _, said in answers if isinstance(said, Result)), None):
            raise _EndedEarlyError(failure)
        return [prompt for prompt, said in texts if prompt.code in said]


class _EndedEarlyError(Exception):
    def __init__(self, result: Result) -> None:
        self.result = result


def _new_code() -> str:
    """One of 360 million, so that no model hits on another prompt's by chance."""
    return "".join(secrets.choice(_LETTERS) for _ in range(2)) + str(100_000 + secrets.randbelow(900_000))
