"""What a request's headers tell, before its body is read, and where the request goes."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.quotas import key_digest
from inferenceguard_filters.dialects.base import Dialect

Caller = tuple[str, str]
"""A guard's name, and one of that guard's callers. It holds no key, only a digest."""


@dataclass(frozen=True, slots=True)
class Arrival:
    policy: Policy
    dialect: Dialect
    headers: Mapping[str, str]
    replica: str = ""
    attempt: int = 1
    can_retry: bool = False
    fallback: Policy | None = None
    """The guard that can take the request if this one cannot."""
    origin: Policy | None = None
    """The guard that the request was sent to, if it has fallen back to this one."""
    searches: bool = False
    """Only one replica can serve it, and Envoy asks each in turn."""
    digest: str = ""
    """Of the body, once that has been read."""

    @property
    def spread(self) -> int:
        """Spreads requests evenly over a list of choices. It is the same for each attempt, in every worker."""
        return zlib.crc32(self.request_id.encode(errors="replace"))

    @property
    def first_guard(self) -> str:
        return (self.origin or self.policy).name

    @property
    def chosen_before(self) -> list[str]:
        """The replicas that Envoy chose for the earlier attempts, where it may choose one twice."""
        chosen = self.headers.get(wire.CHOSEN, "").split()
        return chosen[-self.attempt : -1] if self.attempt > 1 else []

    @property
    def payer(self) -> Policy:
        """The one guard whose quotas are charged. A caller must not get round a quota by falling back."""
        return self.origin if self.origin and self.origin.quotas else self.policy

    @property
    def request_id(self) -> str:
        """A client may choose it, so it is cut to a size fit for logs."""
        return self.headers.get("x-request-id", "")[:128]

    @property
    def is_retry(self) -> bool:
        return self.attempt > 1 and not self.searches

    @property
    def caller(self) -> Caller:
        """Who shares a turn when requests must wait: those with one quota key, or else one API key, or one address."""
        return self.policy.name, caller_in(self.headers, [quota.header for quota in self.policy.quotas])


def caller_in(headers: Mapping[str, str], quota_headers: Sequence[str] = ()) -> str:
    for names in (quota_headers, wire.KEY_HEADERS):
        if keys := [key for name in names if (key := headers.get(name, "").strip())]:
            return " ".join(map(key_digest, keys))
    return caller_address(headers)


def caller_address(headers: Mapping[str, str]) -> str:
    """The gateway appends the address that it saw. The client may have written those before it."""
    return headers.get("x-forwarded-for", "").rpartition(",")[2].strip()[:64]
