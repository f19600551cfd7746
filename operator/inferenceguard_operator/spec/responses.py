from typing import Any

from pydantic import Field, field_validator

from inferenceguard_filters.contract.policy.responses import DEFAULT_CHECKS, Action, Watch
from inferenceguard_operator.spec.base import Duration, Part, seconds

MAX_HOLD_SECONDS = 3600
"""The longest that Envoy lets a filter keep the response headers waiting."""


class Responses(Part):
    watch: Watch = Watch.WHOLE_STREAM
    """WholeStream judges every chunk. FirstOutput lets go of a stream once it has begun well, which costs less."""
    retries: int = Field(default=1, ge=0, le=5, strict=True)
    """How many other replicas to try after a fault that points at a replica."""
    first_output_timeout: Duration | None = None
    """How long a stream may take to its first output. At most 1h. A value that is set always holds. Left out, a stream
    may stay silent past 300s for as long as its replica shows that it is working, up to `timeout`."""
    idle_timeout: Duration | None = None
    """How long a stream may pause after that. At most 1h. A value that is set always holds. Left out, a stream may
    stay silent past 120s for as long as its replica shows that it is working, up to `timeout`."""
    timeout: Duration = "3600s"
    """How long an answer that is not streamed may take."""
    checks: dict[str, Action] = Field(default={}, max_length=32)
    """Enforce, Observe or "Off", by error code. A code that is left out keeps its default."""

    @field_validator("first_output_timeout", "idle_timeout")
    @classmethod
    def _can_be_held(cls, duration: str | None) -> str | None:
        if duration and seconds(duration) > MAX_HOLD_SECONDS:
            raise ValueError("must be at most 1h")
        return duration

    @field_validator("checks", mode="before")
    @classmethod
    def _known_checks(cls, checks: Any) -> Any:
        for code, action in checks.items() if isinstance(checks, dict) else ():
            if code not in DEFAULT_CHECKS:
                raise ValueError(f"{code!r} is not a check; use one of {', '.join(DEFAULT_CHECKS)}")
            if action is False:
                raise ValueError(f'{code}: put "Off" in quotes, or YAML reads it as false')
        return checks
