"""The traits of an answer. They never fail it: the control plane compares how often each replica shows them.

They are read once, when the answer has ended, and at a cost that does not grow with it.
"""

from collections.abc import Iterator

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.traits import Trait
from inferenceguard_filters.detectors.base import Slip
from inferenceguard_filters.detectors.garbage import has_stray_script
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.facts import Facts, Tools
from inferenceguard_filters.dialects.update import Finish

_SHORT_CHARS = 200
_LONG_CHARS = 2000
_FULL_STATUSES = (429, 503, 504)
_OF_FORM = (Code.INVALID_TOOL_CALL, Code.INVALID_JSON, Code.MALFORMED_RESPONSE)


def trait_of_fault(fault: Fault) -> Trait | None:
    """None if it is the request's doing."""
    if fault.status in _FULL_STATUSES:
        return Trait.TURNED_AWAY
    if fault.code in _OF_FORM:
        return Trait.SCHEMA_SLIP if isinstance(fault, Slip) else Trait.FAULT
    return Trait.FAULT if fault.blames_replica or fault.by_chance else None


def traits_of(answer: Answer, facts: Facts) -> Iterator[Trait]:
    """The first choice stands for the answer."""
    if (choice := next(iter(answer.choices.values()), None)) is None:
        return
    if facts.expects.tools is Tools.OFFERED:
        yield Trait.TOOL_CALL if choice.calls else Trait.NO_TOOL_CALL
    if choice.finish is Finish.LENGTH:
        yield Trait.AT_LIMIT
    chars = answer.chars // len(answer.choices)
    if not _SHORT_CHARS <= chars <= _LONG_CHARS:
        yield Trait.SHORT if chars < _SHORT_CHARS else Trait.LONG
    if has_stray_script(choice.text.tail(), facts.expects.prompt.question):
        yield Trait.STRAY_SCRIPT
