"""Guesses whether a request asks for repetition, so that an obedient answer is not taken for a loop.

A wrong "yes" costs a missed loop, which a canary then finds. A wrong "no" breaks a good answer. So it leans to yes.
This runs on every request, and `re` tries each alternative at each position, so words are sought as plain substrings.
"""

import re
import string

from inferenceguard_filters.dialects.facts import Repetition, Sketch

_EDGE_CHARS = 600
_EXAMPLE_CHARS = 100
_PROBES, _PROBE_CHARS, _MIN_PROBE_COPIES = 4, 24, 6
_MAX_PROBED_CHARS = 1 << 14
_SPACES = str.maketrans(dict.fromkeys(string.punctuation + string.whitespace + "¿¡«»“”‘’…，。", " "))
_NEGATION = (
    r"\b(?:(?<!why )not|don['’]?t|never|without|avoid|avoiding|non|no(?! repeat )|sin|sans|ne|senza|sem|não|nicht|ohne"
    r"|keine|не|без)[ -](?:(?:to|ever|any|be|te|se|vous|unnecessary|needless) ){0,2}|不要|避免"
)
_DISOWNED = re.compile(
    rf"(?:{_NEGATION})(?:repeat|repet|répét|repit|ripet|wiederhol|повтор|重复|重複)|repeatab|繰り返さな|반복하지"
)
"""The word "repeat" where it asks for no repetition: "do not repeat yourself", or "a repeatable read"."""


class Cues:
    """`phrases` are parted by "|", and a space in one stands for any punctuation too.

    Each of `patterns` is tried only on a text that has one of the substrings in its key.
    """

    def __init__(self, phrases: str, patterns: dict[str, str]) -> None:
        self._phrases = phrases.split("|")
        self._ascii_phrases = [phrase for phrase in self._phrases if phrase.isascii()]
        self._patterns = [(key.split("|"), re.compile(pattern)) for key, pattern in patterns.items()]

    def asked_in(self, text: str) -> bool:
        return self.found_in(text) and self.found_in(_DISOWNED.sub(" ", text))

    def found_in(self, text: str) -> bool:
        words = f" {text.translate(_SPACES)} "
        if any(map(words.__contains__, self._ascii_phrases if text.isascii() else self._phrases)):
            return True
        return any(any(map(text.__contains__, marks)) and pattern.search(text) for marks, pattern in self._patterns)


_ASKS = Cues(
    "repeat|repet|répét|repit|ripet|wiederhol|herhaal|powtórz|повтор|重复|重複|繰り返|반복|كرر|दोहरा| copies "
    "|over and over|again and again|in a row|forever|endless|infinite|nonstop|non stop|verbatim| spam| chant| scream"
    "|exclam|ausrufe|восклица|感叹|感嘆|느낌표| bangs ",
    {
        "times": r"(?:[\dk]|\b[nx]|teen|ty|dred|sand|lion|dozen|many|several|multiple|more|of)[ -]?times\b(?! \d)",
        " x|×|*": r"[x×*](?<=\D\s.)\s?\d\d",
        "!": r"!(?:!!|(?<=[\"'`“‘「(]!)(?!=)|(?<=\s!) (?:\d|char|sym|sign|mark))",
        " !": r"(?:[\d:]|\b(?:of|with|only|print|write|type|output|character|symbol|sign|mark)) !(?!=)",
    },
)
_HINTS = Cues(
    "hundred|thousand|million|dozen|twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
    "|as long as|as many as|as much as| lots of| times |decimal|digits|googol| power "
    "|zero| ones | pad| fill| blank|matrix|array|pattern|sequence|base64|binary|placeholder|dummy| hash| hex"
    "| log | logs |dna |rna |nucleot|genom|telomer"
    "| ascii| draw| line of| row of| string of|divider|separator|banner|border"
    "| copy| echo|duplicat|continu| again| more | keep| laugh| sing | song|lyric|chorus"
    "| veces | vezes | fois | volte | keer | kali | razy | kez | lần | gånger | kertaa | mal |ertmal|endmal|igmal"
    "|계속|다시| раз | сто |сот |дцат|десят|тысяч|нул|пуст|продолж|еще|ещё|нарис|много|длин",
    {
        "poly": r"poly[-(]?[acgt]\b",
        # Any number but a year, a stated value, a price or a term of a sum.
        "|".join(string.digits): r"\d(?:(?<![\d+#$].)(?<!\bis .)(?<!\bwas .)(?<!\+ .)"
        r"(?!(?<=1)9\d\d\b|(?<=2)0[12]\d\b)\d|e\d|k\b|(?<=[\^*].))",
    },
)
# Counting and drawing in Chinese, Japanese and Korean, or a script whose words for this we do not know.
_FOREIGN_HINTS = re.compile(
    r"[十百千万萬遍次回個个零空画畫描唱歌笑继繼続续复複再填满滿长長십백천번\uff10-\uff19]|[\u0370-\u03ff\u0530-\u1dff]{3}"
)
_EXAMPLE = re.compile(r"(.{1,8})\1{7}")
_OPENING_REPEAT = re.compile(r"(.)\1\1|(..+?)\2")


def asked_for(question: str, background: str = "") -> Repetition:
    """`question` is the caller's last turn. `background` is what led up to it, where such words often mean less."""
    question = _edges(question, _EDGE_CHARS).lower()
    if _ASKS.asked_in(question):
        return Repetition.LIKELY
    if _hints(question) or (background and _ASKS.asked_in(_edges(background, _EDGE_CHARS).lower())):
        return Repetition.MAYBE
    return Repetition.NO


def sketch(question: str, *others: str) -> Sketch:
    texts = (*others, question)
    return Sketch(
        "\n".join([*(_edges(other, _EDGE_CHARS // 2) for other in others), _edges(question, _EDGE_CHARS)]),
        sum(text.count("\n") for text in texts),
        sum(map(len, texts)),
        sum(len(text.encode(errors="replace")) for text in texts if _is_repetitive(text)),
    )


def _is_repetitive(text: str) -> bool:
    text = _edges(text, _MAX_PROBED_CHARS // 2)
    if len(text) < _PROBE_CHARS * _MIN_PROBE_COPIES:
        return False
    starts = (len(text) * step // (_PROBES + 1) for step in range(1, _PROBES + 1))
    return any(text.count(text[start : start + _PROBE_CHARS]) >= _MIN_PROBE_COPIES for start in starts)


def _hints(question: str) -> bool:
    if _HINTS.found_in(question) or (not question.isascii() and _FOREIGN_HINTS.search(question)):
        return True
    return shows_by_example(question)


def shows_by_example(question: str) -> bool:
    return _EXAMPLE.search(_edges(question, _EXAMPLE_CHARS)) is not None or _ends_in_repeat(question)


def _ends_in_repeat(text: str) -> bool:
    """A model rightly goes on with a pattern that the prompt has begun, such as "a, a, a,"."""
    backwards = "".join(text[-_EXAMPLE_CHARS:].split())[::-1]
    return _OPENING_REPEAT.match(backwards) is not None


def _edges(text: str, chars: int) -> str:
    # Instructions stand before or after a long document, and the cost must not grow with it.
    return text if len(text) <= 2 * chars else f"{text[:chars]}\n{text[-chars:]}"
