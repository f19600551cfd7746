"""The life of one group. A finding goes in, and its new standing and Events come out; there is no socket or clock.

    VERIFYING ◄─► HELD          At the readiness gate. A group without the gate is admitted at once.
        └────┬─────┘
             ▼
          SERVING ◄─► SILENT    It gets no new requests, but may only be busy.
          ▲  ▲  │       │
          │  │  ▼       │
          │ CONVICTED ◄─┘       Found bad, and still in rotation.
          │     ▲
          │     ▼
          │ QUARANTINED         Found bad, and out of rotation.
          │     ▲
          ▼     ▼
          SET_ASIDE             Out of rotation with no conviction: by annotation, or for the moment after its release.

Past the gate, a group in any stage may also have lost a Pod. It then gets no new requests either, from `LostPod` until
`Rejoined`. That is no conviction: it adds no strike, and takes none of the room for quarantined groups.

Only a finding moves a group, so an outage or a missing object, which brings none, changes nothing. In any order of
findings, a group passes the gate only by `Admitted` and never goes back behind it, and a conviction ends only by
`Pardoned`, by `Withdrawn`, or by `Cleared` once its time is served.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from inferenceguard_operator.health.events import Event, Reason
from inferenceguard_operator.health.stored import Conviction, Loss
from inferenceguard_operator.workloads.groups import Group

_PROBATION_SECONDS = 86400
_BLIND_HOLD_INTERVALS = 10
"""For a group that only live traffic can show to be bad. Passing canaries says little of it, so time must pass."""
_MAX_HOLD_INTERVALS = 120


class Stage(Enum):
    VERIFYING = auto()
    HELD = auto()
    SERVING = auto()
    SILENT = auto()
    CONVICTED = auto()
    QUARANTINED = auto()
    SET_ASIDE = auto()


AT_THE_GATE = (Stage.VERIFYING, Stage.HELD)
OUT = (Stage.QUARANTINED, Stage.SET_ASIDE)


class Standing(NamedTuple):
    stage: Stage = Stage.VERIFYING
    objection: str = ""
    """Why it still waits at the gate."""
    conviction: Conviction | None = None
    """A group at the gate can have one too."""
    strikes: int = 0
    """Convictions that followed one another closely."""
    recovered_at: float = 0
    loss: Loss | None = None


class Finding:
    """Something that has been found out about one group."""


@dataclass(frozen=True)
class Objection(Finding):
    """It may not pass the gate yet."""

    message: str
    is_answered: bool = True
    """False while the group has yet to be asked."""
    is_firm: bool = False
    """It has come up often enough to hold the group, and to tell someone."""


class AlreadyHeld(Finding):
    """Its Pod shows that an earlier operator held it, and told of that."""


class Admitted(Finding):
    """Nothing stands against it at the gate."""


class FellSilent(Finding):
    """It shows no sign of work, which a request that it has open may explain."""


class Spoke(Finding):
    """It is silent no more."""


@dataclass(frozen=True)
class LostPod(Finding):
    loss: Loss


class Rejoined(Finding):
    """It has all its Pods again, and works."""


@dataclass(frozen=True)
class Guilty(Finding):
    reason: Reason
    evidence: str
    canary: str | None = None
    """The one that shows the fault, if any does."""


class Cleared(Finding):
    """No source of evidence has anything left against it."""


class Withdrawn(Finding):
    """Its conviction had no ground after all."""


@dataclass(frozen=True)
class Pardoned(Finding):
    """A person has overruled all that was found."""

    keeps_strikes: bool


class TakenOut(Finding):
    """The pool can spare it."""


class PutBack(Finding):
    """The pool needs it, or has no cause to keep it out."""


class Circumstances(NamedTuple):
    group: Group
    now: float
    interval: float
    success_threshold: int
    is_attached: bool = False


Step = tuple[Standing, list[Event]]


def step(standing: Standing, finding: Finding, at: Circumstances) -> Step:
    if (transition := TRANSITIONS[standing.stage].get(type(finding))) is None:
        return standing, []
    stage, effect = transition
    return effect(standing._replace(stage=stage), finding, at) or (standing, [])


# An effect gets the standing in its new stage. It returns None if the transition is not to be made.


def _move(standing: Standing, _: Finding, __: Circumstances) -> Step:
    return standing, []


def _admit(standing: Standing, _: Admitted, __: Circumstances) -> Step:
    return standing._replace(stage=Stage.CONVICTED if standing.conviction else Stage.SERVING, objection=""), []


def _note_objection(standing: Standing, objection: Objection, _: Circumstances) -> Step:
    return standing._replace(objection=objection.message), []


def _hold_if_firm(standing: Standing, objection: Objection, at: Circumstances) -> Step:
    """A group that has yet to get its workers cannot be expected to answer."""
    if not objection.is_firm or at.group.is_whole is False:
        return _note_objection(standing, objection, at)
    group = at.group
    advice = f"Roll back, or if the change is deliberate, accept it: {group.accept_command}"
    event = Event.about(group, Reason.HELD, f"is held at its readiness gate. {objection.message} {advice}")
    return standing._replace(stage=Stage.HELD, objection=objection.message), [event]


def _convict(standing: Standing, guilty: Guilty, at: Circumstances) -> Step | None:
    """Each relapse doubles the time that it must serve."""
    if standing.conviction:
        return None
    relapse = at.success_threshold if standing.strikes else 0
    intervals = (relapse if guilty.canary else _BLIND_HOLD_INTERVALS) * 2 ** min(standing.strikes, 8)
    held_until = at.now + min(intervals, _MAX_HOLD_INTERVALS) * at.interval
    conviction = Conviction(**vars(guilty), since=at.now, held_until=held_until)
    event = Event.about(at.group, guilty.reason, f"has gone bad. {guilty.evidence}")
    return standing._replace(conviction=conviction, strikes=standing.strikes + 1), [event]


def _prolong(standing: Standing, guilty: Guilty, at: Circumstances) -> Step | None:
    """It is still in rotation, and live traffic still shows it to be bad."""
    hold = _BLIND_HOLD_INTERVALS * at.interval
    if guilty.canary or not standing.conviction or standing.conviction.held_until >= at.now + hold / 2:
        return None
    return standing._replace(conviction=standing.conviction.model_copy(update={"held_until": at.now + hold})), []


def _release(standing: Standing, finding: Cleared | Withdrawn, at: Circumstances) -> Step | None:
    if not standing.conviction or (isinstance(finding, Cleared) and at.now < standing.conviction.held_until):
        return None
    event = Event.about(at.group, Reason.RECOVERED, "is no longer held to be bad.")
    return standing._replace(conviction=None, recovered_at=at.now), [event]


def _end_probation(standing: Standing, _: Cleared, at: Circumstances) -> Step | None:
    return (standing._replace(strikes=0), []) if at.now - standing.recovered_at > _PROBATION_SECONDS else None


def _pardon(standing: Standing, pardoned: Pardoned, _: Circumstances) -> Step:
    return standing._replace(conviction=None, strikes=standing.strikes * pardoned.keeps_strikes), []


def _note_loss(standing: Standing, lost: LostPod, at: Circumstances) -> Step | None:
    """One loss often brings on others, and only the first is told."""
    if not standing.loss:
        event = Event.about(at.group, Reason.POD_LOST, f"has lost a pod. {lost.loss.message}")
        return standing._replace(loss=lost.loss), [event]
    return (standing._replace(loss=lost.loss), []) if lost.loss.is_fatal and not standing.loss.is_fatal else None


def _rejoin(standing: Standing, _: Rejoined, at: Circumstances) -> Step | None:
    event = Event.about(at.group, Reason.RECOVERED, "has all its pods again.")
    return (standing._replace(loss=None), [event]) if standing.loss else None


def _take_out(standing: Standing, _: TakenOut, at: Circumstances) -> Step:
    why = standing.conviction.evidence if standing.conviction else "Its annotation asks for that."
    return standing, [Event.about(at.group, Reason.QUARANTINED, f"is out of rotation{_where(at)}. {why}")]


def _put_back(standing: Standing, _: PutBack, at: Circumstances) -> Step:
    event = Event.about(at.group, Reason.RELEASED, f"is back in rotation{_where(at)}.")
    return standing, [event] if at.group.addresses else []


def _where(at: Circumstances) -> str:
    is_used = at.is_attached and not at.group.gated
    return " at the guard's own Service, though your gateway uses it throughout" if is_used else ""


_Transitions = Mapping[type[Finding], tuple[Stage, Callable[[Standing, Any, Circumstances], Step | None]]]


def _losing_pods(stays: Stage) -> _Transitions:
    return {LostPod: (stays, _note_loss), Rejoined: (stays, _rejoin)}


def _convicted(stays: Stage, released: Stage) -> _Transitions:
    return {
        **({} if stays in AT_THE_GATE else _losing_pods(stays)),
        Guilty: (stays, _prolong),
        Cleared: (released, _release),
        Withdrawn: (released, _release),
        Pardoned: (released, _pardon),
    }


def _sound(stays: Stage, convicted: Stage) -> _Transitions:
    return {
        **_losing_pods(stays),
        Guilty: (convicted, _convict),
        Cleared: (stays, _end_probation),
        Pardoned: (stays, _pardon),
    }


def _at_the_gate(stays: Stage) -> _Transitions:
    ways_out: _Transitions = {Admitted: (Stage.SERVING, _admit), Pardoned: (Stage.VERIFYING, _pardon)}
    return {**_convicted(stays, stays), Guilty: (stays, _convict), **ways_out}


# A finding that a stage does not list does nothing there.
TRANSITIONS: Mapping[Stage, _Transitions] = {
    Stage.VERIFYING: {
        **_at_the_gate(Stage.VERIFYING),
        Objection: (Stage.VERIFYING, _hold_if_firm),
        AlreadyHeld: (Stage.HELD, _move),
    },
    Stage.HELD: {**_at_the_gate(Stage.HELD), Objection: (Stage.HELD, _note_objection)},
    Stage.SERVING: {
        **_sound(Stage.SERVING, convicted=Stage.CONVICTED),
        FellSilent: (Stage.SILENT, _move),
        TakenOut: (Stage.SET_ASIDE, _take_out),
    },
    Stage.SILENT: {
        **_sound(Stage.SILENT, convicted=Stage.CONVICTED),
        Spoke: (Stage.SERVING, _move),
        TakenOut: (Stage.SET_ASIDE, _take_out),
    },
    Stage.CONVICTED: {**_convicted(Stage.CONVICTED, released=Stage.SERVING), TakenOut: (Stage.QUARANTINED, _take_out)},
    Stage.QUARANTINED: {
        **_convicted(Stage.QUARANTINED, released=Stage.SET_ASIDE),
        PutBack: (Stage.CONVICTED, _put_back),
    },
    Stage.SET_ASIDE: {**_sound(Stage.SET_ASIDE, convicted=Stage.QUARANTINED), PutBack: (Stage.SERVING, _put_back)},
}
