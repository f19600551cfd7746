"""How answers are watched."""

from enum import StrEnum

from inferenceguard_filters.contract.frozen import Frozen


class Action(StrEnum):
    ENFORCE = "Enforce"
    OBSERVE = "Observe"
    OFF = "Off"


class Watch(StrEnum):
    WHOLE_STREAM = "WholeStream"
    FIRST_OUTPUT = "FirstOutput"


class ResponsePolicy(Frozen):
    watch: Watch = Watch.WHOLE_STREAM
    first_output_timeout_seconds: float = 300
    first_output_timeout_is_firm: bool = True
    """A firm timeout always holds. Any other is extended while the replica shows that it is working."""
    idle_timeout_seconds: float = 120
    idle_timeout_is_firm: bool = True
    timeout_seconds: float = 3600
    checks: dict[str, Action] = {}
    """By code. The guard's mode is already applied: under Observe nothing here is Enforce."""
