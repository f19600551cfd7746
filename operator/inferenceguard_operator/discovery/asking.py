"""Questions to one replica, bounded in size and time."""

from dataclasses import dataclass, field

import aiohttp

from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.jsontext import Json, as_object

MAX_ANSWER_BYTES = 4 << 20
_TIMEOUT = aiohttp.ClientTimeout(total=5)


class NoAnswer(Exception):
    """The replica is down, busy or still loading. That says nothing of what it is."""


class Refused(Exception):
    """The replica wants an API key, or another one."""


@dataclass(frozen=True)
class Asker:
    session: aiohttp.ClientSession
    replica: str
    api_key: str | None = field(repr=False)

    async def page(self, path: str, query: Json | None = None) -> Json:
        """Empty unless the answer is a JSON object. `query` makes it a POST."""
        headers = {"accept-encoding": "identity"}
        if self.api_key:
            headers["authorization"] = f"Bearer {self.api_key.strip()}"
        try:
            async with self.session.request(
                "POST" if query else "GET",
                f"http://{self.replica}{path}",
                json=query,
                headers=headers,
                timeout=_TIMEOUT,
                allow_redirects=False,
                auto_decompress=False,
            ) as response:
                return await _read(response)
        except (aiohttp.ClientError, OSError, ValueError):  # ValueError: a key that cannot go in a header.
            raise NoAnswer from None

    async def optional_page(self, path: str, query: Json | None = None) -> Json:
        """For routes that an engine may lack, or keep for its administrators."""
        try:
            return await self.page(path, query)
        except Refused:
            return {}


async def _read(response: aiohttp.ClientResponse) -> Json:
    if response.status in (401, 403):
        raise Refused
    if response.status in (408, 429, 500, 502, 503, 504):
        raise NoAnswer
    if response.status != 200:
        return {}
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > MAX_ANSWER_BYTES:
            return {}
    try:
        return as_object(jsontext.parse(bytes(body)))
    except ValueError:
        return {}
