"""False alarms and recall on folders of real model output, with default settings."""

import collections
import statistics

from false_alarms import llama, outputs
from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy
from inferenceguard_filters.detectors import DEFAULT_CHECKS
from inferenceguard_filters.detectors.periods import closing_run
from rigs.judging import judged
from rigs.wires import Chat, Said

_DEFAULTS = ResponsePolicy(checks=DEFAULT_CHECKS | {"degenerate_output": Action.ENFORCE})
_STEP_BYTES = 200


def report(folders, third):
    """Prints every flagged answer that the rule does not call a loop. Each must be read: it may be a false alarm."""
    counts, wasted = collections.Counter(), []
    for output in (output for folder in folders for output in outputs.read(folder)):
        if third != "all" and output.held_out != (third == "held-out"):
            continue
        flagged, tokens = _judge(output)
        counts[output.is_loop, flagged is not None] += 1
        if flagged and not output.is_loop:
            seen = flagged.judge.answer.choices[0].latest.tail(120)
            print(f"  {flagged.verdict}, {output.finish}, {output.name}: {seen!r}")
        elif flagged:
            wasted.append(_tokens_wasted(tokens, flagged.judge.answer.pieces))
    loops = counts[True, True] + counts[True, False]
    print(f"{counts.total()} answers. Of {loops} loops, {counts[True, True] / max(1, loops):.1%} were caught.")
    print(f"Median tokens from the first repeat to the cut: {statistics.median(wasted or [0]):.0f}.")
    print(f"Flagged, though the rule does not call them loops: {counts[False, True]}.")


def _judge(output):
    """What the caller saw, if it was a fault. Streaming is slow, so only an answer with some repetition is streamed."""
    streamed = output.is_loop or _repeats(output.text) or _repeats(output.reasoning)
    text, thought = (
        llama.tokens(part) if streamed else [part] * bool(part) for part in (output.text, output.reasoning)
    )
    said = Said(text, output.finish, reasoning=thought, spent=max(1, len(output.text + output.reasoning) // 4))
    options = {"extra": {"messages": output.messages}, "max_tokens": None, "context_length": None, "policy": _DEFAULTS}
    played = judged(Chat(), said, stream=streamed, **options)
    return played if played.fault else None, [*thought, *text]


def _repeats(text):
    """True of any text that a check could cut in mid-stream: somewhere, but for digits, a passage comes thrice."""
    text = text.encode(errors="replace").translate(None, b"0123456789")
    return any(closing_run(text[max(0, end - 4000) : end]) for end in range(_STEP_BYTES, len(text), _STEP_BYTES))


def _tokens_wasted(tokens, read):
    """From the start of the second copy. Where no unit repeats exactly, all that was read counts."""
    text = "".join(tokens[:read]).encode(errors="replace")
    period, size = closing_run(text) or (0, len(text))
    start, sound = len(text) - size + period, 0
    while start > 0:
        start, sound = start - len(tokens[sound].encode(errors="replace")), sound + 1
    return read - sound
