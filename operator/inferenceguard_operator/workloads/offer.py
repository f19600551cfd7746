"""What one replica offers to callers, as discovery found it. Health compares that from one revision to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from inferenceguard_filters.contract.policy.model import Engine


class Trouble(NamedTuple):
    """Why a replica could not be asked, or understood."""

    message: str
    may_be_starting: bool = False
    has_answered: bool = False
    """In HTTP, so it may be an engine that only lacks a list of models."""


@dataclass(frozen=True)
class Offer:
    """It is empty for a replica that has been asked, and has told nothing."""

    names: tuple[str, ...] = ()
    adapters: frozenset[str] = frozenset()
    """Those of the names that are adapters."""
    declared: frozenset[str] = frozenset()
    """The adapters that its Pod's arguments load."""
    window: int | None = None
    longest_prompt: int | None = None
    slack: float = 0
    """The share by which these two may differ between identical Pods."""
    stated_window: int | None = None
    """From the guard's spec. Callers rely on no more than this."""
    apis: Mapping[str, bool] = field(default_factory=dict, hash=False)
    """Whether its revision serves each path. One that is missing is not known."""
    engine: Engine | None = None
    speculates: bool = False
    adds_threads: bool = False
    is_current: bool = False
    """It answered when it was last asked. If not, the rest is its answer from before."""
    trouble: Trouble | None = None
