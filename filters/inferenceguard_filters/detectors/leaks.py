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
_WORD = re.compile(r"[\w-]+")
_CALL_ENDS = (">", "}", "]", ")")


class Leak(Enum):
    CERTAIN = auto()
    POSSIBLE = auto()
    """It has a call's form, but the user asked about calls, or it has no marker and names no tool on offer."""


def is_harmony(text: str) -> bool:
    return _HARMONY.match(text) is not None


def leak_in(text: str, expects: Expects, parsed: Collection[Call]) -> Leak | None:
    """`parsed` are the calls that the engine did find."""
    if is_harmony(text):
        return Leak.CERTAIN
    if _has_marked_call(text, expects):
        is_a_call = True
    elif name := _bare_call(text, expects):
        is_a_call = name in (expects.tool_names or expects.tool_schemas)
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


def _bare_call(text: str, expects: Expects) -> str | None:
    """The name in a call that has no marker, and ends the text."""
    if not text.endswith((*_CALL_ENDS, "```")):
        return None
    if found := next(filter(None, (form.match(text) for form in _OPENING_CALLS)), None):
        return found["name"]
    # These forms are common in sound text, so only a real tool's name makes them a call.
    found = _NAMED_CALL.match(text) or (_CALL_AFTER_PROSE.search(without_code(text)) if text[-1] in "}]" else None)
    return found["name"] if found and found["name"] in expects.tool_schemas else None


def _is_echo(text: str, expects: Expects, parsed: Collection[Call]) -> bool:
    """Some engines parse each call and leave it in the text too. Nothing is lost then."""
    words, calls = _WORD.findall(text), " ".join(f"{call.name} {call.arguments.whole()}" for call in parsed)
    has_no_more = sum(map(expects.tool_schemas.__contains__, words)) <= len(parsed)
    return has_no_more and set(words).issuperset(_WORD.findall(calls))
