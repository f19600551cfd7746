import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from inferenceguard_filters.contract.policy.responses import Action, Watch
from inferenceguard_filters.detectors import DEFAULT_CHECKS
from inferenceguard_operator.spec.base import Duration, Part, Rule, seconds

MAX_HOLD_SECONDS = 3600
"""The longest that Envoy lets a filter keep the response headers waiting."""


def _are_known(checks: Any) -> bool:
    """It raises its own errors, which can name the key at fault."""
    for code in checks if isinstance(checks, dict) else ():
        if code not in DEFAULT_CHECKS:
            raise ValueError(f"{code!r} is not a check; use one of {', '.join(DEFAULT_CHECKS)}")
    return True


_KNOWN_CHECKS = Rule(
    f"self.all(code, code in {json.dumps(sorted(DEFAULT_CHECKS))})",
    f"each key must be one of {', '.join(sorted(DEFAULT_CHECKS))}",
    _are_known,
    before=True,
)
if TYPE_CHECKING:
    _Check = str
else:
    _Check = Literal[tuple(sorted(code.value for code in DEFAULT_CHECKS))]
_HoldTime = Annotated[
    Duration,
    Rule("duration(self) <= duration('1h')", "must be at most 1h", lambda text: seconds(text) <= MAX_HOLD_SECONDS),
]


class Responses(Part):
    watch: Watch = Watch.WHOLE_STREAM
    """WholeStream judges every chunk. FirstOutput lets go of a stream once it has begun well, which costs less."""
    retries: int = Field(default=1, ge=0, le=5, strict=True)
    """How many other replicas to try after a fault that points at a replica."""
    resume: bool = Field(default=False, strict=True)
    """Finish a stream that breaks on another replica, within `retries`. Streams then pass through the processor, are
    watched whole, and break if it dies. It applies on the bundled gateway, where `incomplete_response` is enforced."""
    first_output_timeout: _HoldTime | None = None
    """How long a stream may take to its first output. At most 1h. A value that is set always holds. Left out, a stream
    may stay silent past 300s for as long as its replica shows that it is working, up to `timeout`."""
    idle_timeout: _HoldTime | None = None
    """How long a stream may pause after that. At most 1h. A value that is set always holds. Left out, a stream may
    stay silent past 120s for as long as its replica shows that it is working, up to `timeout`."""
    timeout: Duration = "3600s"
    """How long an answer that is not streamed may take."""
    picker_timeout: _HoldTime | None = None
    """How long an endpoint picker may take to choose. At most 1h. Keep it above the picker's `defaultRequestTTL`. Left
    out, 65s."""
    checks: Annotated[dict[str, Action], Field(max_length=32), _KNOWN_CHECKS] = {}
    """Enforce, Observe or "Off", by error code. A code that is left out keeps its default. Left out,
    `invalid_json`, `invalid_tool_call` and `prompt_truncated` enforce what the API promises, and observe the rest."""
    log_excerpts: bool = Field(default=False, strict=True)
    """Put up to 200 characters of a bad answer, or of the engine's error, in its log line. Either may quote the prompt.
    Each worker logs at most 6 a minute for the guard."""
    callers_may_observe: Annotated[list[_Check], Field(max_length=32)] = []
    """The checks that a caller may turn down to Observe for one request, by naming them in the header
    `inferenceguard-observe`."""
