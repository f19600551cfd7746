"""A request in any dialect, reduced to what a budget needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_count, as_object, as_objects
from inferenceguard_filters.dialects.facts import Expects

ABSENT = object()
UNBOUNDED = 1 << 31
"""The upper end of a count that has none."""
Path = tuple[str, ...]
"""The keys that lead to a field of the body."""
PATH_BY_KEY = {
    "messages": "/v1/chat/completions",
    "prompt": "/v1/completions",
    "input": "/v1/embeddings",
    **dict.fromkeys(("inputs", "text", "input_ids"), "/generate"),
}
_RESPONSES_KEYS = (
    "max_output_tokens",
    "instructions",
    "previous_response_id",
    "tools",
    "reasoning",
    "text",
    "stream",
    "temperature",
)


@dataclass(frozen=True, slots=True)
class Chat:
    """A prompt that a chat template renders."""

    body: Json
    """In OpenAI's chat form: `messages`, `tools`, `chat_template_kwargs` and so on."""
    api: str = "chat"
    """What it was converted from. The conversions are vLLM's, and other engines have their own."""
    complete: bool = True
    """False when the engine sees more than this: stored state, or items that have no chat form."""


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    add_special_tokens: bool = True
    complete: bool = True
    """False when the engine adds to it: a suffix, or media."""


@dataclass(frozen=True, slots=True)
class TokenIds:
    count: int


Prompt = Chat | Text | TokenIds


@dataclass(frozen=True, slots=True)
class Request:
    prompts: tuple[Prompt, ...]
    """Each must fit the window on its own."""
    limits: Mapping[Path, Any] = field(default_factory=dict)
    """The fields that limit the output, as sent or ABSENT. The first that is set wins; the last is the usual one."""
    null_is_unlimited: bool = False
    min_tokens: int | None = None
    choices: int = 1
    """Outputs for each prompt."""
    generates: bool = True
    truncates: bool = False
    """The caller asked the engine to cut the prompt to size, so its length is no error."""
    own_window: int | None = None
    """The size of window that the request asks the engine for."""
    may_be_embedding: bool = False
    """Nothing in it says that it wants text, and an embedding model would take the same body."""
    expects: Expects = field(default_factory=Expects)

    # A dialect leaves these out. The budget adds them when it reads a request's bytes.
    api: str = ""
    raw: bytes = b""
    body: Json = field(default_factory=dict)

    @property
    def max_tokens(self) -> int | None:
        return as_count(self.limits[self.winner(self.limits)]) if self.limits else None

    def winner(self, fields: Iterable[Path]) -> Path:
        """The field that counts, or would be written, on an engine that reads these."""
        *others, usual = fields
        return next((path for path in others if self.limits[path] not in (None, ABSENT)), usual)


def usual_path(body: Json) -> str | None:
    """Where a body would be sent, going by its keys. Responses has `input` too, and is told by what else it has."""
    if "input" in body and (as_objects(body["input"]) or any(key in body for key in _RESPONSES_KEYS)):
        return "/v1/responses"
    return next((path for key, path in PATH_BY_KEY.items() if key in body), None)


def limits_in(body: Json, *names: str, under: str | None = None) -> dict[Path, Any]:
    fields, parent = (as_object(body.get(under)), (under,)) if under else (body, ())
    return {(*parent, name): fields.get(name, ABSENT) for name in names}


@dataclass(frozen=True, slots=True)
class Count:
    """What is known of a prompt's length in tokens."""

    low: int
    """It has at least this many."""
    high: int
    """It is very unlikely to have more. Nothing is refused on this."""
    exact: bool = False
    guess: int | None = None
    """The likeliest figure, where it is not exact."""
    doubt: str = ""
    """Why it is not exact, if it was counted."""

    @staticmethod
    def of(tokens: int) -> "Count":
        return Count(tokens, tokens, exact=True)
