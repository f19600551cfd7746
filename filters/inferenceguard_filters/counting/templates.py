"""Chat templates, rendered as transformers renders them.

The few additions that transformers makes to Jinja are restated here, and tests hold them to the original. That spares
each counting process its import, and lets engines that differ from it differ.
"""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.engines.conversation import Conversation

_END_MARK = "CONTINUE_FINAL_MESSAGE_TAG "
_LOOP_COUNTERS = frozenset(("first", "last", "index", "index0"))
_DICT_ATTRIBUTES = frozenset(dir(dict))


class _Generation(Extension):
    """`{% generation %}` marks text for training, and changes nothing."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class Environment(ImmutableSandboxedEnvironment):
    def __init__(self, bare: bool) -> None:
        """`bare` is Jinja as it comes, without block trimming."""
        super().__init__(trim_blocks=not bare, lstrip_blocks=not bare, extensions=[_Generation, loopcontrols])
        self.filters["tojson"] = _to_json
        self.globals |= {
            "raise_exception": _raise_exception,
            "strftime_now": lambda form: datetime.now().strftime(form),
        }

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Templates look these up for every message. The sandbox's tests of them cost more than all the rest."""
        if type(obj) is LoopContext and attribute in _LOOP_COUNTERS:
            return getattr(obj, attribute)
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        return super().getattr(obj, attribute)


class Template:
    def __init__(self, text: str, bare: bool = False) -> None:
        """Raises jinja2.TemplateSyntaxError."""
        self.text, self.bare = text, bare
        environment = Environment(bare)
        self.compiled = environment.from_string(text)
        tree = environment.parse(text)
        loops = [_subject(loop.iter) for loop in tree.find_all(nodes.For)]
        self.vllm_gives_parts = _loops_over_content(tree)
        self.sglang_gives_parts = any(word in text for word in ("image", "audio", "video", "vision")) or any(
            loop in ("message.content", "msg.content", "m.content") for loop in loops
        )
        self.knows_developer = '"developer"' in text or "'developer'" in text


def render(template: jinja2.Template, conversation: Conversation, special_tokens: dict[str, str]) -> str:
    messages = conversation.messages
    if conversation.continues:
        messages = [*messages[:-1], _marked(messages[-1])]
    defaults = {"documents": None, "add_generation_prompt": True, "tools": conversation.tools}
    text = template.render(defaults | special_tokens | conversation.variables | {"messages": messages})
    if not conversation.continues:
        return text
    end = text.rindex(_END_MARK.strip())
    # Where the template trimmed the mark's own space, it would have trimmed the message's.
    return text[:end] if text.startswith(_END_MARK, end) else text[:end].rstrip()


def _marked(message: Json) -> Json:
    content = message["content"]
    if isinstance(content, str):
        return message | {"content": content + _END_MARK}
    *others, last = content
    return message | {"content": [*others, last | {"text": last["text"] + _END_MARK}]}


def _subject(node: nodes.Node | None) -> str:
    """What an expression reads, as a dotted name, seen through filters and slices."""
    match node:
        case nodes.Name() | nodes.NSRef():
            return node.name if isinstance(node, nodes.Name) else f"{node.name}.{node.attr}"
        case nodes.Filter() | nodes.Test() | nodes.Getitem(arg=nodes.Slice()):
            return _subject(node.node)
        case nodes.Getattr():
            return f"{_subject(node.node)}.{node.attr}"
        case nodes.Getitem(arg=nodes.Const(value=key)):
            return f"{_subject(node.node)}.{key}"
    return "?"


def _loops_over_content(tree: nodes.Template) -> bool:
    """vLLM's test of whether a template takes content as a list of parts."""
    lists, assignments = {"messages"}, list(_assignments(tree))
    while more := {name for name, value in assignments if value in lists} - lists:
        lists |= more
    loops = list(tree.find_all(nodes.For))
    contents = {f"{_subject(loop.target)}.content" for loop in loops if _subject(loop.iter) in lists}
    in_macros = set()
    for macro in tree.find_all(nodes.Macro):
        given = {name for name, value in _arguments(tree, macro) if value in contents}
        for loop in macro.find_all(nodes.For):
            in_macros.add(id(loop))
            if isinstance(loop.iter, nodes.Name) and loop.iter.name in given:
                return True
    return any(
        _subject(loop.iter) in contents
        or (id(loop) not in in_macros and isinstance(loop.iter, nodes.Name) and loop.iter.name == "content")
        for loop in loops
    )


def _assignments(tree: nodes.Template) -> Iterator[tuple[str, str]]:
    for assignment in tree.find_all(nodes.Assign):
        name, value = _subject(assignment.target), assignment.node
        if name != "?":
            yield name, _subject(value)
        if isinstance(value, nodes.Call) and _subject(value.node) == "namespace":
            yield from ((f"{name}.{keyword.key}", _subject(keyword.value)) for keyword in value.kwargs)


def _arguments(tree: nodes.Template, macro: nodes.Macro) -> Iterator[tuple[str, str]]:
    for call in tree.find_all(nodes.Call):
        if _subject(call.node) == macro.name:
            yield from ((name.name, _subject(value)) for name, value in zip(macro.args, call.args, strict=False))
            yield from ((keyword.key, _subject(keyword.value)) for keyword in call.kwargs)
