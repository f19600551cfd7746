"""One request of an audit, and what became of it."""

import json
from dataclasses import dataclass, field
from enum import Enum, auto

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.dialects.answer import Answer, Choice

_EXCERPT_CHARS = 40


class ReplyKind(Enum):
    SERVED = auto()
    REFUSED = auto()
    """An error status. The caller knows that the request failed, so this is no silent failure."""
    SILENT = auto()
    """A 200 with no usable answer."""
    CUT = auto()
    """A 200 with an answer to only part of the prompt."""
    UNKNOWN = auto()
    """The server was busy, slow or gone, or the request was not sent. That shows nothing."""


@dataclass(frozen=True)
class Reply:
    request: Json
    kind: ReplyKind
    summary: str
    """What happened, in words that can follow "gave"."""
    answer: Answer = field(default_factory=Answer)
    fault: Fault | None = None

    @property
    def served(self) -> bool:
        return self.kind is ReplyKind.SERVED

    @property
    def silent(self) -> bool:
        return self.kind is ReplyKind.SILENT

    @property
    def code(self) -> Code | None:
        return self.fault.code if self.fault else None

    @property
    def choice(self) -> Choice:
        return next(iter(self.answer.choices.values()), Choice())

    @property
    def text(self) -> str:
        return self.choice.text.whole() or ""

    @property
    def excerpt(self) -> str:
        return quoted(self.text)


def quoted(text: str) -> str:
    """The start of a server's words, escaped so that they cannot reach a terminal as control codes."""
    return json.dumps(text[:_EXCERPT_CHARS] + ("..." if len(text) > _EXCERPT_CHARS else ""))


def describe_fault(fault: Fault, answer: Answer) -> str:
    if answer.error:
        return f"200 with an error inside it: {quoted(answer.error.message)}"
    if fault.code is Code.EMPTY_RESPONSE:
        return "200 with an empty stream" if answer.streamed else "200 with no content"
    choice = next(iter(answer.choices.values()), Choice())
    if call := next(iter(choice.calls.values()), None):
        return f"200 with a call of {quoted(call.name)} on {quoted(call.arguments.head)} ({fault.code})"
    return f"200 with {quoted(choice.text.head)} ({fault.code})"
