"""A tool call that leaked as text, is missing though required, or does not fit the tools that were offered."""

import re

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.jsontext import is_json
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector, without_code
from inferenceguard_filters.detectors.schemas import SchemaCheck
from inferenceguard_filters.dialects.answer import Answer, Call, Choice
from inferenceguard_filters.dialects.facts import Facts, Tools
from inferenceguard_filters.dialects.update import Finish

# Each marker must be followed by the start of a call: an answer may well mention one.
_MARKED_CALL = re.compile(
    r"(?:<tool_calls?>|<TOOLCALL>|<\|python_(?:tag|start)\|>|\[TOOL_CALLS\]|<\|tool_call\|?>|<\|START_ACTION\|>"
    r"|<start_function_call>|<function_call>|<\|plugin\|>|\bfunctools(?=\[\{))"
    r'\s{0,8}(?:\[?\s{0,8}\{\s{0,8}["\']|<function|\[?[\w.:-]{1,64}(?:[{(]|\[ARGS\]|\s?<arg_key>))'
    r'|<function=[\w.-]{1,64}>\s{0,8}[{<]|<(?:｜DSML｜)?invoke name="[\w.-]{1,64}">'
    r"|<\|channel\|>(?:commentary|analysis|final)(?: to=| ?<\|)|commentary to=functions\.\w"
    r"|<｜tool▁call▁begin｜>\w|<\|tool_call_begin\|>\s?\w"
    r"|\A<\|python_tag\|>\w"  # Llama calls its code interpreter so.
    r"|\}\s{0,8}</tool_call>\Z"  # The parser took only the opening tag.
)
_BARE_CALL = re.compile(
    r"(?:```(?:json|tool_call)?|<tools>)?\s{0,8}\[?\s{0,8}\{\s{0,8}"
    r'(?:"type": ?"function",\s{0,8}(?:"function": ?\{\s{0,8})?)?'
    r'"name": ?"[\w.-]{1,64}",\s{0,8}"(?:arguments|parameters)\b'
    r'|\{\s{0,8}"arguments": ?\{[^\n]*\},\s{0,8}"name": ?"[\w.-]{1,64}"\s{0,8}\}\Z|```tool_code\s[\w.]{1,64}\('
    r"|\[[\w.]{1,64}\(\w{1,64}=[^\n]*\)\]\Z"
)
_HARMONY = re.compile(
    r"(?:<\|start\|>assistant)?<\|channel\|>\w+<\|message\|>|analysis[A-Z].*assistantfinal", re.DOTALL
)
_CALL_ENDS = (">", "}", "]", ")")


def at_end(answer: Answer, facts: Facts) -> Fault | None:
    problem, check = None, SchemaCheck()
    for choice in answer.choices.values():
        if (problem := _problem(choice, facts, check)) is None:
            return None
    return Fault(Code.INVALID_TOOL_CALL, problem, by_chance=facts.expects.sampled) if problem else None


def _problem(choice: Choice, facts: Facts, check: SchemaCheck) -> str | None:
    if choice.finish in (Finish.LENGTH, Finish.FILTERED, Finish.STOP_SEQUENCE) or choice.other:
        return None
    if choice.calls:
        return next(filter(None, (_call_problem(call, facts, check) for call in choice.calls.values())), None)
    if choice.finish is Finish.TOOL_CALLS:
        return "The engine reported tool calls and sent none."
    if _leaks((choice.latest.whole() or "").strip(), facts):
        return "A tool call or its markup came back as plain text. Check the engine's tool-call parser."
    if facts.expects.tools is Tools.REQUIRED:
        return "The request required a tool call, and the answer has none."
    return None


def _call_problem(call: Call, facts: Facts, check: SchemaCheck) -> str | None:
    if _is_broken(call):
        return "A tool call has no proper name, or its arguments do not parse."
    if facts.expects.tool_names is not None and call.name not in facts.expects.tool_names:
        return "A tool call names a tool that the request does not offer, or that its tool_choice rules out."
    schema, arguments = facts.expects.tool_schemas.get(call.name), call.arguments.whole()
    # Clients read blank arguments as none. Streams of the other APIs may carry them in an event that we do not keep.
    if call.arguments.blank and (facts.api == "chat" or not facts.expects.stream):
        arguments = "{}"
    if schema and arguments and (keyword := check.broken_keyword(arguments, schema)):
        return f'A tool call\'s arguments break the "{keyword}" rule of its schema.'
    return None


def _is_broken(call: Call) -> bool:
    if not call.name or "<|" in call.name:
        return True
    arguments = call.arguments.whole()
    if arguments is None or call.arguments.blank:
        return False
    if is_json(arguments):
        return arguments.startswith('"{')  # Encoded twice, so the caller gets a string.
    return call.times_named == 1 or not is_json("[" + arguments.replace("}{", "},{") + "]")


def _leaks(text: str, facts: Facts) -> bool:
    if facts.expects.tools is Tools.NONE:
        # A caller that offers no tools may describe some in its prompt, and parse the calls itself.
        return not facts.expects.may_be_empty and bool(_HARMONY.match(text))
    if facts.expects.json_output and is_json(text):
        return False
    if _HARMONY.match(text) or (_MARKED_CALL.match(text) and "\n```" not in text):
        return True
    if _BARE_CALL.match(text):
        return text.endswith((*_CALL_ENDS, "```"))
    # A model stops after a call. An answer that goes on in prose is explaining one.
    return text.endswith(_CALL_ENDS) and bool(_MARKED_CALL.search(text) and _MARKED_CALL.search(without_code(text)))


DETECTOR = Detector(Code.INVALID_TOOL_CALL, Action.OBSERVE, at_end=at_end)
