"""One short unit over and over, and nothing else: what NaN logits look like from outside.

Such a replica never ends an answer by itself, so a run of a unit that NaN is known to produce is a fault at once,
wherever it starts. Any other unit, such as "no" or a zero, occurs in good answers too. It is a fault only if it is all
of an answer that does not end by itself.
"""

import re

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.allowance import allowance_for, asks_for_repetition
from inferenceguard_filters.detectors.base import STRIDE_PIECES, Detector, Suspicion, has_tiny_budget
from inferenceguard_filters.detectors.loops import is_allowed, loop_of
from inferenceguard_filters.detectors.orders import orders, without_code
from inferenceguard_filters.detectors.periods import is_drawing, is_mask, is_tandem_repeat, rotations, unit_of
from inferenceguard_filters.dialects.answer import TAIL_CHARS, Answer, Choice, Prose
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.update import Finish

MAX_UNIT_CHARS = 32
LOOP_TOKENS = 56
_MIN_REPEATS = 14
_NAN_RUN_CHARS = 256
_NAN_ENDING_CHARS = 96
"""Less will do where the run went on until the limit."""
_RULE_MARKS = frozenset("-=_*#~^+─━═")
_RULE_CHARS = 160
"""An answer may well open with a rule."""
# The argmax of NaN is token 0: "!" in GPT, Llama 3 and Qwen vocabularies, and a special token in most others.
_NAN_UNIT = re.compile(r"!+|\x00+|\ufffd+| ?(?:<(?:unk|pad|s|[|｜][^<>]+[|｜])>|\[(?:PAD|UNK)\d*\])")
# Ollama ends an answer, as if all were well, at about 30 equal tokens. Its sampler often turns NaN into "G" or "@".
_ENDED_UNITS = ("G", "@")
_ENDED_REPEATS = 28
_BANGS = re.compile(
    r"exclam|esclam|ausrufe|восклица|感[叹嘆]|ビックリマーク|느낌표|\bbangs\b|!{8}|\A!!!"
    r"|(?:[\"'`“‘「«(个]|(?:[\d:]|of|with|only|print|write|output|type|say|repeat\w*|character|symbol) )!++(?![=\w(])"
)
"""An exclamation mark that is spoken of, as against one that ends a sentence or negates in code."""


def could_be_loop(prose: Prose) -> bool:
    """Whether everything so far could be the start of a run of NaN. While it could, a stream is held."""
    if prose.chars > TAIL_CHARS or prose.pieces >= LOOP_TOKENS + STRIDE_PIECES:
        return False
    # Tokenizers drop the space before the first token, and templates put line breaks there.
    text = "".join(prose.tail().split())
    is_first = len(text) <= MAX_UNIT_CHARS and text == "".join(prose.last_piece.split())
    unit = None if is_first else unit_of(text, MAX_UNIT_CHARS)
    return is_first or (unit is not None and (len(unit) == 1 or is_nan_unit(unit)))


