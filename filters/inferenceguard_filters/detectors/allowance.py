"""Works out how much repetition a prompt could be asking for: "name 15 cities" excuses 15 lines, and not 400."""

import functools
import math
import re
from dataclasses import dataclass

from inferenceguard_filters.dialects.facts import Expects, Sketch
from inferenceguard_filters.dialects.repetition import Cues, shows_by_example
from inferenceguard_filters.dialects.request import UNBOUNDED

_REFRAIN_BYTES = 1500
_SONG_VERSES = 100
_UNSTATED_CELLS = 1000
_UNREAD_COUNT = 300
"""What we take a count to be when it may be spelt in words that we cannot read."""

_ENDLESS = Cues(
    "over and over|again and again|forever|endless|infinitely|indefinitely|nonstop|non stop| spam|as long as you"
    "|as many times|as much as you|as high as|as far as you|until you|until i |never stop| t stop|not stop|without stop"
    "|keep going|keep say|keep writ|keep count|keep print| fill a | fill the page| fill your| fill up"
    "|бесконечно |без остановки|不停|无限|無限|ずっと|끝없이",
    {},
)
_REPEATS = Cues(
    "repeat|répét|repit|repet|ripet|wiederhol|herhaal|powtórz|повтори|повторя|重复|重複|繰り返|반복|كرر|दोहरा"
    "| copies |duplicate th| chant| scream| laugh|lorem|placeholder|filler",
    {},
)
_TIMES = Cues(
    " times | in a row| veces | vezes | fois | volte | keer | kali | razy | kez | lần | gånger | kertaa | mal "
    "|ertmal|endmal|igmal| раз | раза |遍|번| identical| the same ",
    {"x |×| x": r"[x×](?<=\s.)\s?(?!86|64)\d\d|\d\d[x×] ", "次|回": r"[\d十百千万][次回]"},
)
_SHAPES = Cues(
    "matrix|array|grid|zero| ones | pad|base64|binary| hex|bitmap|decimal|digits|exclam|матриц|массив|нул|零|行列|矩阵",
    {},
)
_SONG = Cues(" sing | song|lyric|chorus|песн|припев|chanson|canción| lied|歌|노래", {})
_POEM = Cues("refrain|mantra| poem|стих", {})
_COUNT_WORDS = (
    (UNBOUNDED, Cues("thousand|million|googol| mil | mille |tausend|тысяч|миллион|千|万|萬|천", {})),
    (999, Cues("hundred|hundert| cien| cent | cento | сто |сот |двести|триста|четыреста|百|백", {})),
    (366, Cues(" every |for each| all the ", {})),
    (99, Cues("dozen|twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety|дцат|десят|сорок|十|십", {})),
)
_UNREAD_SCRIPT = re.compile(r"[\u0370-\u03ff\u0530-\u1dff]{3}")
_NUMBER = re.compile(r"\d(?<![\d$#].)(?<!\d\..)(?:\d|[, ]\d{3}\b)*+(k\b|(?:e|\^|\*\*)\d)?")
_YEAR = re.compile(r"\b(?:in|since|en|im|в) (?:19|20)\d\d\b|(?:19|20)\d\d(?=年| год)")


@dataclass(frozen=True, slots=True)
class Allowance:
    """How much repetition the request could be asking for. Each cue excuses only its own kind."""

    copies: int = 0
    """Of anything: "repeat this 200 times"."""
    items: int = 0
    """The largest count in the prompt: "name 15 cities"."""
    cells: int = 0
    """Of data: "a grid of 20 by 30"."""
    lines: int = 0
    """In the prompt. Each may get a label or a row."""
    words: int = 0
    """In the prompt, roughly. Each may get a tag."""
    verses: int = 0
    """Of a counting song, in which only the number changes."""
    quoted_bytes: int = 0
    """Of a song's chorus, or of a text in the prompt that is repetitive itself and may be copied or translated."""


_ANY = Allowance(copies=UNBOUNDED)


def allowance_for(expects: Expects) -> Allowance:
    return _ANY if expects.any_repetition else _of_prompt(expects.prompt)


@functools.lru_cache(maxsize=256)  # A stream whose repetition is allowed asks again at each look.
def _of_prompt(prompt: Sketch) -> Allowance:
    text = prompt.text.lower()
    if _ENDLESS.found_in(text):
        return _ANY
    counts = sorted(_counts(text))
    items, cells = max(counts, default=0), min(math.prod(counts[-2:]), UNBOUNDED)
    copies = 0
    if counts and _TIMES.found_in(text):
        copies = 2 * cells  # It is repetition that was asked for, so too much of it gets more slack.
    elif _REPEATS.asked_in(text) or _goes_on_with_a_pattern(text):
        copies = UNBOUNDED
    elif _TIMES.found_in(text):
        items = max(items, _UNREAD_COUNT)
    is_song = _SONG.found_in(text)
    return Allowance(
        copies=copies,
        items=items,
        cells=max(cells, min(items**2, UNBOUNDED), _UNSTATED_CELLS) if _SHAPES.found_in(text) else 0,
        lines=prompt.lines,
        words=prompt.chars // 4,
        verses=_SONG_VERSES if is_song else 0,
        quoted_bytes=max(prompt.repetitive_bytes, _REFRAIN_BYTES if is_song or _POEM.found_in(text) else 0),
    )


def _counts(text: str) -> list[int]:
    counts = [
        UNBOUNDED if found[1] or len(found[0]) > 12 else int(found[0].replace(",", "").replace(" ", ""))
        for found in _NUMBER.finditer(_YEAR.sub("", text) if "19" in text or "20" in text else text)
    ]
    counts += [count for count, words in _COUNT_WORDS if words.found_in(text)]
    if not text.isascii() and _UNREAD_SCRIPT.search(text):
        counts.append(_UNREAD_COUNT)
    return [min(count, UNBOUNDED) for count in counts if count]


def _goes_on_with_a_pattern(question: str) -> bool:
    """Only words count. Prompts often end in dots, fences or closing brackets."""
    return shows_by_example("".join(filter(str.isalnum, question[-100:])))
