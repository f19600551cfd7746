"""What the judge of an answer must know about its request."""

from enum import StrEnum
from typing import NamedTuple

from pydantic import Field

from inferenceguard_filters.contract.frozen import Frozen


class Tools(StrEnum):
    NONE = "none"
    OFFERED = "offered"
    REQUIRED = "required"


class Sketch(NamedTuple):
    """What is kept of a prompt. Reading it for cues takes time, so that waits until an answer needs an excuse."""

    question: str = ""
    """The two ends of the last user turn."""
    instructions: str = ""
    """The two ends of the system prompt and the user's earlier turns."""
    lines: int = 0
    """Of the last user turn, as are `chars`, and `repetitive_bytes` if it is repetitive itself."""
    chars: int = 0
    repetitive_bytes: int = 0
    words: int = 0
    """The whole prompt has at least this many, and so at least this many tokens under any tokenizer."""
    is_unread: bool = False
    """It is token ids, or several prompts."""


class Expects(Frozen):
    """What the request says about a good answer."""

    stream: bool = False
    has_stop: bool = False
    may_be_empty: bool = False
    """The model may rightly end at once: raw text completion, a turn after a tool result, a prefill."""
    hides_reasoning: bool = False
    """The request tells the engine to leave the reasoning out of the answer."""
    asks_for_reasoning: bool = False
    forced_tokens: int = 0
    """How many tokens the request can force from a model that would rather stop. They may decode to nothing."""
    tools: Tools = Tools.NONE
    tool_names: frozenset[str] | None = None
    """The tools that may be called. None when the request does not list them all."""
    tool_schemas: dict[str, bytes] = Field(default_factory=dict, repr=False)
    """As compact JSON, by the tool's name."""
    strict_tools: frozenset[str] = frozenset()
    """Those whose schema the API promises to keep."""
    json_output: bool = False
    json_schema: bytes = Field(default=b"", repr=False)
    strict_json: bool = False
    """The API promises to keep that schema."""
    sampled: bool = True
    """The same request may get another answer."""
    prompts: int = 1
    choices: int = 1
    """For all the prompts together."""
    echoes_prompt: bool = False
    keeps_special_tokens: bool = False
    float32_vectors: bool = True
    """False when the request asks for another type of number, or for big-endian bytes."""
    min_vectors: int = 1
    dimensions: int | None = None
    unrelated_inputs: bool = False
    """No working model would give them all one vector."""
    forces_repetition: bool = False
    """The request's options can: forced tokens, a grammar, or a penalty that rewards repeats."""
    prompt: Sketch = Field(default=Sketch(), repr=False)


class Facts(Frozen):
    api: str
    """The name of the dialect."""
    expects: Expects = Expects()
    model: str = Field(default="", repr=False)
    """The name that the request gives, which is the client's text."""
    has_side_effects: bool = False
    follows_on: bool = False
    """It names a stored response."""
    may_batch: bool = False
    """The engine would write the same text, and begin it as soon, if it were asked for several tokens a chunk."""
    tokens_per_chunk: int = 1
    """What we have asked it for. A replica of an older version may ignore that."""
    max_tokens: int | None = None
    """As the engine got it, so after any clamp."""
    prompt_tokens: int | None = None
    """Our count, when it is exact and the request has one prompt."""
    prompt_at_least: int | None = None
    """A lower bound, where there is no exact count."""
    doubted_prompt_tokens: int | None = None
    """Our count while the guard does not trust its counts. No detector reads it."""
    surely_fits: bool = False
    """Its prompt was not counted, because a proven bound on it leaves room for all of `max_tokens`."""
    context_length: int | None = None
    """The window that applies to this request."""
    engine_cuts_prompts: bool = False
    """The engine is known to cut prompts silently, and to report how much it then read."""
    cutting_is_allowed: bool = False
    """The engine's owner has told it to cut what does not fit, so a cut prompt breaks no promise."""
