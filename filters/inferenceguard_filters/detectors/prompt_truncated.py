"""The engine read far fewer tokens than were sent, so it answered some other question."""

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector, Slip
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.facts import Facts

# A wrong tokenizer or template is off by a few percent, or by a fixed preamble. That is drift, not truncation.
MIN_LOST_TOKENS = 256
_MAX_SHARE_READ = 0.75
_USUAL_WINDOWS = tuple(1 << power for power in range(9, 19))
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
    is_certain = _is_at_an_edge(read, facts) or _is_short_of_the_words(read, facts)
    kind = Fault if is_certain and not facts.cutting_is_allowed else Slip
    return kind(Code.PROMPT_TRUNCATED, f"{cause} Raise the engine's limit, or send less.")


def _is_at_an_edge(read: int, facts: Facts) -> bool:
    """An engine cuts to its window, or to what the output leaves of it. A wrong count of ours lands anywhere."""
    windows = (*_USUAL_WINDOWS, facts.context_length or 0)
    edges = (window - room for window in windows for room in (0, facts.max_tokens or 0) if window > room)
    return any(abs(read - edge) <= _CUT_SLACK_TOKENS for edge in edges)


def _is_short_of_the_words(read: int, facts: Facts) -> bool:
    """No tokenizer or template explains that. No window is tiny, so a tiny count more likely leaves out a cache."""
    return looks_cut(facts.expects.prompt.words, read) and (facts.engine_cuts_prompts or read >= MIN_LOST_TOKENS)


def _is_real_count(read: int, answer: Answer, facts: Facts) -> bool:
    if facts.engine_cuts_prompts:
        # Ollama opens a Messages stream with a guess from the text's length. Its real count comes with the finish.
        return answer.finished or not answer.streamed
    # An unknown server with Ollama's API may leave out what it had cached. It is believed only at a window's edge.
    return facts.api != "ollama" or _is_at_an_edge(read, facts)


DETECTOR = Detector(Code.PROMPT_TRUNCATED, Action.ENFORCE, during=during)
