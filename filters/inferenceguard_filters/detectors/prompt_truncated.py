"""The engine read far fewer tokens than were sent, so it answered some other question."""

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.facts import Facts

# A wrong tokenizer or template is off by a few percent, or by a fixed preamble. That is drift, not truncation.
MIN_LOST_TOKENS = 256
_MAX_SHARE_READ = 0.75
_USUAL_WINDOWS = tuple(1 << power for power in range(10, 19))
_CUT_SLACK_TOKENS = 3


def looks_cut(sent: int, read: int) -> bool:
    return read <= sent * _MAX_SHARE_READ and sent - read >= MIN_LOST_TOKENS


def during(answer: Answer, facts: Facts) -> Fault | None:
    sent, read = facts.prompt_tokens or facts.prompt_at_least, answer.usage.prompt_tokens
    if not sent or not read or not _is_real_count(read, answer, facts):
        return None
    if looks_cut(sent, read):
        cause = (
            f"The prompt has {'' if facts.prompt_tokens else 'at least '}{sent} tokens and the engine read only {read}."
        )
    elif facts.engine_cuts_prompts and not facts.prompt_tokens and read == facts.context_length:
        # A lower bound can be too low to show the loss, but a prompt hardly ever fills a window exactly by chance.
        cause = f"The engine read {read} tokens of the prompt, which is all that it has room for."
    else:
        return None
    return Fault(Code.PROMPT_TRUNCATED, f"{cause} Raise the engine's limit, or send less.")


def _is_real_count(read: int, answer: Answer, facts: Facts) -> bool:
    if facts.engine_cuts_prompts:
        # Ollama opens a Messages stream with a guess from the text's length. Its real count comes with the finish.
        return answer.finished or not answer.streamed
    if facts.api != "ollama":
        return True
    # An unknown server with Ollama's API may leave out what it had cached. It is believed only at a window's edge.
    return any(abs(read - window) <= _CUT_SLACK_TOKENS for window in (*_USUAL_WINDOWS, facts.context_length or 0))


DETECTOR = Detector(Code.PROMPT_TRUNCATED, Action.OBSERVE, during=during)
