"""What a request's headers tell, before its body is read."""

from collections.abc import Mapping
from dataclasses import dataclass

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.dialects.base import Dialect


@dataclass(frozen=True, slots=True)
class Arrival:
    policy: Policy
    dialect: Dialect
    headers: Mapping[str, str]
    replica: str = ""
    attempt: int = 1
    can_retry: bool = False

    @property
    def request_id(self) -> str:
        """A client may choose it, so it is cut to a size fit for logs."""
        return self.headers.get("x-request-id", "")[:128]
