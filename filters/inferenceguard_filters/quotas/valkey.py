"""Counters in Valkey or Redis, shared by every processor. In a cluster, a namespace's counters are all in one slot."""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.resources import files
from typing import Any

from redis.exceptions import NoScriptError

from inferenceguard_filters.quotas.claims import Balance, Ticket
from inferenceguard_filters.quotas.store import LEASE_SECONDS, SETTLED_SECONDS, TIMEOUT_SECONDS, StoreError
from inferenceguard_filters.quotas.valkey_client import ERRORS, Client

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
        self._client = Client(url, password)
        self._lease_ms = round(lease_seconds * 1000)

    async def ping(self) -> None:
        with _as_store_errors():
            await self._client.cluster()

    async def reserve(self, ticket: Ticket, *, force: bool) -> list[Balance]:
        rows = await self._run("reserve", [ticket], int(force))
        return [Balance(spent, reserved, left_ms / 1000, background) for spent, reserved, left_ms, background in rows]

    async def renew(self, tickets: Sequence[Ticket]) -> None:
        by_namespace = defaultdict(list)
        for ticket in tickets:
            by_namespace[ticket.namespace].append(ticket)
        for together in by_namespace.values():
            await self._run("renew", together, 0)

    async def settle(self, ticket: Ticket, tokens: int) -> None:
        await self._run("settle", [ticket], tokens)

    async def close(self) -> None:
        await self._client.close()

    async def _run(self, operation: str, tickets: Sequence[Ticket], number: int) -> Any:
        keys = [f"{KEY_PREFIX}{tickets[0].claims[0].counter}:settled:{tickets[0].id}"]
        arguments: list[str | int] = [operation, self._lease_ms, round(SETTLED_SECONDS * 1000), number]
        for ticket in tickets:
            for claim in ticket.claims:
                keys += [f"{KEY_PREFIX}{claim.counter}:{part}" for part in ("spent", "reserved", "leases")]
                arguments += [ticket.id, claim.tokens, claim.limit, round(claim.per_seconds * 1000)]
        with _as_store_errors():
            return await self._client.call(keys[0], partial(_evaluate, [len(keys), *keys, *arguments]))


async def _evaluate(arguments: list[str | int], client: Any) -> Any:
    try:
        return await client.evalsha(_DIGEST, *arguments)
    except NoScriptError:  # Loading it first would not do: behind one address, each connection may reach another node.
        return await client.eval(_SCRIPT, *arguments)


@contextlib.contextmanager
def _as_store_errors() -> Iterator[None]:
    try:
        yield
    except ERRORS as error:
        raise StoreError(str(error)) from error
