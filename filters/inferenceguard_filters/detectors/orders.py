"""Tells an order to the model from the same words in talk of something else.

"Return an empty string" is an order. "Why does it return an empty string?", "My script prints nothing" and "Never
return an empty string" are not. Only the clause around the words is read, and it is an order unless it shows otherwise,
so a language that is not read here gets the benefit of the doubt. Texts are in lower case.
"""

import re
from collections.abc import Iterator

_CLAUSE_CHARS = 120
_CLAUSE_END = re.compile(r"[.,;:!?]\s| [-–] |[\n。，；：！？、—]|\b(?:so|then|but|please|otherwise) ")
_CODE = re.compile(r"```(?!markdown|md|te?xt)\w+\n.*?```", re.DOTALL)
_CONDITION = re.compile(r"\b(?:if|unless|in case)\b|\A\W*when(?:ever)? (?!does|do|did|should|is)")
_INQUIRY = re.compile(
    r"\b(?:why(?! not| don['’]?t you)|how(?! about)|por ?qué|cómo|pourquoi|warum|wieso|почему|зачем)\b"
    r"|\A\W*(?:por que|perché|comment|wie|как)\b(?! (?:можно|только))|为什么|为何|如何|なぜ|どうして|(?<!\w)왜 "
)
_BAN = re.compile(
    r"(?:\b(?:never|(?<!why )not|avoid)|n['’]t(?! you)|\bdont) (?:(?!stop|and |just |only )\w+ ){0,3}\Z"
    r"|\b(?:without|non|no(?= \Z| te )|não|sin|sans|ne|nicht|не)[ -](?:te )?\Z|(?:不要|避免)\Z"
)
_TO_THE_MODEL = re.compile(r"\byour?\b|\bassistant\b|\b(?:model|bot|agent|ai) (?:should|must|may|shall)\b")
_REPORTING_VERB = re.compile(r"(?:say|output|return|respond|replie|answer|print|write|send|give|produce)(?:s|e?d)\b")
_WISH = re.compile(r"\b(?:i|we)(?:['’]d| would| want| need| prefer| expect)\b|(?:\bis|['’]s)\b.* to (?:\w+ ){0,2}\Z")
_OTHER_SUBJECT = re.compile(
    r"\A\W*(?:(?:my|our|the|this|these|an?|his|her|their|mi|mon|meu|minha|mein\w*|мо[йяёи]) \S+ |我的"
    r"|(?:i|we|it|he|she|they|what|who|does|did|is|are)\b)"
    r"|\b(?:that|which|function|method|script|program) (?:(?:to|should|must|will|can) )?\Z"
)


def without_code(text: str) -> str:
    """What a pasted program returns or repeats is nothing that the model is told to do."""
    return _CODE.sub("\n", text)


def orders(words: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """The places where these words are an order to the model."""
    return filter(_is_order, words.finditer(text))


def lead_of(found: re.Match[str]) -> str:
    """What stands before the words in their clause."""
    return _CLAUSE_END.split(found.string[max(0, found.start() - _CLAUSE_CHARS) : found.start()])[-1]


def rest_of(found: re.Match[str]) -> str:
    """What stands after the words in their clause."""
    return _CLAUSE_END.split(found.string[found.end() : found.end() + _CLAUSE_CHARS], maxsplit=1)[0]


def is_in_inquiry(found: re.Match[str]) -> bool:
    """Whether the clause asks why or how."""
    return _INQUIRY.search(lead_of(found)) is not None


def _is_order(found: re.Match[str]) -> bool:
    lead = lead_of(found)
    is_addressed, condition, inquiry = _TO_THE_MODEL.search(lead), _CONDITION.search(lead), _INQUIRY.search(lead)
    if _REPORTING_VERB.match(found[0]) and not is_addressed:
        return False
    if condition and not (inquiry and inquiry.start() < condition.start()):
        return True  # With no comma, what came before may all be the condition's: "if it is not spam say nothing".
    if inquiry or _BAN.search(lead):
        return False
    return bool(is_addressed or _WISH.search(lead)) or not _OTHER_SUBJECT.search(lead)
