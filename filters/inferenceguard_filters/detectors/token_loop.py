"""One short unit over and over, and nothing else: what NaN logits look like from outside.

Such a replica never ends an answer by itself. So a whole answer that ended with "stop" is never a loop, and only a
stream has to be judged early. A replica that goes bad in the middle of an answer is caught too, but only when the unit
is one that NaN is known to produce: other runs, such as a row of zeros, occur in good answers.
"""

import re

from inferenceguard_filters.answers.update import Finish
from inferenceguard_filters.answers.view import TAIL_CHARS, Answer, Prose
from inferenceguard_filters.detectors.base import Detector, Suspicion
from inferenceguard_filters.detectors.periods import unit_of
from inferenceguard_filters.errors import Code, Fault
from inferenceguard_filters.facts import Facts, Repetition

MAX_UNIT_CHARS = 32
LOOP_TOKENS = 56
_STRIDE_TOKENS = 8
_MIN_REPEATS = 16
_NAN_RUN_CHARS = 256
# The argmax of NaN is token 0: "!" in GPT, Llama 3 and Qwen vocabularies, and a special token in most others.
_NAN_UNIT = re.compile(r"!|\x00|\ufffd|<(?:unk|pad|s|[|｜][^<>]+[|｜])>")


def could_be_loop(prose: Prose) -> bool:
    """Whether everything so far could be the start of a loop. While it could, a stream is held."""
    if prose.chars > TAIL_CHARS or prose.pieces > LOOP_TOKENS:
        return False
    return (prose.pieces == 1 and prose.chars <= MAX_UNIT_CHARS) or _unit(prose.tail()) is not None


def during(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    for choice in answer.touched:
        if choice.finish is Finish.REPETITION:
            return _verdict("", facts)
        for prose in (choice.text, choice.reasoning):
            due = prose.pieces >= LOOP_TOKENS and not prose.pieces % _STRIDE_TOKENS and not choice.finish
            if due and (unit := _looping_unit(prose)):
                return _verdict(unit, facts)
    return None


def at_end(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    units = [
        (_looping_unit(choice.text) or (_looping_unit(choice.reasoning) if choice.text.blank else None))
        if choice.finish in (Finish.LENGTH, None)
        else None
        for choice in answer.choices.values()
    ]
    # One sample of several may loop by chance, and the caller still has the others.
    return _verdict(units[0], facts) if units and all(units) and units[0] else None


def _looping_unit(prose: Prose) -> str | None:
    tail = prose.tail()
    unit = _unit(tail) if prose.chars <= TAIL_CHARS or _unit(prose.first_piece * 2) else None
    if unit and len(tail) >= _MIN_REPEATS * len(unit) and (prose.chars <= TAIL_CHARS or unit in prose.first_piece * 2):
        return unit
    unit = unit_of(tail[-_NAN_RUN_CHARS:], MAX_UNIT_CHARS) if len(tail) >= _NAN_RUN_CHARS else None
    return unit if unit and _is_nan_unit(unit) else None


def _unit(text: str) -> str | None:
    return unit_of(text.lstrip() or text, MAX_UNIT_CHARS)


def _is_nan_unit(unit: str) -> bool:
    return any(_NAN_UNIT.fullmatch(unit[start:] + unit[:start]) for start in range(len(unit)))


def _verdict(unit: str, facts: Facts) -> Fault | Suspicion:
    asked = facts.expects.repetition
    if asked is Repetition.LIKELY or (asked is Repetition.MAYBE and not _is_nan_unit(unit)):
        return Suspicion()
    return Fault(Code.TOKEN_LOOP, "The model produced one short unit over and over.", blames_replica=True)


DETECTOR = Detector(Code.TOKEN_LOOP, during=during, at_end=at_end)
