"""A passage that repeats without end, a salad of a few words, or garbage."""

from collections.abc import Iterable

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors import loops
from inferenceguard_filters.detectors.allowance import allowance_for
from inferenceguard_filters.detectors.base import STRIDE_PIECES, Detector, Suspicion, has_tiny_budget, may_show_tokens
from inferenceguard_filters.detectors.garbage import is_garbage, is_undecoded
from inferenceguard_filters.detectors.loops import Kind, Loop
from inferenceguard_filters.dialects.answer import Answer, Choice
from inferenceguard_filters.dialects.facts import Facts, Repetition
from inferenceguard_filters.dialects.update import Finish

_LOOK_FAR_EVERY_PIECES = 64
_GARBAGE_SAMPLE_CHARS = 1000
_SAME_CALLS = 8


def during(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    # A load test loops all the way, and looking would only cost time.
    if not answer.streamed or answer.pieces < STRIDE_PIECES or facts.expects.any_repetition:
        return None
    far = answer.pieces >= _LOOK_FAR_EVERY_PIECES and answer.pieces % _LOOK_FAR_EVERY_PIECES < STRIDE_PIECES
    choices = answer.choices.values()
    return _verdict((None if one.finish else loops.running_loop(one.latest, far=far) for one in choices), facts)


def at_end(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    choices = answer.choices.values()
    if not choices or has_tiny_budget(answer, facts):  # Any long text is then the prompt, echoed.
        return None
    if all(_has_garbage(choice, facts) for choice in choices):
        if facts.expects.repetition is Repetition.LIKELY:  # A load test that ignores the end of text gets anything.
            return Suspicion()
        return _fault("The output is a jumble of unrelated or undecoded tokens.")
    if any(choice.finish is not Finish.LENGTH for choice in choices):
        return None
    found = _verdict((_repeated_call(choice) or loops.closing_loop(choice.latest) for choice in choices), facts)
    if found is None and all(loops.is_salad(choice.latest, facts.expects) for choice in choices):
        return _fault("The model shuffled a few words until its limit.")
    return found


def _has_garbage(choice: Choice, facts: Facts) -> bool:
    sample = choice.latest.tail(_GARBAGE_SAMPLE_CHARS)
    return is_garbage(sample) or (is_undecoded(sample) and not may_show_tokens(facts))


def _verdict(found: Iterable[Loop | None], facts: Facts) -> Fault | Suspicion | None:
    """One sample of several may loop by chance, and the caller still has the others."""
    measured = {}
    for loop in found:
        if loop is None:
            return None
        if loops.is_allowed(loop, allowance_for(facts.expects)):
            return Suspicion()
        measured = {"loop_bytes": loop.size, "copies": loop.copies}
    return _fault("The model repeated one passage over and over.", **measured)


def _repeated_call(choice: Choice) -> Loop | None:
    calls = [(call.name, call.arguments.tail()) for call in choice.calls.values()][:-1]  # The limit cuts the last.
    if len(calls) < _SAME_CALLS or len(set(calls[-_SAME_CALLS:])) > 1:
        return None
    copies = calls.count(calls[-1])
    return Loop(Kind.DATA, copies * len("".join(calls[-1])), copies)


def _fault(message: str, **measured: float) -> Fault:
    return Fault(Code.DEGENERATE_OUTPUT, message, blames_replica=True, measured=measured)


DETECTOR = Detector(Code.DEGENERATE_OUTPUT, Action.ENFORCE, during=during, at_end=at_end)
