"""An answer that was cut off or aborted, or that claims the length limit after next to no output."""

from inferenceguard_filters.answers.update import Finish
from inferenceguard_filters.answers.view import Answer
from inferenceguard_filters.detectors.base import TINY_BUDGET_TOKENS, Detector
from inferenceguard_filters.errors import Code, Fault
from inferenceguard_filters.facts import Facts

_FEW_TOKENS = 4
_FEW_CHARS = 48


def during(answer: Answer, facts: Facts) -> Fault | None:
    for choice in answer.touched:
        if choice.finish is Finish.ABORTED:
            return _fault("The engine aborted the generation.")
    return None


def at_end(answer: Answer, facts: Facts) -> Fault | None:
    if answer.error:
        return None
    if answer.streamed and answer.chars and not (answer.marked_end or answer.finished):
        return _fault("The stream ended in the middle of the answer.")
    if answer.torn and not answer.finished:
        return _fault("The response ended in the middle of its JSON.")
    allowed = _allowed_tokens(answer, facts)
    if allowed is not None and allowed > TINY_BUDGET_TOKENS and _stopped_short(answer, allowed):
        return _fault(f"The engine claimed its length limit after next to no output, with room for {allowed} tokens.")
    return None


def _allowed_tokens(answer: Answer, facts: Facts) -> int | None:
    """A prompt that nearly fills the window rightly leaves little room, whatever max_tokens says."""
    prompt_tokens = answer.usage.prompt_tokens or facts.prompt_tokens
    room = facts.context_length - prompt_tokens if facts.context_length and prompt_tokens else None
    return min((limit for limit in (facts.max_tokens, room) if limit is not None), default=None)


def _stopped_short(answer: Answer, allowed: int) -> bool:
    spent = answer.usage.completion_tokens
    if spent is None:
        spent = answer.pieces if answer.streamed else answer.chars // 4
    # NeMo's usage counts words and its "length" compares characters, so the text must be short by both measures.
    return (
        0 < answer.chars < min(_FEW_CHARS, allowed)
        and spent <= _FEW_TOKENS * len(answer.choices)
        and all(choice.finish is Finish.LENGTH and not choice.calls for choice in answer.choices.values())
    )


def _fault(message: str) -> Fault:
    return Fault(Code.INCOMPLETE_RESPONSE, message, blames_replica=True)


DETECTOR = Detector(Code.INCOMPLETE_RESPONSE, during=during, at_end=at_end)
