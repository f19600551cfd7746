"""Works out how much repetition a prompt could be asking for: "name 15 cities" excuses 15 lines, and not 400."""

import math
import re
from collections.abc import Sequence

from inferenceguard_filters.dialects.facts import Allowance
from inferenceguard_filters.dialects.repetition import EDGE_CHARS, Cues, edges, shows_by_example
from inferenceguard_filters.dialects.request import UNBOUNDED

ANY = Allowance(copies=UNBOUNDED)
_REFRAIN_BYTES = 1500
_UNSTATED_CELLS = 1000
_UNREAD_COUNT = 300
"""What we take a count to be when it may be spelt in words that we cannot read."""
_PROBES, _PROBE_CHARS, _MIN_QUOTED_COPIES = 4, 24, 6
_MAX_PROBED_CHARS = 1 << 16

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
_REFRAIN = Cues(" sing | song|lyric|chorus|refrain|mantra| poem|песн|стих|припев|chanson|canción| lied|歌|노래", {})
_COUNT_WORDS = (
    (UNBOUNDED, Cues("thousand|million|googol| mil | mille |tausend|тысяч|миллион|千|万|萬|천", {})),
    (999, Cues("hundred|hundert| cien| cent | cento | сто |сот |двести|триста|четыреста|百|백", {})),
    (366, Cues(" every |for each| all the ", {})),
    (99, Cues("dozen|twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety|дцат|десят|сорок|十|십", {})),
)
_UNREAD_SCRIPT = re.compile(r"[\u0370-\u03ff\u0530-\u1dff]{3}")
_NUMBER = re.compile(r"\d(?<![\d$#].)(?<!\d\..)(?:\d|[, ]\d{3}\b)*+(k\b|(?:e|\^|\*\*)\d)?")
_YEAR = re.compile(r"\b(?:in|since|en|im|в) (?:19|20)\d\d\b|(?:19|20)\d\d(?=年| год)")


def of_prompt(question: str, others: Sequence[str] = ()) -> Allowance:
    """`others` are the system prompt, earlier questions and tool results."""
    last = edges(question, EDGE_CHARS).lower()
    text = "\n".join([*(edges(other, EDGE_CHARS // 2).lower() for other in others), last])
    if _ENDLESS.found_in(text):
        return ANY
    counts = sorted(_counts(text))
    items, cells = max(counts, default=0), min(math.prod(counts[-2:]), UNBOUNDED)
    copies = 0
    if counts and _TIMES.found_in(text):
        copies = 2 * cells  # It is repetition that was asked for, so too much of it gets more slack.
    elif _REPEATS.found_in(text) or _goes_on_with_a_pattern(last):
        copies = UNBOUNDED
    elif _TIMES.found_in(text):
        items = max(items, _UNREAD_COUNT)
    texts = (question, *others)
    quoted = sum(len(one.encode(errors="replace")) for one in texts if _is_repetitive(one))
    return Allowance(
        copies=copies,
        items=items,
        cells=max(cells, min(items**2, UNBOUNDED), _UNSTATED_CELLS) if _SHAPES.found_in(text) else 0,
        lines=sum(one.count("\n") for one in texts),
        words=sum(map(len, texts)) // 4,
        quoted_bytes=max(quoted, _REFRAIN_BYTES if _REFRAIN.found_in(text) else 0),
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


def _is_repetitive(text: str) -> bool:
    text = edges(text, _MAX_PROBED_CHARS // 2)
    if len(text) < _PROBE_CHARS * _MIN_QUOTED_COPIES:
        return False
    starts = (len(text) * step // (_PROBES + 1) for step in range(1, _PROBES + 1))
    return any(text.count(text[start : start + _PROBE_CHARS]) >= _MIN_QUOTED_COPIES for start in starts)
