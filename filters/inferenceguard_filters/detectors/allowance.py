"""Works out how much repetition the last user turn could be asking for: "name 15 cities" excuses 15 lines, not 400.

An order to repeat excuses copies of anything. A number, or a mere mention of repeating, excuses copies only of what the
turn itself spells out. A count of things also excuses a series, labels or data of that length, but no running text.

Only an answer that repeats itself up to its limit, or for a very long time, needs an excuse. A system prompt or a
tool's output gives none: it is the same for many requests, so one word in it would switch the check off for them all.
"""

import functools
import math
import re
from dataclasses import dataclass

from inferenceguard_filters.detectors.counts import Counted, counted_by
from inferenceguard_filters.detectors.orders import lead_of, orders, without_code
from inferenceguard_filters.detectors.periods import rotations, unit_of
from inferenceguard_filters.dialects.facts import Expects, Sketch
from inferenceguard_filters.dialects.request import UNBOUNDED

MISCOUNT = 2
"""A model that is asked for 200 copies seldom writes exactly 200."""
_UNSTATED_ITEMS, _UNSTATED_CELLS = 366, 1000
_SHORT_TURN_CHARS = 200
_MANY_COPIES = 40
_PHRASE_LETTERS = 8
_WORD = re.compile(r"[^\W\d_]+")
_COMMONEST_WORDS = frozenset(("the", "a", "and", "of", "to", "is", "in", "的"))

_REPEAT = re.compile(
    # In English only what follows tells the verb from "repeat customers".
    r"\b(?:no )?repeat(?:ing)?\b(?! (?!(?:th\w+|it|an?|after|your\w*|my|me|what\w*|every\w*|all|each|one|some\w*|back"
    r"|for\w*|until|over|again|as|exactly|\w+ly|above|last|previous|please|word|line|sentence)\b)[a-z])(?!-)"
    r"|\b(?:répète|répéte[rz]|rep[ií]t[ae]|repitiendo|repet(?:[ae]|ir|indo)|ripet(?:[ai]|ere))(?:l[oa]|me)?\b"
    r"|\bwiederhol(?:en?)?\b|\bповтор(?:и|яй|ить|ять)(?:те)?\b|(?:重复|重複)(?![的项值数行性率])"
    r"|繰り返(?:せ|し(?:て|な|続|[書言出表]))|반복(?!하지|문|적)"
    r"|as (?:long|many times|high|far) as (?:you|possible)|(?:never|not|n['’]t|without) stop"
    r"|\bfill (?!in |out )(?:\w+ ){1,3}with\b|бесконечно |不停|无限(?!循环)|無限に"
)
_ENDLESSLY = re.compile(
    r"over and over|again and again|forever|endless|indefinitely|infinitely|non-?stop|until (?:i|you) |many times"
    r"|\brepeat(?:s|ed|edly)\b|\brepetitive|(?:many|of) copies"
)
"""These ask for repetition only as the way to write something: not in "the build takes forever"."""
_WRITING = re.compile(
    r"\b(?:say|repeat|writ|print|output|typ|generat|produc|giv|mak|creat|list|count|sing|chant|keep|continu|go|do|repl|respond"
    r"|answer|send|cop|past|want|need)(?:e|y|t?ing)?\b(?!.*\b(?:about|on (?!and\b|\Z)))|\A\W*\w+ (?:it )?\Z"
)
_MENTION = re.compile(
    rf"repeat|copies|répét|rep[ie]t|ripet|wiederhol|повтор|重复|重複|繰り返|반복|{_ENDLESSLY.pattern}"
)
_SHAPE = re.compile(r"matrix|array|grid|zero|\bpad|base64|binary|\bhex|decimal|digits|матриц|массив|нул|行列|矩阵")
_SERIES = re.compile(r"\b(?:every|each|per|all|daily|sing|song|lyrics)\b")

_COUNT_WORDS = {
    UNBOUNDED: r"thousand|[mb]illion|\bmil(?:le)?\b|tausend|тысяч\w*|[千万萬천]",
    999: r"hundred|hundert|\bcien\w*|\bcento?\b|\bсто\b|сот\b|[百백]",
    99: r"dozen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|дцат\w*|десят\w*|[十십]",
}
_NUMBER = re.compile(
    r"(?P<digits>\d(?<![\d$#].)(?<!\d\..)(?:\d|[, ]\d{3}\b)*+)(?P<scale>k\b|(?:e|\^|\*\*)\d+)?|"
    + "|".join(f"(?P<up_to_{count}>{words})" for count, words in _COUNT_WORDS.items())
)
_NAME = re.compile(
    r"\b(?=[\da-f-]{0,36}[a-f])[\da-f-]{7,}\b|\d{13,}|\b\d+(?:[-./:]\d+){2,}|\bx86(?:-64)?"
    r"|(?<!to )\b(?:year|line|port|page|error|code|status|version|issue|id|http|rfc) \d+\b"
    r"(?! (?:more )?(?:times|lines|rows|x)\b)"
    r"|\b(?:in|since|en|im|в) (?:19|20)\d\d\b|(?:19|20)\d\d(?=年| год)"
)
"""Digits that name something and count nothing: an id, a date, "port 8080"."""
_TIMES = re.compile(
    r"[s多]?(?:[ -]\w++){0,2}?[ -]?(?:(?:times(?! \d| \w+er than)|in a row|identical|copies|repetitions"
    r"|veces|vezes|fois|volte|раза?|mal)\b|[遍次回번])|[x×](?![\w)]| ?[-+=\d])"
)
_MULTIPLIED = re.compile(r"(?<![\d\s])\s+[x×*]\s?\Z")
_LINES = re.compile(r" (?:\w+ )?(?:lines|rows|sentences)\b")


