"""Proves how long a template's output can be, for every chat of one shape.

The template runs once with a mark in place of each text. That run stands for all texts only if the template cannot
tell a mark from a text, so every operation that could look inside a string is watched. Given a string with a mark, it
must be one whose result is the same for any text, or no longer:

- copying, joining, and testing its type or its truth (a text is never blank);
- trimming white space;
- looking for a fixed string in one text, which is answered "not there" and becomes a condition of the proof.

Anything else ends the attempt, and such chats are counted instead. What is left is fixed text and marks. Stretches
with no mark are counted, and for the others the tokenizer's own bound turns bytes into tokens.
"""

import functools
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from inferenceguard_filters.counting.bounds import FIRST_MARK, MAX_TEXTS, Proof, Shape
from inferenceguard_filters.counting.encoder import Encoder
from inferenceguard_filters.counting.renderer import Renderer
from inferenceguard_filters.counting.templates import Environment, Template, render
from inferenceguard_filters.counting.vocabulary import Expansion
from inferenceguard_filters.dialects.as_chat import BILLING_HEADER

_DATE = chr(FIRST_MARK + MAX_TEXTS)
_MARK = re.compile(f"[{chr(FIRST_MARK)}-{_DATE}]")
_MAX_DATE_BYTES = 128
_MAX_CONDITIONS = 32
_MAX_CONDITION_CHARS = 256
_TYPE_TESTS = ("string", "none", "defined", "undefined", "mapping", "iterable", "sequence", "number", "true", "false")
_LIST_FILTERS = ("length", "count", "list", "first", "last", "reverse", "items")
_SEARCHES = ("startswith", "endswith", "find", "count", "split", "rsplit", "partition", "rpartition", "replace")
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": lambda left, right: left == right,
    "ne": lambda left, right: left != right,
    "lt": lambda left, right: left < right,
    "lteq": lambda left, right: left <= right,
    "gt": lambda left, right: left > right,
    "gteq": lambda left, right: left >= right,
    "in": lambda left, right: left in right,
    "notin": lambda left, right: left not in right,
}


class _UnprovableError(Exception):
    pass


def prove(shape: Shape, renderer: Renderer, expansion: Expansion | None, encoder: Encoder) -> Proof | None:
    try:
        template, conversation = renderer.prepare(shape.chat)
        # A mark from anywhere else would be weighed as a text.
        stray = _MARK.search(template.text) or sum(
            len(_MARK.findall(text)) for text in _strings(shape.chat.body)
        ) != len(shape.texts)
        if expansion is None or stray or conversation.continues or conversation.prefill:
            return None
        watcher, compiled = _watched(template)
        watcher.absent = {BILLING_HEADER}
        text = render(compiled, conversation, renderer.special_tokens)
        fixed = sum(
            expansion.weigh(_MARK.sub("", piece)) if _MARK.search(piece) else encoder.count(piece)
            for piece in encoder.pieces(text)
        )
    except MemoryError:
        raise
    except Exception:
        return None
    fixed += text.count(_DATE) * _MAX_DATE_BYTES * expansion.non_ascii
    copies = tuple(text.count(chr(FIRST_MARK + index)) for index in range(len(shape.texts)))
    return Proof(fixed + expansion.extra, copies, tuple(watcher.absent))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)
    elif not isinstance(value, int | float | range | jinja2.Undefined | None):
        yield _DATE  # An iterator, a namespace or a method may hold anything.


def _marked(*values: Any) -> bool:
    return any(_MARK.search(text) for text in _strings(values))


def _is_marked_text(value: Any) -> bool:
    return isinstance(value, str) and _marked(value)


def _require(condition: object) -> None:
    if not condition:
        raise _UnprovableError


