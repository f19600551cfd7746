"""Output that does not parse or breaks its schema, though the request asked for JSON."""

from collections.abc import Iterator

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.jsontext import is_cut_short, is_json
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector, Slip, fault_of_all
from inferenceguard_filters.detectors.schemas import SchemaCheck
from inferenceguard_filters.dialects.answer import Answer, Choice
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.update import Finish

_WHITESPACE_RUN_CHARS = 128


def at_end(answer: Answer, facts: Facts) -> Fault | None:
    if not facts.expects.json_output:
        return None
    check = SchemaCheck()
    return fault_of_all(_faults(choice, facts, check) for choice in answer.choices.values())


def _faults(choice: Choice, facts: Facts, check: SchemaCheck) -> Iterator[Fault]:
    text, expects = choice.text.whole(), facts.expects
    if text is None or choice.text.blank or choice.calls or choice.other:
        return
    # "length" already tells the caller that it was cut, unless the budget went on padding.
    is_padded = choice.finish is Finish.LENGTH and len(text) - len(text.rstrip()) >= _WHITESPACE_RUN_CHARS
    if choice.finish is not Finish.STOP and not is_padded:
        return
    if not is_json(text):
        # The caller's own stop string may have cut it, but only if it was JSON up to there.
        if is_padded or not (expects.has_stop and is_cut_short(text.lstrip().encode(errors="replace"))):
            yield _fault(Slip if expects.keeps_special_tokens and "<" in text else Fault, "does not parse", facts)
    elif expects.json_schema and (breach := check.breach(text, expects.json_schema)):
        problem = f'breaks the "{breach.keyword}" rule of its schema'
        yield _fault(Fault if expects.strict_json else Slip, problem, facts, breach.path)


def _fault(kind: type[Fault], problem: str, facts: Facts, json_path: str = "") -> Fault:
    message = f"The request asked for JSON, and the output {problem}."
    return kind(Code.INVALID_JSON, message, by_chance=facts.expects.sampled, json_path=json_path)


DETECTOR = Detector(Code.INVALID_JSON, Action.ENFORCE, at_end=at_end)
