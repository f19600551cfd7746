"""False alarms and recall on folders of real model output. It runs the checks that default settings enforce."""

import collections
import statistics

from false_alarms import llama, outputs
from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors import DETECTORS
from inferenceguard_filters.detectors.base import STRIDE_PIECES
from inferenceguard_filters.detectors.periods import closing_run
from inferenceguard_filters.dialects import expectations
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.base import read_finish
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.update import Delta, Update

_ENFORCED = [one for one in DETECTORS if one.default is Action.ENFORCE]
_STEP_BYTES = 250
_OPENING_CHARS = 56


def report(folders, third):
    """Prints every flagged answer that the rule does not call a loop. Each must be read: it may be a false alarm."""
    counts, wasted = collections.Counter(), []
    for output in (output for folder in folders for output in outputs.read(folder)):
        if third != "all" and output.held_out != (third == "held-out"):
            continue
        fault, read = _judge(output)
        counts[output.is_loop, fault is not None] += 1
        if fault and not output.is_loop:
            print(f"  {fault.code}, {output.finish}, {output.name}: {''.join(read)[-200:]!r}")
        elif fault:
            wasted.append(_tokens_wasted(read))
    loops = counts[True, True] + counts[True, False]
    print(f"{counts.total()} answers. Of {loops} loops, {counts[True, True]} were caught.")
    print(f"Median tokens from the first repeat to the cut: {statistics.median(wasted or [0]):.0f}.")
    print(f"Flagged, though the rule does not call them loops: {counts[False, True]}.")


def _judge(output):
    """The fault, and the tokens up to it. Tokens take time, so a text with no repetition comes in one piece."""
    facts = Facts(api="chat", expects=expectations.of_chat({"messages": output.messages}, stream=True))
    answer, read = Answer(streamed=True), []
    for field, text in (("reasoning", output.reasoning), ("text", output.text)):
        for token in llama.tokens(text) if output.is_loop or _repeats(text) else [text] * bool(text):
            answer.apply(Update([Delta(**{field: token})]))
            read.append(token)
            if len(read) % STRIDE_PIECES == 0 and (fault := _first_fault("during", answer, facts)):
                return fault, read
    answer.apply(Update([Delta(finish=read_finish(output.finish))]))
    return _first_fault("at_end", answer, facts), read


def _first_fault(when, answer, facts):
    found = (check(answer, facts) for detector in _ENFORCED if (check := getattr(detector, when)))
    return next((one for one in found if isinstance(one, Fault)), None)


def _repeats(text):
    """True of a text that a check could cut in mid-stream: it opens with a run, or has one somewhere but for digits."""
    opening = text.lstrip()[:_OPENING_CHARS]
    if opening[: _OPENING_CHARS // 4] in opening[1:] or "!" * _OPENING_CHARS in text:
        return True
    whole = text.encode(errors="replace")
    for data in (whole, whole.translate(None, b"0123456789")):
        runs = (closing_run(data[max(0, end - 6000) : end]) for end in range(_STEP_BYTES, len(data), _STEP_BYTES))
        if any(run and run[1] >= _STEP_BYTES for run in runs):
            return True
    return False


def _tokens_wasted(read):
    """From the start of the second copy. Where no unit repeats exactly, all that was read counts."""
    text = "".join(read).encode(errors="replace")
    period, size = closing_run(text) or (0, len(text))
    before, sound = len(text) - size + period, 0
    while before > 0:
        before, sound = before - len(read[sound].encode(errors="replace")), sound + 1
    return len(read) - sound
