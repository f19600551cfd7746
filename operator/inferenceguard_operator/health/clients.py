"""How our own questions reach one endpoint: pinned to its rank, and for prefill and decode, through a pair."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.contract.worker_headers import PREFILLER, RANK, ROUTED_TO
from inferenceguard_filters.engine_client import EngineClient, NoAnswer, Response
from inferenceguard_operator.health.probe import USER_AGENT
from inferenceguard_operator.workloads.endpoints import Endpoint

_DYNAMO_WORKER = re.compile(rb'"decode_worker_id": ?(\d{1,20})')
_NAME_THE_WORKER: Json = {"nvext": {"extra_fields": ["worker_id"]}}


@dataclass(frozen=True)
class EndpointClient(EngineClient):
    fields: Json = field(default_factory=dict)
    """They are added to each request's body."""
    prefill: Endpoint | None = None
    """An SGLang prefill worker, which must be sent each request too."""
    workers: list[str] = field(default_factory=list)
    """Those that a router has named in its answers."""

    @contextlib.asynccontextmanager
    async def ask(self, path: str, body: Json | bytes | None = None) -> AsyncIterator[Response]:
        async with contextlib.AsyncExitStack() as stack:
            if isinstance(body, dict):
                body = body | self.fields
                if self.prefill:
                    body |= _meeting_place(self.prefill)
                    client = EngineClient(self.prefill.address, self.access, self.timeout_seconds, self.user_agent)
                    stack.callback(asyncio.create_task(_send(client, path, body)).cancel)
            response = await stack.enter_async_context(super().ask(path, body))
            self.workers.extend(filter(None, [response.headers.get(ROUTED_TO)]))
            response.on_chunk = self._note_dynamos_worker if "nvext" in self.fields else None
            yield response

    def _note_dynamos_worker(self, chunk: bytes) -> None:
        self.workers.extend(found.decode() for found in _DYNAMO_WORKER.findall(chunk)[:1])


def client_of(endpoint: Endpoint, policy: Policy, timeout_seconds: float) -> EndpointClient:
    fields = _NAME_THE_WORKER if endpoint.wiring.is_dynamo else {}
    return EndpointClient(endpoint.address, policy.access, timeout_seconds, USER_AGENT, _pin(endpoint), fields)


def client_of_pair(prefill: Endpoint, decode: Endpoint, policy: Policy, timeout_seconds: float) -> EndpointClient:
    """It does what SGLang's router would do, or else what llm-d's picker would."""
    client = client_of(decode, policy, timeout_seconds)
    if prefill.wiring.bootstrap_port:
        return replace(client, prefill=prefill)
    # With the prompt in its own cache, the decode worker would fetch nothing, or answer from another worker's blocks.
    salt = {"cache_salt": secrets.token_hex(16)} if policy.model.engine is Engine.VLLM else {}
    return replace(client, headers={**_pin(prefill), **client.headers, PREFILLER: prefill.address}, fields=salt)


def can_pair(prefill: Endpoint, decode: Endpoint) -> bool:
    """llm-d's sidecar passes a request's headers on to the prefill worker, so one rank header chooses for both."""
    if prefill.wiring.bootstrap_port or decode.wiring.bootstrap_port:
        return bool(prefill.wiring.bootstrap_port and decode.wiring.bootstrap_port)
    prefill_rank, decode_rank = (one.rank if one.shares_port else 0 for one in (prefill, decode))
    return prefill_rank == decode_rank


def _pin(endpoint: Endpoint) -> dict[str, str]:
    return {RANK: str(endpoint.rank)} if endpoint.shares_port else {}


def _meeting_place(prefill: Endpoint) -> Json:
    host = prefill.address.rpartition(":")[0]
    return {
        "bootstrap_host": host,
        "bootstrap_port": prefill.wiring.bootstrap_port,
        "bootstrap_room": secrets.randbits(63),
    }


async def _send(client: EngineClient, path: str, body: Json) -> None:
    """The decode worker's answer is the one that tells."""
    with contextlib.suppress(NoAnswer):
        async with client.ask(path, body) as response:
            await response.read()
