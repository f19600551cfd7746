"""Guesses whether a request asks for repetition, so that an obedient answer is not taken for a loop.

A wrong "yes" costs a missed loop, which a canary then finds. A wrong "no" breaks a good answer. So it leans to yes.
"""

import re

from inferenceguard_filters.facts import Repetition

_EDGE_CHARS = 600

_ASKS = re.compile(
    r"repea?t|répét|repit|ripet|wiederhol|herhaal|powtórz|повтор|重复|重複|繰り返|반복|كرر|दोहरा|\bcopies\b"
    r"|(?:[\dk]|\b[nx]|teen|ty|dred|sand|lion|dozen|many|several|multiple|more|of)[ -]?times\b(?! \d)"
    r"|over and over|again and again|in a row|forever|endless|infinite|non-?stop|verbatim|\bspam|\bchant|\bscream"
    r"|exclam|ausrufe|восклица|感叹|感嘆|느낌표|\bbangs\b|!!!|[\"'`“‘「(]!(?!=)|\D\s[x×*]\s?\d\d"
    r"|(?:[\d:]|\b(?:of|with|only|print|write|type|output|character|symbol|sign|mark)) !(?!=)"
    r"|\s! (?:\d|char|sym|sign|mark)"
)
_HINTS = re.compile(
    # Any number but a year, a stated value, a price or a term of a sum.
    r"(?<![\d+#$])(?<!\bis )(?<!\bwas )(?<!\+ )(?!(?:19\d\d|20[12]\d)\b)\d\d|\de\d|\dk\b|[\^*]\d"
    r"|hundred|thousand|million|dozen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty\b|as (?:long|many|much) as|\blots of"
    r"|zero|\bones\b|\bpad|\bfill|\bblank|matrix|array|pattern|sequence|base64|binary|placeholder|dummy|poly-?[acgt]\b"
    r"|\btimes\b|decimal|digits|googol|\bhash|\bhex|\bpower\b|\blogs?\b|[dr]na\b|nucleot|genom|telomer"
    r"|\bascii|\bdraw|\b(?:line|row|string) of|divider|separator|banner|border"
    r"|\bcopy|\becho|duplicat|continu|\bagain|\bmore\b|\bkeep|\blaugh|\bsing\b|\bsong|lyric|chorus"
    r"|\b(?:veces|vezes|fois|volte|keer|kali|razy|kez|lần|gånger|kertaa)\b|(?:\b|ert|end|ig)mal\b"
    r"|[十百千万萬遍次回個个零空画畫描唱歌笑继繼続续复複再填满滿长長]|[십백천번]|계속|다시"
    r"|\bраз\b|\bсто\b|сот\b|дцат|десят|тысяч|нул|пуст|продолж|ещ[её]|нарис|много|длин"
    # A script whose words for this we do not know, or a prompt that itself repeats.
    r"|[\u0370-\u03ff\u0530-\u1dff]{3}|(.{1,8})\1{7}"
)


def asked_for(question: str, background: str = "") -> Repetition:
    """`question` is the caller's last turn. `background` is what led up to it, where such words often mean less."""
    question = _edges(question)
    if _ASKS.search(question):
        return Repetition.LIKELY
    if _HINTS.search(question) or _ASKS.search(_edges(background)):
        return Repetition.MAYBE
    return Repetition.NO


def _edges(text: str) -> str:
    # Instructions stand before or after a long document, and the cost must not grow with it.
    return (text if len(text) <= 2 * _EDGE_CHARS else f"{text[:_EDGE_CHARS]}\n{text[-_EDGE_CHARS:]}").lower()
