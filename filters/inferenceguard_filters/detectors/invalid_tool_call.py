"""A tool call that leaked as text, is missing though required, or does not fit the tools that were offered.

The API promises a name, arguments that parse, `tool_choice` and strict schemas. Anything else is the model's slip,
which an agent can answer with an error of its own.
"""

import re
from collections.abc import Iterator

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.jsontext import is_json
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector, Slip, fault_of_all
from inferenceguard_filters.detectors.leaks import Leak, is_harmony, leak_in
from inferenceguard_filters.detectors.schemas import SchemaCheck
from inferenceguard_filters.dialects.answer import Answer, Call, Choice
from inferenceguard_filters.dialects.facts import Facts, Tools
from inferenceguard_filters.dialects.update import Finish

_NO_NAME = re.compile(r'[<>{}"\n]|\A\s*\Z')
_LEAKED = "A tool call or its markup came back as plain text. Check the engine's tool-call parser."


def at_end(answer: Answer, facts: Facts) -> Fault | None:
    check = SchemaCheck()
    return fault_of_all(_faults(choice, facts, check) for choice in answer.choices.values())


def _faults(choice: Choice, facts: Facts, check: SchemaCheck) -> Iterator[Fault]:
    if choice.finish in (Finish.LENGTH, Finish.FILTERED, Finish.STOP_SEQUENCE) or choice.other:
        return
    for call in choice.calls.values():
        yield from _call_faults(call, facts, check)
    if choice.finish is Finish.TOOL_CALLS and not choice.calls:
        yield _fault("The engine reported tool calls and sent none.", facts)
    if leak := _leak(choice, facts):
        yield _fault(_LEAKED, facts, is_promised=leak is Leak.CERTAIN)
    if facts.expects.tools is Tools.REQUIRED and not choice.calls:
        # Agents send `required` again with a tool's result, and rely on engines that then let the model answer.
        is_promised = not facts.expects.may_be_empty
        yield _fault("The request required a tool call, and the answer has none.", facts, is_promised=is_promised)


def _call_faults(call: Call, facts: Facts, check: SchemaCheck) -> Iterator[Fault]:
    expects, arguments = facts.expects, call.arguments.whole()
    if call.is_merged:
        yield _fault("Two tool calls share an index, so clients join them into one.", facts)
    if _NO_NAME.search(call.name) or (arguments and not call.arguments.blank and not _parses(arguments)):
        yield _fault("A tool call has no proper name, or its arguments do not parse.", facts)
    if expects.tool_names is not None and call.name not in expects.tool_names:
        message = "A tool call names a tool that the request does not offer, or that its tool_choice rules out."
        yield _fault(message, facts, is_promised=expects.tools is not Tools.OFFERED)
    # Clients read blank arguments as none. Streams of the other APIs may carry them in an event that we do not keep.
    if call.arguments.blank:
        arguments = "{}" if facts.api == "chat" or not expects.stream else None
    schema = expects.tool_schemas.get(call.name)
    if schema and arguments and (breach := check.breach(arguments, schema)):
        message = f'A tool call\'s arguments break the "{breach.keyword}" rule of its schema.'
        yield _fault(message, facts, is_promised=call.name in expects.strict_tools, json_path=breach.path)


def _parses(arguments: str) -> bool:
    return is_json(arguments) and not arguments.startswith('"{')  # Encoded twice, so the caller gets a string.


def _leak(choice: Choice, facts: Facts) -> Leak | None:
    prose = choice.reasoning if choice.text.blank and not choice.calls else choice.text
    text, expects = (prose.whole() or "").strip(), facts.expects
    if expects.tools is Tools.NONE:
        # A caller that offers no tools may describe some in its prompt, and parse the calls itself.
        is_wanted = expects.may_be_empty or expects.keeps_special_tokens
        return Leak.CERTAIN if is_harmony(text) and not is_wanted else None
    if not text or (expects.json_output and is_json(text)):
        return None
    return leak_in(text, expects, choice.calls.values())


def _fault(message: str, facts: Facts, *, is_promised: bool = True, json_path: str = "") -> Fault:
    kind = Fault if is_promised else Slip
    return kind(Code.INVALID_TOOL_CALL, message, by_chance=facts.expects.sampled, json_path=json_path)


DETECTOR = Detector(Code.INVALID_TOOL_CALL, Action.ENFORCE, at_end=at_end)
