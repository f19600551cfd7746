"""Finding a loop at the end of a text, and telling it from repetition that belongs there.

A running stream may yet end well, so it is a loop only after RUNNING_BYTES of repetition. An answer that met its limit
needs less. Sound prose and code hardly repeat, while markup and data often do, so there a few copies of a sentence are
a loop, and a row of zeros must be far longer. Lengths are in bytes, since a Chinese character says about as much as
three letters.
"""

import itertools
import re
import zlib
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from inferenceguard_filters.detectors.allowance import MISCOUNT, Allowance, allowance_for
from inferenceguard_filters.detectors.periods import closing_run, is_drawing, is_mask
from inferenceguard_filters.dialects.answer import TAIL_CHARS, Prose
from inferenceguard_filters.dialects.facts import Expects


class Kind(Enum):
    PROSE = auto()
    CODE = auto()
    FILLER = auto()
    """White space, punctuation, emoji, or one digit."""
    DATA = auto()
    """Markup, JSON, rows, rules and drawings."""


class _Enough(NamedTuple):
    size: int
    copies: int


RUNNING_BYTES = 16_000
_RUNNING_SERIES_BYTES = 4 * RUNNING_BYTES
"""Copies that differ by a counter are often sound: a line for each day of a year has more than RUNNING_BYTES."""
# A run is a loop once it reaches any of these. The key says whether its copies differ by a counter.
_AT_THE_LIMIT = {
    (Kind.PROSE, False): (_Enough(200, 16), _Enough(400, 4), _Enough(1000, 3)),
    (Kind.PROSE, True): (_Enough(1000, 16), _Enough(2000, 6)),
    (Kind.CODE, False): (_Enough(600, 10), _Enough(800, 4)),
    (Kind.CODE, True): (_Enough(2000, 24),),
    (Kind.FILLER, False): (_Enough(200, 25),),
    (Kind.FILLER, True): (_Enough(200, 128),),
    (Kind.DATA, False): (_Enough(1500, 16), _Enough(2500, 5)),
    (Kind.DATA, True): (_Enough(1000, 128), _Enough(2000, 24)),
}
_WINDOW_CHARS = 5 * TAIL_CHARS
_MAX_RUN_CHARS = 1 << 17
_OPENING_BYTES = 300
_WORD_BYTES, _LABEL_BYTES, _LINE_BYTES, _ITEM_BYTES = 16, 32, 100, 200
_STALE_BYTES = 3000
_STALE_RATIOS = {Kind.PROSE: 0.1, Kind.CODE: 0.06, Kind.DATA: 0.06}
_CIRCLING_RATIO, _CIRCLING_NEWS, _CIRCLING_PAST_BYTES = 0.24, 0.13, 12_000
_SALAD_WORDS, _SALAD_VOCABULARY = 300, 16
_LIST_LINES = 16

_DIGITS = b"0123456789"
_NUMBER = re.compile(rb"[0-9]{1,18}")
_DATA_WORD = re.compile(r"\b(?:(?i:none|null|nan|true|false|n/a)|[ACGTUN]{2,}|[0-9a-fA-F]{2})\b|([a-zA-Z])\1{2,}")
_WORD = re.compile(r"[^\W\d_]{2,}")
_MARKUP = re.compile(r"</\w|/>|<br>|&nbsp;|[\"']: |\":[\"\d[{]|\|\n\|")
_CODE_MARK = re.compile(r"[<>{}=|\\\t\"]|\w[(_/]|;\n")
_LIST_MARK = re.compile(r"[\n,;，、]")
_RULE_MARK = re.compile(r"[-=_*#~|+@\u2500-\u259f]")


@dataclass(frozen=True, slots=True)
class Loop:
    kind: Kind
    size: int
    copies: int
    counts: bool = False
    """Its copies differ, but only by a number that goes up by one."""
    opens_answer: bool = False
    unit: str = ""
    """Empty unless there is one that repeats exactly."""
    is_loose: bool = False
    """Its lines come back in any order, or with a word changed. A list may do that, so it is excused as one."""
    is_list: bool = False
    """It is loose, and has many short lines."""