@dataclass(frozen=True, slots=True)
class Allowance:
    """How much repetition the request could be asking for. Each cue excuses only its own kind."""

    copies: int = 0
    """Of anything: "repeat this 200 times"."""
    named_copies: int = 0
    """Of what the turn spells out: "500 words of meow"."""
    items: int = 0
    """The largest count of things in the turn: "name 15 cities"."""
    word_copies: int = 0
    """The largest count that may be of anything, and so of one word: "300 more"."""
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
        """In any language, a turn that spells a unit out may be asking for copies of it, or offering it as a label."""
        unit = (unit_of(unit * 2, len(unit)) or "").lower()
        if not unit or len(unit) > len(self.turn):
            return 0
        # A model rightly goes on with "a, a, a,".
        begun = 8 if len(unit) == 1 else 3 if len(unit) == 2 else 2
        if unit.strip() and any((turned * begun).strip() in self.turn for turned in rotations(unit)):
            return UNBOUNDED
        words, spellings = _WORD.findall(self.turn), set(rotations("".join(_WORD.findall(unit))))
        letters = "".join(words)
        if spellings & _COMMONEST_WORDS:
            return 0
        if any(one in words or f"{one}s" in words or (not one.isascii() and one in letters) for one in spellings):
            return max(self.named_copies, _UNSTATED_ITEMS if len(self.turn) <= _SHORT_TURN_CHARS else self.words)
        # All of the turn, said back, is an echo.
        is_named = any(_PHRASE_LETTERS <= len(one) < len(letters) and one in letters for one in spellings)
        return self.named_copies if is_named else 0


_ANY = Allowance(copies=UNBOUNDED)


def allowance_for(expects: Expects) -> Allowance:
    return _ANY if expects.forces_repetition or expects.prompt.is_unread else _of_prompt(expects.prompt)


def asks_for_repetition(expects: Expects) -> bool:
    """Whether the request says so outright. A count alone does not."""
    return expects.forces_repetition or _of_prompt(expects.prompt).copies > _MANY_COPIES


@functools.lru_cache(maxsize=256)  # A stream whose repetition is allowed asks again at each look.
def _of_prompt(prompt: Sketch) -> Allowance:
    turn = prompt.question.lower()
    text = _NAME.sub("_", turn)
    numbers = list(_NUMBER.finditer(text))
    counted = [(_value(number), counted_by(number)) for number in numbers]
    counts = sorted(count for count, what in counted if what is not Counted.NOTHING)
    items, cells = max(counts, default=0), min(math.prod(counts[-2:]), UNBOUNDED)
    return Allowance(
        copies=_ordered_copies(without_code(text), cells),
        named_copies=UNBOUNDED if _MENTION.search(text) else max(map(_value, numbers), default=0),
        items=items,
        word_copies=max((count for count, what in counted if what is Counted.ANYTHING), default=0),
        series=_UNSTATED_ITEMS if _SERIES.search(text) else 0,
        cells=max(cells, min(items**2, UNBOUNDED), _UNSTATED_CELLS) if _SHAPE.search(text) else 0,
        lines=prompt.lines,
        words=prompt.chars // 4,
        quoted_bytes=prompt.repetitive_bytes,
        turn=turn,
    )


def _ordered_copies(text: str, cells: int) -> int:
    if any(_WRITING.search(lead_of(found)) for found in orders(_ENDLESSLY, text)):
        return UNBOUNDED
    numbers = list(orders(_NUMBER, text))
    if times := [one for one in numbers if _TIMES.match(text, one.end()) or _MULTIPLIED.search(lead_of(one))]:
        # It is repetition that was asked for, so too much of it gets more slack.
        return 2 * max(cells, *map(_value, times))
    if any(orders(_REPEAT, text)):
        return UNBOUNDED
    lines = (one for one in numbers if _LINES.match(text, one.end()) and _WRITING.search(lead_of(one)))
    return max(map(_value, lines), default=0)


def _value(number: re.Match[str]) -> int:
    if not number["digits"]:
        return next(count for count in _COUNT_WORDS if number[f"up_to_{count}"])
    return UNBOUNDED if number["scale"] else min(int(re.sub("[, ]", "", number["digits"])), UNBOUNDED)
