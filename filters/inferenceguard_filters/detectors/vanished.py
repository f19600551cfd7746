"""Tokens that the engine generated and the caller never got: what NaN logits look like in most vocabularies.

The argmax of NaN is token 0. Where that is a special token the engine skips it, so the text stops while the generation
runs on to its limit. Two things show that on the wire. Every token that is shown takes at least one byte, so the
engine's count can prove that some were not. And some engines stream an empty chunk for each token that they skip.

Healthy engines drop tokens too: markup, hidden reasoning, and a tool call that the limit cut short.
"""

import re

from inferenceguard_filters.detectors.base import TINY_BUDGET_TOKENS, tokens_per_choice
from inferenceguard_filters.dialects.answer import Answer, Choice, Prose
from inferenceguard_filters.dialects.facts import Facts, Tools
from inferenceguard_filters.dialects.update import Finish

_ESCAPE = re.compile(r"\\.")


def tokens_vanished(answer: Answer, facts: Facts) -> bool:
    """Whether every choice ran to the limit on more unseen tokens than markup could account for."""
    choices = answer.choices.values()
    if not answer.chars or any(choice.finish is not Finish.LENGTH or choice.other for choice in choices):
        return False
    return all(
        _unseen_tokens(choice, answer, facts) > TINY_BUDGET_TOKENS * max(1, len(choice.calls)) for choice in choices
    )


def may_be_healthy(answer: Answer, facts: Facts) -> bool:
    """Whether something other than a fault could have taken the tokens that vanished."""
    return facts.expects.forced_tokens > TINY_BUDGET_TOKENS or any(
        _may_be_reasoning(choice, answer, facts) or _may_be_a_held_call(choice, facts)
        for choice in answer.choices.values()
    )


def _unseen_tokens(choice: Choice, answer: Answer, facts: Facts) -> int:
    """A lower bound."""
    spent = tokens_per_choice(answer, facts) or 0
    parts = (choice.text, choice.reasoning, *(call.arguments for call in choice.calls.values()))
    return max(spent - sum(map(_most_tokens_in, parts)), choice.silent_events)


def _most_tokens_in(prose: Prose) -> int:
    text = prose.whole()
    return 4 * prose.chars if text is None else len(text.encode(errors="replace"))


def _may_be_reasoning(choice: Choice, answer: Answer, facts: Facts) -> bool:
    if not choice.usable:
        return True  # The checks for an empty answer and for exhausted reasoning tell these apart.
    if choice.silent_events > TINY_BUDGET_TOKENS:
        return False  # The silence came after the answer had begun, and reasoning comes before it.
    if counted := answer.usage.reasoning_tokens:
        unexplained = _unseen_tokens(choice, answer, facts) + _most_tokens_in(choice.reasoning) - counted
        return unexplained <= TINY_BUDGET_TOKENS
    # Reasoning that is shown may be only a summary. A server that drops it unasked leaves the line break after it.
    reasoned = choice.sealed_reasoning or not choice.reasoning.blank or choice.text.head.startswith("\n")
    return reasoned or facts.expects.hides_reasoning or facts.expects.asks_for_reasoning


def _may_be_a_held_call(choice: Choice, facts: Facts) -> bool:
    """A tool parser may hold a call or an argument back until it is whole, and drop it if the limit comes first."""
    if facts.expects.tools is not Tools.REQUIRED:
        return facts.expects.tools is Tools.OFFERED or bool(choice.calls)
    # Nothing is being held if we can see the middle of a string argument, or the call's own markup.
    if choice.calls:
        return _ESCAPE.sub("", choice.latest.whole() or "").count('"') % 2 == 0
    return not choice.text.head.lstrip().startswith(("<", "[", "{"))
