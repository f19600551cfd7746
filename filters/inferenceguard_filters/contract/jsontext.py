"""Reading JSON that others wrote: quickly, as leniently as the engines do, and without trusting its shape."""

import json
import re
from typing import Any, NoReturn

import orjson

Json = dict[str, Any]

_CUT_VALUE = re.compile(r"[\w\\.+-]{0,12}")
"""What is left when text ends inside a number, a literal or an escape."""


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


def parse_object(text: bytes) -> Json:
    """Empty for anything that is not a JSON object."""
    try:
        return as_object(parse(text))
    except ValueError:
        return {}


def is_json(text: str, *, allow_nan: bool = False) -> bool:
    """Whether a caller's parser would take it. What is too deep to tell gets the benefit of the doubt.

    Python's own parser takes NaN and Infinity, which are not JSON.
    """
    try:
        json.loads(text, parse_int=str, parse_constant=str if allow_nan else _refuse)
    except ValueError:
        return False
    except RecursionError:
        pass
    return True


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def is_cut_short(data: bytes) -> bool:
    """Whether this is the start of a JSON object or array, as against whole JSON or some other format."""
    text = data.decode(errors="replace")
    try:
        json.loads(text, strict=False, parse_int=str)
    except json.JSONDecodeError as error:
        ran_out = error.msg.startswith("Unterminated string") or _CUT_VALUE.fullmatch(text, error.pos)
        return text.startswith(("{", "[")) and bool(ran_out) and error.msg != "Extra data"
    except RecursionError:
        pass
    return False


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
    if type(value) is int and 0 <= value < 2**53:
        return value
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 100:
        value = int(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return min(value, 2**53) if type(value) is int and value >= 0 else None
