"""What a tokenizer is made from, and what it becomes once it is loaded."""

from dataclasses import dataclass, field

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.engines import Profile, profile_for


@dataclass(frozen=True, slots=True)
class Source:
    """Everything that decides a count. Guards with the same source share their counting processes."""

    tokenizer: str | None
    chat_template: str | None
    profile: Profile
    model_type: str | None = None

    @staticmethod
    def of(model: ModelPolicy) -> "Source":
        profile = profile_for(model.engine, model.engine_version)
        return Source(model.tokenizer, model.chat_template, profile, model.model_type)


@dataclass(frozen=True, slots=True)
class Expansion:
    """A proven bound: text has at most `extra` more tokens than bytes, where each byte of text that is not ASCII
    counts `non_ascii` times."""

    non_ascii: int
    extra: int

    def weigh(self, text: str) -> int:
        return len(text) if text.isascii() else self.non_ascii * len(text.encode(errors="surrogatepass"))


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """A tokenizer as transformers built it, in a form that needs no transformers to use."""

    backend: str
    """In the format of tokenizer.json."""
    fast: bool
    """fastokens agreed with it."""
    expansion: Expansion | None
    boundaries: tuple[str, ...]
    """Added tokens before which text can be cut without changing its count."""
    added: int
    """How many tokens `add_special_tokens` adds."""
    adds_bos: bool
    special_tokens: dict[str, str]
    """`bos_token` and so on, for templates."""
    templates: dict[str, str]
    """By name."""
    model_type: str
    sampling_defaults: dict[str, float] = field(default_factory=dict)
    """From the generation_config.json beside it, which vLLM and SGLang apply."""


class LoadError(Exception):
    """Its text is one sentence for the guard's owner, with the fix."""
