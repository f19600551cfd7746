"""Counters in Valkey or Redis, shared by every processor."""

import contextlib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from inferenceguard_filters.quotas.claims import Balance, Ticket
from inferenceguard_filters.quotas.store import LEASE_SECONDS, TIMEOUT_SECONDS, StoreError

KEY_PREFIX = "inferenceguard:v1:"
"""Stored counters must open in every later release. A new layout takes a new version, and a migration."""
_MAX_CONNECTIONS = 32


class ValkeyStore:
    def __init__(
        self,
        url: str,
        password: str | None = None,
        lease_seconds: float = LEASE_SECONDS,
        timeout_seconds: float = TIMEOUT_SECONDS,
    ) -> None:
        """Raises ValueError on a bad URL."""
        self.timeout_seconds = timeout_seconds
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
        self._client = redis.Redis.from_pool(pool)
        self._script = self._client.register_script(files(__package__).joinpath("counters.lua").read_text())
        self._lease_ms = round(lease_seconds * 1000)

    async def ping(self) -> None:
        with _as_store_errors():
            await self._client.ping()

    async def reserve(self, ticket: Ticket, *, force: bool) -> list[Balance]:
        rows = await self._run("reserve", ticket, int(force))
        return [Balance(spent, reserved, resets_in_ms / 1000) for spent, reserved, resets_in_ms in rows]

    async def renew(self, tickets: Sequence[Ticket]) -> None:
        with _as_store_errors():
            async with self._client.pipeline(transaction=False) as pipeline:
                for ticket in tickets:
                    await self._script(*self._call("renew", ticket, 0), client=pipeline)
                await pipeline.execute()

    async def settle(self, ticket: Ticket, tokens: int) -> None:
        await self._run("settle", ticket, tokens)

    async def close(self) -> None:
        await self._client.aclose()

    async def _run(self, operation: str, ticket: Ticket, number: int) -> Any:
        with _as_store_errors():
            return await self._script(*self._call(operation, ticket, number))

    def _call(self, operation: str, ticket: Ticket, number: int) -> tuple[list[str], list[str | int]]:
        keys: list[str] = []
        arguments: list[str | int] = [operation, ticket.id, self._lease_ms, number]
        for claim in ticket.claims:
            keys += [f"{KEY_PREFIX}{claim.counter}:{part}" for part in ("spent", "reserved", "leases")]
            arguments += [claim.tokens, claim.limit, round(claim.per_seconds * 1000)]
        return keys, arguments


@contextlib.contextmanager
def _as_store_errors() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, OSError) as error:
        raise StoreError(str(error)) from error
