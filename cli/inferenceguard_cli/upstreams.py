"""The model servers that a user names on the command line."""

import asyncio
import logging
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from inferenceguard_filters.contract.policy.access import Access, Tls
from inferenceguard_filters.programs import trust
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.problems import UserError

_log = logging.getLogger(__name__)

API_KEY_VARIABLE = "INFERENCEGUARD_API_KEY"
TRUST_ADVICE = "Give its authority in --ca-file, and a name that it bears in the URL."
_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[-\w.:%]+", re.ASCII)
_API_ROUTE = re.compile(r"/v1(/(chat(/completions)?|completions|embeddings|messages|models|responses))?$")
_TIMED_OUT = "timed out"
_CONNECT_SECONDS = 3
_UP_POLL_SECONDS = 2
_DOWN_POLL_SECONDS = 0.5
_MAX_TIMEOUTS = 3
"""In a row. One may only mean that the server is busy."""


def api_key() -> str | None:
    return os.environ.get(API_KEY_VARIABLE, "").strip() or None


class Url(NamedTuple):
    address: Address
    is_tls: bool = False
    path_prefix: str = ""

    @property
    def host(self) -> str:
        """As in a `Host` header. An ingress may not know its own name with a port after it."""
        return str(self.address).removesuffix(":443" if self.is_tls else "")

    def __str__(self) -> str:
        return f"{'https' if self.is_tls else 'http'}://{self.host}{self.path_prefix}"

    def access(self, api_key: str | None, authorities: str | None, address: Address | None = None) -> Access:
        """`address` is what its name has resolved to, if that is what will be dialled."""
        tls = Tls(authorities=authorities, hosts={str(address or self.address): self.host})
        return Access(api_key, tls if self.is_tls else None, self.path_prefix)


def parse_upstream(url: str, label: str = "--upstream", *, takes_prefix: bool = False) -> Url:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port or _PORTS.get(parts.scheme, 0)
    except ValueError:
        host = ""
    if not _HOST.fullmatch(host):
        raise UserError(f"{label} {url} is not a URL. Give one such as http://127.0.0.1:8000.")
    if parts.username is not None:
        raise UserError(f"{label} must not hold a password. Put the engine's key in {API_KEY_VARIABLE}.")
    if parts.scheme not in _PORTS:
        raise UserError(f"{label} {url}: only http:// and https:// are supported.")
    prefix = _API_ROUTE.sub("", path := parts.path.rstrip("/"))
    found = Url(Address(host, port), parts.scheme == "https", prefix if takes_prefix else "")
    if path.removesuffix("/v1") != found.path_prefix or parts.query:
        raise UserError(f"{label} {url} has a path. Give only the server: {found}.")
    return found


def read_authorities(ca_file: Path | None) -> str | None:
    """None stands for the system's."""
    try:
        return trust.certificates_in(ca_file.read_bytes()) if ca_file else None
    except OSError as error:
        raise UserError(f"Cannot read --ca-file {ca_file}: {(error.strerror or '').lower()}.") from None
    except ValueError:
        raise UserError(f"--ca-file {ca_file} must hold certificates in PEM.") from None


def untrusted(url: Url, why: str) -> str:
    return f"The certificate of {url} is refused: {why}. {TRUST_ADVICE}"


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

    def __init__(self, given: Url) -> None:
        self.given = given
        self.address: Address | None = None
        """With its name resolved."""
        self.problem: str | None = None
        self.is_ready = True
        self._timeouts = 0

    async def look(self) -> None:
        address, problem = await probe(self.given.address)
        if address is None and self.address:  # A server may well outlive a failure of DNS.
            address, problem = await probe(self.address)
        self.address = (self.address or address) if problem else address
        self.problem, self._timeouts = problem, self._timeouts + 1 if problem == _TIMED_OUT else 0
        self.is_ready = not problem or (self.is_ready and 0 < self._timeouts < _MAX_TIMEOUTS)

    def tell(self) -> None:
        if self.problem:
            _log.warning("Cannot reach %s: %s.", self.given, self.problem)
        else:
            _log.info("%s answers at %s.", self.given, self.address)

    async def follow(self, changed: asyncio.Event) -> None:
        while True:
            await asyncio.sleep(_UP_POLL_SECONDS if self.is_ready else _DOWN_POLL_SECONDS)
            before = (self.address, self.is_ready)
            await self.look()
            if (self.address, self.is_ready) != before:
                self.tell()
                changed.set()


async def find_upstreams(urls: Iterable[Url]) -> dict[Url, Upstream]:
    """At least one must answer."""
    found = {given: Upstream(given) for given in urls}
    await asyncio.gather(*(one.look() for one in found.values()))
    if len(failing := [one for one in found.values() if one.problem]) == len(found):
        causes = "; ".join(f"{one.given}: {one.problem}" for one in failing)
        raise UserError(f"Cannot reach {causes}. Start the model server, or correct --upstream.")
    for upstream in failing:
        upstream.tell()
    return found
