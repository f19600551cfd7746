"""Quotas on a real Valkey cluster of three primaries. The store is given the address of the first."""

import asyncio
import contextlib
import signal

import pytest

from inferenceguard_filters.quotas.claims import Claim, Ticket
from inferenceguard_filters.quotas.store import TIMEOUT_SECONDS, StoreError
from inferenceguard_filters.quotas.timeout import QueueAwareTimeout
from inferenceguard_filters.quotas.valkey import KEY_PREFIX, ValkeyStore
from rigs.processes import wait_until
from rigs.valkey import ClusterNode, valkey_cluster

NAMESPACES = ("b", "c", "a")
"""Their slots are on the first, the second and the third node."""


@pytest.fixture
def nodes(tmp_path):
    with valkey_cluster(tmp_path) as started:
        yield started


@pytest.fixture
async def store(nodes):
    opened = ValkeyStore(nodes[0].url, nodes[0].password, lease_seconds=600)
    await opened.ping()
    yield opened
    await opened.close()


def ticket(namespace, name="t", tokens=10):
    return Ticket(name, tuple(Claim(quota, f"{{{namespace}}}:{quota}:k", tokens, 100, 600) for quota in ("q", "r")))


def key(namespace, part):
    return f"{KEY_PREFIX}{{{namespace}}}:q:k:{part}"


async def spent(store, namespace):
    return (await store.reserve(ticket(namespace, "too-large", 10**9), force=False))[0].spent


async def test_each_namespace_is_counted_on_its_own_node_under_the_released_keys(nodes, store):
    for node, namespace in zip(nodes, NAMESPACES, strict=True):
        node.client.set(key(namespace, "spent"), 40, px=600_000)
    burst = [ticket(namespace, f"t{number}") for number in range(50) for namespace in NAMESPACES]
    await asyncio.gather(*(store.reserve(one, force=False) for one in burst))
    assert [node.total("reserved") for node in nodes] == [2 * 60] * 3

    for node, namespace in zip(nodes, NAMESPACES, strict=True):
        node.client.pexpire(key(namespace, "leases"), 300_000)
        node.client.script_flush()
    newcomer = ValkeyStore(nodes[0].url, nodes[0].password, lease_seconds=600)
    await newcomer.renew(burst)
    await newcomer.close()
    for node, namespace in zip(nodes, NAMESPACES, strict=True):
        assert node.client.pttl(key(namespace, "leases")) > 300_000

    await asyncio.gather(*(store.settle(one, 1) for one in burst))
    assert [(node.total("reserved"), node.total("spent")) for node in nodes] == [(0, 40 + 2 * 50)] * 3


async def test_a_charge_made_while_its_slot_moves_counts_once(nodes, store):
    await store.settle(ticket("c"), 5)
    _, source, target = nodes
    slot = source.cluster("KEYSLOT", "{c}")
    target.cluster("SETSLOT", slot, "IMPORTING", source.id)
    source.cluster("SETSLOT", slot, "MIGRATING", target.id)
    charging = asyncio.create_task(store.settle(ticket("c"), 7))
    keys = source.cluster("GETKEYSINSLOT", slot, 100)
    for refusal, moved in (("TRYAGAIN", keys), ("ASK", ())):
        while f"errorstat_{refusal}" not in source.client.info("errorstats"):
            assert not charging.done()
            await asyncio.sleep(0.01)
        if moved:
            source.client.migrate("127.0.0.1", target.port, moved, 0, 30_000, auth=target.password)
    for node in reversed(nodes):
        node.cluster("SETSLOT", slot, "NODE", target.id)
    await charging
    assert (await spent(store, "c"), target.total("spent")) == (12, 24)


@pytest.mark.parametrize(
    ("lost", "how"), [(0, signal.SIGKILL), (1, signal.SIGSTOP)], ids=["the-given-node-dies", "another-goes-silent"]
)
async def test_a_replica_that_takes_over_is_found(nodes, store, tmp_path, lost, how):
    primary, namespace = nodes[lost], NAMESPACES[lost]
    await store.settle(ticket(namespace), 5)
    with ClusterNode(tmp_path / "replica") as replica:
        for node in nodes:
            replica.join(node)
        replica.cluster("REPLICATE", primary.id)
        wait_until(lambda: replica.client.info("replication").get("master_link_status") == "up", "the copy")
        primary.program.process.send_signal(how)
        replica.cluster("FAILOVER", "TAKEOVER")
        async with asyncio.timeout(60):
            while True:
                with contextlib.suppress(StoreError, TimeoutError):
                    async with QueueAwareTimeout(TIMEOUT_SECONDS).waiting():
                        assert await spent(store, namespace) == 5
                    break
                await asyncio.sleep(0.05)
