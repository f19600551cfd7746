"""Counters in Valkey or Redis, shared by every processor. In a cluster, a namespace's counters are all in one slot."""

import asyncio
import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.resources import files
from typing import Any

import redis.asyncio as redis
from redis.crc import key_slot
from redis.exceptions import NoScriptError

from inferenceguard_filters.quotas.claims import Balance, Ticket
from inferenceguard_filters.quotas.store import LEASE_SECONDS, SETTLED_SECONDS, TIMEOUT_SECONDS, StoreError
from inferenceguard_filters.quotas.valkey_nodes import Nodes

KEY_PREFIX = "inferenceguard:v1:"
"""Stored counters must open in every later release. A new layout takes a new version, and a migration."""
_SCRIPT = files(__package__).joinpath("counters.lua").read_bytes()
_DIGEST = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest()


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
        self._nodes = Nodes(url, password)
        self._lease_ms = round(lease_seconds * 1000)

    async def ping(self) -> None:
        with _as_store_errors():
            await self._nodes.ping()

    async def reserve(self, ticket: Ticket, *, force: bool) -> list[Balance]:
        rows = await self._run("reserve", ticket, int(force))
        return [Balance(spent, reserved, resets_in_ms / 1000) for spent, reserved, resets_in_ms in rows]

    async def renew(self, tickets: Sequence[Ticket]) -> None:
        calls = defaultdict(list)
        for ticket in tickets:
            calls[_slot(ticket)].append(self._arguments("renew", ticket, 0))
        sending = (self._nodes.send(slot, partial(_evaluate_all, batch)) for slot, batch in calls.items())
        with _as_store_errors():
            # One node that is down must not cost the others their leases.
            for error in filter(None, await asyncio.gather(*sending, return_exceptions=True)):
                raise error

    async def settle(self, ticket: Ticket, tokens: int) -> None:
        await self._run("settle", ticket, tokens)

    async def close(self) -> None:
        await self._nodes.close()

    async def _run(self, operation: str, ticket: Ticket, number: int) -> Any:
        with _as_store_errors():
            return await self._nodes.send(_slot(ticket), partial(_evaluate, self._arguments(operation, ticket, number)))

    def _arguments(self, operation: str, ticket: Ticket, number: int) -> list[str | int]:
        keys: list[str] = []
        arguments: list[str | int] = [operation, ticket.id, self._lease_ms, number]
        for claim in ticket.claims:
            keys += [f"{KEY_PREFIX}{claim.counter}:{part}" for part in ("spent", "reserved", "leases")]
            arguments += [claim.tokens, claim.limit, round(claim.per_seconds * 1000)]
        keys.append(f"{KEY_PREFIX}{ticket.claims[0].counter}:settled:{ticket.id}")
        return [len(keys), *keys, *arguments, round(SETTLED_SECONDS * 1000)]


def _slot(ticket: Ticket) -> int:
    return key_slot(ticket.claims[0].counter.encode())


async def _evaluate(arguments: list[str | int], client: Any) -> Any:
    try:
        return await client.evalsha(_DIGEST, *arguments)
    except NoScriptError:  # Loading it first would not do: behind one address, each connection may reach another node.
        return await client.eval(_SCRIPT, *arguments)


async def _evaluate_all(calls: list[list[str | int]], client: Any) -> None:
    """Only for calls that may run twice, since a redirect can come after some of them have run."""
    async with client.pipeline(transaction=False) as pipeline:
        pipeline.eval(_SCRIPT, *calls[0])
        for arguments in calls[1:]:
            pipeline.evalsha(_DIGEST, *arguments)
        await pipeline.execute()


@contextlib.contextmanager
def _as_store_errors() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, OSError) as error:
        raise StoreError(str(error)) from error
