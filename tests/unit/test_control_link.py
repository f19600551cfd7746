"""The operator's xDS server and a processor's link to it, over real gRPC."""

import asyncio
import json
from types import SimpleNamespace

import grpc
import pytest
from envoy.service.discovery.v3 import ads_pb2_grpc, discovery_pb2

from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.reports import ENDPOINTS_TYPE_URL, POLICY_TYPE_URL
from inferenceguard_filters.processor import control
from inferenceguard_operator.xds import server
from inferenceguard_operator.xds.clusters import cluster_name
from inferenceguard_operator.xds.snapshot import Resources, policy_snapshot
from rigs.processes import free_port

A, B = Policy(name="team/a", replicas=("10.0.0.1:80",)), Policy(name="team/b", replicas=("10.0.0.2:80",))
MOVED = A.model_copy(update={"replicas": ("10.0.0.3:80", "10.0.0.4:80")})


class Processor:
    """As much of a processor's state as the link touches."""

    def __init__(self):
        self.policies, self.version, self.outcomes, self.news = {}, None, [], asyncio.Event()
        self.admitter = SimpleNamespace(state=lambda _: CountingState(reason="Exact"))

    def apply(self, version, policies):
        self.version, self.policies = version, {policy.name: policy for policy in policies}


@pytest.fixture
async def xds():
    xds = server.XdsServer(lambda report: None)
    xds.target = f"127.0.0.1:{free_port()}"
    xds.grpc.add_insecure_port(xds.target)
    await xds.grpc.start()
    yield xds
    await xds.grpc.stop(None)


@pytest.fixture
async def processor(xds):
    processor = Processor()
    link = asyncio.create_task(control.follow(control.ControlPlane(xds.target, "node"), processor))
    yield processor
    link.cancel()
    await asyncio.wait([link])


async def deliver(xds, snapshot):
    xds.publish(snapshot)
    async with asyncio.timeout(60):
        while not (xds.subscribers(POLICY_TYPE_URL) and xds.answered()):
            await asyncio.sleep(0.01)


async def subscribed(channel, *type_urls):
    call = ads_pb2_grpc.AggregatedDiscoveryServiceStub(channel).StreamAggregatedResources()
    for type_url in type_urls:
        await call.write(discovery_pb2.DiscoveryRequest(type_url=type_url, node={"id": "node"}))
    return call


async def received(call):
    response = await call.read()
    return response.type_url, [json.loads(item.value) for item in response.resources]


async def test_a_processor_joins_each_policy_to_its_endpoints(xds, processor):
    for policies in ([A, B], [MOVED, B], [MOVED.model_copy(update={"enforce": False})], [A, B]):
        await deliver(xds, policy_snapshot(policies))
        assert list(processor.policies.values()) == policies
        assert xds.acknowledged()


async def test_a_pods_change_sends_only_its_guards_endpoints(xds):
    xds.publish(policy_snapshot([A, B]))
    async with grpc.aio.insecure_channel(xds.target) as channel:
        call = await subscribed(channel, ENDPOINTS_TYPE_URL, POLICY_TYPE_URL)
        assert [(await received(call))[0] for _ in range(2)] == [ENDPOINTS_TYPE_URL, POLICY_TYPE_URL]
        for policy in (MOVED, A):  # A resent policy would arrive between these two.
            xds.publish(policy_snapshot([policy, B]))
            assert await received(call) == (ENDPOINTS_TYPE_URL, [{"guard": A.name, "replicas": [*policy.replicas]}])


async def test_an_unreadable_policy_spoils_only_its_own_guard(xds, processor):
    await deliver(xds, policy_snapshot([A, B]))
    observing = B.model_copy(update={"enforce": False})
    snapshot = policy_snapshot([MOVED, observing, Policy(name="team/new")])
    raw = dict(snapshot[POLICY_TYPE_URL].by_name)
    for name in (A.name, "team/new"):
        raw[name] = raw[name].replace(b'"WholeStream"', b'"FromTheFuture"')
    await deliver(xds, snapshot | {POLICY_TYPE_URL: Resources.of(raw)})

    assert processor.policies == {A.name: MOVED, B.name: observing}
    (refusal,) = xds.refusals()
    assert [line.partition(":")[0] for line in refusal.splitlines()] == [cluster_name(A.name), cluster_name("team/new")]
    assert "cannot read responses.watch" in refusal
