"""A tool call that leaked as text, is missing though required, or has arguments that do not parse."""

import re

from inferenceguard_filters.answers.update import Finish
from inferenceguard_filters.answers.view import Answer, Call, Choice
from inferenceguard_filters.detectors.base import Detector
from inferenceguard_filters.errors import Code, Fault
from inferenceguard_filters.facts import Facts, Tools
from inferenceguard_filters.jsontext import is_json

# Each marker must be followed by the start of a call: an answer may well mention one.
_LEAK = re.compile(
    r"(?:<tool_call>|<\|python_tag\|>|\[TOOL_CALLS\]|<\|tool_call\|>)\s{0,8}(?:[\[{]|<function|[\w.-]{1,64}\s?[\[{<(])"
    r"|<function=[\w.-]{1,64}>|<\|channel\|>(?:commentary|analysis|final)|<｜tool▁calls?▁begin｜>"
    r"|<\|tool_calls?(?:_section)?_begin\|>|<(?:minimax|seed):tool_call>"
)
_BARE_CALL = re.compile(r'\s*\[?\s*\{\s*"name"\s*:\s*"[\w.-]{1,64}"\s*,\s*"(?:arguments|parameters)"\s*:')
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)


def at_end(answer: Answer, facts: Facts) -> Fault | None:
    problems = [_problem(choice, facts) for choice in answer.choices.values()]
    return Fault(Code.INVALID_TOOL_CALL, problems[0]) if problems and all(problems) and problems[0] else None


def _problem(choice: Choice, facts: Facts) -> str | None:
    if choice.finish in (Finish.LENGTH, Finish.FILTERED, Finish.STOP_SEQUENCE) or choice.other:
        return None
    if choice.calls:
        return "A tool call has no name, or its arguments do not parse." if _any_broken(choice) else None
    if choice.finish is Finish.TOOL_CALLS:
        return "The engine reported tool calls and sent none."
    if facts.expects.tools is not Tools.NONE and _leaks(choice.text.whole() or "", facts):
        return "A tool call came back as plain text. Check the engine's tool-call parser."
    if facts.expects.tools is Tools.REQUIRED:
        return "The request required a tool call, and the answer has none."
    return None


def _any_broken(choice: Choice) -> bool:
    return any(map(_is_broken, choice.calls.values()))


def _is_broken(call: Call) -> bool:
    arguments = call.arguments.whole()
    return not call.name or (arguments is not None and not call.arguments.blank and not is_json(arguments))


def _leaks(text: str, facts: Facts) -> bool:
    bare = not facts.expects.json_output and _BARE_CALL.match(text)
    return bool(bare or (_LEAK.search(text) and _LEAK.search(_CODE.sub("", text))))


DETECTOR = Detector(Code.INVALID_TOOL_CALL, at_end=at_end)
