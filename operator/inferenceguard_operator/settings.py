"""What the cluster's admin has decided. The chart passes it as flags."""

import fnmatch
from dataclasses import dataclass

from inferenceguard_filters.programs.addresses import Address

ATTACHED_PORT = 9003
"""Of the processors' Service, which other gateways call."""


@dataclass(frozen=True)
class Settings:
    namespace: str = "inferenceguard"
    release: str = "inferenceguard"
    """The chart's objects are named after it."""
    allowed_namespaces: tuple[str, ...] = ("*",)
    tokenizer_root: str | None = None
    offline: bool = False
    """Hub ids name folders under the root."""
    read_secrets: bool = True
    allow_restart: bool = False
    allow_readiness_gate: bool = False
    has_gateway: bool = True
    """Without gateway pods, guards act only through the readiness gate."""
    shared_quotas: bool = False
    """The processors count in one store."""
    attach: bool = False
    """Guards may attach to other gateways."""
    close_attached_port: bool = False
    """Only the gateways that guards are attached to may reach the processors."""
    gateway_namespaces: tuple[str, ...] = ("*",)
    cluster_domain: str = "cluster.local"
    gateway: Address = Address("0.0.0.0", 8080)
    """Envoy's shared port. Each guard's own port is on the same host."""
    processors: tuple[Address, ...] = (Address("127.0.0.1", 9002),)
    trace_collector: Address | None = None
    is_local: bool = False
    """`inferenceguard run` feeds the model. The guards are its user's own, and there are no Services to make."""

    def allows(self, namespace: str) -> bool:
        return any(fnmatch.fnmatchcase(namespace, pattern) for pattern in self.allowed_namespaces)

    @property
    def watched_namespaces(self) -> tuple[str, ...] | None:
        """Those in which the chart gives the operator a Role. None when a glob has made it give a ClusterRole."""
        return _names(self.namespace, *self.allowed_namespaces)

    @property
    def attach_namespaces(self) -> tuple[str, ...] | None:
        """The same, for the objects of other gateways."""
        return _names(self.namespace, *self.allowed_namespaces, *self.gateway_namespaces)

    @property
    def operator_name(self) -> str:
        return f"{self.release}-operator"

    @property
    def gateway_name(self) -> str:
        return f"{self.release}-gateway"

    @property
    def processor_name(self) -> str:
        return f"{self.release}-processor"

    @property
    def attach_role(self) -> str:
        return f"{self.release}-attach"


def _names(*patterns: str) -> tuple[str, ...] | None:
    return None if set("*?[") & set("".join(patterns)) else tuple(dict.fromkeys(patterns))
