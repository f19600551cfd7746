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

UNLIKELY = 5.0
FAR_BEYOND = 12.0

_COLDEST = 0.1
"""Greedy answers are judged as if at this temperature, since rounding on another replica can tip a near tie."""
_SLACK = 0.02
"""The share of tokens that may ignore the settings. The text is tokenized afresh, and not always as it was written."""
_VOCABULARY = 250_000
_BOLDNESS = 0.25
_STAKES = (0.05, 0.3)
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
    raw = [math.exp(logprob) for logprob in token.candidates]
    unlisted = max(1 - sum(raw), raw[-1])
    sampled = _sampled(token.candidates, unlisted, settings)
    rank = sum(logprob > token.chosen for logprob in token.candidates)
    if rank < len(raw):
        return min(1, (1 - _SLACK) * sum(sampled[rank:]) + _SLACK * (sum(raw[rank:]) + unlisted))
    share_of_unlisted = min(1, _VOCABULARY * math.exp(token.chosen) / unlisted)
    return ((1 - _SLACK) * sampled[-1] + _SLACK * unlisted) * share_of_unlisted


def _sampled(candidates: Sequence[float], unlisted: float, settings: Mapping[str, float]) -> list[float]:
    """The sampler's probability of each candidate, and last of all other tokens together, which it errs above."""
    temperature, top = max(settings["temperature"], _COLDEST), candidates[0]
    weights = [math.exp((logprob - top) / temperature) for logprob in candidates]
    # When cold, the others weigh most as few copies of the last candidate. When hot, as many rare tokens.
    others = max(1, unlisted / math.exp(candidates[-1])) if temperature <= 1 else _VOCABULARY
    weights.append(others * math.exp((math.log(unlisted / others) - top) / temperature))
    if 1 <= (top_k := int(settings["top_k"])) <= len(candidates):
        weights[top_k:] = [0] * (len(weights) - top_k)
    before, total = [0, *itertools.accumulate(weights)], sum(weights)
    kept = bisect.bisect_left(before, min(1, settings["top_p"] + _SLACK) * total, lo=1)
    weights[kept:] = [0] * (len(weights) - kept)
    weights = [weight if weight >= settings["min_p"] * 0.9 or not rank else 0 for rank, weight in enumerate(weights)]
    total = sum(weights)
    return [weight / total for weight in weights]