def is_allowed(loop: Loop, allowance: Allowance) -> bool:
    """Whether the request could be asking for this much of this kind of repetition."""
    allowed, unit_bytes = allowance.copies, loop.size // loop.copies
    # A count of things may ask for a numbered series, or for one label or row many times. A word that just runs on
    # needs a count that may be of anything, and a sentence needs more than a count.
    is_series = loop.counts or loop.is_loose
    if is_series or (loop.opens_answer and unit_bytes <= (_WORD_BYTES if loop.kind is Kind.PROSE else _LINE_BYTES)):
        is_listed = is_series or loop.kind is not Kind.PROSE or _LIST_MARK.search(loop.unit)
        allowed = max(allowed, allowance.items if is_listed else allowance.word_copies)
    if is_series or unit_bytes <= _LABEL_BYTES:
        allowed = max(allowed, allowance.lines)
    if loop.opens_answer:
        allowed = max(allowed, allowance.copies_of(loop.unit))
    if loop.counts or loop.is_list:
        allowed = max(allowed, allowance.series)
    if loop.kind is not Kind.PROSE and (loop.kind is not Kind.CODE or unit_bytes <= _LABEL_BYTES):
        allowed = max(allowed, allowance.cells, allowance.items if unit_bytes <= _LABEL_BYTES else 0)
    return loop.copies <= allowed * MISCOUNT or loop.size <= allowance.quoted_bytes * MISCOUNT


def loop_of(unit: str, copies: int) -> Loop:
    """An answer that is nothing but this unit."""
    size = copies * max(1, len(unit.encode(errors="replace")))
    return Loop(_kind(unit * 4), size, copies, opens_answer=True, unit=unit)


def running_loop(prose: Prose) -> Loop | None:
    for counts, enough in ((False, RUNNING_BYTES), (True, _RUNNING_SERIES_BYTES)):
        if 4 * prose.chars >= enough and (loop := _whole_run(prose, counts=counts)) and loop.size >= enough:
            return loop
    return None


def closing_loop(prose: Prose, *, is_reasoning: bool) -> Loop | None:
    """For a text that the limit ended."""
    for counts in (False, True):
        if (loop := _whole_run(prose, counts=counts)) and any(
            loop.size >= size and loop.copies >= copies for size, copies in _AT_THE_LIMIT.get((loop.kind, counts), ())
        ):
            return loop
    return (_circling(prose) if is_reasoning else None) or _stale(prose)


def is_salad(prose: Prose, expects: Expects) -> bool:
    """A handful of words in no order. Labels look the same, but there are no more of them than things to label."""
    words = _WORD.findall(prose.tail())
    if len(words) < _SALAD_WORDS or len(set(words[-_SALAD_WORDS:])) > _SALAD_VOCABULARY:
        return False
    allowance = allowance_for(expects)
    is_asked_for = len(words) <= max(allowance.items, allowance.copies, allowance.words)
    is_series = _is_table(prose.tail()) or (allowance.series and _is_list(prose.tail()))
    return not (is_asked_for or is_series) and _kind(prose.tail(1000)) is Kind.PROSE


def _whole_run(prose: Prose, *, counts: bool) -> Loop | None:
    """Most texts have no run, and a look at their last pages shows that."""
    run = _run(prose, _WINDOW_CHARS, counts=counts)
    return _run(prose, _MAX_RUN_CHARS, counts=counts) if run and prose.chars > _WINDOW_CHARS else run


