"""Telling a tool call that the engine's parser left in the text from a text that talks about one."""

import re
from collections.abc import Collection
from enum import Enum, auto

from inferenceguard_filters.detectors.base import without_code
from inferenceguard_filters.dialects.answer import Call
from inferenceguard_filters.dialects.facts import Expects

# Each marker must be followed by the start of a call: an answer may well mention one.
_MARKED_CALL = re.compile(
    r"(?:<[\w:|｜]{0,16}(?:tool|function)[_▁]?(?:calls?|use|request|s_prefix)[\w|｜]{0,16}>|\[TOOL_(?:CALLS?|REQUEST)\]"
    r"|<TOOLCALL>|<\|python_(?:tag|start)\|>|<\|START_ACTION\|>|<\|plugin\|>|\bfunctools(?=\[\{))"
    r'\s{0,8}(?:\[?\s{0,8}\{\s{0,8}["\']|<function|<name>|\[?[\w.:-]{1,64}(?:\s?\{|\(|\[ARGS\]|\s?<\w{0,16}arg_key>))'
    r'|<function=[\w.-]{1,64}>\s{0,8}[{<]|<(?:[\w｜]{1,16}[:｜])?(?:invoke|function) name="[\w.-]{1,64}">'
    r"|<\|channel\|>(?:commentary|analysis|final)(?: to=| ?<\|)|commentary to=functions\.\w"
    r"|<｜tool▁call▁begin｜>\w|<\|tool_call_begin\|>\s?\w"
    r"|\A<\|python_tag\|>\w"  # Llama calls its code interpreter so.
    r"|(?:\}|</function>|</arg_value>)\s{0,8}</tool_call>\Z"  # The parser took only the opening tag.
)
_JSON_CALL = (
    r'\[?\s{0,8}\{\s{0,8}(?:"type": ?"function",\s{0,8}(?:"function": ?\{\s{0,8})?)?'
    r'"name": ?"(?P<name>[\w.-]{1,64})",\s{0,8}"(?:arguments|parameters)\b'
)
_OPENING_CALLS = tuple(
    map(
        re.compile,
        (
            r"(?:```(?:json|tool_call)?|<tools>)?\s{0,8}" + _JSON_CALL,
            r'\{\s{0,8}"arguments": ?\{[^\n]*\},\s{0,8}"name": ?"(?P<name>[\w.-]{1,64})"\s{0,8}\}\Z',
            r"```tool_code\s(?:print\((?=[\w.]{1,64}\())?(?:default_api\.)?(?P<name>[\w.]{1,64})\(",
            r"\[(?P<name>[\w.]{1,64})\((?:\w{1,64}=[^\n]*)?\)\]\Z",
        ),
    )
)
"""A model's own form with no marker, or with one that the engine has dropped as a special token."""
_NAMED_CALL = re.compile(r"(?:call:|functions\.)?(?P<name>[\w.-]{1,64})(?::\d{1,3})?(?:\{|\(\w{1,64}=)[^\n]*\Z")
_CALL_AFTER_PROSE = re.compile(r"(?<=[\n.:!])" + r" ?" + _JSON_CALL)
_HARMONY = re.compile(
    r"(?:<\|start\|>assistant)?<\|channel\|>\w+<\|message\|>|analysis[A-Z].*assistantfinal", re.DOTALL
)
_ABOUT_CALLS = re.compile(r"(?:tool|function)[ _▁-]?call|markup|<function|<\||\braw\b|chat template", re.IGNORECASE)
_ABOUT_FORM = re.compile(
    r"\b(?:examples?(?!\.\w)|(?<!\.)json|payload|syntax|(?:what|which|the) format|looks? like"
    r"|would (?:you )?(?:call|send)|(?:not|without|\w+n['’]t) (?:\w+ )?(?:run|call|execut|invok)(?:e|n?ing)?)\b"
    r"|beispiel|e[jx]empl[eo]|esempio|пример|[示范範举舉]例|例[子えを]|예[시를제]",
    re.IGNORECASE,
)
_ANNOUNCES_A_CALL = re.compile(
    r"\b(?:let me|let['’]s|i['’]ll|i will|i need to|going to) (?!.{0,40}\b(?:show|give|write|illustrate)\b)",
    re.IGNORECASE,
)
_LEAD_CHARS = 300
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_PROSE_AFTER_CALL = re.compile(r"(?:[}\]]|\n```)[.,]?\s{1,8}[^\W\d_](?![\w.:-]{0,80}[{(])")
_WORD = re.compile(r"[\w-]+")
_CALL_ENDS = (">", "}", "]", ")")


