"""Ports and upstream addresses on this machine."""

import asyncio
import errno
import os
import socket
from urllib.parse import urlsplit

from inferenceguard_operator.addresses import Address
from inferenceguard_operator.problems import UserError

REFUSED = os.strerror(errno.ECONNREFUSED).lower()
_CONNECT_SECONDS = 3


def reserve(address: Address, flag: str) -> socket.socket:
    """Binds without listening: connections are refused, and nothing that picks a free port can take this one."""
    try:
        found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
        family, kind, _, _, bind_to = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        holder = socket.socket(family, kind)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind(bind_to)
        except OSError:
            holder.close()
            raise
    except OSError as error:
        raise UserError(f"Cannot listen on {address}: {error.strerror}. Choose another with {flag}.") from None
    return holder


def parse_upstream(url: str, label: str = "--upstream") -> Address:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host, port = parts.hostname, parts.port or 80
    except ValueError:
        host = None
    if not host:
        raise UserError(f"{label} {url} is not a URL. Give one such as http://127.0.0.1:8000.")
    if parts.username is not None:
        raise UserError(f"{label} must not hold a password. Put the engine's key in INFERENCEGUARD_API_KEY.")
    if parts.scheme != "http":
        raise UserError(f"{label} {url}: only http:// is supported. Point at the engine's own port.")
    if parts.path.rstrip("/") not in ("", "/v1") or parts.query:
        raise UserError(f"{label} {url} has a path. Give only the server: http://{Address(host, port)}.")
    return Address(host, port)


async def probe(upstream: Address) -> tuple[Address | None, str | None]:
    """Envoy's endpoints are literal addresses. Returns the one to use, and why it does not answer, if it does not."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(*upstream, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return None, "its name does not resolve"
    candidates = sorted({Address(str(entry[4][0]), upstream.port) for entry in found})
    problem = None
    for candidate in candidates:
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(*candidate), _CONNECT_SECONDS)
        except OSError as error:
            problem = problem or (os.strerror(error.errno).lower() if error.errno else "timed out")
        else:
            writer.close()
            return candidate, None
    return candidates[0], problem
