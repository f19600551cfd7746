"""Works out how much repetition the last user turn could be asking for: "name 15 cities" excuses 15 lines, not 400.

Only an answer that repeats itself up to its limit, or for a very long time, needs an excuse. A system prompt or a
tool's output gives none: it is the same for many requests, so one word in it would switch the check off for them all.
"""

import functools
import math
import re
from dataclasses import dataclass

from inferenceguard_filters.detectors.periods import ends_in_pattern, rotations, unit_of
from inferenceguard_filters.dialects.facts import Expects, Sketch
from inferenceguard_filters.dialects.request import UNBOUNDED

MISCOUNT = 2
"""A model that is asked for 200 copies seldom writes exactly 200."""
_UNSTATED_ITEMS, _UNSTATED_CELLS = 366, 1000
_SHORT_TURN_CHARS = 200
_WORD = re.compile(r"[^\W\d_]+")
_COMMONEST_WORDS = frozenset(("the", "a", "and", "of", "to", "is", "in", "的"))

_REPEAT = "repeat|répét|repit|repet|ripet|wiederhol|повтор[ия]|重复|重複|繰り返|반복"
_BAN = re.compile(
    r"(?:\b(?:(?<!why )not|don['’]?t|never|without|avoid|non|no(?! repeat )|sin|sans|ne|nicht|не)[ -]"
    rf"(?:(?:to|ever|any|te) )?|不要|避免)(?:{_REPEAT})|repeatab|repetiti|繰り返さな|반복하지"
)
"""The word "repeat" where it asks for no repetition: "do not repeat yourself", or "a repeatable read"."""
_REPEATS = re.compile(rf"{_REPEAT}|\bcopies\b")
_ENDLESS = re.compile(
    r"over and over|again and again|forever|endless|indefinitely|non-?stop|as (?:long|many times|high|far) as you"
    r"|until i |(?:never|not|n['’]t|without) stop|\bfill (?:a|the|your) |бесконечно |不停|无限|無限"
)
_TIMES = re.compile(r"\b(?:times|in a row|identical|veces|vezes|fois|volte|раза?)\b|mal\b|[遍次回번]|\s[x×]\s?\d\d")
_SHAPE = re.compile(r"matrix|array|grid|zero|\bpad|base64|binary|\bhex|decimal|digits|матриц|массив|нул|行列|矩阵")
_SERIES = re.compile(r"\b(?:every|each|per|all|daily|sing|song|lyrics)\b")
_COUNT_WORDS = (
    (UNBOUNDED, re.compile(r"thousand|million|\bmil(?:le)?\b|tausend|тысяч|[千万萬천]")),
    (999, re.compile(r"hundred|hundert|\bcien|\bcento?\b|\bсто\b|сот\b|[百백]")),
    (99, re.compile(r"dozen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|дцат|десят|[十십]")),
)
_NUMBER = re.compile(r"\d(?<![\d$#].)(?<!\d\..)(?:\d|[, ]\d{3}\b)*+(k\b|(?:e|\^|\*\*)\d)?")
_YEAR = re.compile(r"\b(?:in|since|en|im|в) (?:19|20)\d\d\b|(?:19|20)\d\d(?=年| год)")


@dataclass(frozen=True, slots=True)
class Allowance:
    """How much repetition the request could be asking for. Each cue excuses only its own kind."""

    copies: int = 0
    """Of anything: "repeat this 200 times"."""
    items: int = 0
    """The largest count in the turn: "name 15 cities"."""
    series: int = 0
    """Of items that differ, though no count is given: "a line per day"."""
    cells: int = 0
    """Of data: "a grid of 20 by 30"."""
    lines: int = 0
    """In the turn. Each may get a label or a row."""
    words: int = 0
    """In the turn, roughly. Each may get a tag."""
    quoted_bytes: int = 0
    """Of a turn that is repetitive itself, and may be copied or translated."""
    turn: str = ""

    def copies_of(self, unit: str) -> int:
        """In any language, a turn that names a word may be asking for copies of it, or offering it as a label."""
        unit = (unit_of(unit * 2, len(unit)) or "").lower()
        spellings = {"".join(_WORD.findall(turned)) for turned in rotations(unit)} - {""}
        words = _WORD.findall(self.turn)
        is_named = any(one in words or (not one.isascii() and one in "".join(words)) for one in spellings)
        if not is_named or spellings & _COMMONEST_WORDS:
            return 0
        return _UNSTATED_ITEMS if len(self.turn) <= _SHORT_TURN_CHARS else self.words


_ANY = Allowance(copies=UNBOUNDED)


def allowance_for(expects: Expects) -> Allowance:
    return _ANY if expects.forces_repetition or expects.prompt.is_unread else _of_prompt(expects.prompt)


def asks_for_repetition(expects: Expects) -> bool:
    """Whether the request says so outright. A count alone does not."""
    text = expects.prompt.question.lower()
    is_counted = _TIMES.search(text) and max(_counts(text), default=0) > 20
    return expects.forces_repetition or bool(_ENDLESS.search(text) or _says_repeat(text) or is_counted)


@functools.lru_cache(maxsize=256)  # A stream whose repetition is allowed asks again at each look.
def _of_prompt(prompt: Sketch) -> Allowance:
    text = prompt.question.lower()
    if _ENDLESS.search(text):
        return _ANY
    counts = sorted(_counts(text))
    items, cells = max(counts, default=0), min(math.prod(counts[-2:]), UNBOUNDED)
    copies = 0
    if counts and _TIMES.search(text):
        copies = 2 * cells  # It is repetition that was asked for, so too much of it gets more slack.
    elif _says_repeat(text) or ends_in_pattern(text):
        copies = UNBOUNDED
    return Allowance(
        copies=copies,
        items=items,
        series=_UNSTATED_ITEMS if _SERIES.search(text) else 0,
        cells=max(cells, min(items**2, UNBOUNDED), _UNSTATED_CELLS) if _SHAPE.search(text) else 0,
        lines=prompt.lines,
        words=prompt.chars // 4,
        quoted_bytes=prompt.repetitive_bytes,
        turn=text,
    )


def _says_repeat(text: str) -> bool:
    return _REPEATS.search(_BAN.sub(" ", text)) is not None


def _counts(text: str) -> list[int]:
    counts = [
        UNBOUNDED if found[1] or len(found[0]) > 12 else int(found[0].replace(",", "").replace(" ", ""))
        for found in _NUMBER.finditer(_YEAR.sub("", text))
    ]
    counts += [count for count, words in _COUNT_WORDS if words.search(text)]
    return [min(count, UNBOUNDED) for count in counts if count]
