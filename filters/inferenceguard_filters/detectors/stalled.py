"""No output within the deadline. Detectors have no clock, so this says how long to wait and the caller keeps time."""

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy
from inferenceguard_filters.detectors.base import Detector


def patience_seconds(policy: ResponsePolicy, *, streamed: bool, had_output: bool) -> float:
    if not streamed:
        return policy.timeout_seconds
    return policy.idle_timeout_seconds if had_output else policy.first_output_timeout_seconds


def fault(waited_seconds: float) -> Fault:
    return Fault(Code.STALLED, f"The model server produced nothing for {waited_seconds:g} s.", 504, blames_replica=True)


DETECTOR = Detector(Code.STALLED, Action.ENFORCE)
