"""A passage that repeats until the budget runs out, or the token soup of a corrupt cache."""

import re
import unicodedata

from inferenceguard_filters.answers.update import Finish
from inferenceguard_filters.answers.view import Answer, Choice, Prose
from inferenceguard_filters.detectors.base import Detector, Suspicion
from inferenceguard_filters.detectors.periods import unit_of
from inferenceguard_filters.errors import Code, Fault
from inferenceguard_filters.facts import Facts, Repetition

_SPANS_CHARS = (600, 1500, 4000)
_MIN_REPEATS = 5
_SOUP_SAMPLE_CHARS = 1000
_WORD = re.compile(r"[^\W\d_]{2,}")
_ONE_SCRIPT = {"HIRAGANA": "CJK", "KATAKANA": "CJK", "KATAKANA-HIRAGANA": "CJK", "IDEOGRAPHIC": "CJK"}


def at_end(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    choices = answer.choices.values()
    if choices and all(_is_soup(choice.text) or _is_soup(choice.reasoning) for choice in choices):
        return Fault(Code.DEGENERATE_OUTPUT, "The output is a jumble of unrelated tokens.", blames_replica=True)
    if not choices or not all(map(_loops, choices)):
        return None
    if facts.expects.repetition is not Repetition.NO:
        return Suspicion()
    return Fault(Code.DEGENERATE_OUTPUT, "The model repeated one passage until its limit.", blames_replica=True)


def _loops(choice: Choice) -> bool:
    prose = choice.text if choice.text.chars else choice.reasoning
    return choice.finish is Finish.LENGTH and any(
        prose.chars >= span and unit_of(prose.tail(span), span // _MIN_REPEATS) for span in _SPANS_CHARS
    )


def _is_soup(prose: Prose) -> bool:
    """Multilingual text changes script between words. Random tokens change it inside them."""
    sample = prose.tail(_SOUP_SAMPLE_CHARS)
    if sample.isascii() or len(words := _WORD.findall(sample)) < 30:
        return False
    mixed = [scripts for word in words if len(scripts := frozenset(map(_script, word))) > 1]
    return len(mixed) >= len(words) / 6 and len(set(mixed)) >= 8


def _script(letter: str) -> str:
    name = unicodedata.name(letter, "").partition(" ")[0]
    return _ONE_SCRIPT.get(name, name)


DETECTOR = Detector(Code.DEGENERATE_OUTPUT, at_end=at_end)
