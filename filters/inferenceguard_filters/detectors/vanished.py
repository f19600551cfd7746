"""Tokens that the engine generated and the caller never got: what NaN logits look like in most vocabularies.

The argmax of NaN is token 0. Where that is a special token the engine skips it, so the text stops while the generation
runs on to its limit. Every token that is shown takes at least one byte, so the number of tokens can prove that some
were not. Some engines also stream an empty chunk for each token that they skip.

Healthy engines drop tokens too: markup, hidden reasoning, and a tool call that the limit cut short.
"""

import re
import string

from inferenceguard_filters.detectors.base import TINY_BUDGET_TOKENS, allowed_tokens, tokens_per_choice
from inferenceguard_filters.dialects.answer import Answer, Choice, Prose
from inferenceguard_filters.dialects.facts import Facts, Tools
from inferenceguard_filters.dialects.update import Finish

_LOWEST_CAP_TOKENS = 64
"""A server may cap every answer below what was asked for. We assume that none caps it below this."""
_ESCAPE = re.compile(r"\\.")


def tokens_vanished(answer: Answer, facts: Facts) -> bool:
    """Whether every choice ran to the limit with less to show for it than markup could account for."""
    choices = answer.choices.values()
    if not answer.has_output or any(choice.finish is not Finish.LENGTH or choice.other for choice in choices):
        return False
    return all(
        _unseen_tokens(choice, answer, facts) > TINY_BUDGET_TOKENS * max(1, len(choice.calls))
        or _is_spelt_out(choice, answer, facts)
        for choice in choices
    )


def may_be_healthy(answer: Answer, facts: Facts) -> bool:
    """Whether something other than a fault could have taken the tokens that vanished."""
    return facts.expects.forced_tokens > TINY_BUDGET_TOKENS or any(
        _may_be_healthy(choice, answer, facts) for choice in answer.choices.values()
    )


def _may_be_healthy(choice: Choice, answer: Answer, facts: Facts) -> bool:
    # With only reasoning to show, the checks for an empty answer and for exhausted reasoning decide.
    if not choice.usable or _may_be_a_held_call(choice, facts):
        return True
    if _silent_tokens(choice, answer, facts) > TINY_BUDGET_TOKENS:
        return False  # The silence came after the answer had begun, and reasoning comes before it.
    # Without the engine's count we rely on the budget, which a prompt of unknown length may have cut down.
    knows_budget = facts.surely_fits or (facts.prompt_tokens and facts.context_length)
    knows_tokens = answer.usage.completion_tokens is not None or knows_budget
    return not knows_tokens or _may_be_reasoning(choice, answer, facts)


def _unseen_tokens(choice: Choice, answer: Answer, facts: Facts) -> int:
    """A lower bound."""
    spent = tokens_per_choice(answer, facts)
    if spent is None:
        spent = min(allowed_tokens(answer, facts) or 0, _LOWEST_CAP_TOKENS) if facts.max_tokens else 0
    parts = (choice.text, choice.reasoning, *(call.arguments for call in choice.calls.values()))
    return max(spent - sum(map(_most_tokens_in, parts)), _silent_tokens(choice, answer, facts))


def _silent_tokens(choice: Choice, answer: Answer, facts: Facts) -> int:
    """Those in the empty chunks at its end. The last chunk may hold only one.

    A replica may ignore that we asked for several tokens a chunk. If it did not, it took far fewer chunks than tokens.
    """
    spent = tokens_per_choice(answer, facts) or allowed_tokens(answer, facts) or 0
    is_batched = 2 * spent > 3 * (answer.pieces + choice.silent_events)
    return choice.silent_events and 1 + (choice.silent_events - 1) * (facts.tokens_per_chunk if is_batched else 1)


def _most_tokens_in(prose: Prose) -> int:
    text = prose.whole()
    return 4 * prose.chars if text is None else len(text.encode(errors="replace"))


def _is_spelt_out(choice: Choice, answer: Answer, facts: Facts) -> bool:
    """Under a grammar, NaN picks the lowest token that is allowed, so it writes words one letter a token."""
    text = choice.text.whole() or ""
    has_grammar = facts.expects.json_output or facts.expects.tools is Tools.REQUIRED
    if not has_grammar or choice.calls or choice.reasoning.chars or not text.isascii():
        return False
    spent = tokens_per_choice(answer, facts) or 0
    return TINY_BUDGET_TOKENS < len(text) <= spent and 2 * sum(map(text.count, string.ascii_lowercase)) >= len(text)


def _may_be_reasoning(choice: Choice, answer: Answer, facts: Facts) -> bool:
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
