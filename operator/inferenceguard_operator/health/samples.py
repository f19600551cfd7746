"""A sample of what a replica computes, and the distance between two of them.

For a chat model, a sample is the probabilities of the first output token after each of twelve fixed prompts. Each has
many good beginnings, because damage shows where a model is unsure. For an embedding model, it is their vectors.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.engine_client import EngineClient, NoAnswer, TimedOut
from inferenceguard_operator.health import results
from inferenceguard_operator.health.canaries import filler, naming, window

_TOP = 20
"""The most that vLLM gives by default."""
_LONG_TOKENS = 384
_MAX_DIMENSIONS = 1024
_SURE = 0.99
_CAN_SKIP_THINKING = (Engine.VLLM, Engine.SGLANG, Engine.LLAMA_CPP)
_NO_THINKING: Json = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
_QUESTIONS = (
    (None, "Name an animal."),
    (None, "Write one line of a poem about rain."),
    (None, "Pick a number from 1 to 100."),
    (None, "What should I cook tonight?"),
    (None, "Continue the story: The door opened and"),
    (None, "Write a Python one-liner that reverses a list."),
    (None, "Wie geht es dir heute?"),
    ("You are a pirate. Speak like one.", "Greet me."),
    ("Answer with a single word.", "What is a good colour for a kitchen?"),
    ("You are a formal legal adviser.", "May I paint my fence?"),
)
_KINDS = (slice(0, 7), slice(7, 10), slice(10, 12))
"""Plain prompts, those with a system prompt, and the long ones. A fault of the template may touch only one kind."""


class Missing(Enum):
    """Why there is no sample."""

    UNSUPPORTED = "the engine gives no top_logprobs"
    FOR_NOW = "the replica was busy or did not answer"
    DROPPED = "the replica hung up"
    OBSERVING = "the mode is Observe, and asking for logprobs can crash an engine"
    LONE_SPECULATOR = "the only replica may use speculative decoding, with which logprobs can crash an engine"
    STOPPED = "a replica failed when it was asked for logprobs"


@dataclass(frozen=True, slots=True)
class Sample:
    odds: Sequence[Mapping[str, float]] = ()
    """For each prompt, the probability of each likely token. Empty where the model ended at once."""
    vectors: Sequence[Sequence[float]] = ()
    """Of length 1."""

    @property
    def is_blind(self) -> bool:
        """A model that always opens with the same tag shows nothing in its first token."""
        return bool(self.odds) and all(max(odds.values()) > _SURE for odds in self.odds if odds)

    def distance(self, other: "Sample") -> float:
        """From 0, for the same, to 1. It is the mean over the kind of prompt on which they differ most."""
        odds = list(zip(self.odds, other.odds, strict=False))
        kinds = [[_total_variation(ours, theirs) for ours, theirs in odds[kind] if ours and theirs] for kind in _KINDS]
        vectors = zip(self.vectors, other.vectors, strict=False)
        kinds.append([math.dist(ours, theirs) / 2 if len(ours) == len(theirs) else 1 for ours, theirs in vectors])
        return max((statistics.fmean(apart) for apart in kinds if apart), default=1)


def _total_variation(ours: Mapping[str, float], theirs: Mapping[str, float]) -> float:
    """A token that one list lacks may have just missed it, so it gets the benefit of the doubt."""
    our_least, their_least = min(ours.values()), min(theirs.values())
    more = sum(max(0, odds - theirs.get(token, their_least)) for token, odds in ours.items())
    less = sum(max(0, odds - ours.get(token, our_least)) for token, odds in theirs.items())
    return min(1, max(more, less))


def conversations(model: ModelPolicy) -> list[list[Json]]:
    long = filler(min(window(model) // 2, _LONG_TOKENS))
    far_back = (f"My name is Ada.\n{long}\nWho am I?", f"{long}\nWhich of these would you like? Name only the goods.")
    return [
        [{"role": role, "content": text} for role, text in (("system", system), ("user", user)) if text]
        for system, user in (*_QUESTIONS, *((None, text) for text in far_back))
    ]


async def take(client: EngineClient, model: ModelPolicy, embeds: bool) -> Sample | Missing:
    """One request at a time, so that on an idle replica each has a batch to itself."""
    try:
        async with client.ask("/v1/models"):  # A replica that is down already must not seem to die of the sample.
            pass
    except NoAnswer:
        return Missing.FOR_NOW
    try:
        return await (_take_vectors if embeds else _take_odds)(client, model)
    except (TimedOut, _Busy):
        return Missing.FOR_NOW
    except NoAnswer:
        return Missing.FOR_NOW if embeds else Missing.DROPPED


class _Busy(Exception):
    pass


async def _take_odds(client: EngineClient, model: ModelPolicy) -> Sample | Missing:
    options = naming(model) | {"max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": _TOP}
    extra = _NO_THINKING if model.engine in _CAN_SKIP_THINKING else {}
    found: list[Mapping[str, float]] = []
    for messages in conversations(model):
        body = options | {"messages": messages}
        verdict, answer = await _ask(client, "/v1/chat/completions", body | extra)
        if verdict is results.Verdict.REFUSED and extra and not found:  # As vLLM does with Mistral's tokenizer.
            extra = {}
            _, answer = await _ask(client, "/v1/chat/completions", body)
        found.append(_read_odds(answer))
        if len(found) > 1 and not any(found):
            return Missing.UNSUPPORTED
    return Sample(odds=found)


async def _take_vectors(client: EngineClient, model: ModelPolicy) -> Sample | Missing:
    texts = [user for _, user in _QUESTIONS]
    _, answer = await _ask(client, "/v1/embeddings", naming(model) | {"input": texts})
    try:
        rows = [row["embedding"][:_MAX_DIMENSIONS] for row in answer["data"][: len(texts)]]
        vectors = [results.unit([float(x) for x in row]) for row in rows]
    except (LookupError, TypeError, ValueError, ArithmeticError):
        return Missing.FOR_NOW
    is_whole = len(vectors) == len(texts) and all(row and math.isfinite(sum(row)) for row in vectors)
    return Sample(vectors=vectors) if is_whole else Missing.FOR_NOW


async def _ask(client: EngineClient, path: str, body: Json) -> tuple[results.Verdict, Any]:
    """The answer is None if the engine will not do it. Some meet a system prompt with a 400 or a 500."""
    async with client.ask(path, body) as response:
        if response.status == 200:
            return results.Verdict.PASSED, await response.json()
        if (verdict := results.of_status(response.status).verdict) is results.Verdict.INCONCLUSIVE:
            raise _Busy
        return verdict, None


def _read_odds(answer: Any) -> Mapping[str, float]:
    odds = defaultdict[str, float](float)
    try:
        for entry in answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"][:_TOP]:
            odds[str(entry["token"])[:64]] += math.exp(min(float(entry["logprob"]), 0))
    except (LookupError, TypeError, ValueError, ArithmeticError):
        return {}
    return dict(odds) if len(odds) > 1 and math.isfinite(sum(odds.values())) else {}
