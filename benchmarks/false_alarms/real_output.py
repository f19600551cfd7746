"""False alarms and recall on folders of real model output. It runs the checks that default settings enforce."""

import collections
import random

from false_alarms import outputs
from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors import DETECTORS
from inferenceguard_filters.dialects import expectations
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.base import read_finish
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.update import Delta, Update

_ENFORCED = [one for one in DETECTORS if one.default is Action.ENFORCE]
_PIECE_CHARS = 256


def report(folders):
    """Prints every flagged answer that the rule does not call a loop. Each must be read: it may be a false alarm."""
    totals, flagged, chance = collections.Counter(), collections.Counter(), random.Random(0)
    for output in (output for folder in folders for output in outputs.read(folder)):
        ending = "ended by themselves" if output.finish == "stop" else "met a limit"
        kind = f"{'loops' if output.is_loop else 'others'} that {ending}"
        trials = [(kind, output.reasoning, output.text, output.finish)]
        if not output.is_loop and output.finish == "stop":
            end = int(len(output.reasoning + output.text) * chance.uniform(0.5, 1))
            text = output.text[: max(0, end - len(output.reasoning))]
            trials.append((f"{kind}, cut short", output.reasoning[:end], text, "length"))
        for kind, reasoning, text, finish in trials:
            fault = _judge(output.messages, reasoning, text, finish)
            totals[kind] += 1
            flagged[kind] += fault is not None
            if fault and not output.is_loop:
                print(f"  {kind}, {fault.code}, {output.name}: {(text or reasoning)[-200:]!r}")
    for kind, total in sorted(totals.items()):
        print(f"{kind}: {flagged[kind]} of {total} flagged")


def _judge(messages, reasoning, text, finish):
    facts = Facts(api="chat", expects=expectations.of_chat({"messages": messages}, stream=True))
    answer = Answer(streamed=True)
    for field, whole in (("reasoning", reasoning), ("text", text)):
        for start in range(0, len(whole), _PIECE_CHARS):
            answer.apply(Update([Delta(**{field: whole[start : start + _PIECE_CHARS]})]))
            if fault := _first_fault("during", answer, facts):
                return fault
    answer.apply(Update([Delta(finish=read_finish(finish))]))
    return _first_fault("at_end", answer, facts)


def _first_fault(when, answer, facts):
    found = (check(answer, facts) for detector in _ENFORCED if (check := getattr(detector, when)))
    return next((one for one in found if isinstance(one, Fault)), None)
