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
from inferenceguard_filters.dialects.responses import Responses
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
)
DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in _ALL}
_BY_PATH = [(re.compile(f"(?:{dialect.path})/?"), dialect) for dialect in _ALL]


def for_path(path: str) -> Dialect | None:
    bare = re.sub("//+", "/", unquote(path.partition("?")[0]))
    return next((dialect for pattern, dialect in _BY_PATH if pattern.fullmatch(bare)), None)


def routed_paths(engine: Engine | None) -> str:
    """A regular expression for the inference paths that a guard lets through to this engine.

    vLLM's API key does not cover `/invocations`, so that stays closed until the engine is known to be another.
    """
    closed = Invocations.name if engine in (Engine.VLLM, None) else None
    return "(" + "|".join(dialect.path for dialect in _ALL if dialect.name != closed) + ")/?"
