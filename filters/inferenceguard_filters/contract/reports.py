"""What a processor and the control plane tell each other, as JSON over gRPC."""

from collections.abc import Iterable
from enum import StrEnum

from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.frozen import Frozen
from inferenceguard_filters.contract.policy.workers import Workers

POLICY_TYPE_URL = "type.googleapis.com/inferenceguard.v1alpha1.Policy"
"""Each xDS resource of this type holds a `Policy` without its replicas, so that a change of one Pod resends none."""
ENDPOINTS_TYPE_URL = "type.googleapis.com/inferenceguard.v1alpha1.Endpoints"
"""Each xDS resource of this type holds one guard's `Endpoints`. Only those that have changed are sent."""
FATES_TYPE_URL = "type.googleapis.com/inferenceguard.v1alpha1.Fates"
"""Each xDS resource of this type holds the `Fates` that processors have lately reported of one guard."""
FATE_SECONDS = 600
MAX_FATES = 1000
"""For each guard."""
SERVICE = "inferenceguard.v1alpha1.Reports"
METHOD = "Send"

Traits = dict[str, dict[int, list[str]]]
"""By `Trait` and tenant's bucket, the `Outcome.conversation` of each first attempt."""


class Endpoints(Frozen):
    guard: str
    replicas: tuple[str, ...]
    """`IP:port` of each replica in rotation."""
    pods: dict[str, str] = {}
    """Their Pods' names, by address."""
    holders: dict[str, tuple[str, ...]] = {}
    workers: Workers = Workers()


class Outcome(Frozen):
    """How one attempt ended. Only the telling ones are sent: faults and suspicions."""

    guard: str
    replica: str
    request_id: str
    attempt: int
    """From 1."""
    code: str | None = None
    """None for a good answer, which only an older processor reports."""
    conversation: str = ""
    """A digest of the key by which affinity chose the replica, if it did."""
    tenant: int | None = None
    """Its tenant's bucket, if it is a fault that counts when replicas and revisions are compared."""
    model: str = ""
    """The name that the request asked for, if some replica lists it."""
    prefill: str = ""
    """The prefill worker that read its prompt."""
    worker: str = ""
    """The one that answered, if the replica is a router and has named it."""


class Ending(StrEnum):
    """Of a request of ours that could harm an engine."""

    ANSWERED = "answered"
    REFUSED = "refused"
    """A dying engine may answer with a 500 too."""
    UNANSWERED = "unanswered"
    DROPPED = "dropped"


class Traffic(Frozen):
    """What one processor has seen of one replica since its last report."""

    guard: str
    replica: str
    requests: int = 0
    faults: int = 0
    answers: int = 0
    """Good ones that were followed to their end."""
    answer_seconds: float = 0
    worked: bool = False
    """It sent someone a token, or finished an answer."""
    quiet_seconds: float = 0
    """Since it last did, or since it was next given a request after it had none."""
    longest_wait_seconds: float = 0
    """The longest that a good answer showed us nothing."""
    token_seconds: tuple[float, ...] = ()
    """The time for each token, in a few of the latest answers."""
    in_flight: int = 0
    longest_prompt_tokens: int = 0
    """Of the requests in flight. It is a guess from their size."""
    unseen_seconds: float = 0
    """The longest that a request in flight could keep the replica busy with nothing to show, if unstreamed."""
    models: dict[str, int] = {}
    """Attempts, by the listed name that they asked for."""
    traits: Traits = {}
    """Faults come as outcomes."""
    prefills: dict[str, Traits] = {}
    """By prefill worker, the attempts whose prompt it read: those that were asked, and those that were turned away."""
    failed_scorings: frozenset[Ending] = frozenset()
    """How the spot checks ended that it was asked to score, and did not."""


class Fate(Frozen):
    """A request was open on a replica when that died. Or it then failed on one that lived, or was answered."""

    guard: str
    request: str
    """A digest of what it asks for. Empty for a replica that was found dead, or found to be back."""
    at: float
    replica: str = ""
    """Empty if it was answered."""
    died_after_seconds: float | None = None
    """From when the request was sent. None if no replica died."""

    @property
    def is_return(self) -> bool:
        return not self.request and self.died_after_seconds is None


class Fates(Frozen):
    guard: str
    fates: tuple[Fate, ...]


def latest_fates(fates: Iterable[Fate], now: float) -> list[Fate]:
    return sorted({fate for fate in fates if now - fate.at < FATE_SECONDS}, key=lambda fate: fate.at)[-MAX_FATES:]


class Report(Frozen):
    node: str
    policy_version: str
    counting: dict[str, CountingState] | None = None
    """By guard, for the policies of that version. None when nothing has changed since the last report."""
    outcomes: tuple[Outcome, ...] = ()
    traffic: tuple[Traffic, ...] = ()
    fates: tuple[Fate, ...] = ()
