"""Real reasoning used the whole output budget. The replica is fine: the caller must allow more."""

from inferenceguard_filters.answers.update import Finish
from inferenceguard_filters.answers.view import Answer, Choice
from inferenceguard_filters.detectors.base import Detector, has_tiny_budget
from inferenceguard_filters.errors import Code, Fault
from inferenceguard_filters.facts import Facts


def ran_out_reasoning(choice: Choice, answer: Answer, facts: Facts) -> bool:
    reasoned = not choice.reasoning.blank or facts.expects.hides_reasoning or bool(answer.usage.reasoning_tokens)
    return choice.finish is Finish.LENGTH and reasoned and (answer.usage.completion_tokens != 0 or answer.chars > 0)


def at_end(answer: Answer, facts: Facts) -> Fault | None:
    if answer.usable or has_tiny_budget(answer, facts):
        return None
    if not any(ran_out_reasoning(choice, answer, facts) for choice in answer.choices.values()):
        return None
    message = "The model spent its whole output budget on reasoning. Raise max_tokens, or lower the reasoning effort."
    return Fault(Code.REASONING_EXHAUSTED, message, status=400)


DETECTOR = Detector(Code.REASONING_EXHAUSTED, at_end=at_end)
