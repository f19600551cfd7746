"""What a processor tells the control plane, as JSON in a gRPC call."""

from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.frozen import Frozen

POLICY_TYPE_URL = "type.googleapis.com/inferenceguard.v1alpha1.Policy"
"""Policies travel the other way as xDS resources of this type, each holding a `Policy` as JSON."""
SERVICE = "inferenceguard.v1alpha1.Reports"
METHOD = "Send"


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


class Report(Frozen):
    node: str
    policy_version: str
    counting: dict[str, CountingState] | None = None
    """By guard, for the policies of that version. None when nothing has changed since the last report."""
    outcomes: tuple[Outcome, ...] = ()
