"""What the driver tells the answer's state machine, and what the machine tells it to do."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from inferenceguard_filters.contract.errors import Fault


class Timer(Enum):
    SILENCE = auto()
    PINGS = auto()


# Events. Nothing follows one whose `end` is true.


@dataclass(slots=True)
class Head:
    """The engine's status and headers. With `end`, the answer has no body."""

    status: int = 200
    content_type: str = ""
    content_encoding: str = ""
    end: bool = False
    from_engine: bool = True
    """False for an error that the gateway made in the engine's place."""


@dataclass(slots=True)
class Chunk:
    data: bytes
    end: bool = False


@dataclass(slots=True)
class Trailers:
    """The body ended, with no last chunk."""

    end: ClassVar[bool] = True


@dataclass(slots=True)
class Rang:
    timer: Timer
    end: ClassVar[bool] = False


@dataclass(slots=True)
class Probed:
    """The reply to `Probe`. A replica that shows nothing either way gives no event."""

    working: bool
    end: ClassVar[bool] = False


@dataclass(slots=True)
class Overloaded:
    """The processor has no time to judge the rest."""

    end: ClassVar[bool] = False


@dataclass(slots=True)
class Hung:
    """The control plane has found that the replica does no work at all."""

    end: ClassVar[bool] = False


@dataclass(slots=True)
class HungUp:
    """The replica's connection broke. Only a transport that owns that connection can tell."""

    end: ClassVar[bool] = False


@dataclass(slots=True)
class Closed:
    """The caller or the replica went away."""

    end: ClassVar[bool] = True


Event = Head | Chunk | Trailers | Rang | Probed | Overloaded | Hung | HungUp | Closed


# Actions that the caller sees.


@dataclass(frozen=True, slots=True)
class SendHead:
    """Send the engine's status and headers."""


@dataclass(frozen=True, slots=True)
class SendFailure:
    """The engine's status is its own failure. Send it as it is, unless another replica or guard can do better."""

    fault: Fault


@dataclass(slots=True)  # One is made for each chunk, and a frozen one takes twice as long.
class Release:
    """Send this many of the oldest waiting chunks, unchanged."""

    count: int


@dataclass(frozen=True, slots=True)
class Drop:
    """Discard the waiting chunks."""


@dataclass(frozen=True, slots=True)
class Refuse:
    """Nothing has gone out. Answer with an HTTP error, or try another replica."""

    fault: Fault


@dataclass(frozen=True, slots=True)
class Abort:
    """The head has gone out. Send `ending` in place of the waiting chunks, and stop the generation.

    Where there is no `ending`, or it cannot be sent, cut the connection: a clean end would hide the failure.
    """

    fault: Fault
    ending: bytes | None
    sound: bytes | None
    """The `ending` decoded and less its error event, for a transport that may go on with another replica."""


# Actions that it does not.


@dataclass(slots=True)  # One is made for each chunk too.
class SetTimer:
    """It replaces any earlier setting of that timer."""

    timer: Timer
    seconds: float


@dataclass(frozen=True, slots=True)
class Probe:
    """Find out whether the replica is working."""


@dataclass(frozen=True, slots=True)
class Progress:
    """The engine has produced output."""


@dataclass(frozen=True, slots=True)
class Report:
    """Count and log a fault."""

    fault: Fault
    enforced: bool


@dataclass(frozen=True, slots=True)
class Refund:
    """The attempt failed, so it costs the caller's quota nothing."""


@dataclass(frozen=True, slots=True)
class RefundHangUp:
    """One side went away before any output. If it was the replica, the attempt costs nothing."""


_Seen = SendHead | SendFailure | Release | Drop | Refuse | Abort
Action = _Seen | SetTimer | Probe | Progress | Report | Refund | RefundHangUp
