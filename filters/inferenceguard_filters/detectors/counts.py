"""Tells what a number in a prompt counts, by the words around it.

A number counts only if it stands before things ("500 users") or where an amount belongs ("count to 500"). In "the 2018
World Cup" and "close ticket 4711" it does neither. Only English is read, so a number in any other language gets the
benefit of the doubt. Texts are in lower case.
"""

import re
from enum import Enum, auto

from inferenceguard_filters.detectors.orders import is_in_inquiry, lead_of, rest_of


class Counted(Enum):
    NOTHING = auto()
    """The number is a name or a length."""
    THINGS = auto()
    """Such as cities or reviews, which make a list."""
    ANYTHING = auto()
    """The turn does not say what, or not in English: "300 more"."""


_ENGLISH = re.compile(
    r"\b(?:th(?:e|is|at|ese|ose|ere|ey)|wh(?:o|at|y|en|ere|ich)|how|and|with|from|about|it|you|your|i have|does|please"
    r"|should|would|could|write|make|create|find|fix|give|generate"
    r"|tell|show|explain|describe|summari[sz]e|translate|suggest)\b"
)
"""Common words that other languages do not share."""
_LENGTH = re.compile(r"[ -]?(?:words?\b|wört|palabras|mots\b|слов|字|%)")
_BEFORE_A_RANGE = (" to ", " through ", " first ", " all ", " by ")
_BEFORE_AN_OBJECT = re.compile(
    r"(?:\A\W*(?:(?!the )\w+ )?|\b(?:me|us|it|another|now|exactly|do|say|write|print|output|generate|list) )\Z"
)
_BEFORE_AN_AMOUNT = re.compile(
    r"(?:\A|[^a-z ] ?|\b(?:first|last|next|top|all|by|of|at|and|with|is|be|about|around|least|most|than|under|below"
    r"|over|size|length|count|total|limit|max\w*) |\b(?:to|through|until|till) (?:\w+ ){0,2})\Z"
)
_PLURAL = re.compile(
    r"[^\s.?!]*(?: (?!(?:in|on|for|from|when|that)\b)[^\s.?!]+){0,4}?"
    r" \W?(?!(?:is|was|has|does|as|us|this|his|its)\b)[\w'’-]+(?<!s)s\b"
)
_MEASURE = re.compile(r"[ -](?:day|week|step|line|row|item|entry|element|question|char\w*|digit|byte)\b")
"""The things stay singular in "a 365 day plan"."""
_COUNTING = re.compile(r"\b(?:count(?:ing)?|numbers|integers|sequence|enumerate)\b")
"""Any number in a turn about counting may say where to stop."""
_UNSAID = re.compile(r" (?:more\b|of\b|[\"'`“‘])")
_LETTER = re.compile(r"[^\W\d_]")


def counted_by(number: re.Match[str]) -> Counted:
    text, end = number.string, number.end()
    lead, rest = lead_of(number), rest_of(number)
    if _LENGTH.match(text, end) or (is_in_inquiry(number) and not lead.endswith(_BEFORE_A_RANGE)):
        return Counted.NOTHING
    if not "".join(_LETTER.findall(lead + rest)).isascii():
        return Counted.ANYTHING
    is_object, is_last = _BEFORE_AN_OBJECT.search(lead), not _LETTER.search(rest)
    # Amid English, a clause with none of its common words is more likely a line of a log than an order.
    is_foreign = not (is_last or _ENGLISH.search(text))
    if is_foreign or (is_object and is_last):
        return Counted.ANYTHING
    if is_object or _BEFORE_AN_AMOUNT.search(lead):
        return Counted.ANYTHING if _UNSAID.match(rest) else Counted.THINGS
    is_things = _PLURAL.match(text, end) or _MEASURE.match(rest) or _COUNTING.search(text)
    return Counted.THINGS if is_things or not _ENGLISH.search(lead + rest) else Counted.NOTHING
