"""What the judge of an answer must know about its request. It holds none of the prompt's text."""

from enum import StrEnum

from pydantic import Field

from inferenceguard_filters.contract.frozen import Frozen


class Tools(StrEnum):
    NONE = "none"
    OFFERED = "offered"
    REQUIRED = "required"


class Repetition(StrEnum):
    """Whether the request may be asking for repetitive output."""

    NO = "no"
    MAYBE = "maybe"
    LIKELY = "likely"


class Allowance(Frozen):
    """How much repetition the request could be asking for. Each cue excuses only its own kind."""

    copies: int = 0
    """Of anything: "repeat this 200 times"."""
    items: int = 0
    """The largest count in the prompt: "name 15 cities"."""
    cells: int = 0
    """Of data: "a grid of 20 by 30"."""
    lines: int = 0
    """In the prompt. Each may get a label or a row."""
    words: int = 0
    """In the prompt, roughly. Each may get a tag."""
    quoted_bytes: int = 0
    """Of a song's chorus, or of a text in the prompt that is repetitive itself and may be copied or translated."""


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
    json_output: bool = False
    json_schema: bytes = Field(default=b"", repr=False)
    sampled: bool = True
    """The same request may get another answer."""
    choices: int = 1
    echoes_prompt: bool = False
    may_show_tokens: bool = False
    """The request keeps special tokens in the text, or is about tokens and templates."""
    float32_vectors: bool = True
    """False when the request asks for another type of number, or for big-endian bytes."""
    min_vectors: int = 1
    dimensions: int | None = None
    unrelated_inputs: bool = False
    """No working model would give them all one vector."""
    repetition: Repetition = Repetition.NO
    allowance: Allowance = Allowance()


class Facts(Frozen):
    api: str
    """The name of the dialect."""
    expects: Expects = Expects()
    max_tokens: int | None = None
    """As the engine got it, so after any clamp."""
    prompt_tokens: int | None = None
    """Our count, when it is exact and the request has one prompt."""
    prompt_at_least: int | None = None
    """A lower bound, where there is no exact count."""
    doubted_prompt_tokens: int | None = None
    """Our count while the guard does not trust its counts. No detector reads it."""
    context_length: int | None = None
    """The window that applies to this request."""
    engine_cuts_prompts: bool = False
    """The engine is known to cut prompts silently, and to report how much it then read."""
