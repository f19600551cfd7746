"""The model servers that a user names on the command line."""

import asyncio
import os
import socket
from urllib.parse import urlsplit

from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.problems import UserError

API_KEY_VARIABLE = "INFERENCEGUARD_API_KEY"
TIMED_OUT = "timed out"
_CONNECT_SECONDS = 3


def api_key() -> str | None:
    return os.environ.get(API_KEY_VARIABLE, "").strip() or None


def parse_upstream(url: str, label: str = "--upstream") -> Address:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host, port = parts.hostname, parts.port or 80
    except ValueError:
        host = None
    if not host:
        raise UserError(f"{label} {url} is not a URL. Give one such as http://127.0.0.1:8000.")
    if parts.username is not None:
        raise UserError(f"{label} must not hold a password. Put the engine's key in {API_KEY_VARIABLE}.")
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
            problem = problem or (os.strerror(error.errno).lower() if error.errno else TIMED_OUT)
        else:
            writer.close()
            return candidate, None
    return candidates[0], problem
