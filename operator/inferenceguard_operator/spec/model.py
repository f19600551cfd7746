from typing import Annotated

from pydantic import Field

from inferenceguard_filters.contract.policy.model import Engine, OnOverflow
from inferenceguard_operator.spec.base import Part, Rule, Tokens


class Model(Part):
    names: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field(default=[], max_length=64)
    """The values of `model` that clients send."""
    tokenizer: str | None = Field(default=None, min_length=1, max_length=512)
    """A Hugging Face id with an optional `@revision`, or a folder."""
    chat_template: str | None = Field(default=None, min_length=1, max_length=131072)
    """Jinja text, when the engine was given a template of its own."""
    context_length: Tokens | None = None
    """The most tokens that the engine takes, prompt and output together."""
    engine: Engine | None = None
    """Whose rules apply to counting and budgets."""


class Budget(Part):
    on_overflow: OnOverflow = OnOverflow.AUTO
    """What happens when the prompt and max_tokens do not fit together. Reject answers 400. Clamp lowers max_tokens to
    what fits. Auto rejects, but clamps where the engine is known to serve such requests itself."""
    min_output_tokens: Tokens = 16
    """Clamp rejects when fewer output tokens than this fit."""
    max_output_tokens: Tokens | None = None
    """A ceiling of your own on output tokens."""


MIN_WITHIN_MAX = Rule(
    "!has(self.maxOutputTokens) || self.minOutputTokens <= self.maxOutputTokens",
    "minOutputTokens (16 unless set) must not be above maxOutputTokens",
    lambda budget: budget.max_output_tokens is None or budget.min_output_tokens <= budget.max_output_tokens,
)
