"""Nothing usable came back, and nothing in the request explains it."""

import re

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.allowance import asks_for_repetition
from inferenceguard_filters.detectors.base import (
    TINY_BUDGET_TOKENS,
    Detector,
    Suspicion,
    allowed_tokens,
    has_tiny_budget,
    tokens_per_choice,
)
from inferenceguard_filters.detectors.reasoning_exhausted import ran_out_reasoning
from inferenceguard_filters.detectors.silence import allows_silence
from inferenceguard_filters.dialects.answer import Answer, Choice
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.update import Finish

_TINY_BUDGET_CHARS = 6 * TINY_BUDGET_TOKENS
_EMPTY_THOUGHT = re.compile(r"\s*+<think>\s*+</think>\s*+")


def at_end(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    if answer.error or answer.vectors is not None or facts.max_tokens == 0:
        return None
    if any(choice.usable and not _is_empty_thought(choice) for choice in answer.choices.values()):
        return None
    if any(_is_explained(choice, answer, facts) for choice in answer.choices.values()):
        return None
    if _was_forced(answer, facts) or _keeps_silent(answer, facts):
        return Suspicion()
    if any(not choice.reasoning.blank for choice in answer.choices.values()):
        message = "The model's output is all in the reasoning field. Check the engine's reasoning parser."
    else:
        message = "The model server answered 200 with no content."
    return Fault(Code.EMPTY_RESPONSE, message, blames_replica=True)


def _is_empty_thought(choice: Choice) -> bool:
    """What nothing looks like on an engine that has no reasoning parser."""
    return not (choice.calls or choice.other) and _EMPTY_THOUGHT.fullmatch(choice.text.tail()) is not None


def _was_forced(answer: Answer, facts: Facts) -> bool:
    """A model that may not stop, as in a load test, often writes end-of-text tokens, and those decode to nothing."""
    forced, spent = facts.expects.forced_tokens, tokens_per_choice(answer, facts)
    if not forced or not answer.finished or spent == 0:
        return False
    if spent is None:
        ran_to_limit = all(choice.finish is Finish.LENGTH for choice in answer.choices.values())
        spent = allowed_tokens(answer, facts) if ran_to_limit else None
    return spent is None or spent <= forced + TINY_BUDGET_TOKENS


def _keeps_silent(answer: Answer, facts: Facts) -> bool:
    """The prompt allows an empty answer, and the model ended by itself with no tokens that went missing."""
    choices, spent = answer.choices.values(), tokens_per_choice(answer, facts)
    if not choices or spent == 0 or any(choice.finish is not Finish.STOP for choice in choices):
        return False
    is_hidden = facts.expects.hides_reasoning or facts.expects.asks_for_reasoning or bool(answer.usage.reasoning_tokens)
    reasoned = is_hidden or any(choice.sealed_reasoning or not choice.reasoning.blank for choice in choices)
    return (reasoned or (spent or 0) <= TINY_BUDGET_TOKENS) and allows_silence(facts.expects.prompt)


def _is_explained(choice: Choice, answer: Answer, facts: Facts) -> bool:
    if choice.finish in (Finish.STOP_SEQUENCE, Finish.FILTERED, Finish.OTHER):
        return True
    if choice.finish and choice.text.chars > TINY_BUDGET_TOKENS and asks_for_repetition(facts.expects):
        return True  # White space is what was asked for.
    spent, tiny = answer.usage.completion_tokens, has_tiny_budget(answer, facts)
    if choice.finish is Finish.LENGTH:
        if tiny and allowed_tokens(answer, facts) == facts.max_tokens:
            return True  # The caller chose this budget. Some servers count no tokens when it ends inside markup.
        short = spent != 0 and (tiny or (facts.expects.may_be_empty and choice.text.chars > 0))
        return short or ran_out_reasoning(choice, answer, facts)
    if choice.finish is not Finish.STOP:
        return False
    # Some engines do not count a stop string, and NeMo counts only the words that it returns.
    if facts.expects.has_stop and (spent == 0 or not choice.reasoning.blank):
        return True
    # Ending at once costs a token or a few. Zero is how NeMo reports a request that it never ran.
    if spent is None:
        at_once = choice.reasoning.pieces <= TINY_BUDGET_TOKENS and choice.reasoning.chars <= _TINY_BUDGET_CHARS
    else:
        at_once = 0 < spent <= TINY_BUDGET_TOKENS * len(answer.choices)
    return at_once and (facts.expects.has_stop or facts.expects.may_be_empty or tiny)


DETECTOR = Detector(Code.EMPTY_RESPONSE, Action.ENFORCE, at_end=at_end)
