"""What is known of each group, and the part of it that outlives the process. Times are seconds since the epoch."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from inferenceguard_operator.health.probe import Voices
from inferenceguard_operator.health.quiet import Quiet
from inferenceguard_operator.health.results import Result
from inferenceguard_operator.health.retries import Tally
from inferenceguard_operator.health.usage import Usage
from inferenceguard_operator.workloads.groups import Group, PodRef


class Reason(StrEnum):
    """The same word in status, in an Event and in a metric's label."""

    CANARY_FAILED = "CanaryFailed"
    RETRIES_SUCCEED_ELSEWHERE = "RetriesSucceedElsewhere"
    UNRESPONSIVE = "Unresponsive"
    SLOW = "Slow"
    QUARANTINED = "Quarantined"
    RELEASED = "Released"
    RECOVERED = "Recovered"
    RESTARTING = "Restarting"
    ALL_REPLICAS_FAIL = "AllReplicasFail"
    CANARY_PASSES_AGAIN = "CanaryPassesAgain"


@dataclass(frozen=True)
class Event:
    reason: Reason
    message: str
    group: Group | None = None

    @property
    def type(self) -> str:
        good = (Reason.RELEASED, Reason.RECOVERED, Reason.CANARY_PASSES_AGAIN)
        return "Normal" if self.reason in good else "Warning"


@dataclass(frozen=True)
class Restart:
    group: str
    pods: tuple[PodRef, ...]
    """Delete these together, each on the condition that it still has this UID."""
    at: float
    """When it was decided, as `Saved.restarts` records it."""


class _Stored(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="ignore", allow_inf_nan=False)


class Conviction(_Stored):
    reason: Reason
    evidence: str
    since: float
    held_until: float
    canary: str | None = None


class History(_Stored):
    uid: str
    conviction: Conviction | None = None
    strikes: int = 0
    """Convictions that followed one another closely."""
    recovered_at: float = 0
    restarted_at: float | None = None
    has_passed: list[str] = []
    """The keys of canaries."""


class Saved(_Stored):
    groups: list[History] = []
    quarantined: list[str] = []
    """UIDs. Where more are convicted than may be out, every operator replica must choose the same ones."""
    proven: list[str] = []
    """The keys of the canaries that some replica has passed."""
    all_fail: list[str] = []
    restarts: list[float] = []


@dataclass(slots=True)
class Track:
    """One canary on one group. A result that is neither a pass nor a failure breaks no streak."""

    due_at: float = -math.inf
    last: Result | None = None
    passes: int = 0
    passed_at: float = -math.inf
    """When its last pass was sent."""
    failures: int = 0
    failing_since: float = math.inf


@dataclass(slots=True)
class Record:
    group: Group
    history: History
    tracks: defaultdict[str, Track] = field(default_factory=lambda: defaultdict(Track))
    tally: Tally = field(default_factory=Tally)
    voices: Voices = field(default_factory=Voices)
    usage: Usage = field(default_factory=Usage)
    quiet: Quiet = field(default_factory=Quiet)
    worked_at: float = -math.inf
    reachable: bool = True
    out_since: float | None = None
    """Later than its conviction, if it had to wait for room."""
    suspicion_paid_until: float = -math.inf
