"""How to ask an engine for the probability of each token of a text, with its cache bypassed, and how to read that.

The engine gets token ids, and no chat. A template may trim an assistant's turn or drop its reasoning, and SGLang's chat
route cannot score a prompt at all.
"""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.engines.base import Question

CANDIDATES = 20
"""The most that vLLM gives by default."""
_LEAST_LOGPROB = -50.0
_Position = tuple[Any, Any, Iterable[Any]]
"""As a reply gives them: a token's text and log probability, and the log probabilities of the candidates."""


class TokenOdds(NamedTuple):
    """Natural logarithms of probabilities, before any temperature."""

    chosen: float
    candidates: Sequence[float]
    """Of the likeliest tokens, the likeliest first."""
    is_word: bool = True
    """The chosen token holds a letter."""


class Scoring(ABC):
    queue_metric: bytes
    """How many requests wait for their turn."""
    apis: tuple[str, ...] = ("chat", "completions")
    apis_with_plain_defaults: tuple[str, ...] = ()
    """On these it ignores the model's own sampling settings."""
    scores_adapters = False

    @abstractmethod
    def question(self, model: Json, tokens: Sequence[int], scored: int, salt: str) -> Question:
        """About the last `scored` of the `tokens`. `model` holds the field that names the model, if there is one."""

    def pin(self, rank: int) -> Json:
        """The fields that give the question to one data-parallel rank, where the header is not enough."""
        return {}

    def odds(self, reply_end: bytes, tokens: Sequence[int]) -> list[TokenOdds] | None:
        """Of these tokens, with which the text ended. None if the reply does not give them all."""
        try:
            found = [_checked(*one) for one in self._read(reply_end, tokens)]
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
            return None
        return found if len(found) == len(tokens) else None

    @abstractmethod
    def _read(self, reply_end: bytes, tokens: Sequence[int]) -> Iterable[_Position]: ...


class _Vllm(Scoring):
    """It scores the whole prompt, at about 1.4 KB a token. So only the end of its reply is kept and parsed."""

    queue_metric = b"vllm:num_requests_waiting"
    apis = ("chat", "completions", "responses", "messages")
    scores_adapters = True
    _POSITION = re.compile(rb'\{"\d+": ?\{"logprob"')

    def question(self, model: Json, tokens: Sequence[int], scored: int, salt: str) -> Question:
        options = {"max_tokens": 1, "temperature": 0, "prompt_logprobs": CANDIDATES, "cache_salt": salt}
        return "/v1/completions", model | options | {"prompt": tokens}

    def _read(self, reply_end: bytes, tokens: Sequence[int]) -> Iterable[_Position]:
        start = [found.start() for found in self._POSITION.finditer(reply_end)][-len(tokens)]
        positions, _ = json.JSONDecoder().raw_decode("[" + reply_end[start:].decode(errors="replace"))
        for token, by_id in zip(tokens, positions, strict=True):
            chosen = by_id[str(token)]
            yield chosen["decoded_token"], chosen["logprob"], (one["logprob"] for one in by_id.values())


class _SGLang(Scoring):
    queue_metric = b"sglang:num_queue_reqs"
    apis_with_plain_defaults = ("completions",)

    def question(self, model: Json, tokens: Sequence[int], scored: int, salt: str) -> Question:
        return "/generate", {
            "input_ids": tokens,
            "sampling_params": {"max_new_tokens": 1, "temperature": 0},
            "return_logprob": True,
            "logprob_start_len": len(tokens) - scored - 1,  # The first position that it reports has no probability.
            "top_logprobs_num": CANDIDATES,
            "return_text_in_logprobs": True,
            "extra_key": salt,
        }

    def pin(self, rank: int) -> Json:
        return {"routed_dp_rank": rank}

    def _read(self, reply_end: bytes, tokens: Sequence[int]) -> Iterable[_Position]:
        found = jsontext.parse(reply_end)["meta_info"]
        chosen, likeliest = (found[key][-len(tokens) :] for key in ("input_token_logprobs", "input_top_logprobs"))
        for token, (logprob, given, text), candidates in zip(tokens, chosen, likeliest, strict=True):
            if given == token:
                yield text, logprob, (one[0] for one in candidates)


SCORING: dict[Engine | None, Scoring] = {Engine.VLLM: _Vllm(), Engine.SGLANG: _SGLang()}


def _checked(text: Any, chosen: Any, candidates: Iterable[Any]) -> TokenOdds:
    numbers = [float(one) for one in (chosen, *candidates)]
    if len(numbers) < 2 or any(map(math.isnan, numbers)):
        raise ValueError
    own, *others = (min(0.0, max(one, _LEAST_LOGPROB)) for one in numbers)
    return TokenOdds(own, sorted(others, reverse=True)[:CANDIDATES], any(map(str.isalpha, text or "")))
