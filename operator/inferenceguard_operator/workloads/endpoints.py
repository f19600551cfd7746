"""An endpoint is the smallest thing that can be asked and blamed: a Pod, a port, a data-parallel rank and a role."""

from enum import StrEnum
from typing import NamedTuple


class Role(StrEnum):
    WHOLE = "whole"
    """It answers a request by itself."""
    DECODE = "decode"
    """It writes the answer, from a cache that a prefill worker may have filled."""
    PREFILL = "prefill"
    ENCODE = "encode"
    """It reads images for the other workers."""
    ROUTER = "router"
    """It may pass a request on to a worker in another Pod."""

    @property
    def takes_callers(self) -> bool:
        return self not in (Role.PREFILL, Role.ENCODE)


class Wiring(NamedTuple):
    """What a Pod's command says of how it must be asked."""

    bootstrap_port: int = 0
    """Set for an SGLang worker with no sidecar. Each request names this port of the prefill worker."""
    is_dynamo: bool = False
    """Dynamo's frontend names the worker only when it is asked to."""

    def takes_rank_header(self, role: Role) -> bool:
        """SGLang's decode worker works out the prefill rank for itself."""
        return not (self.bootstrap_port and role is Role.PREFILL)


class Endpoint(NamedTuple):
    address: str
    """`IP:port`."""
    pod: str = ""
    rank: int | None = None
    """Among the data-parallel ranks of its Pod, from 0. None if its group has only one."""
    role: Role = Role.WHOLE
    shares_port: bool = False
    """Other ranks have the same address, so it takes a header to reach this one."""
    wiring: Wiring = Wiring()
