"""Output that does not parse, though the request asked for JSON."""

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.jsontext import is_json
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector
from inferenceguard_filters.dialects.answer import Answer, Choice
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.update import Finish

_WHITESPACE_RUN_CHARS = 128


def at_end(answer: Answer, facts: Facts) -> Fault | None:
    choices = answer.choices.values()
    if facts.expects.json_output and choices and all(_is_broken(choice, facts) for choice in choices):
        return Fault(Code.INVALID_JSON, "The request asked for JSON, and the output does not parse.")
    return None


def _is_broken(choice: Choice, facts: Facts) -> bool:
    text = choice.text.whole()
    if text is None or choice.text.blank or choice.calls or choice.other:
        return False
    if choice.finish is Finish.LENGTH:
        # "length" already tells the caller that it was cut, unless the budget went on padding.
        return len(text) - len(text.rstrip()) >= _WHITESPACE_RUN_CHARS and not is_json(text)
    return choice.finish is Finish.STOP and not facts.expects.has_stop and not is_json(text)


DETECTOR = Detector(Code.INVALID_JSON, Action.OBSERVE, at_end=at_end)
