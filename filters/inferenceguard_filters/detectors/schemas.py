"""Checks JSON against a caller's schema, which is untrusted: nothing is fetched, and the work is bounded.

Only keywords whose cost is in proportion to their input are applied. Leaving a keyword out must never make a valid
value fail, so those that negate (`not`, `if`) are left out too, and `oneOf` is read as `anyOf`. A schema that is broken
or too costly finds nothing wrong.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.jsontext import Json

_MAX_STEPS = 2000
"""For one answer. A step takes up to about 10 µs."""
_CHARS_PER_STEP = 256
_KEYWORDS = (
    *("$ref", "allOf", "anyOf", "type", "enum", "const", "required", "properties", "additionalProperties"),
    *("items", "prefixItems", "minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
)
_LOOK_AT_EACH_PART = ("additionalProperties", "items", "enum", "const")
_MAX_PATH_CHARS = 200


class Breach(NamedTuple):
    keyword: str
    path: str
    """Such as `stops[2].port`. Empty for the value as a whole."""


class _GiveUpError(Exception):
    pass


class SchemaCheck:
    """Checks the values of one answer, which share one budget of work."""

    def __init__(self) -> None:
        self._steps_left = _MAX_STEPS
        self._steps_per_error = 1

    def breach(self, text: str, schema: bytes) -> Breach | None:
        """A keyword of the schema that this JSON text breaks, and where."""
        # The validator words each error, even of an alternative that does not matter, and quotes both sides in it.
        self._steps_per_error = 1 + (len(text) + len(schema)) // (4 * _CHARS_PER_STEP)
        try:
            self.spend(1 + (len(text) + len(schema)) // _CHARS_PER_STEP)
            if schema.count(b'"$id":"') > 1:  # Each would change what a reference means.
                return None
            # A named draft would make the library switch to a validator of its own, which has no bounds.
            plain = schema.replace(b'"$schema":"', b'"$comment":"').replace(b'"$id":"', b'"$comment":"')
            # Formats are not checked, so that slot carries the budget to each rule. An empty registry fetches nothing.
            validator = _Validator(jsontext.parse(plain), format_checker=self, registry=Registry())
            return next(map(_breach, validator.iter_errors(jsontext.parse(text))), None)
        except Exception:  # A schema can be wrong in any way, and the library reports each in a way of its own.
            return None

    def spend(self, steps: int | None = None) -> None:
        self._steps_left -= self._steps_per_error if steps is None else steps
        if self._steps_left < 0:
            raise _GiveUpError


def _breach(error: Any) -> Breach:
    steps = list(error.absolute_path)
    # The library reports these two of the object, and not of the field that is missing or unwanted.
    if error.validator == "required":
        steps += [name for name in error.validator_value if name not in error.instance][:1]
    elif error.validator == "additionalProperties":
        steps += [name for name in error.instance if name not in error.schema.get("properties", ())][:1]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")
    # With no space in it, a name cannot spell the phrases by which clients know an overflow.
    return Breach(str(error.validator), re.sub(r"[^-\w.\[\]$@]", "_", path[:_MAX_PATH_CHARS]))


def _bounded(name: str, rule: Any) -> Any:
    def apply(validator: Any, value: Any, instance: Any, schema: Json) -> Iterator[ValidationError]:
        check: SchemaCheck = validator.format_checker
        check.spend(1 + _parts(value) // (8 if name == "enum" else 1))
        if name in _LOOK_AT_EACH_PART and isinstance(instance, dict | list):
            check.spend(len(instance) if name not in ("enum", "const") else None)
        if name == "$ref":
            if not (value == "#" or value.startswith("#/")):
                raise _GiveUpError
            check.spend(value.count("/"))
        if not _does_not_apply(name, value, instance, schema):
            for error in rule(validator, value, instance, schema) or ():
                check.spend()
                yield error

    return apply


def _parts(value: Any) -> int:
    return len(value) if isinstance(value, dict | list) else 0


def _does_not_apply(name: str, value: Any, instance: Any, schema: Json) -> bool:
    return (
        (instance is None and schema.get("nullable") is True)  # OpenAPI's spelling.
        or (name == "additionalProperties" and "patternProperties" in schema)  # It would run the patterns.
        or (name.startswith("exclusive") and isinstance(value, bool))  # Draft 4's spelling.
    )


_RULES = {name: Draft202012Validator.VALIDATORS[name] for name in _KEYWORDS}
_Validator: Any = validators.create(
    Draft202012Validator.META_SCHEMA,
    {name: _bounded(name, rule) for name, rule in (_RULES | {"oneOf": _RULES["anyOf"]}).items()},
    type_checker=Draft202012Validator.TYPE_CHECKER,
)
