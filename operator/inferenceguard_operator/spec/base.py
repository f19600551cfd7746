"""What every part of the spec shares."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, core_schema

DURATION_PATTERN = r"^([0-9]{1,6}(ms|s|m|h)){1,4}$"
PATH_PATTERN = r"^/[-A-Za-z0-9._~/:]*\*?$"
VALIDATIONS = "x-kubernetes-validations"
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class Part(BaseModel):
    """Field docstrings become the descriptions in the CRD and on the reference page."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, use_attribute_docstrings=True)


@dataclass(frozen=True)
class Rule:
    """Annotates a field with one rule in two forms: `cel` for the API server, and `holds` for files."""

    cel: str
    message: str
    holds: Callable[[Any], object]
    before: bool = False
    """Whether `holds` gets the value as it was written, before its type is checked."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        if self.before:
            return core_schema.no_info_before_validator_function(self._check, handler(source))
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        field = handler(schema)
        return field | {VALIDATIONS: [*field.get(VALIDATIONS, []), {"rule": self.cel, "message": self.message}]}

    def _check(self, value: Any) -> Any:
        if not self.holds(value):
            raise ValueError(self.message)
        return value


def seconds(duration: str) -> float:
    return sum(int(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(r"(\d+)(ms|s|m|h)", duration))


Duration = Annotated[
    str,
    Field(pattern=DURATION_PATTERN, max_length=32),
    Rule("duration(self) > duration('0s')", "must be longer than zero", seconds),
]
Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]
Tokens = Annotated[int, Field(ge=1, le=2**31 - 1, strict=True)]

PATTERN_HINTS = {
    DURATION_PATTERN: "must be a duration such as 500ms, 30s or 1h30m",
    PATH_PATTERN: "must be a path that starts with /, such as /generate, with no query. A final * makes it a prefix",
    r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$": "must be lower-case letters, digits, '-' and '.'",
}