def during(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    for choice in answer.touched:
        if choice.finish is Finish.REPETITION or (not choice.finish and _is_running_nan(choice.latest)):
            return at_end(answer, facts)
    return None


def at_end(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    # One sample of several may loop by chance, and the caller still has the others.
    unit, stopped = None, False
    for choice in answer.choices.values():
        if (unit := _abandoned_unit(choice, answer) or _looping_unit(choice)) is None:
            return None
        stopped = stopped or choice.finish is Finish.STOP
    if unit is None:
        return None
    abandoned = all(_abandoned_unit(choice, answer) for choice in answer.choices.values())
    is_certain = abandoned or (is_nan_unit(unit) and not stopped)
    if _is_asked_for(unit, facts) or (not is_certain and _may_be_meant(unit, answer, facts)):
        return Suspicion()
    message = "The model produced one short unit over and over."
    return Fault(Code.TOKEN_LOOP, message, blames_replica=True, measured={"unit_chars": len(unit)})


def _is_asked_for(unit: str, facts: Facts) -> bool:
    """A unit of NaN must be asked for by name. An order to repeat may point back to an earlier turn for it."""
    expects = facts.expects
    if expects.forces_repetition or not is_nan_unit(unit):
        return asks_for_repetition(expects)
    spellings = (re.escape(turned.strip().lower()) for turned in rotations(unit))
    name, turn = _BANGS if "!" in unit else re.compile("|".join(spellings)), expects.prompt.question.lower()
    if asks_for_repetition(expects):
        return any(name.search(text) for text in (turn, expects.prompt.instructions.lower()))
    return any(orders(name, without_code(turn)))


def _may_be_meant(unit: str, answer: Answer, facts: Facts) -> bool:
    if has_tiny_budget(answer, facts) or is_drawing(unit) or is_mask(unit) or is_tandem_repeat(unit):
        return True
    copies = answer.chars // (max(len(unit), 1) * len(answer.choices))
    return not copies or is_allowed(loop_of(unit, copies), allowance_for(facts.expects))


def _is_running_nan(prose: Prose) -> bool:
    if prose.streak < LOOP_TOKENS and unit_of(prose.tail(2 * MAX_UNIT_CHARS), MAX_UNIT_CHARS) is None:
        return False  # Cheap, and rules out most good answers.
    is_all_nan = prose.pieces >= LOOP_TOKENS and is_nan_unit(_only_unit(prose, _MIN_REPEATS) or "")
    return is_all_nan or (prose.pieces > 1 and _nan_run(prose, _NAN_RUN_CHARS) is not None)


def _abandoned_unit(choice: Choice, answer: Answer) -> str | None:
    """The unit of a closing run at which the engine gave up. Ollama then sends what it has, and counts no tokens."""
    if answer.streamed or answer.usage.completion_tokens != 0 or answer.usage.prompt_tokens:
        return None
    tail = choice.latest.tail()
    units = (tail[-length:] for length in range(1, MAX_UNIT_CHARS + 1))
    return next((unit for unit in units if unit.strip() and tail.endswith(unit * _ENDED_REPEATS)), None)


def _looping_unit(choice: Choice) -> str | None:
    """Empty when the engine found the loop itself."""
    prose = choice.latest
    if choice.finish is Finish.REPETITION:
        return ""
    if choice.finish is Finish.STOP:
        unit = _only_unit(prose, _ENDED_REPEATS)
        return unit if unit and (unit in _ENDED_UNITS or is_nan_unit(unit)) else None
    if choice.finish in (Finish.LENGTH, None):
        unit = _only_unit(prose, _MIN_REPEATS)
        if unit in _RULE_MARKS and prose.chars <= _RULE_CHARS:
            return None
        return unit or _nan_run(prose, _NAN_ENDING_CHARS if choice.finish else _NAN_RUN_CHARS)
    return None


def _only_unit(prose: Prose, min_repeats: int) -> str | None:
    tail = prose.tail()
    tail = tail.lstrip() or tail
    unit = unit_of(tail, MAX_UNIT_CHARS)
    if unit is None or len(tail) < min_repeats * len(unit):
        return None
    return unit if prose.chars <= TAIL_CHARS or prose.head.lstrip() in tail else None


def _nan_run(prose: Prose, min_chars: int) -> str | None:
    if prose.streak >= LOOP_TOKENS:
        unit = unit_of(prose.last_piece * 2, MAX_UNIT_CHARS)
    else:
        unit = unit_of(prose.tail(min_chars), MAX_UNIT_CHARS) if prose.chars >= min_chars else None
    return unit if unit and is_nan_unit(unit) else None


def is_nan_unit(unit: str) -> bool:
    return any(map(_NAN_UNIT.fullmatch, rotations(unit)))


DETECTOR = Detector(Code.TOKEN_LOOP, Action.ENFORCE, during=during, at_end=at_end)
