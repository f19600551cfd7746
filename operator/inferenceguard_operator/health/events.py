"""What the health logic tells and asks of the world outside it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from inferenceguard_operator.workloads.groups import Group, PodRef


class Reason(StrEnum):
    """The same word in status, in an Event and in a metric's label."""

    CANARY_FAILED = "CanaryFailed"
    RETRIES_SUCCEED_ELSEWHERE = "RetriesSucceedElsewhere"
    """Only in a conviction that an earlier release stored."""
    WORSE_THAN_PEERS = "WorseThanPeers"
    WORSE_THAN_LAST_REVISION = "WorseThanLastRevision"
    UNLIKELY_ANSWERS = "UnlikelyAnswers"
    BEHAVIOUR_CHANGED = "BehaviourChanged"
    ADAPTER_FAILED = "AdapterFailed"
    UNRESPONSIVE = "Unresponsive"
    POD_LOST = "PodLost"
    SLOW = "Slow"
    DISAGREES = "Disagrees"
    HELD = "Held"
    CONTRACT_BROKEN = "ContractBroken"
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

    @classmethod
    def about(cls, group: Group, reason: Reason, text: str) -> Self:
        return cls(reason, f"{group.title} {text}", group)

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
