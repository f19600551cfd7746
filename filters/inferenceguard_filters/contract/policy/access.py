"""What it takes to reach a guard's replicas, besides their addresses."""

from dataclasses import dataclass, field

from pydantic import Field

from inferenceguard_filters.contract.frozen import Frozen


class Tls(Frozen):
    """The replicas speak TLS. Their certificates are always verified."""

    authorities: str | None = Field(default=None, repr=False)
    """Certificates in PEM. None stands for the system's. With none at all, no replica is trusted."""
    server_name: str = ""
    """It is sent in the handshake, and each certificate must bear it. Left out, each replica has its host's name."""
    hosts: dict[str, str] = {}
    """By address, the `Host` of each replica that the user gave as a URL."""

    def name_of(self, address: str) -> str:
        host = self.hosts.get(address, address)
        return self.server_name or (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])


@dataclass(frozen=True, slots=True)
class Access:
    api_key: str | None = field(default=None, repr=False)
    tls: Tls | None = None
    path_prefix: str = ""
    """What an ingress wants before each of the engine's paths."""
