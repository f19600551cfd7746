import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.facts import Facts

TINY_BUDGET_TOKENS = 16
"""Markup that the engine strips, such as a think tag or a Harmony header, can use up a budget this small."""
STRIDE_PIECES = 8
_LONG_STRIDE_PIECES = 32
_TOKEN_CHARS = 16
_ABOUT_TOKENS = ("<|", "<｜", "_of_turn>", "ġ", "▁", "token", "template", "chatml", "bpe", "gpt-2", "токен", "分词")
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)


class Suspicion:
    """It looks like a fault, but a good answer could look the same. The answer passes, and a canary settles it."""


class Slip(Fault):
    """A fault that breaks no promise of the API, such as the model's own mistake, or one that we cannot be sure of.

    It is enforced only where a guard's `responses.checks` says so by name.
    """


Check = Callable[[Answer, Facts], Fault | Suspicion | None]


@dataclass(frozen=True, slots=True)
class Detector:
    code: Code
    default: Action = Action.OBSERVE
    """What a guard does unless `responses.checks` says otherwise. Enforce needs a measured rate of false alarms."""
    during: Check | None = None
    """Runs on an error, a finish or a prompt count, and at `next_look`. Its cost must not grow with the answer."""
    at_end: Check | None = None


def next_look(answer: Answer, facts: Facts) -> int:
    """At how many pieces the detectors see the answer again.

    While it flows in single tokens that differ, they wait longer. A run of NaN that starts meanwhile is still too short
    to be a fault at the next look, and from there it is followed closely.
    """
    flows = [choice.latest.streak for choice in answer.choices.values()] == [1]
    if flows and facts.tokens_per_chunk == 1 and STRIDE_PIECES <= answer.pieces > answer.chars / _TOKEN_CHARS:
        return answer.pieces + _LONG_STRIDE_PIECES - answer.pieces % _LONG_STRIDE_PIECES
    return answer.pieces + STRIDE_PIECES


def fault_of_all(by_choice: Iterable[Iterable[Fault]]) -> Fault | None:
    """The gravest fault of the best choice. One sample of several may be bad, and the caller still has the others."""
    gravest = [min(faults, key=_is_slip, default=None) for faults in by_choice]
    return None if None in gravest else max(gravest, key=_is_slip, default=None)


def _is_slip(fault: Fault | None) -> bool:
    return isinstance(fault, Slip)


def allowed_tokens(answer: Answer, facts: Facts) -> int | None:
    """A prompt that nearly fills the window rightly leaves little room, whatever max_tokens says."""
    prompt_tokens = answer.usage.prompt_tokens or facts.prompt_tokens or facts.prompt_at_least
    room = facts.context_length - prompt_tokens if facts.context_length and prompt_tokens else None
    return facts.max_tokens if room is None else room if facts.max_tokens is None else min(facts.max_tokens, room)


def tokens_per_choice(answer: Answer, facts: Facts) -> int | None:
    """The engine's count. With `best_of` it includes candidates that were dropped, so the budget caps it."""
    if answer.usage.completion_tokens is None:
        return None
    share = math.ceil(answer.usage.completion_tokens / max(1, len(answer.choices)))
    return min(share, facts.max_tokens or share)


def has_tiny_budget(answer: Answer, facts: Facts) -> bool:
    allowed = allowed_tokens(answer, facts)
    return allowed is not None and allowed <= TINY_BUDGET_TOKENS


def may_show_tokens(facts: Facts) -> bool:
    """Whether a tokenizer's own marks may be wanted in the answer."""
    expects = facts.expects
    is_about_tokens = any(
        map(f"{expects.prompt.instructions} {expects.prompt.question}".lower().__contains__, _ABOUT_TOKENS)
    )
    return expects.keeps_special_tokens or expects.forced_tokens > TINY_BUDGET_TOKENS or is_about_tokens


def without_code(text: str) -> str:
    """Markup in a code span or block is being shown, not used."""
    return _CODE.sub("", text)
