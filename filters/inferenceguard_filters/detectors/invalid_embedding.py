"""Vectors that are missing, null, not finite or all zero."""

import base64
import math
from array import array
from typing import Any

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.facts import Facts

_NOT_NUMBERS = (None, "NaN", "nan", "Infinity", "-Infinity")
_SMALLEST, _LARGEST = 1e-8, 1e4
_MIN_PLAUSIBLE_SHARE = 0.9


def at_end(answer: Answer, facts: Facts) -> Fault | None:
    if answer.vectors is None:
        return None
    enough = len(answer.vectors) >= facts.expects.min_vectors
    if enough and not any(_is_broken(vector, facts.expects.float32_vectors) for vector in answer.vectors):
        return None
    return Fault(Code.INVALID_EMBEDDING, "An embedding is missing, null, NaN or all zero.", blames_replica=True)


def _is_broken(vector: Any, float32: bool) -> bool:
    if isinstance(vector, str):
        return _is_broken_base64(vector, float32)
    if not isinstance(vector, list):
        return vector is None
    try:
        return not any(vector) or not math.isfinite(sum(vector))
    except (TypeError, OverflowError):  # Nulls, "NaN" in quotes, or one vector per token.
        return any(map(_is_not_a_number, vector))


def _is_not_a_number(item: Any) -> bool:
    values = item if isinstance(item, list) else [item]
    return any(value in _NOT_NUMBERS or (isinstance(value, float) and not math.isfinite(value)) for value in values)


def _is_broken_base64(text: str, float32: bool) -> bool:
    try:
        raw = base64.b64decode(text, validate=True)
    except ValueError:
        return False
    exponents = raw[3::4]
    if exponents.strip(b"\x00\x80") and 0x7F not in exponents and 0xFF not in exponents:
        return False  # Not all zero, and nothing that could be NaN or infinite. That takes no step for each number.
    if float32 and len(raw) % 4 == 0 and _is_broken(values := array("f", raw).tolist(), float32):
        return _looks_like_float32(values)
    return not any(raw)


def _looks_like_float32(values: list[float]) -> bool:
    """Nothing in an answer names its type of number, and some models send int8 unasked.

    Read as float32, such bytes give the odd NaN amid numbers that are absurdly large or small.
    """
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    return sum(_SMALLEST < size < _LARGEST for size in sizes) >= _MIN_PLAUSIBLE_SHARE * len(sizes)


DETECTOR = Detector(Code.INVALID_EMBEDDING, Action.ENFORCE, at_end=at_end)