def _run(prose: Prose, window_chars: int, *, counts: bool) -> Loop | None:
    tail, is_whole = prose.tail(window_chars).encode(errors="replace"), prose.chars <= window_chars
    text = tail.translate(None, _DIGITS) if counts else tail
    if (counts and len(text) == len(tail)) or not (found := closing_run(text)):
        return None
    period, size = found
    unit = (text[-period:] * 2).decode(errors="ignore")  # Twice over, so that no word or character is split.
    if is_mask(unit) or (counts and not _only_counts(tail, text[-period:])):
        return None
    opens_answer = len(text) - size <= (_OPENING_BYTES if is_whole else period)
    return Loop(_kind(unit), size, size // period, counts, opens_answer, unit)


def _only_counts(tail: bytes, unit: bytes) -> bool:
    """Whether the numbers in the last copies are counters and constants. Others are data, and a countdown ends."""
    span = tail[-max(8 * len(unit), 200) :]
    numbers = [int(number) for number in _NUMBER.findall(span)][1:-1]  # The ends may cut a number.
    for each in range(1, min(len(numbers) // 3, 16) + 1):
        steps = {later - earlier for earlier, later in zip(numbers, numbers[each:], strict=False)}
        if steps - {0} == {1}:
            return True
    return False


def _stale(prose: Prose) -> Loop | None:
    """Lines that come back in any order, or with a word changed, leave next to nothing once deflated."""
    tail = prose.tail().encode(errors="replace")[-_STALE_BYTES:]
    if len(tail) < _STALE_BYTES or (ratio := len(zlib.compress(tail)) / len(tail)) >= max(_STALE_RATIOS.values()):
        return None
    text = tail.decode(errors="ignore")
    if ratio >= _STALE_RATIOS[kind := _kind(text)] or is_mask(text[-100:]) or _is_table(text):
        return None
    size, is_list = prose.chars * len(tail) // len(text), _is_list(text)
    if len(set(words := _WORD.findall(text))) <= _SALAD_VOCABULARY and kind is Kind.PROSE and not is_list:
        return Loop(kind, size, len(words))
    # The copies cannot be counted, so this errs low.
    return Loop(kind, size, size // _ITEM_BYTES, is_loose=True, is_list=is_list)


def _is_list(text: str) -> bool:
    return text.count("\n") >= max(_LIST_LINES, len(text) / _LINE_BYTES)


def _is_table(text: str) -> bool:
    """A list whose lines hold numbers that do more than count them: moves in a game, readings, a countdown."""
    data = text.encode(errors="replace")
    rows = [_NUMBER.findall(line) for line in data.splitlines() if line.strip()]
    numbered = len(rows) - rows.count([])
    falls = sum(int(later) < int(earlier) for earlier, later in itertools.pairwise(itertools.chain(*rows)))
    return _is_list(text) and 3 * numbered >= len(rows) and 4 * falls >= numbered


def _circling(prose: Prose) -> Loop | None:
    """Reasoning that says the same few things with its nouns swapped. Its end adds little to what came before."""
    seen = prose.tail(_CIRCLING_PAST_BYTES).encode(errors="replace")[-_CIRCLING_PAST_BYTES:]
    page = seen[-_STALE_BYTES:]
    if len(page) < _STALE_BYTES or len(zlib.compress(page)) >= _CIRCLING_RATIO * len(page):
        return None
    last_third = len(seen) // 3
    news, text = len(zlib.compress(seen)) - len(zlib.compress(seen[:-last_third])), page.decode(errors="ignore")
    is_working = sum(map(str.isdigit, text)) > len(text) / 100 or _kind(text) is not Kind.PROSE
    if news >= _CIRCLING_NEWS * last_third or is_working:
        return None
    return Loop(Kind.PROSE, len(seen), len(seen) // _LABEL_BYTES // 2)


def _kind(text: str) -> Kind:
    letters, marks = sum(map(len, _WORD.findall(_DATA_WORD.sub("", text)))), max(1, len("".join(text.split())))
    if letters >= 0.3 * marks and not _MARKUP.search(text):
        return Kind.PROSE if letters >= 0.6 * marks and len(_CODE_MARK.findall(text)) <= marks / 100 else Kind.CODE
    is_one_digit = text.isdigit() and len(set(text)) == 1
    is_marks = not any(mark.isalnum() or mark == "," for mark in text) and len(text) <= 16
    is_filler = is_one_digit or (is_marks and not is_drawing(text) and not _RULE_MARK.search(text))
    return Kind.FILLER if is_filler else Kind.DATA
