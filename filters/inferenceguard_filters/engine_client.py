"""The one way in which we ask an engine something ourselves: for discovery, canaries, token counts and liveness.

Whoever controls a pod controls its answers. So each question has a connection of its own, with no proxy and no cookies,
each answer is bounded in size and time, and nothing that the engine says can send us or the API key elsewhere.
"""

import contextlib
import errno
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.programs import trust

if TYPE_CHECKING:
    import aiohttp

MAX_ANSWER_BYTES = 4 << 20
_CHUNK_BYTES = 16 << 10


class NoAnswer(Exception):
    """The replica could not be reached, or it hung up before its answer was whole."""


class TimedOut(NoAnswer):
    """The answer was not whole within the client's `timeout_seconds`."""


class NoRoute(NoAnswer):
    """The network says that the replica's host is not there."""


class Untrusted(NoAnswer):
    """The replica's certificate was refused, so nothing was sent to it. The message says why."""


class Response:
    def __init__(self, response: "aiohttp.ClientResponse") -> None:
        self.status, self.content_type = response.status, response.headers.get("content-type", "")
        self.headers, self._content = response.headers, response.content
        self.on_chunk: Callable[[bytes], None] | None = None

    async def chunk(self) -> bytes:
        """The next piece of the body, or nothing at its end. The caller decides how many pieces are enough."""
        with _as_no_answer():
            chunk = await self._content.read(_CHUNK_BYTES)
        if self.on_chunk:
            self.on_chunk(chunk)
        return chunk

    async def read(self) -> bytes:
        """The whole body, or nothing if it is longer than MAX_ANSWER_BYTES."""
        body = bytearray()
        while len(body) <= MAX_ANSWER_BYTES and (chunk := await self.chunk()):
            body += chunk
        return bytes(body) if len(body) <= MAX_ANSWER_BYTES else b""

    async def json(self) -> Any:
        """None if the body is too long, or is not JSON."""
        try:
            return jsontext.parse(await self.read())
        except ValueError:
            return None


@dataclass(frozen=True, slots=True)
class EngineClient:
    address: str
    """The replica's `host:port`."""
    access: Access = Access()
    timeout_seconds: float = 5
    user_agent: str = "inferenceguard"
    headers: Mapping[str, str] = field(default_factory=dict)

    @contextlib.asynccontextmanager
    async def ask(self, path: str, body: Json | bytes | None = None) -> AsyncIterator[Response]:
        """A GET, or a POST of JSON if there is a body. Leaving the block hangs up, which cancels a generation."""
        path = self.access.path_prefix + path
        async with contextlib.AsyncExitStack() as stack:
            with _as_no_answer():
                response = await stack.enter_async_context(self._request(path, body))
                # NeMo serves its routes only with a trailing slash. The host that the redirect names is never used.
                if response.status in (307, 308) and urlsplit(response.headers.get("location", "")).path == f"{path}/":
                    response = await stack.enter_async_context(self._request(f"{path}/", body))
            yield Response(response)

    def _request(
        self, path: str, body: Json | bytes | None
    ) -> contextlib.AbstractAsyncContextManager["aiohttp.ClientResponse"]:
        import aiohttp  # It is slow to import, and many processors never ask anything.

        headers = {"user-agent": self.user_agent, "accept-encoding": "identity", **self.headers}
        if body is not None:
            headers["content-type"] = "application/json"
        if api_key := self.access.api_key:
            headers["authorization"] = f"Bearer {api_key.strip()}"
        if (tls := self.access.tls) and (host := tls.hosts.get(self.address)):
            headers["host"] = host
        origin, options = dial(self.address, self.access)
        return aiohttp.request(
            "GET" if body is None else "POST",
            origin + path,
            data=body if isinstance(body, bytes) else None,
            json=None if isinstance(body, bytes) else body,
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=self.timeout_seconds),
            allow_redirects=False,
            auto_decompress=False,
            **options,
        )


def dial(address: str, access: Access) -> tuple[str, dict[str, Any]]:
    """The start of a replica's URLs, and the options with which aiohttp verifies its certificate."""
    if access.tls is None:
        return f"http://{address}", {}
    name = access.tls.name_of(address)
    return f"https://{address}", {"ssl": trust.client_context(access.tls.authorities, name), "server_hostname": name}


@contextlib.contextmanager
def _as_no_answer() -> Iterator[None]:
    import aiohttp

    try:
        yield
    except TimeoutError:
        raise TimedOut from None
    except aiohttp.ClientConnectorCertificateError as error:
        raise Untrusted(getattr(error.certificate_error, "verify_message", "").rstrip(".")) from None
    except (aiohttp.ClientError, OSError, ValueError) as error:  # A key that cannot go in a header raises ValueError.
        is_lost = isinstance(error, OSError) and error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH)
        raise (NoRoute if is_lost else NoAnswer) from None
