"""What every part of the spec shares."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

DURATION_PATTERN = r"^([0-9]{1,6}(ms|s|m|h)){1,4}$"
PATH_PATTERN = r"^/[-A-Za-z0-9._~/:]*\*?$"
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class Part(BaseModel):
    """Field docstrings become the descriptions in the CRD and on the reference page."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, use_attribute_docstrings=True)


def seconds(duration: str) -> float:
    return sum(int(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(r"(\d+)(ms|s|m|h)", duration))


def _above_zero(duration: str) -> str:
    if not seconds(duration):
        raise ValueError("must be longer than zero")
    return duration


Duration = Annotated[str, Field(pattern=DURATION_PATTERN, max_length=32), AfterValidator(_above_zero)]
Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]
Tokens = Annotated[int, Field(ge=1, le=2**31 - 1, strict=True)]

PATTERN_HINTS = {
    DURATION_PATTERN: "must be a duration such as 500ms, 30s or 1h30m",
    PATH_PATTERN: "must be a path that starts with /, such as /generate, with no query. A final * makes it a prefix",
    r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$": "must be lower-case letters, digits, '-' and '.'",
}
