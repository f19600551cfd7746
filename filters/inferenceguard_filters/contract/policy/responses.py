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


class ResponsePolicy(Frozen):
    watch: Watch = Watch.WHOLE_STREAM
    first_output_timeout_seconds: float = 300
    first_output_timeout_is_firm: bool = True
    """A firm timeout always holds. Any other is extended while the replica shows that it is working."""
    idle_timeout_seconds: float = 120
    idle_timeout_is_firm: bool = True
    timeout_seconds: float = 3600
    resume: bool = False
    log_excerpts: bool = False
    retries: int = 1
    """Envoy's retries and the proxy's resumes share them."""
    checks: dict[str, Action] = {}
    """By code. The guard's mode is already applied: under Observe nothing here is Enforce."""
    callers_may_observe: tuple[str, ...] = ()
    """The checks that a caller may turn down to Observe for one request."""
    enforced_promises: tuple[str, ...] = ()
    """Checks on Observe that still enforce what the API promises. An older processor only observes them."""

    @property
    def enforces(self) -> bool:
        return Action.ENFORCE in self.checks.values() or bool(self.enforced_promises)

    def turned_down(self, header: str) -> "ResponsePolicy":
        """The rules for a request that names these checks. What is Off stays so, and other names are ignored."""
        named = {name.strip() for name in header[:1024].lower().split(",")}.intersection(self.callers_may_observe)
        if Code.TOKEN_LOOP in named:  # The longer check would only cut the same loop later.
            named.add(Code.DEGENERATE_OUTPUT)
        lowered = {code: Action.OBSERVE for code in named if self.checks.get(code) is Action.ENFORCE}
        promises = tuple(code for code in self.enforced_promises if code not in named)
        update = {"checks": self.checks | lowered, "enforced_promises": promises}
        return self.model_copy(update=update) if named else self
