"""Reading JSON that others wrote: quickly, as leniently as the engines do, and without trusting its shape."""

import json
from typing import Any

import orjson

Json = dict[str, Any]


def parse(text: bytes | str) -> Any:
    """Raises ValueError on anything that is not JSON, or that is nested more than about 1,000 levels deep."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    # Python engines write NaN, -Infinity and half a surrogate pair, and their clients read them.
    try:
        return json.loads(text.decode("utf-8-sig", "replace") if isinstance(text, bytes) else text, strict=False)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def is_json(text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_objects(value: Any) -> list[Json]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int | None:
    """A whole number from zero up. Engines also take "100" and 100.0; a negative one means "no limit"."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 100:
        value = int(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return min(value, 2**53) if type(value) is int and value >= 0 else None
