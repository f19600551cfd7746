from collections.abc import Callable
from dataclasses import dataclass

from inferenceguard_filters.answers.view import Answer
from inferenceguard_filters.errors import Code, Fault
from inferenceguard_filters.facts import Facts

TINY_BUDGET_TOKENS = 16
"""Markup that the engine strips, such as a think tag or a Harmony header, can use up a budget this small."""


class Suspicion:
    """It looks like a fault, but the caller may have asked for it. The answer passes, and a canary settles it."""


Check = Callable[[Answer, Facts], Fault | Suspicion | None]


@dataclass(frozen=True, slots=True)
class Detector:
    code: Code
    during: Check | None = None
    """Runs after every event, so its cost must not grow with the answer."""
    at_end: Check | None = None


def has_tiny_budget(facts: Facts) -> bool:
    return facts.max_tokens is not None and facts.max_tokens <= TINY_BUDGET_TOKENS
