"""A request in any dialect, reduced to what a budget needs."""

from dataclasses import dataclass, field

from inferenceguard_filters.facts import Expects
from inferenceguard_filters.jsontext import Json


@dataclass(frozen=True, slots=True)
class Chat:
    """A prompt that a chat template renders."""

    body: Json
    """In OpenAI's chat form: `messages`, `tools`, `chat_template_kwargs` and so on."""
    faithful: bool = True
    """False when the engine may read it otherwise: it was converted from another API, or it refers to stored state."""


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    add_special_tokens: bool = True


@dataclass(frozen=True, slots=True)
class TokenIds:
    count: int


Prompt = Chat | Text | TokenIds


@dataclass(frozen=True, slots=True)
class Request:
    prompts: tuple[Prompt, ...]
    """Each must fit the window on its own."""
    max_tokens: int | None = None
    min_tokens: int | None = None
    generates: bool = True
    truncates: bool = False
    """The caller asked the engine to cut the prompt to size, so its length is no error."""
    expects: Expects = field(default_factory=Expects)
