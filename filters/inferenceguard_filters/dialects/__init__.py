"""The APIs that we judge. A new dialect is one module, listed here; its path is then routed."""

import re
from urllib.parse import unquote

from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.chat import ChatCompletions
from inferenceguard_filters.dialects.completions import Completions
from inferenceguard_filters.dialects.embeddings import Embeddings
from inferenceguard_filters.dialects.invocations import Invocations
from inferenceguard_filters.dialects.messages import Messages
from inferenceguard_filters.dialects.ollama import Ollama, OllamaEmbed
from inferenceguard_filters.dialects.paths import any_of
from inferenceguard_filters.dialects.responses import Responses
from inferenceguard_filters.dialects.scores import Scores
from inferenceguard_filters.dialects.sglang import SGLangGenerate
from inferenceguard_filters.dialects.text_generation import TextGeneration

_ALL = (
    ChatCompletions(),
    Completions(),
    Responses(),
    Embeddings(),
    Messages(),
    Invocations(),
    SGLangGenerate(),
    TextGeneration(),
    Ollama(),
    OllamaEmbed(),
    Scores(),
)
DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in _ALL}
# llama.cpp also serves two of OpenAI's APIs without `/v1`, and TGI generates at its root.
_ALIASES = {ChatCompletions.name: "/chat/completions", Responses.name: "/responses", TextGeneration.name: "/"}
_PATHS = [*((dialect.name, dialect.path) for dialect in _ALL), *_ALIASES.items()]
_BY_PATH = [(re.compile(any_of(path)), DIALECTS[name]) for name, path in _PATHS]


def bare_path(path: str) -> str:
    """The path as an engine reads it: decoded, with single slashes and no query."""
    return re.sub("//+", "/", unquote(path.partition("?")[0]))


def for_path(path: str) -> Dialect | None:
    bare = bare_path(path)
    return next((dialect for pattern, dialect in _BY_PATH if pattern.fullmatch(bare)), None)


def routed_paths(*engines: Engine | None) -> str:
    """A regular expression for the paths that a guard judges before each of these engines.

    vLLM's API key does not cover `/invocations`, so that stays closed until the engine is known to be another.
    """
    closed = Invocations.name if {Engine.VLLM, None} & set(engines) else None
    return any_of(*(path for name, path in _PATHS if name != closed))
