from dataclasses import dataclass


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


class LoadError(Exception):
    """Its text is one sentence for the guard's owner, with the fix."""
