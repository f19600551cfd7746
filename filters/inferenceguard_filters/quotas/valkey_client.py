"""Picks redis-py's client for one server or its client for a cluster, whichever the address turns out to be."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ClusterError, MovedError, RedisClusterException

T = TypeVar("T")
ERRORS = (redis.RedisError, RedisClusterException, OSError)

_CALLS_PER_NODE = 32
_SILENT_NODE_SECONDS = 10
"""Ends the cluster client's own questions to a node. Our calls have their callers' deadlines."""


class Client:
    def __init__(self, url: str, password: str | None) -> None:
        """Raises ValueError on a bad URL."""
        self._url, self._password = url, password
        self._server = _server(url, password)
        self._finding: asyncio.Task[redis.RedisCluster | None] | None = None
        self._refreshing: asyncio.Task[None] | None = None
        self._turns = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(_CALLS_PER_NODE))
        """By node. Calls wait in order, since one that was overtaken would seem unanswered."""

    async def cluster(self) -> redis.RedisCluster | None:
        """None for a single server. The search outlasts a caller's deadline, so that a slow one still ends."""
        if self._finding is None or (self._finding.done() and self._finding.exception()):
            self._finding = asyncio.create_task(self._find_cluster())
        return await asyncio.shield(self._finding)

    async def call(self, key: str, commands: Callable[[Any], Awaitable[T]]) -> T:
        """Runs them on the key's node. They are sent again only if a node says that it did not run them."""
        if not (cluster := await self.cluster()):
            try:
                async with self._turns[""]:
                    return await commands(self._server)
            except MovedError:  # It has joined a cluster, or was too busy to say that it is in one.
                self._finding = None
                raise
        node = ""
        try:
            node = owner.name if (owner := cluster.get_node_from_key(key)) else ""
            async with self._turns[node]:
                return await _through_migration(cluster, commands)
        except BaseException as error:
            # A node that has vanished says nothing, so a deadline cancels the call, and the client learns nothing.
            if not isinstance(error, redis.ResponseError) and (not self._refreshing or self._refreshing.done()):
                self._refreshing = asyncio.create_task(self._refresh(cluster, node))
            raise

    async def close(self) -> None:
        tasks = [task for task in (self._finding, self._refreshing) if task]
        for task in tasks:
            task.cancel()
        for found in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(found, redis.RedisCluster):
                await found.aclose()
        await self._server.aclose()

    async def _find_cluster(self) -> redis.RedisCluster | None:
        try:
            async with asyncio.timeout(_SILENT_NODE_SECONDS):
                slots = await self._server.execute_command("CLUSTER", "SLOTS")  # type: ignore[no-untyped-call]
        except redis.ResponseError:
            return None
        if not slots:
            raise redis.RedisError("the cluster has no slots yet")
        return await redis.RedisCluster.from_url(
            self._url,
            password=self._password,
            require_full_coverage=False,
            socket_timeout=_SILENT_NODE_SECONDS,
            retry=Retry(NoBackoff(), 0),
        ).initialize()

    async def _refresh(self, cluster: redis.RedisCluster, failed_node: str) -> None:
        """The given address is asked too, since every node may have moved."""
        given = self._server.connection_pool.connection_kwargs
        with contextlib.suppress(*ERRORS):
            await cluster.nodes_manager.initialize([(given["host"], given.get("port", 6379))], failed_node)


async def _through_migration(cluster: redis.RedisCluster, commands: Callable[[Any], Awaitable[T]]) -> T:
    """No node runs a script on a slot that is moving, unless it holds every key. The client soon gives up on that."""
    while True:
        try:
            return await commands(cluster)
        except ClusterError as error:
            if type(error) is not ClusterError:
                raise


def _server(url: str, password: str | None) -> redis.Redis:
    pool = redis.BlockingConnectionPool.from_url(
        url,
        password=password,
        max_connections=_CALLS_PER_NODE,
        # Callers set the deadlines. The client's own would cost a task for each command.
        timeout=None,
        socket_timeout=None,
        socket_connect_timeout=None,
        # It must not resend a command whose reply was lost: a reservation would count twice.
        # The errors listed close the connection, so that after a failover the next one finds the new primary.
        retry=Retry(NoBackoff(), 0, (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError)),
    )
    try:
        pool.make_connection()  # type: ignore[no-untyped-call]  # It dials nothing.
    except TypeError as error:
        raise ValueError("the URL has an unknown option") from error
    return redis.Redis.from_pool(pool)
