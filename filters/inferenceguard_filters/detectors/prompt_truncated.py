"""The engine read far fewer tokens than were sent, so it answered some other question."""

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.facts import Facts

# A wrong tokenizer or template is off by a few percent, or by a fixed preamble. That is drift, not truncation.
_MAX_SHARE_READ = 0.75
_MIN_LOST_TOKENS = 256


def during(answer: Answer, facts: Facts) -> Fault | None:
    sent, read = facts.prompt_tokens or facts.prompt_at_least, answer.usage.prompt_tokens
    if not sent or not read or read > sent * _MAX_SHARE_READ or sent - read < _MIN_LOST_TOKENS:
        return None
    message = f"The prompt has {sent} tokens and the engine read only {read}. Raise the engine's limit, or send less."
    return Fault(Code.PROMPT_TRUNCATED, message)


DETECTOR = Detector(Code.PROMPT_TRUNCATED, Action.OBSERVE, during=during)
