"""Guesses whether a request asks for repetition, so that an obedient answer is not taken for a loop.

A wrong "yes" costs a missed loop, which a canary then finds. A wrong "no" breaks a good answer. So it leans to yes.
"""

import re

from inferenceguard_filters.facts import Repetition

_EDGE_CHARS = 600

_ASKS = re.compile(
    r"repea?t|répét|repit|ripet|wiederhol|herhaal|powtórz|повтор|重复|重複|繰り返|반복|كرر|दोहरा|\btimes\b|\bcopies\b"
    r"|over and over|again and again|in a row|forever|endless|infinite|non-?stop|verbatim|\bspam|\bchant|\bscream"
    r"|exclam|ausrufe|восклица|感叹|感嘆|느낌표|\bbangs\b|!!!|[\"'`“‘「]!|[\d\s]\s?[x×*]\s?\d\d"
)
_HINTS = re.compile(
    r"\b(?!19\d\d\b|20[0-3][1-9]\b|20[12]0\b)\d\d|\de\d|\dk\b|[\^*]\d|hundred|thousand|million|dozen"
    r"|zero|\bones\b|\bpad|\bfill|\bblank|matrix|array|pattern|sequence|\bascii"
    r"|\bdraw|\bline of|\brow of|\bcopy|\becho|continu|\bagain|\bmore\b|\bkeep|base64|binary"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty\b|as (?:long|many|much) as|\blots of|string of|\blaugh|\bsing\b"
    r"|\bsong|lyric|chorus|divider|separator|banner|border|duplicat|placeholder|filler|dummy|\bpoly|homopolymer"
    r"|[^\x00-\u024f\u2000-\u206f]|(.{1,8})\1{7}"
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
