"""Connections to a Valkey or Redis: one server, or each node of a cluster that its redirects lead to.

redis-py's cluster client does not fit. It must be told that the store is a cluster, it fails a call when its
connections are all busy, and it does not look for a new primary when a caller's deadline ends a call.
"""

import asyncio
import contextlib
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import urlsplit

import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AskError, MovedError, TryAgainError

T = TypeVar("T")

_MAX_CONNECTIONS = 32
_MAX_TRIES = 250
_MIGRATION_PAUSE_SECONDS = 0.02


class Nodes:
    """A node is known by its URL."""

    def __init__(self, url: str, password: str | None) -> None:
        """Raises ValueError on a bad URL."""
        self._url, self._password = url, password
        self._clients = {url: _client(url, password)}
        self._turns = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(_MAX_CONNECTIONS))
        """The pool alone would let new calls overtake one that waits, which would then seem unanswered."""
        self._owners: dict[int, str] = {}
        self._known = deque([url])
        """The first is asked about a slot whose owner we do not know."""

    async def ping(self) -> None:
        node = self._known[0]
        await self._client(node).ping()
        await self._learn_peers(node)

    async def send(self, slot: int, call: Callable[[redis.Redis], Awaitable[T]]) -> T:
        """Makes the call on the slot's owner. It is made again only where a node has said that it did not run it."""
        for _ in range(_MAX_TRIES):
            node = self._owners.get(slot, self._known[0])
            try:
                async with self._turns[node]:
                    return await call(self._client(node))
            except MovedError as moved:
                if self._owners.get(slot) != (owner := _peer(node, moved.host, moved.port)):
                    self._owners[slot] = owner
                    await self._learn_peers(node)
            except (AskError, TryAgainError):
                # Neither node runs a script on a slot that is moving, unless it holds every key. Ours come and go.
                await asyncio.sleep(_MIGRATION_PAUSE_SECONDS)
            except BaseException:  # A node that has vanished says nothing, so the caller's deadline cancels the call.
                self._avoid(node)
                raise
        raise redis.RedisError(f"no node of the cluster takes the slot {slot}")

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    def _client(self, node: str) -> redis.Redis:
        if node not in self._clients:
            self._clients[node] = _client(node, self._password)
        return self._clients[node]

    def _avoid(self, node: str) -> None:
        self._owners = {slot: owner for slot, owner in self._owners.items() if owner != node}
        if self._known[0] == node:
            self._known.rotate(-1)

    async def _learn_peers(self, node: str) -> None:
        """Finds whom to ask when a node fails. A server that is not in a cluster refuses the command."""
        with contextlib.suppress(redis.RedisError):
            ranges = await self._client(node).execute_command("CLUSTER", "SLOTS")  # type: ignore[no-untyped-call]
            peers = [_peer(node, (host or b"").decode(), port) for one in ranges for host, port, *_ in one[2:]]
            self._known = deque(dict.fromkeys([node, self._url, *peers]))
            for gone in self._clients.keys() - set(self._known):
                await self._clients[gone].connection_pool.disconnect(inuse_connections=False)


def _peer(node: str, host: str, port: int) -> str:
    """The URL of another node, with the same user and options. No host means that of `node`."""
    parts = urlsplit(node)
    user, at, _ = parts.netloc.rpartition("@")
    host = host or parts.hostname or ""
    return parts._replace(netloc=f"{user}{at}{f'[{host}]' if ':' in host else host}:{port}").geturl()


def _client(url: str, password: str | None) -> redis.Redis:
    pool = redis.BlockingConnectionPool.from_url(
        url,
        password=password,
        max_connections=_MAX_CONNECTIONS,
        # Callers set the deadlines. The client's own would cost a task for each command.
        timeout=None,
        socket_timeout=None,
        # It must not resend a command whose reply was lost: a charge would count twice.
        # The errors listed close the connection, so that after a failover the next one finds the new primary.
        retry=Retry(NoBackoff(), 0, (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError)),
    )
    try:
        pool.make_connection()  # type: ignore[no-untyped-call]  # It dials nothing.
    except TypeError as error:
        raise ValueError("the URL has an unknown option") from error
    return redis.Redis.from_pool(pool)
