"""An engine's words go on into routes, status and logs. Only plausible ones pass."""

import re
from collections.abc import Iterable
from typing import Any

from inferenceguard_filters.contract.jsontext import as_count, as_text

MAX_NAMES = 256
"""For one guard. Each name becomes a route, and is kept in status."""
MAX_NAME_CHARACTERS = 256
MAX_TEMPLATE_CHARACTERS = 131072


def names(values: Iterable[Any]) -> tuple[str, ...]:
    """One more than MAX_NAMES is kept, which shows that there were too many."""
    usable = (name for name in map(as_text, values) if 0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable())
    return tuple(dict.fromkeys(usable))[: MAX_NAMES + 1]


def tokens(value: Any) -> int | None:
    count = as_count(value)
    return count if count and count < 2**31 else None


def word(value: Any) -> str | None:
    """A version or a model type."""
    return value if re.fullmatch(r"\w[\w.+-]{0,63}", as_text(value), re.ASCII) else None


def template(value: Any) -> str | None:
    text = as_text(value)
    is_jinja = len(text) <= MAX_TEMPLATE_CHARACTERS and ("{{" in text or "{%" in text)
    return text if is_jinja and not re.search("[\ud800-\udfff]", text) else None


def tokenizer_source(source: str | None, revision: str | None = None) -> str | None:
    """A hub id or an absolute folder. A bucket, a GGUF file and a relative path are of no use outside the engine."""
    if not source or len(source) > 400 or source.endswith((".gguf", ".nemo")):
        return None
    if cached := re.fullmatch(r"/.*/models--([^/]+)/snapshots/([0-9a-f]{40})/?", source):
        # vLLM names the folder in its own hub cache, which says what to fetch.
        source, revision = cached[1].replace("--", "/"), cached[2]
    if re.fullmatch(r"/[\w./@+=-]*", source, re.ASCII) and ".." not in source:
        return source
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source, re.ASCII):
        return None
    return f"{source}@{revision}" if revision and re.fullmatch(r"\w[\w./-]{0,99}", revision, re.ASCII) else source