class _Watcher(Environment):
    intercepted_binops = frozenset(("%", "*"))

    def __init__(self, bare: bool) -> None:
        super().__init__(bare)
        self.absent: set[str] = set()
        self.finalize, self.optimized = self._printed, False
        self.filters = {name: self._watch(name, inner, self._filter) for name, inner in self.filters.items()}
        self.tests = {name: self._watch(name, inner, self._test) for name, inner in self.tests.items()}
        self.filters |= {"_compare": self._compare, "_printed": self._printed, "_opened": self._opened}
        self.globals["strftime_now"] = self._date
        del self.filters["random"], self.globals["lipsum"]

    def getitem(self, obj: Any, argument: Any) -> Any:
        _require(not _is_marked_text(obj) and not _marked(argument))
        return super().getitem(obj, argument)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        _require(not _marked(left, right))
        return super().call_binop(context, operator, left, right)

    def wrap_str_format(self, value: Any) -> None:
        _require(getattr(value, "__name__", "") not in ("format", "format_map"))

    def call(__self, __context: Context, __obj: Any, *args: Any, **kwargs: Any) -> Any:
        owner, name = getattr(__obj, "__self__", None), getattr(__obj, "__name__", "")
        given = [value for key, value in kwargs.items() if key not in ("_loop_vars", "_block_vars")]
        if _is_marked_text(owner):
            _require(not given)
            __self._method(str(owner), name, args)
        elif isinstance(owner, dict) and name in ("get", "items", "keys", "values"):
            _require(not _marked(args[:1]))
        elif __obj is Namespace:
            _require(not args)
        elif not isinstance(__obj, Macro):
            _require((not isinstance(__obj, LoopContext) and not _marked(owner, args, given)) or __obj == __self._date)
        return super().call(__context, __obj, *args, **kwargs)

    def _method(self, text: str, name: str, args: tuple[Any, ...]) -> None:
        if name in ("strip", "lstrip", "rstrip"):
            _require(not args or (isinstance(args[0], str) and args[0].isspace()))
        else:
            _require(name in _SEARCHES and args)
            self._assume_absent(args[0], text)

    def _assume_absent(self, needle: Any, text: str) -> None:
        # Only in one text alone: between two, the needle could lie across the seam.
        _require(len(text) == 1 and text != _DATE and isinstance(needle, str) and not _marked(needle))
        _require(0 < len(needle) <= _MAX_CONDITION_CHARS and len(self.absent) < _MAX_CONDITIONS)
        self.absent.add(needle)

    def _compare(self, left: Any, operator: str, right: Any) -> Any:
        if operator in ("in", "notin") and _is_marked_text(right):
            self._assume_absent(left, right)
        elif operator in ("in", "notin") and isinstance(right, dict):
            _require(not _marked(left))
        elif operator in ("eq", "ne") and (_is_marked_text(left) or _is_marked_text(right)):
            text, other = (left, right) if _is_marked_text(left) else (right, left)
            if isinstance(other, str) and other:
                self._assume_absent(other, text)
        else:
            _require(not _marked(left, right))
        return _OPERATORS[operator](left, right)

    def _filter(self, name: str, value: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if name in ("default", "d"):
            return
        if _is_marked_text(value) and name in ("trim", "string", "replace") and not kwargs:
            self._method(value, "replace" if name == "replace" else "strip", args)
        elif name in ("selectattr", "rejectattr"):
            _require(args and args[0] in ("role", "type") and not _marked(args))
        else:
            _require((name in _LIST_FILTERS and not isinstance(value, str)) or not _marked(value, args, kwargs))

    def _test(self, name: str, value: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        _require(name in _TYPE_TESTS or not _marked(value, args, kwargs))

    def _printed(self, value: Any) -> Any:
        _require(isinstance(value, str) or not _marked(value))  # A list would print its texts escaped.
        return value

    def _opened(self, value: Any) -> Any:
        _require(not _is_marked_text(value))
        return value

    def _date(self, form: str) -> str:
        real = datetime.now().strftime(form)
        _require(not _marked(form) and real.strip() and len(real.encode()) <= _MAX_DATE_BYTES // 4)
        return _DATE

    def _watch(self, name: str, inner: Any, check: Callable[..., None]) -> Callable[..., Any]:
        first = 1 if hasattr(inner, "jinja_pass_arg") else 0

        @functools.wraps(inner)
        def watched(*args: Any, **kwargs: Any) -> Any:
            check(name, args[first], args[first + 1 :], kwargs)
            return inner(*args, **kwargs)

        return watched


class _Instrument(NodeTransformer):
    """Sends through the watcher what Jinja would compile to plain Python."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        _require(not isinstance(node, nodes.EvalContextModifier))  # Autoescape.
        _require(not getattr(node, "dyn_args", None) and not getattr(node, "dyn_kwargs", None))
        match node:
            case nodes.Compare():
                _require(len(node.ops) == 1)
                return _through("_compare", node.expr, nodes.Const(node.ops[0].op), node.ops[0].expr)
            case nodes.Concat():
                node.nodes = [_through("_printed", item) for item in node.nodes]
            case nodes.Getitem(arg=nodes.Slice()):
                node.node = _through("_opened", node.node)
            case nodes.For():
                node.iter = _through("_opened", node.iter)
            case nodes.Pair():
                node.key = _through("_opened", node.key)
        return node


def _through(name: str, value: nodes.Node, *args: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, name, list(args), [], None, None, lineno=value.lineno)


@functools.cache
def _watched(template: Template) -> tuple[_Watcher, jinja2.Template]:
    watcher = _Watcher(template.bare)
    tree = _Instrument().visit(watcher.parse(template.text))
    return watcher, watcher.from_string(tree.set_environment(watcher))
