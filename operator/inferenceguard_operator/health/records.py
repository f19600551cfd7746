"""What is known of each group, and the part of it that outlives the process. Times are seconds since the epoch."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from inferenceguard_operator.health.probe import Voices
from inferenceguard_operator.health.quiet import Quiet
from inferenceguard_operator.health.results import Result
from inferenceguard_operator.health.retries import Tally
from inferenceguard_operator.health.samples import Missing, Sample
from inferenceguard_operator.health.usage import Usage
from inferenceguard_operator.workloads.groups import Group, PodRef


class Reason(StrEnum):
    """The same word in status, in an Event and in a metric's label."""

    CANARY_FAILED = "CanaryFailed"
    RETRIES_SUCCEED_ELSEWHERE = "RetriesSucceedElsewhere"
    UNRESPONSIVE = "Unresponsive"
    SLOW = "Slow"
    DISAGREES = "Disagrees"
    HELD = "Held"
    ACCEPTED = "RevisionAccepted"
    REVISION_AGREES = "RevisionAgrees"
    REVISION_DIFFERS = "RevisionDiffers"
    PROBABILITIES_CHANGED = "ProbabilitiesChanged"
    PROBE_STOPPED = "ProbeStopped"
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
        good = (Reason.RELEASED, Reason.RECOVERED, Reason.CANARY_PASSES_AGAIN, Reason.ACCEPTED, Reason.REVISION_AGREES)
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


class FirstTry(_Stored):
    """What is known of one risky kind of probe on one revision."""

    group: str | None = None
    """The UID of the group on which it is being tried."""
    is_safe: bool = False
    is_stopped: bool = False


class Revision(_Stored):
    name: str
    workload: str = ""
    expected: list[str] = []
    """The keys of the built-in canaries that count against its groups."""
    is_accepted: bool = False
    has_served: bool = False
    distance: float | None = None
    """Of its token probabilities, from those of the revision that it replaced."""
    probes: dict[str, FirstTry] | None = None
    """By kind."""


class Saved(_Stored):
    groups: list[History] = []
    quarantined: list[str] = []
    """UIDs. Where more are convicted than may be out, every operator replica must choose the same ones."""
    silent: list[str] | None = None
    """The UIDs of the groups that get no new requests until they show a sign of work."""
    proven: list[str] = []
    """The keys of the canaries that some replica has passed."""
    all_fail: list[str] = []
    restarts: list[float] = []
    revisions: list[Revision] = []
    acceptances: list[str] = []

    def rekeyed(self, keys: Mapping[str, str]) -> Self:
        """For what the first release stored, whose keys changed with the model. Those of other models are dropped."""

        def kept(old: list[str]) -> list[str]:
            return [keys[key] for key in old if key in keys]

        groups = [one.model_copy(update={"has_passed": kept(one.has_passed)}) for one in self.groups]
        return self.model_copy(update={"groups": groups, "proven": kept(self.proven), "all_fail": kept(self.all_fail)})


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
    misses: int = 0
    """Results in a row that were not passes."""
    not_before: float = -math.inf
    """Suspicion does not bring it forward past this."""


class Objection(NamedTuple):
    """Why a group may not pass the readiness gate yet."""

    message: str
    is_answered: bool = True
    """False while the group has yet to be asked."""
    is_firm: bool = False
    """It has come up often enough to tell someone."""


class Oddity(NamedTuple):
    evidence: str
    is_certain: bool


@dataclass(slots=True)
class Sampling:
    """One group's samples for agreement, and what they have shown."""

    due_at: float | None = None
    latest: Sample | None = None
    taken_at: float = -math.inf
    missing: Missing | None = None
    baseline: Sample | None = None
    repeat: float = 0
    """The distance between its last two samples."""
    nearest: float | None = None
    apart_since: float = math.inf
    rounds_apart: int = 0
    rounds_near: int = 0
    rounds_moved: int = 0
    steady_rounds: int = 0
    """Rounds in a row in which it was much closer to its last sample than to what it should match."""
    oddity: Oddity | None = None

    @property
    def is_left_out(self) -> bool:
        """No sample of it is to be expected."""
        return self.missing not in (None, Missing.FOR_NOW)

    @property
    def moved(self) -> float:
        return self.latest.distance(self.baseline) if self.latest and self.baseline else 0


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
    sampling: Sampling = field(default_factory=Sampling)
    is_admitted: bool = False
    hold: str = ""
    """Why it still waits at the readiness gate."""
    is_held: bool = False
    """That reason is firm, and an Event has told of it."""
    reachable: bool = True
    out_since: float | None = None
    """Later than its conviction, if it had to wait for room."""
    suspicion_paid_until: float = -math.inf

    @property
    def is_unresponsive(self) -> bool:
        return bool(self.history.conviction and self.history.conviction.reason is Reason.UNRESPONSIVE)

    @property
    def waits(self) -> bool:
        """It has the readiness gate, and has never been let through."""
        return bool(self.group.gated) and not self.is_admitted
