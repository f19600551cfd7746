"""Telling the token soup of a corrupt cache from text in several languages."""

import functools
import itertools
import re
import unicodedata

_MIN_JOINS = 6
_MIN_PAIRS = 4
_CHARS_PER_JOIN = 80
_PLAIN_ENDING_CHARS = 300
_UNPRINTABLE = re.compile(r"[\ufffd\x00-\x07\x0e-\x1a\x1c-\x1f]")
_RAW_TOKENS = re.compile(r"(?:[Ġ▁][A-Za-z]{1,24}[.,!?]?Ċ{0,2}){8}|(?:<(?:\|\w{1,40}\||unused\d{1,5})>){12}")
"""A tokenizer's own marks for white space, or a run of special tokens."""
_MARK_FOR_SPACE = re.compile(r"[\w.:][Ġ▁]\w")
_MIN_MARKS = 5
_SCRIPTS = {
    **dict.fromkeys(("CJK", "HIRAGANA", "KATAKANA"), "CJK"),
    **{name: name for name in ("LATIN", "GREEK", "CYRILLIC", "ARABIC", "HEBREW", "HANGUL", "THAI", "DEVANAGARI")},
}
_OTHER_SCRIPT = re.compile("[\u0400-\u0e7f\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]")
"""From Cyrillic to Thai, and those of East Asia. Greek is left out, because mathematics uses it."""
_MAX_STRAY_LETTERS = 8
_CHARS_PER_STRAY_LETTER = 10
_SPACELESS = ("CJK", "THAI", "HANGUL")
"""Their writers join foreign words to their own."""


def is_undecoded(sample: str) -> bool:
    if sample.isascii() and "<" not in sample:
        return False
    if " " not in sample.strip() and len(_MARK_FOR_SPACE.findall(sample)) >= _MIN_MARKS:
        return True
    return sum(map(len, _RAW_TOKENS.findall(sample))) > len(sample) / 2


def is_garbage(sample: str) -> bool:
    if sample.isascii() and sample.isprintable():
        return False
    unprintable = len(_UNPRINTABLE.findall(sample))
    if unprintable >= max(24, len(sample) / 4):
        return True
    # A corrupt cache does not recover. Mixed scripts before a plain ending may be a pattern or a list of characters.
    return not sample[-_PLAIN_ENDING_CHARS:].isascii() and _is_soup(sample)


def has_stray_script(sample: str, question: str) -> bool:
    """A few letters of a script that the question does not use, in an answer that is otherwise in Latin letters."""
    if sample.isascii():
        return False
    found = [match[0] for match in itertools.islice(_OTHER_SCRIPT.finditer(sample), _MAX_STRAY_LETTERS + 1)]
    is_few = 0 < len(found) <= min(_MAX_STRAY_LETTERS, len(sample) // _CHARS_PER_STRAY_LETTER)
    return is_few and not _OTHER_SCRIPT.search(question)


def _is_soup(sample: str) -> bool:
    """Multilingual text changes script between words. Random tokens change it inside them, in many ways."""
    if len(set(map(_script, set(sample))) - {None}) < _MIN_PAIRS:
        return False
    scripts = list(map(_script, sample))
    letters = len(scripts) - scripts.count(None)
    hosts = {script for script in _SPACELESS if scripts.count(script) > letters / 5}
    joins = [
        frozenset(pair)
        for pair in itertools.pairwise(scripts)
        if pair[0] != pair[1] and all(pair) and not hosts & {*pair}
    ]
    enough = len(joins) >= max(_MIN_JOINS, len(sample) / _CHARS_PER_JOIN) and len(set(joins)) >= _MIN_PAIRS
    return enough and _has_words(sample, scripts)


def _has_words(sample: str, scripts: list[str | None]) -> bool:
    """Tables of characters mix scripts too, but in order."""
    foreign = [letter for letter, script in zip(sample, scripts, strict=True) if script not in (None, "LATIN")]
    falls = sum(first > second for first, second in itertools.pairwise(foreign))
    return falls > len(foreign) / 3


@functools.lru_cache(maxsize=8192)
def _script(letter: str) -> str | None:
    return _SCRIPTS.get(unicodedata.name(letter, "").partition(" ")[0]) if letter.isalpha() else None
