"""The model servers that a user names on the command line."""

import asyncio
import logging
import os
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.problems import UserError

_log = logging.getLogger(__name__)

API_KEY_VARIABLE = "INFERENCEGUARD_API_KEY"
_TIMED_OUT = "timed out"
_CONNECT_SECONDS = 3
_UP_POLL_SECONDS = 2
_DOWN_POLL_SECONDS = 0.5
_MAX_TIMEOUTS = 3
"""In a row. One may only mean that the server is busy."""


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
            problem = problem or (os.strerror(error.errno).lower() if error.errno else _TIMED_OUT)
        else:
            writer.close()
            return candidate, None
    return candidates[0], problem


class Upstream:
    """It is ready for as long as it takes connections."""

    def __init__(self, given: Address) -> None:
        self.given = given
        self.address: Address | None = None
        """With its name resolved."""
        self.problem: str | None = None
        self.is_ready = True
        self._timeouts = 0

    async def look(self) -> None:
        address, problem = await probe(self.given)
        if address is None and self.address:  # A server may well outlive a failure of DNS.
            address, problem = await probe(self.address)
        self.address = (self.address or address) if problem else address
        self.problem, self._timeouts = problem, self._timeouts + 1 if problem == _TIMED_OUT else 0
        self.is_ready = not problem or (self.is_ready and 0 < self._timeouts < _MAX_TIMEOUTS)

    def tell(self) -> None:
        if self.problem:
            _log.warning("Cannot reach http://%s: %s.", self.given, self.problem)
        else:
            _log.info("http://%s answers at %s.", self.given, self.address)

    async def follow(self, changed: asyncio.Event) -> None:
        while True:
            await asyncio.sleep(_UP_POLL_SECONDS if self.is_ready else _DOWN_POLL_SECONDS)
            before = (self.address, self.is_ready)
            await self.look()
            if (self.address, self.is_ready) != before:
                self.tell()
                changed.set()


async def find_upstreams(addresses: Iterable[Address]) -> dict[Address, Upstream]:
    """At least one must answer."""
    found = {given: Upstream(given) for given in addresses}
    await asyncio.gather(*(one.look() for one in found.values()))
    if len(failing := [one for one in found.values() if one.problem]) == len(found):
        causes = "; ".join(f"http://{one.given}: {one.problem}" for one in failing)
        raise UserError(f"Cannot reach {causes}. Start the model server, or correct --upstream.")
    for upstream in failing:
        upstream.tell()
    return found
