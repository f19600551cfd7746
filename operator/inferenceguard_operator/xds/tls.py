"""TLS to replicas. Each such guard has a cluster of its own, so no connection is ever trusted on another's terms."""

import ipaddress

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.access import Tls
from inferenceguard_filters.programs import trust
from inferenceguard_operator.xds.protos import extension
from inferenceguard_operator.xds.routing import lua_filter

_VERSIONS = {"tls_params": {"tls_maximum_protocol_version": "TLSv1_3"}}


def host_filter() -> Json:
    return lua_filter("inferenceguard.host", "tls.lua", HOSTS=wire.HOSTS, REPLICA_KEY=wire.REPLICA_KEY)


def transport_socket(tls: Tls, **common: object) -> Json:
    """Without a `server_name`, the cluster must have `name_from_host`. The authorities must not be empty."""
    checks: Json = {"trusted_ca": {"inline_string": tls.authorities or trust.system_authorities()}}
    named = {}
    if name := tls.server_name:
        kind = "IP_ADDRESS" if _is_ip(name) else "DNS"
        checks["match_typed_subject_alt_names"] = [{"san_type": kind, "matcher": {"exact": name}}]
        named = {"sni": name} if kind == "DNS" else {}
    return extension(
        "envoy.transport_sockets.tls",
        "transport_sockets.tls.v3.UpstreamTlsContext",
        common_tls_context={**_VERSIONS, "validation_context": checks, **common},
        # A resumed session shows no certificate, and Envoy would offer one replica's session to another.
        max_session_keys=0,
        **named,
    )


def unverified_transport_socket(**common: object) -> Json:
    """Never for a replica."""
    context = "transport_sockets.tls.v3.UpstreamTlsContext"
    return extension("envoy.transport_sockets.tls", context, common_tls_context=_VERSIONS | common)


def name_from_host(tls: Tls) -> Json:
    """The HTTP options by which Envoy asks each replica for the name that tls.lua has put in `Host`."""
    return (
        {} if tls.server_name else {"upstream_http_protocol_options": {"auto_sni": True, "auto_san_validation": True}}
    )


def hosts_header(tls: Tls) -> str:
    """For tls.lua. Envoy reads a `%` in a header's value as the start of a variable."""
    return "".join(f"|{address}={host}" for address, host in sorted(tls.hosts.items())).replace("%", "%%")


def _is_ip(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
