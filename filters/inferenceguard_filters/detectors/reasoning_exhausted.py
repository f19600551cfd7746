"""Real reasoning used the whole output budget. The replica is fine: the caller must allow more."""

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector, allowed_tokens, has_tiny_budget
from inferenceguard_filters.dialects.answer import Answer, Choice
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.request import UNBOUNDED
from inferenceguard_filters.dialects.update import Finish


def ran_out_reasoning(choice: Choice, answer: Answer, facts: Facts) -> bool:
    reasoned = not choice.reasoning.blank or facts.expects.hides_reasoning or bool(answer.usage.reasoning_tokens)
    ran = answer.usage.completion_tokens != 0 or answer.chars > 0
    return choice.finish is Finish.LENGTH and (choice.sealed_reasoning or (reasoned and ran))


def at_end(answer: Answer, facts: Facts) -> Fault | None:
    choices = answer.choices.values()
    if any(
        choice.usable and not (choice.finish is Finish.LENGTH and choice.is_inside_think_tags) for choice in choices
    ):
        return None
    ran_out = any(choice.usable or ran_out_reasoning(choice, answer, facts) for choice in choices)
    # A load test forbids the model to stop, so it meets its limit whatever the budget.
    is_forced = facts.expects.forced_tokens >= (allowed_tokens(answer, facts) or UNBOUNDED)
    if not ran_out or is_forced or has_tiny_budget(answer, facts):
        return None
    message = "The model spent its whole output budget on reasoning. Raise max_tokens, or lower the reasoning effort."
    return Fault(Code.REASONING_EXHAUSTED, message, status=400)


DETECTOR = Detector(Code.REASONING_EXHAUSTED, Action.OBSERVE, at_end=at_end)