class Leak(Enum):
    CERTAIN = auto()
    POSSIBLE = auto()
    """It has a call's form, but may be an example, or has no marker and names no tool on offer."""


def is_harmony(text: str) -> bool:
    return _HARMONY.match(text) is not None


def leak_in(text: str, expects: Expects, parsed: Collection[Call]) -> Leak | None:
    """`parsed` are the calls that the engine did find."""
    if is_harmony(text):
        return Leak.CERTAIN
    if _has_marked_call(text, expects):
        is_a_call = True
    elif found := _bare_call(text, expects):
        is_a_call = found["name"] in (expects.tool_names or expects.tool_schemas) and not _may_be_shown(found, expects)
    else:
        return None
    if parsed and _is_echo(text, expects, parsed):
        return None
    return Leak.CERTAIN if is_a_call and not _ABOUT_CALLS.search(expects.prompt.question) else Leak.POSSIBLE


def _has_marked_call(text: str, expects: Expects) -> bool:
    if not _MARKED_CALL.search(text):
        return False
    if _MARKED_CALL.match(text) and "\n```" not in text:
        return True
    prose = without_code(text)
    if not (found := _MARKED_CALL.search(prose)):
        return False
    # A model stops after a call. One that goes on is explaining it, unless it calls a real tool on a line of its own.
    opens_line = prose[found.start() - 1 : found.start()] == "\n"
    names_tool = any(name in prose[found.start() : found.end() + 100] for name in expects.tool_schemas if name)
    return text.endswith(_CALL_ENDS) or (opens_line and names_tool)


def _bare_call(text: str, expects: Expects) -> re.Match[str] | None:
    """The start of a call that has no marker, in a text that ends as a call does."""
    if not text.endswith((*_CALL_ENDS, "```")):
        return None
    if found := next(filter(None, (form.match(text) for form in _OPENING_CALLS)), None):
        return found
    # These forms are common in sound text, so only a real tool's name makes them a call.
    found = _NAMED_CALL.match(text) or (_CALL_AFTER_PROSE.search(without_code(text)) if text[-1] in "}]" else None)
    return found if found and found["name"] in expects.tool_schemas else None


def _may_be_shown(call: re.Match[str], expects: Expects) -> bool:
    """With no marker, only the words around it tell a call from an example of one.

    In any language, a colon presents it to the reader, and a model that has really made a call says no more.
    """
    lead, rest = call.string[: call.start()].rstrip()[-_LEAD_CHARS:], call.string[call.start() :]
    if lead.endswith((":", "：")) and not _ANNOUNCES_A_CALL.search(lead):
        return True
    is_about_form = _ABOUT_FORM.search(f"{expects.prompt.question}\n{lead}")
    return bool(is_about_form or _PROSE_AFTER_CALL.search(_STRING.sub("", rest)))


def _is_echo(text: str, expects: Expects, parsed: Collection[Call]) -> bool:
    """Some engines parse each call and leave it in the text too. Nothing is lost then."""
    words, calls = _WORD.findall(text), " ".join(f"{call.name} {call.arguments.whole()}" for call in parsed)
    has_no_more = sum(map(expects.tool_schemas.__contains__, words)) <= len(parsed)
    return has_no_more and set(words).issuperset(_WORD.findall(calls))
