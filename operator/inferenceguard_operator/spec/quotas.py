from enum import StrEnum
from typing import Annotated

from pydantic import Field

from inferenceguard_operator.spec.base import Duration, Part, Rule

_MAX_TOKENS = 10**15
"""Lua counts in doubles, which are exact this far."""


class OnMissingKey(StrEnum):
    SHARED = "Shared"
    REJECT = "Reject"


class QuotaKey(Part):
    header: str = Field(pattern=r"^[-A-Za-z0-9_]+$", max_length=128)
    """The request header that names the caller. It must come from your own authentication."""
    secret: bool = Field(default=True, strict=True)
    """Logs and metrics name a caller by a hash of its key. False shows the key itself, unless the header's name has
    `auth`, `key`, `token`, `secret`, `cookie` or `password` in it."""


class Quota(Part):
    name: str = Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=63)
    """Guards in one namespace that use the same name share the counters."""
    key: QuotaKey
    """Each value of the key has a budget of its own."""
    tokens: int = Field(ge=1, le=_MAX_TOKENS, strict=True)
    """Input plus output tokens, for each key in each period."""
    per: Duration
    """The period. It starts with a key's first request."""
    overrides: dict[str, Annotated[int, Field(ge=0, le=_MAX_TOKENS, strict=True)]] = Field(default={}, max_length=1000)
    """Other budgets, by key. Write a secret key as `sha256:` and its SHA-256 in hex."""
    on_missing_key: OnMissingKey = OnMissingKey.SHARED
    """Requests without the header share one budget, or get a 400."""


_DISTINCT = Rule(
    "self.all(a, self.exists_one(b, a.name == b.name))",
    "each quota needs a name of its own",
    lambda quotas: len({quota.name for quota in quotas}) == len(quotas),
)
Quotas = Annotated[list[Quota], Field(max_length=8), _DISTINCT]
