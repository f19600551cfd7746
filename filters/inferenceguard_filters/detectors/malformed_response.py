"""An answer that parses, but breaks its API's contract."""

import re

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector, may_show_tokens, without_code
from inferenceguard_filters.dialects.answer import Answer, Choice, Prose
from inferenceguard_filters.dialects.facts import Facts

_RESTATED_PIECES = 5
_MIN_DISTINCT_CHARS = 5
"""Fewer could be a drawing that widens, a line to a chunk."""
_PAST_THE_END = re.compile(
    r"(?:<\|(?:im_end|eot_id|end|endoftext|end_of_text|END_OF_TURN_TOKEN)\|>|<end_of_turn>|<｜end▁of▁sentence｜>)"
    r"\s{0,8}(?:<[|｜]|<start_of_turn>|(?<=\n)\w|(?<=>)[A-Z])"
    r"|[.!?]assistant\n\n\w"  # Llama 3's next header, once the engine has dropped its special tokens.
)


def during(answer: Answer, facts: Facts) -> Fault | None:
    if answer.flaw:
        # The flaws of a stream are in its events. The only other is a null score, which comes of NaN.
        return _fault(answer.flaw, blames_replica=not answer.streamed)
    # The first token of a prompt that is echoed has no probability.
    if answer.null_logprobs > (facts.expects.choices if facts.expects.echoes_prompt else 0):
        return _fault("A sampled token has a null or NaN log probability.", blames_replica=True)
    for choice in answer.touched:
        if _restates(choice.text) or _restates(choice.reasoning):
            return _fault("Each chunk repeats all the text so far.")
    return None


def at_end(answer: Answer, facts: Facts) -> Fault | None:
    if fault := during(answer, facts):
        return fault
    if answer.finished and len(answer.choices) < facts.expects.choices:
        return _fault(f"The request asked for {facts.expects.choices} choices, and got {len(answer.choices)}.")
    if answer.choices and all(map(_runs_on, answer.choices.values())) and not may_show_tokens(facts):
        return _fault("The text runs past the end-of-turn token. Check the engine's stop tokens.")
    return None


def _restates(prose: Prose) -> bool:
    return prose.restated >= _RESTATED_PIECES and len(set(prose.head)) >= _MIN_DISTINCT_CHARS


def _runs_on(choice: Choice) -> bool:
    text = choice.text.whole() or ""
    has_marks = "<" in text or "assistant\n" in text
    return has_marks and bool(_PAST_THE_END.search(text) and _PAST_THE_END.search(without_code(text)))


def _fault(message: str, *, blames_replica: bool = False) -> Fault:
    """Most of these come from the engine's version or settings, which its peers share."""
    return Fault(Code.MALFORMED_RESPONSE, message, blames_replica=blames_replica)


DETECTOR = Detector(Code.MALFORMED_RESPONSE, Action.OBSERVE, during=during, at_end=at_end)
