"""The jobs of a counting process. Its first is a Source, with a pickled Vocabulary as the payload if there is one."""

from dataclasses import dataclass, field

from inferenceguard_filters.budget.assessment import Admission
from inferenceguard_filters.budget.fit import Budget
from inferenceguard_filters.counting.bounds import Proof
from inferenceguard_filters.counting.vocabulary import Expansion

PROGRAM = "inferenceguard_filters.budget.worker"


@dataclass(frozen=True, slots=True)
class Load:
    """A job whose answer has a pickled Vocabulary as its payload."""

    tokenizer: str
    as_file: bool


@dataclass(frozen=True, slots=True)
class Ready:
    """The answer to a Source."""

    expansion: Expansion | None = None
    doubt: str = ""
    sampling_defaults: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Assess:
    """A job whose payload is a request's body.

    Its answer is an Admission, a Proof or None, and a route of the engine's. If that route could settle the request,
    the answer's payload is the question to send there.
    """

    api: str
    budget: Budget
    trusted: bool = True
    """False while our counts are drifting."""
    prove: bool = False
    may_ask: bool = False
    count_above: int | None = None
    """A batch that may have more tokens than this is counted even if it surely fits."""
    engine_count: int | None = None
    doubted_tokens: int | None = None
    """With `engine_count`: what we had counted ourselves while drifting."""


Assessed = tuple[tuple[Admission, Proof | None, str], bytes]


@dataclass(frozen=True, slots=True)
class CountText:
    """A job whose payload is text in UTF-8, and whose answer is its count."""


@dataclass(frozen=True, slots=True)
class NameModel:
    """A job whose payload is a compressed body. Its answer is the model that it names, if any, or else "".

    The answer is None if the body is too large.
    """


@dataclass(frozen=True, slots=True)
class Rename:
    """A job whose payload is a compressed body. Its answer's payload is that body with this model, or else empty."""

    model: str
