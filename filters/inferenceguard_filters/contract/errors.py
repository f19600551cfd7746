"""The words for what went wrong. Each code reads the same in a body, a header, a label, a log line and the docs."""

from dataclasses import dataclass, field
from enum import StrEnum

HANG_UP_MESSAGE = "The model server hung up."


class Code(StrEnum):
    EMPTY_RESPONSE = "empty_response"
    ENGINE_ERROR = "engine_error"
    INCOMPLETE_RESPONSE = "incomplete_response"
    TOKEN_LOOP = "token_loop"
    INVALID_EMBEDDING = "invalid_embedding"
    STALLED = "stalled"
    DEGENERATE_OUTPUT = "degenerate_output"
    REASONING_EXHAUSTED = "reasoning_exhausted"
    PROMPT_TRUNCATED = "prompt_truncated"
    INVALID_TOOL_CALL = "invalid_tool_call"
    INVALID_JSON = "invalid_json"
    MALFORMED_RESPONSE = "malformed_response"

    CONTEXT_LENGTH_EXCEEDED = "context_length_exceeded"
    MAX_TOKENS_EXCEEDED = "max_tokens_exceeded"
    MODEL_NOT_FOUND = "model_not_found"
    PATH_NOT_FOUND = "path_not_found"
    REQUEST_TOO_LARGE = "request_too_large"
    REQUEST_CRASHES_ENGINE = "request_crashes_engine"
    QUOTA_EXCEEDED = "quota_exceeded"
    QUOTA_KEY_MISSING = "quota_key_missing"
    NO_HEALTHY_REPLICA = "no_healthy_replica"
    GUARD_UNAVAILABLE = "guard_unavailable"


@dataclass(frozen=True, slots=True)
class Fault:
    """Why a request is refused, or why an answer is not usable."""

    code: Code
    message: str
    """Our own words. They hold nothing of the prompt or the answer, so they may be logged."""
    status: int = 502
    blames_replica: bool = False
    """Another replica could do better, so a retry is worth its cost."""
    engine_said: str = ""
    """The engine's words, for the caller alone: they may quote the prompt."""
    param: str | None = None
    by_chance: bool = False
    """Sampling may have caused it. A second try could do better, and nothing is held against the replica."""
    measured: dict[str, float] = field(default_factory=dict, compare=False)
    """The figures on which the check decided, for the log."""
    json_path: str = ""
    """The field of the answer's JSON that is at fault. For the caller alone, since the model may have named it."""

    @property
    def text(self) -> str:
        message = f"{self.message} The field is {self.json_path}." if self.json_path else self.message
        return f"{message} The engine said: {self.engine_said}" if self.engine_said else message


OVERLOAD_MESSAGE = "The guard has more requests waiting than it can take. Send fewer at once, and try again shortly."


def overflow_wording(context_length: int | str) -> str:
    """Clients recognise an overflow by these three phrases, not by its code. No other error may use them."""
    return (
        "The request exceeds the context window: the prompt is too long for the output that it asks for. "
        f"This model's maximum context length is {context_length} tokens."
    )
