"""What one event of an answer says, in any dialect. A body that is not streamed is a single event."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Finish(Enum):
    STOP = auto()
    STOP_SEQUENCE = auto()
    LENGTH = auto()
    TOOL_CALLS = auto()
    FILTERED = auto()
    ABORTED = auto()
    REPETITION = auto()
    OTHER = auto()
    """A word that we do not know. Nothing is held against it."""


@dataclass(slots=True)
class ToolCall:
    index: int
    name: str = ""
    arguments: str = ""
    """JSON text, or the next piece of it."""
    opens: bool = False
    """It has the id or the opening brace of a new call, whatever its index says."""


@dataclass(slots=True)
class Delta:
    """What an event adds to one choice."""

    index: int = 0
    text: str = ""
    reasoning: str = ""
    tool_calls: Sequence[ToolCall] = ()
    other: bool = False
    """Output that we do not judge: a refusal, audio, an image, token ids."""
    finish: Finish | None = None
    sealed_reasoning: bool = False
    """The model reasoned, and the engine sent that encrypted or signed. Any reasoning text may be only a summary."""


@dataclass(slots=True)
class Usage:
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None


@dataclass(slots=True)
class EngineError:
    message: str
    status: int | None = None


@dataclass(slots=True)
class Update:
    deltas: Sequence[Delta] = ()
    usage: Usage | None = None
    error: EngineError | None = None
    vectors: list[Any] | None = None
    """Embeddings, each a list of numbers or base64 text."""
    indexes: Sequence[Any] = ()
    """Which input each of them claims to be for."""
    flaw: str | None = None
    """How the event breaks its API's contract, in words of ours."""
    block: str | None = None
    """The type of the content block that it starts, or the id of a response's first item."""
    null_logprobs: int = 0
    """How many of its tokens have a log probability that is null or NaN."""
    last: bool = False
    """The dialect's own end mark: clients read nothing after it."""

    def is_only(self, piece: str) -> bool:
        """Whether the event adds this piece of output, and says nothing else."""
        if len(self.deltas) != 1 or self != Update(self.deltas):
            return False
        delta = self.deltas[0]
        if delta.tool_calls:
            return delta == Delta(delta.index, tool_calls=[ToolCall(delta.tool_calls[0].index, arguments=piece)])
        return delta == (Delta(delta.index, text=piece) if delta.text else Delta(delta.index, reasoning=piece))
