"""Repetition that does not end, a text made of its own prefixes, or garbage.

Good answers repeat too, so an answer that ends by itself is never a loop. One that met its limit is judged there.
"""

from collections.abc import Iterable

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.jsontext import is_cut_short, is_json
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors import loops
from inferenceguard_filters.detectors.allowance import allowance_for, asks_for_repetition
from inferenceguard_filters.detectors.base import STRIDE_PIECES, Detector, Suspicion, has_tiny_budget, may_show_tokens
from inferenceguard_filters.detectors.garbage import is_garbage, is_undecoded
from inferenceguard_filters.detectors.loops import Kind, Loop
from inferenceguard_filters.detectors.periods import is_made_of_prefixes
from inferenceguard_filters.dialects.answer import Answer, Choice, Prose
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.update import Finish

_LOOK_EVERY_PIECES = 64
_LARGE_PIECE_CHARS = 32
_GARBAGE_SAMPLE_CHARS = 1000
_SAME_CALLS, _MAX_CALLS_IN_CYCLE = 8, 4
_RESTARTS, _OPENING_CHARS = 4, 10
_SENTENCE_ENDS = tuple(".!?:。！？")


def during(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    # A load test loops all the way, and looking would only cost time.
    if not answer.streamed or answer.chars < loops.RUNNING_BYTES // 4 or facts.expects.forces_repetition:
        return None
    if answer.pieces % _LOOK_EVERY_PIECES >= STRIDE_PIECES and answer.chars < answer.pieces * _LARGE_PIECE_CHARS:
        return None
    return _verdict(map(_running_loop, answer.choices.values()), facts)


def at_end(answer: Answer, facts: Facts) -> Fault | Suspicion | None:
    choices = answer.choices.values()
    if not choices:
        return None
    if all(is_made_of_prefixes(one.text.whole() or one.reasoning.whole() or "") for one in choices):
        return _fault("The output is made of its own growing prefixes, as when a stream's chunks are joined wrongly.")
    if has_tiny_budget(answer, facts):  # Any long text is then the prompt, echoed.
        return None
    if all(_has_garbage(choice, facts) for choice in choices):
        if asks_for_repetition(facts.expects):  # A load test that ignores the end of text gets anything.
            return Suspicion()
        return _fault("The output is a jumble of unrelated or undecoded tokens.")
    if not all(_met_limit(choice, answer, facts) for choice in choices):
        return None
    found = _verdict((_closing_loop(choice, answer) for choice in choices), facts)
    if found is None and all(loops.is_salad(choice.latest, facts.expects) for choice in choices):
        return _fault("The model shuffled a few words until its limit.")
    return found


def _has_garbage(choice: Choice, facts: Facts) -> bool:
    sample = choice.latest.tail(_GARBAGE_SAMPLE_CHARS)
    return is_garbage(sample) or (is_undecoded(sample) and not may_show_tokens(facts))


def _met_limit(choice: Choice, answer: Answer, facts: Facts) -> bool:
    """Once there is a tool call, many engines give that as the reason, however the generation ended."""
    if choice.finish is Finish.LENGTH or not (choice.calls and facts.max_tokens):
        return choice.finish is Finish.LENGTH
    return (answer.usage.completion_tokens or answer.pieces) >= facts.max_tokens * len(answer.choices)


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


def _running_loop(choice: Choice) -> Loop | None:
    if choice.finish:
        return None
    calls = _repeated_calls(choice)
    return calls if calls and calls.size >= loops.RUNNING_BYTES else loops.running_loop(choice.latest)


def _closing_loop(choice: Choice, answer: Answer) -> Loop | None:
    latest = choice.latest
    found = _repeated_calls(choice) or _restarted_arguments(choice)
    found = found or loops.closing_loop(latest, is_reasoning=latest is choice.reasoning or choice.is_inside_think_tags)
    if found or answer.streamed:
        return found
    # A whole answer does not say which part came last. If the usual one is complete, the limit cut another.
    for other in (choice.text, choice.reasoning):
        if other is not latest and (loop := loops.closing_loop(other, is_reasoning=other is choice.reasoning)):
            return loop if _looks_complete(latest) or (loop.unit and not loop.counts) else None
    return None


def _looks_complete(prose: Prose) -> bool:
    return prose.tail().rstrip().endswith(_SENTENCE_ENDS) or is_json(prose.tail())


def _repeated_calls(choice: Choice) -> Loop | None:
    """One call over and over, or a few in turn."""
    if len(choice.calls) <= _SAME_CALLS:
        return None
    calls = [call.name + call.arguments.tail() for call in choice.calls.values()][-2::-1]  # The last may be cut.
    for period in range(1, _MAX_CALLS_IN_CYCLE + 1):
        run = next((at for at in range(period, len(calls)) if calls[at] != calls[at - period]), len(calls))
        if run >= max(_SAME_CALLS, _RESTARTS * period):
            return Loop(Kind.DATA, sum(map(len, calls[:run])), run // period)
    return None


def _restarted_arguments(choice: Choice) -> Loop | None:
    """Arguments that open again and again, so that no ending could make them JSON."""
    if not choice.calls:
        return None
    text = next(reversed(choice.calls.values())).arguments.whole() or ""
    copies = text.count(text[:_OPENING_CHARS])
    if copies < _RESTARTS or is_json(text) or is_cut_short(text.encode(errors="replace")):
        return None
    return Loop(Kind.PROSE, len(text), copies)


def _fault(message: str, **measured: float) -> Fault:
    return Fault(Code.DEGENERATE_OUTPUT, message, blames_replica=True, measured=measured)


DETECTOR = Detector(Code.DEGENERATE_OUTPUT, Action.ENFORCE, during=during, at_end=at_end)
