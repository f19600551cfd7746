"""A caller may leave at any moment between the reservation and the answer."""

import asyncio
import json
from unittest.mock import Mock

from envoy.service.ext_proc.v3.external_processor_pb2 import ProcessingRequest
from prometheus_client import CollectorRegistry

from inferenceguard_filters.attempts.handovers import Handovers
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.extproc.attempt import Attempt
from inferenceguard_filters.extproc.link import Link
from inferenceguard_filters.quotas.claims import Demand
from inferenceguard_filters.quotas.memory import MemoryStore
from inferenceguard_filters.telemetry.metrics import Telemetry
from rigs.client import CHAT, question

POLICY = {
    "name": "default/demo",
    "quotas": [{"name": "teams", "header": "x-team", "tokens": 10_000, "per_seconds": 3600}],
    "responses": {"resume": True, "checks": {"incomplete_response": "Enforce"}},
}


async def test_a_caller_who_leaves_while_the_proxy_starts_leaves_no_reservation():
    state, policy = ProcessorState(Telemetry(CollectorRegistry()), MemoryStore()), Policy.model_validate(POLICY)
    state.apply("1", [policy])
    link, handovers = Link(Mock()), Handovers()
    exchange = Attempt(state, link, handovers)
    headers = [{"key": wire.GUARD, "raw_value": policy.name.encode()}, {"key": ":path", "raw_value": CHAT.encode()}]
    await exchange.handle("request_headers", ProcessingRequest(request_headers={"headers": {"headers": headers}}))
    body = ProcessingRequest(request_body={"body": json.dumps(question(stream=True, max_tokens=5000)).encode()})
    handling = asyncio.create_task(exchange.handle("request_body", body))
    await asyncio.wait_for(handovers.wanted.wait(), 30)
    handling.cancel()
    await asyncio.wait([handling])
    link.close()
    exchange.close()
    await state.close()
    whole_quota = await state.accounts.reserve(policy, {}, Demand(0, prompt_is_exact=True, asked_tokens=10_000))
    assert whole_quota.fault is None
