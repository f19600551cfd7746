"""No output within the deadline. Detectors have no clock, so the answer's state machine raises these faults."""

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector


def fault(waited_seconds: float) -> Fault:
    return _silent(f"The model server produced nothing for {waited_seconds:g} s.", waited_seconds)


def broken(waited_seconds: float) -> Fault:
    message = f"The model server produced nothing for {waited_seconds:g} s, and no text for a test request either."
    return _silent(message, waited_seconds)


def _silent(message: str, seconds: float) -> Fault:
    return Fault(Code.STALLED, message, 504, blames_replica=True, measured={"silent_seconds": seconds})


HUNG = Fault(Code.STALLED, "The model server is hung: it has done no work for anyone.", 504, blames_replica=True)

DETECTOR = Detector(Code.STALLED, Action.ENFORCE)
