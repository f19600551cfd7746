"""An answer that was cut off or aborted, or that claims the length limit with too little output to have reached it."""

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import TINY_BUDGET_TOKENS, Detector, Suspicion, allowed_tokens
from inferenceguard_filters.detectors.vanished import may_be_healthy, tokens_vanished
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.update import Finish

_FEW_TOKENS = 8
_FEW_CHARS = 48


def during(answer: Answer, facts: Facts) -> Fault | None:
    for choice in answer.touched:
        if choice.finish is Finish.ABORTED:
            return _fault("The engine aborted the generation.")
    return None


def at_end(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    if answer.error:
        return None
    if answer.streamed and answer.has_output and not (answer.marked_end or answer.finished):
        return _fault("The stream ended in the middle of the answer.")
    if _lacks_choices(answer, facts):
        return _fault("The response ended before all of its choices had.")
    if answer.torn and not answer.finished:
        return _fault("The response ended in the middle of its JSON.")
    allowed = allowed_tokens(answer, facts)
    if allowed is not None and allowed > TINY_BUDGET_TOKENS and _stopped_short(answer, facts, allowed):
        return _fault(f"The engine claimed its length limit after next to no output, with room for {allowed} tokens.")
    if tokens_vanished(answer, facts):
        message = "The engine ran to its length limit on tokens that gave next to no output."
        return Suspicion() if may_be_healthy(answer, facts) else _fault(message)
    return None


def _lacks_choices(answer: Answer, facts: Facts) -> bool:
    if not answer.endings or facts.expects.choices == 1:
        return False
    if answer.streamed and not answer.marked_end:
        return not answer.has_finished(facts.expects.choices)
    # An engine that ends in good order may have ignored `n`, but it owes each prompt an answer and each answer an end.
    return answer.endings < facts.expects.prompts or (answer.streamed and not answer.finished)


def _stopped_short(answer: Answer, facts: Facts, allowed: int) -> bool:
    choices = answer.choices.values()
    if not answer.chars or any(choice.finish is not Finish.LENGTH or choice.calls for choice in choices):
        return False
    # NeMo's usage counts words and its "length" compares characters, so the text must be short by both measures.
    if max(choice.text.chars + choice.reasoning.chars for choice in choices) >= min(_FEW_CHARS, allowed):
        return False
    if (spent := answer.usage.completion_tokens) is not None:
        return spent <= _FEW_TOKENS * len(choices)
    # With no count, all we know is that a token has at least one byte, and that no engine's default is under 16.
    at_most = max(len((choice.text.head + choice.reasoning.head).encode(errors="replace")) for choice in choices)
    limit = allowed // 2 if facts.max_tokens else TINY_BUDGET_TOKENS
    explained = facts.expects.hides_reasoning or facts.expects.forced_tokens > TINY_BUDGET_TOKENS
    return at_most < limit and answer.pieces <= _FEW_TOKENS * len(choices) and not explained


def _fault(message: str) -> Fault:
    return Fault(Code.INCOMPLETE_RESPONSE, message, blames_replica=True)


DETECTOR = Detector(Code.INCOMPLETE_RESPONSE, Action.ENFORCE, during=during, at_end=at_end)
