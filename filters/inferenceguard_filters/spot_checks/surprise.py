"""How strongly an answer's tokens say that a sound replica did not write them.

A token's *rarity* is the chance that a sound sampler, with the request's own settings, picks one at most as likely. For
a sound replica that is spread evenly from 0 to 1 at any temperature, so sampled and greedy answers share one scale.

We then bet, token by token, that small values are too common. A fair bet's capital reaches e^x with a probability of at
most e^-x (Ville's inequality), so the *surprise* is the logarithm of the most that it ever reached. Taking the most
keeps a bad start from being hidden: an answer to another prompt soon follows from its own first words.
"""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence

from inferenceguard_filters.engines.scoring import TokenOdds

UNLIKELY = 3.0
FAR_BEYOND = 15.0
"""No two tokens are enough for this."""

_COLDEST = 0.1
"""Greedy answers are judged as if at this temperature, since rounding on another replica can tip a near tie."""
_SLACK = 0.01
_SLACK_TEMPERATURE = 0.5
"""That share of tokens may ignore the settings, as if drawn at this temperature. It allows for larger rounding."""
_RAREST_WORD = 1e-6
_RAREST_MARK = 0.01
"""The text is tokenized afresh, and white space, digits and punctuation are often not split as they were written."""
_VOCABULARY = 250_000
_BOLDNESS = 0.25
_STAKES = (0.03, 0.3)
"""Of the capital, on each token: a small one for a rare fault, and a large one for a wrong prompt."""


def surprise_of(odds: Sequence[TokenOdds], settings: Mapping[str, float]) -> float:
    logs, most = [0.0] * len(_STAKES), 0.0
    for token in odds:
        payout = _BOLDNESS * _rarity(token, settings) ** (_BOLDNESS - 1)  # Its mean over an even spread is 1.
        logs = [log + math.log1p(stake * (payout - 1)) for log, stake in zip(logs, _STAKES, strict=True)]
        top = max(logs)
        most = max(most, top + math.log(sum(math.exp(log - top) for log in logs) / len(logs)))
    return most


def _rarity(token: TokenOdds, settings: Mapping[str, float]) -> float:
    temperature = max(settings["temperature"], _COLDEST)
    as_asked = _at_most_as_likely(token, temperature, _cut(_weights(token, temperature), settings))
    loosely = _at_most_as_likely(token, _SLACK_TEMPERATURE, _weights(token, _SLACK_TEMPERATURE))
    return max((1 - _SLACK) * as_asked + _SLACK * loosely, _RAREST_WORD if token.is_word else _RAREST_MARK)


def _weights(token: TokenOdds, temperature: float) -> list[float]:
    """Of each candidate, and last of all the other tokens together, at the most that they could have."""
    top, last, unlisted = token.candidates[0], token.candidates[-1], _unlisted(token)
    # When cold, they weigh most as a few copies of the last candidate. When hot, as many rare tokens.
    others = unlisted / math.exp(last) if temperature <= 1 else _VOCABULARY
    weights = [math.exp((logprob - top) / temperature) for logprob in token.candidates]
    return [*weights, others * math.exp(min(0, math.log(unlisted / others) - top) / temperature)]


def _cut(weights: list[float], settings: Mapping[str, float]) -> list[float]:
    """Those that `top_k`, `top_p` and `min_p` leave."""
    weights = weights[: int(settings["top_k"])] if 1 <= settings["top_k"] < len(weights) else weights
    enough = min(1, settings["top_p"] + _SLACK) * sum(weights)
    kept = weights[: bisect.bisect_left(list(itertools.accumulate(weights)), enough) + 1]
    return [kept[0], *itertools.takewhile(lambda weight: weight >= settings["min_p"], kept[1:])]


def _at_most_as_likely(token: TokenOdds, temperature: float, weights: Sequence[float]) -> float:
    rank = sum(logprob > token.chosen for logprob in token.candidates)
    chance = sum(weights[rank:]) / sum(weights)
    if rank < len(token.candidates) or temperature > 1:
        return chance
    # Tokens this rare are only so many, and cold makes them rarer still than the last candidate.
    share = min(1, _VOCABULARY * math.exp(token.chosen) / _unlisted(token))
    return chance * share * math.exp((token.chosen - token.candidates[-1]) * (1 / temperature - 1))


def _unlisted(token: TokenOdds) -> float:
    return max(1 - sum(map(math.exp, token.candidates)), math.exp(token.candidates[-1]))
