"""A passage that repeats until the budget runs out, or garbage.

Data repeats and words do not. So a few copies of a sentence are a loop, while rows of zeros, rules and DNA must go on
for far longer.
"""

import re

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import STRIDE_PIECES, Detector, Suspicion, has_tiny_budget
from inferenceguard_filters.detectors.garbage import is_garbage
from inferenceguard_filters.detectors.periods import is_drawing, is_mask, unit_of
from inferenceguard_filters.detectors.token_loop import LOOP_TOKENS
from inferenceguard_filters.dialects.answer import Answer, Choice, Prose
from inferenceguard_filters.dialects.facts import Facts, Repetition
from inferenceguard_filters.dialects.update import Finish

# Each is a run and its longest unit. They are in bytes, since a Chinese character says as much as three letters.
_WORD_RUNS = ((200, 12), (400, 66), (600, 120), (1000, 250), (2000, 500), (4000, 1000))
_FILLER_RUN = (200, 8)
_RULE_RUN = (400, 8)
_DATA_RUN = (4000, 500)
_STREAM_RUNS = ((1000, 100), (2500, 400))
_STREAM_STRIDE_PIECES = 64
_GARBAGE_SAMPLE_CHARS = 1000
_SAME_CALLS = 8
_LIST_NUMBER = re.compile(r"^\d{1,4}(?=[.)] [^\W\d]+ [^\W\d])", re.MULTILINE)
_DATA_WORD = re.compile(
    r"(?i:none|null|nan|true|false|n/a)|[ACGTUN]{2,}|([a-zA-Z])\1{2,}|[\\0]x[0-9a-fA-F]+|\b[0-9a-fA-F]{2}\b|\w*\d\w*"
)
_RULE = re.compile(r"[-=_*#~|+@\d\u2500-\u259f]")
_LETTER = re.compile(r"[^\W\d_]")


def during(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    for choice in answer.choices.values():
        if choice.finish or not _is_running_loop(choice.latest):
            return None
    return _loop_verdict(facts) if answer.choices else None


def at_end(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    choices = answer.choices.values()
    if not choices or has_tiny_budget(answer, facts):  # Any long text is then the prompt, echoed.
        return None
    if all(map(_has_garbage, choices)):
        if facts.expects.repetition is Repetition.LIKELY:  # A load test that ignores the end of text gets anything.
            return Suspicion()
        return Fault(Code.DEGENERATE_OUTPUT, "The output is a jumble of unrelated tokens.", blames_replica=True)
    if all(
        choice.finish is Finish.LENGTH and (_repeats_call(choice) or _ends_in_loop(choice.latest)) for choice in choices
    ):
        return _loop_verdict(facts)
    return None


def _loop_verdict(facts: Facts) -> Fault | Suspicion:
    if facts.expects.repetition is not Repetition.NO:
        return Suspicion()
    return Fault(Code.DEGENERATE_OUTPUT, "The model repeated one passage over and over.", blames_replica=True)


def _has_garbage(choice: Choice) -> bool:
    return is_garbage(choice.latest.tail(_GARBAGE_SAMPLE_CHARS))


def _repeats_call(choice: Choice) -> bool:
    whole_calls = list(choice.calls.values())[-_SAME_CALLS - 1 : -1]  # The limit cuts the last.
    return len(whole_calls) == _SAME_CALLS and len({(call.name, call.arguments.tail()) for call in whole_calls}) == 1


def _is_running_loop(prose: Prose) -> bool:
    """The answer may yet end well, so this asks for more than `_ends_in_loop`."""
    if prose.streak >= LOOP_TOKENS and _is_words(prose.last_piece * 2):
        return True
    if prose.pieces < _STREAM_STRIDE_PIECES or prose.pieces % _STREAM_STRIDE_PIECES >= STRIDE_PIECES:
        return False
    tail = prose.tail().encode(errors="replace")
    return any(_is_words(_unit(tail, *run)) for run in _STREAM_RUNS)


def _ends_in_loop(prose: Prose) -> bool:
    text = _LIST_NUMBER.sub("", prose.tail())
    # The limit may fall inside a list's next number.
    tail = (text.rpartition("\n")[0] if len(text) < len(prose.tail()) else text).encode(errors="replace")
    if any(_is_words(_unit(tail, *run)) for run in _WORD_RUNS):
        return True
    if unit := _unit(tail, *_DATA_RUN):
        return not is_mask(unit)
    unit = _unit(tail, *_FILLER_RUN)
    if not unit or not _is_filler(unit) or is_drawing(unit):
        return False
    return not _RULE.search(unit) or bool(_unit(tail, *_RULE_RUN))


def _unit(tail: bytes, run_bytes: int, max_unit_bytes: int) -> str:
    """Twice over, so that no word or character is split at its ends."""
    unit = unit_of(tail[-run_bytes:], max_unit_bytes) if len(tail) >= run_bytes else None
    return (unit * 2).decode(errors="ignore") if unit else ""


def _is_words(unit: str) -> bool:
    letters = len(_LETTER.findall(_DATA_WORD.sub("", unit)))
    return letters > 0 and letters >= 0.6 * len("".join(unit.split()))


def _is_filler(unit: str) -> bool:
    """White space, punctuation, emoji, or one digit with nothing between its copies."""
    return (unit.isdigit() and unit == unit[0] * 2) or not any(mark.isalnum() or mark == "," for mark in unit)


DETECTOR = Detector(Code.DEGENERATE_OUTPUT, Action.OBSERVE, during=during, at_end=at_end)
