"""What the processor and its counting processes say to each other: a pickled message, then raw bytes."""

import pickle
import struct
from dataclasses import dataclass

from inferenceguard_filters.budget.assessment import Assessment, Rules
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.counting.bounds import Proof
from inferenceguard_filters.counting.vocabulary import Expansion
from inferenceguard_filters.engines import Profile, profile_for

HEADER = struct.Struct("!II")


def frame(message: object, payload_bytes: int = 0) -> bytes:
    packed = pickle.dumps(message)
    return HEADER.pack(len(packed), payload_bytes) + packed


@dataclass(frozen=True, slots=True)
class Source:
    """All that decides a count. As a job, it sets a process up; the payload is a pickled Vocabulary, if any."""

    tokenizer: str | None
    chat_template: str | None
    profile: Profile
    model_type: str | None = None

    @staticmethod
    def of(model: ModelPolicy) -> "Source":
        profile = profile_for(model.engine, model.engine_version)
        return Source(model.tokenizer, model.chat_template, profile, model.model_type)


@dataclass(frozen=True, slots=True)
class Load:
    """A job whose answer has a pickled Vocabulary as its payload."""

    tokenizer: str
    as_file: bool


@dataclass(frozen=True, slots=True)
class Ready:
    expansion: Expansion | None = None
    doubt: str = ""


@dataclass(frozen=True, slots=True)
class Failed:
    reason: str


@dataclass(frozen=True, slots=True)
class Assess:
    """A job whose payload is a request's body."""

    api: str
    rules: Rules
    trusted: bool = True
    """False while our counts are drifting."""
    prove: bool = False
    may_ask: bool = False
    engine_count: int | None = None


@dataclass(frozen=True, slots=True)
class CountText:
    """A job whose payload is text in UTF-8, and whose answer is its count."""


@dataclass(frozen=True, slots=True)
class Assessed:
    """Its payload is a question for the engine's tokenize route, if that could settle the request."""

    assessment: Assessment | None
    """None for a request that cannot be read."""
    doubted_count: int | None = None
    proof: Proof | None = None
    route: str = ""
