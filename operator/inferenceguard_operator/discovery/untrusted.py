"""An engine's words go on into routes, status and logs. Only plausible ones pass."""

import re
from collections.abc import Iterable
from typing import Any

from inferenceguard_filters.contract.jsontext import as_count, as_text

MAX_NAMES = 1024
MAX_NAME_CHARACTERS = 256
MAX_TEMPLATE_CHARACTERS = 131072


def names(values: Iterable[Any]) -> tuple[str, ...]:
    usable = (name for name in map(as_text, values) if 0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable())
    return tuple(dict.fromkeys(usable))[:MAX_NAMES]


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
