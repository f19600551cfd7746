"""Tells why a replica has listed no model, in words that name the fix."""

import asyncio
import ssl

from inferenceguard_filters.engine_client import EngineClient, NoAnswer, TimedOut, Untrusted
from inferenceguard_operator.workloads.offer import Trouble

_CHECK_THE_PORT = "Check the port, which on a cluster is the Service's targetPort"
_TLS = Trouble("it speaks TLS, and the guard speaks plain HTTP to it. Set backend.tls")
_PLAIN = Trouble(f"it does not speak TLS. {_CHECK_THE_PORT}, or remove backend.tls", may_be_starting=True)
_HANGS_UP = Trouble("it hangs up after the TLS handshake. It may want a client certificate, and the guard has none")
_REFUSED = Trouble(f"it refuses connections. {_CHECK_THE_PORT}", may_be_starting=True)
_NO_ROUTE = Trouble("it cannot be connected to. Let the operator through its NetworkPolicy or firewall")
_NOT_HTTP = Trouble(f"it hangs up, or does not speak HTTP/1.1. {_CHECK_THE_PORT}", may_be_starting=True)
_EXPLAINED_ELSEWHERE = (401, 403, 408, 429, 500, 502, 503, 504)
"""It wants an API key, or is loading or busy."""


async def trouble_of(client: EngineClient) -> Trouble | None:
    try:
        async with client.ask("/v1/models") as response:
            status = response.status
    except TimedOut:
        return await _connect(client)
    except Untrusted as why:
        return Trouble(f"its certificate is refused: {why}. Check backend.tls.caSecretRef and serverName")
    except NoAnswer:
        with_tls, without = (_HANGS_UP, _PLAIN) if client.access.tls else (_TLS, _NOT_HTTP)
        return await _connect(client) or (with_tls if await _speaks_tls(client) else without)
    if status in _EXPLAINED_ELSEWHERE:
        return None
    if (
        status == 400 and not client.access.tls and await _speaks_tls(client)
    ):  # As Go's servers and nginx answer plain HTTP.
        return _TLS
    message = f"it lists no model at /v1/models (status {status}). Check that the port is an engine's"
    return Trouble(message, has_answered=True)


async def _connect(client: EngineClient, tls: ssl.SSLContext | None = None) -> Trouble | None:
    host, _, port = client.address.rpartition(":")
    try:
        async with asyncio.timeout(client.timeout_seconds):
            _, writer = await asyncio.open_connection(host.strip("[]"), int(port), ssl=tls)
    except ConnectionRefusedError:
        return _REFUSED
    except OSError:
        return _NO_ROUTE
    writer.transport.abort()
    return None


async def _speaks_tls(client: EngineClient) -> bool:
    """Nothing is sent after the handshake, so whose certificate it is does not matter."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return await _connect(client, tls) is None
