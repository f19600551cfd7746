"""Output that does not parse or breaks its schema, though the request asked for JSON."""

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.jsontext import is_json
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector
from inferenceguard_filters.detectors.schemas import SchemaCheck
from inferenceguard_filters.dialects.answer import Answer, Choice
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.update import Finish

_WHITESPACE_RUN_CHARS = 128


def at_end(answer: Answer, facts: Facts) -> Fault | None:
    if not facts.expects.json_output:
        return None
    problem, check = None, SchemaCheck()
    for choice in answer.choices.values():
        if (problem := _problem(choice, facts, check)) is None:
            return None
    message = f"The request asked for JSON, and the output {problem}."
    return Fault(Code.INVALID_JSON, message, by_chance=facts.expects.sampled) if problem else None


def _problem(choice: Choice, facts: Facts, check: SchemaCheck) -> str | None:
    text = choice.text.whole()
    if text is None or choice.text.blank or choice.calls or choice.other:
        return None
    if choice.finish is Finish.LENGTH:
        # "length" already tells the caller that it was cut, unless the budget went on padding.
        is_padded = len(text) - len(text.rstrip()) >= _WHITESPACE_RUN_CHARS
        return "does not parse" if is_padded and not is_json(text) else None
    if choice.finish is not Finish.STOP:
        return None
    if not is_json(text):
        return None if facts.expects.has_stop else "does not parse"
    keyword = facts.expects.json_schema and check.broken_keyword(text, facts.expects.json_schema)
    return f'breaks the "{keyword}" rule of its schema' if keyword else None


DETECTOR = Detector(Code.INVALID_JSON, Action.OBSERVE, at_end=at_end)
