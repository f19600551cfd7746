"""What a processor and the control plane tell each other, as JSON over gRPC."""

from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.frozen import Frozen

POLICY_TYPE_URL = "type.googleapis.com/inferenceguard.v1alpha1.Policy"
"""Each xDS resource of this type holds a `Policy`. Its `replicas` are left out for a processor that has subscribed to
`ENDPOINTS_TYPE_URL`, so that a change of one Pod does not resend every policy."""
ENDPOINTS_TYPE_URL = "type.googleapis.com/inferenceguard.v1alpha1.Endpoints"
"""Each xDS resource of this type holds one guard's `Endpoints`. Only those that have changed are sent."""
SERVICE = "inferenceguard.v1alpha1.Reports"
METHOD = "Send"


class Endpoints(Frozen):
    guard: str
    replicas: tuple[str, ...]
    """`IP:port` of each replica in rotation."""


class Outcome(Frozen):
    """How one attempt ended. Only the telling ones are sent: faults, suspicions, and whatever a retry brought."""

    guard: str
    replica: str
    request_id: str
    attempt: int
    """From 1. The attempts of one request may reach different processors."""
    code: str | None = None
    """None for a good answer."""
    suspicion_only: bool = False
    """The answer passed, because the caller may have asked for it."""
    conversation: str = ""
    """A digest of the key by which affinity chose the replica, if it did."""


class Report(Frozen):
    node: str
    policy_version: str
    counting: dict[str, CountingState] | None = None
    """By guard, for the policies of that version. None when nothing has changed since the last report."""
    outcomes: tuple[Outcome, ...] = ()
