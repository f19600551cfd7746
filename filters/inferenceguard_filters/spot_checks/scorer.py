"""Asks one replica for the probabilities of an answer's tokens."""

import contextlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from inferenceguard_filters.contract.jsontext import Json, as_list, as_object, as_objects, as_text
from inferenceguard_filters.contract.reports import Ending
from inferenceguard_filters.contract.spot_results import SkippedError, SpotResult
from inferenceguard_filters.contract.worker_headers import RANK
from inferenceguard_filters.engine_client import EngineClient, NoAnswer, TimedOut
from inferenceguard_filters.engines.base import Question
from inferenceguard_filters.engines.rank_metrics import counters_by_rank
from inferenceguard_filters.engines.scoring import Scoring, TokenOdds
from inferenceguard_filters.spot_checks.subject import Subject

USER_AGENT = "inferenceguard-spot-check"
TIMEOUT_SECONDS = 60
SCORED_TOKENS = 64
"""Of an answer's start. Later tokens follow from the answer itself, and say less about the prompt."""
FEWEST_TOKENS = 4
_OPENING_TOKENS = 6
ADDED_TOKENS = SCORED_TOKENS + _OPENING_TOKENS
"""The most that a check adds to a prompt."""
_KEPT_REPLY_BYTES = 512 << 10
_MAX_REPLY_BYTES = 256 << 20
_BUSY_STATUSES = (429, 502, 503, 504)
_LEAD_TOKENS = 64
_THOUGHT_OPENING = re.compile(r"(\s*(<\|channel\|?>[a-z]+|<[^<>\s]{1,32}>|\[[A-Z_]{1,32}\]))*\s*")


class NotScoredError(Exception):
    def __init__(self, ending: Ending, *, is_harmless: bool = False) -> None:
        """It `is_harmless` if the reply shows that the engine is neither overloaded nor dying."""
        self.ending, self.is_harmless = ending, is_harmless


@dataclass(frozen=True)
class Scorer:
    client: EngineClient
    scoring: Scoring
    model: Json
    """The field that names the model, if there is one."""
    ranks: Sequence[bool] = ()
    """Whether each data-parallel rank behind its port is in rotation."""

    @property
    def _rank(self) -> int | None:
        """The one to ask. While all are sound, the engine chooses."""
        return None if all(self.ranks) else self.ranks.index(True)

    @property
    def _pinned(self) -> EngineClient:
        if self._rank is None:
            return self.client
        return replace(self.client, headers={**self.client.headers, RANK: str(self._rank)})

    async def has_a_queue(self) -> bool:
        """By its own metrics, if it has any. The queue of a rank that is out may never empty."""
        with contextlib.suppress(NoAnswer):
            async with self.client.ask("/metrics") as response:
                queues = b"\n".join(re.findall(rb"(?m)^%b[{ ].*" % self.scoring.queue_metric, await response.read()))
                if self._rank is not None:
                    queues = counters_by_rank(queues, len(self.ranks))[self._rank]
                return bool(re.search(rb"(?m)^%b(\{.*\})? 0*[1-9]" % self.scoring.queue_metric, queues))
        return False

    async def generates(self, prompt: Sequence[int]) -> bool:
        """A server may answer while its engine is frozen. This asks for one token, which harms no engine."""
        return bool(await self._ask("/v1/completions", {"prompt": prompt[-1:], "max_tokens": 1, "temperature": 0}))

    async def tokens_in(self, subject: Subject, max_prompt_tokens: int) -> tuple[list[int], list[int]]:
        """The tokens that lead up to those to be scored, and those. Raises SkippedError."""
        prompt, start = await self.tokens_of(subject.prompt), subject.start
        if len(prompt) > max_prompt_tokens:
            raise SkippedError(SpotResult.LONG_PROMPT)
        if not subject.is_prompt(len(prompt)):
            raise SkippedError(SpotResult.UNKNOWN_PROMPT)
        if subject.is_reasoning and (opening := await self._thought_opening(prompt)):
            prompt, start = prompt + (await self.tokens_of_text(opening))[:_OPENING_TOKENS], start.lstrip()
        # A stop string may have cut the last token in two.
        answer = (await self.tokens_of_text(start))[:-1][:SCORED_TOKENS]
        if len(answer) < FEWEST_TOKENS:
            raise SkippedError(SpotResult.NO_TEXT)
        return prompt, answer

    async def tokens_of(self, question: Question) -> list[int]:
        """Empty if the replica does not say."""
        tokens = as_list((await self._ask(*question)).get("tokens"))
        return tokens if all(type(token) is int for token in tokens) else []

    async def tokens_of_text(self, text: str) -> list[int]:
        return await self.tokens_of(("/tokenize", {"prompt": text, "add_special_tokens": False}))

    async def _thought_opening(self, prompt: Sequence[int]) -> str:
        """The marks with which the model begins to reason, such as `<think>`. A parser keeps them from the caller."""
        options = {"max_tokens": _OPENING_TOKENS, "temperature": 0, "skip_special_tokens": False}
        reply = await self._ask("/v1/completions", options | {"prompt": prompt[-_LEAD_TOKENS:]})
        texts = (as_text(choice.get("text")) for choice in as_objects(reply.get("choices")))
        opening = _THOUGHT_OPENING.match(next(texts, ""))
        return opening[0] if opening else ""

    async def odds(self, prompt: Sequence[int], answer: Sequence[int]) -> list[TokenOdds]:
        """Raises NotScoredError. This is the request that could exhaust an engine's memory."""
        path, body = self.scoring.question(self.model, [*prompt, *answer], len(answer), secrets.token_hex(16))
        body |= {} if self._rank is None else self.scoring.pin(self._rank)
        end, size = bytearray(), 0
        try:
            async with self._pinned.ask(path, body) as response:
                if response.status in _BUSY_STATUSES:
                    raise NotScoredError(Ending.UNANSWERED)
                if response.status != 200:
                    raise NotScoredError(Ending.REFUSED, is_harmless=response.status < 500)
                while size < _MAX_REPLY_BYTES and (chunk := await response.chunk()):
                    end += chunk
                    size += len(chunk)
                    del end[:-_KEPT_REPLY_BYTES]
        except NoAnswer as error:
            raise NotScoredError(Ending.UNANSWERED if isinstance(error, TimedOut) else Ending.DROPPED) from None
        if (odds := self.scoring.odds(bytes(end), answer)) is None:
            raise NotScoredError(Ending.REFUSED, is_harmless=True)
        return odds

    async def _ask(self, path: str, body: Json) -> Json:
        try:
            async with self._pinned.ask(path, self.model | body) as response:
                return as_object(await response.json()) if response.status == 200 else {}
        except NoAnswer:
            return {}
