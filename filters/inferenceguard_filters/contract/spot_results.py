"""What became of an answer that was drawn for a spot check. The words are a metric's labels."""

from enum import StrEnum


class SpotResult(StrEnum):
    LIKELY = "likely"
    UNLIKELY = "unlikely"

    # It cannot be scored soundly.
    MEDIA = "media"
    GRAMMAR = "grammar"
    PENALTY = "penalty"
    """Or `logit_bias`."""
    OTHER_OPTION = "other_option"
    """One that may change the prompt or the choice of tokens, as far as we know."""
    UNKNOWN_PROMPT = "unknown_prompt"
    """We cannot rebuild the tokens that the engine read."""
    HIDDEN_REASONING = "hidden_reasoning"
    NO_TEXT = "no_text"
    """The answer is a tool call, has only a few tokens, or was not watched to its end."""

    # It would cost too much.
    LONG_PROMPT = "long_prompt"
    BUSY = "busy"
    """The replicas or the processor are, or an earlier check is still open or has just failed."""
    OVER_BUDGET = "over_budget"
    """`tokensPerMinute` is spent."""

    NO_SCORER = "no_scorer"
    FAILED = "failed"
    """The replica that was to score it did not."""


class SkippedError(Exception):
    def __init__(self, why: SpotResult) -> None:
        self.why = why
