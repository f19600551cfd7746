"""How answers are watched."""

from enum import StrEnum

from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.frozen import Frozen


class Action(StrEnum):
    ENFORCE = "Enforce"
    OBSERVE = "Observe"
    OFF = "Off"


class Watch(StrEnum):
    WHOLE_STREAM = "WholeStream"
    FIRST_OUTPUT = "FirstOutput"


DEFAULT_CHECKS = {
    Code.EMPTY_RESPONSE: Action.ENFORCE,
    Code.ENGINE_ERROR: Action.ENFORCE,
    Code.INCOMPLETE_RESPONSE: Action.ENFORCE,
    Code.TOKEN_LOOP: Action.ENFORCE,
    Code.INVALID_EMBEDDING: Action.ENFORCE,
    Code.STALLED: Action.ENFORCE,
    Code.DEGENERATE_OUTPUT: Action.OBSERVE,
    Code.REASONING_EXHAUSTED: Action.OBSERVE,
    Code.PROMPT_TRUNCATED: Action.OBSERVE,
    Code.INVALID_TOOL_CALL: Action.OBSERVE,
    Code.INVALID_JSON: Action.OBSERVE,
}


class ResponsePolicy(Frozen):
    watch: Watch = Watch.WHOLE_STREAM
    first_output_timeout_seconds: float = 300
    first_output_timeout_is_firm: bool = True
    """A firm timeout always holds. Any other is extended while the replica shows that it is working."""
    idle_timeout_seconds: float = 120
    idle_timeout_is_firm: bool = True
    timeout_seconds: float = 3600
    checks: dict[str, Action] = {code.value: action for code, action in DEFAULT_CHECKS.items()}
    """By code. The guard's mode is already applied: under Observe nothing here is Enforce."""
