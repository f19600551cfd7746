"""Vectors that are missing, null, not finite, all zero, of the wrong width, misnumbered or all the same."""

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
_NUMBER_BYTES = (1, 2, 4, 8)


def during(answer: Answer, facts: Facts) -> Fault | None:
    float32 = facts.expects.float32_vectors
    for vector in answer.vectors or ():
        if _is_broken(vector, float32):
            return _fault("An embedding is missing, null, NaN or all zero.")
        if float32 and not _fits(vector, facts.expects.dimensions):
            message = f"An embedding does not have the {facts.expects.dimensions} dimensions that the request asks for."
            return Fault(Code.INVALID_EMBEDDING, message)  # Every replica would ignore `dimensions`.
        if _width(vector) != _width(answer.batch.first):
            return _fault("The embeddings differ in width.")
    return None


def at_end(answer: Answer, facts: Facts) -> Fault | None:
    batch = answer.batch
    if answer.vectors is None:
        return None
    if batch.count < facts.expects.min_vectors:
        return _fault("An embedding is missing, null, NaN or all zero.")
    if batch.misnumbered and batch.count > 1:
        return Fault(Code.INVALID_EMBEDDING, "The embeddings' indexes do not name each input once.")
    if batch.alike and facts.expects.unrelated_inputs and _width(batch.first):
        return _fault("Unrelated inputs all got the same embedding.")
    return None


def _fault(message: str) -> Fault:
    return Fault(Code.INVALID_EMBEDDING, message, blames_replica=True)


def _width(vector: Any) -> int | None:
    """In numbers, or in characters of base64. None for a sparse vector, or for one vector per token."""
    is_dense = isinstance(vector, list) and vector and isinstance(vector[0], int | float)
    return len(vector) if is_dense or isinstance(vector, str) else None


def _fits(vector: Any, dimensions: int | None) -> bool:
    if not dimensions or (width := _width(vector)) is None:
        return True
    if isinstance(vector, list):
        return width == dimensions
    return len(vector.rstrip("=")) * 3 // 4 in (dimensions * size for size in _NUMBER_BYTES)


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


DETECTOR = Detector(Code.INVALID_EMBEDDING, Action.ENFORCE, during=during, at_end=at_end)
