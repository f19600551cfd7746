"""The books stay right when a real Valkey falls silent. Every setting is the one that production has."""

import asyncio
import contextlib
import signal

import pytest
from prometheus_client import CollectorRegistry

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.quotas import QuotaPolicy
from inferenceguard_filters.quotas.accounts import Accounts
from inferenceguard_filters.quotas.claims import Demand
from inferenceguard_filters.quotas.store import StoreError
from inferenceguard_filters.quotas.valkey import ValkeyStore
from inferenceguard_filters.telemetry.metrics import Telemetry
from rigs.valkey import Valkey, valkey_cluster

QUOTA = QuotaPolicy(name="teams", header="x-team", tokens=10**9, per_seconds=600)


@pytest.fixture
def valkey(tmp_path):
    with Valkey(tmp_path) as server:
        yield server


@contextlib.asynccontextmanager
async def accounts_at(server):
    """Leaving it waits for whatever is still being sent."""
    accounts = Accounts(ValkeyStore(server.url, server.password), Telemetry(CollectorRegistry()))
    await accounts.check_store()
    try:
        yield accounts
    finally:
        await accounts.close()


@contextlib.contextmanager
def frozen(server):
    """What it is sent meanwhile is applied afterwards, even if the sender has hung up."""
    server.program.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.program.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def paused(server):
    """What it is sent meanwhile is dropped if the sender hangs up."""
    server.client.client_pause(60_000, all=False)
    try:
        yield
    finally:
        server.client.client_unpause()


async def reserve(accounts, namespace="a"):
    policy = Policy(name=f"{namespace}/guard", quotas=(QUOTA,))
    return (await accounts.reserve(policy, {"x-team": "t"}, Demand(60, True, 40))).ticket


async def reserve_many(accounts, count, namespace="a"):
    return await asyncio.gather(*(reserve(accounts, namespace) for _ in range(count)), return_exceptions=True)


@pytest.mark.parametrize("silence", [frozen, paused])
async def test_a_pause_leaves_no_reservation_and_each_charge_counts_once(valkey, silence):
    async with accounts_at(valkey) as accounts:
        tickets = await reserve_many(accounts, 20)
        with silence(valkey):
            first_tries = [accounts.settle("a/guard", ticket, 7) for ticket in tickets[:10]]
            assert {type(end) for end in await reserve_many(accounts, 10)} == {StoreError}
            await asyncio.gather(*first_tries)
        for ticket in tickets[10:]:
            accounts.settle("a/guard", ticket, 7)
    assert (valkey.total("reserved"), valkey.total("spent")) == (0, 20 * 7)


async def test_a_caller_who_leaves_while_reserving_leaves_no_reservation(valkey):
    async with accounts_at(valkey) as accounts:
        await accounts.settle("a/guard", await reserve(accounts), 7)
        with frozen(valkey), pytest.raises(TimeoutError):
            await asyncio.wait_for(reserve(accounts), 0.2)
    assert (valkey.total("reserved"), valkey.total("spent")) == (0, 7)


async def test_a_charge_whose_connection_is_cut_is_sent_again(valkey):
    async with accounts_at(valkey) as accounts:
        ticket = await reserve(accounts)
        with paused(valkey):
            first_try = accounts.settle("a/guard", ticket, 7)
            while not first_try.done():
                await asyncio.sleep(0.01)
                valkey.client.client_kill_filter(_type="normal", skipme=True)
    assert (valkey.total("reserved"), valkey.total("spent")) == (0, 7)


@pytest.mark.parametrize(("lost", "silent", "sound"), [(0, "b", "c"), (1, "c", "b")], ids=["the-given-node", "another"])
async def test_a_silent_shard_fails_its_own_tenants_and_no_others(tmp_path, lost, silent, sound):
    with valkey_cluster(tmp_path) as nodes:
        async with accounts_at(nodes[0]) as accounts:
            for namespace in (silent, sound):
                await accounts.settle("guard", await reserve(accounts, namespace), 1)
            served = 0
            with frozen(nodes[lost]):
                waiting = asyncio.ensure_future(reserve_many(accounts, 100, silent))
                while not waiting.done():
                    await accounts.settle("guard", await reserve(accounts, sound), 1)
                    served += 1
                    assert served < 20_000, "they wait for as long as the other shard answers"
                assert {type(end) for end in waiting.result()} == {StoreError}
                await accounts.settle("guard", await reserve(accounts, sound), 1)
        assert [node.total("reserved") for node in nodes] == [0, 0, 0]
        assert (nodes[lost].total("spent"), nodes[1 - lost].total("spent")) == (1, served + 2)


async def test_a_burst_that_queues_for_longer_than_the_timeout_is_all_reserved(valkey):
    async with accounts_at(valkey) as accounts:
        await reserve_many(accounts, 5000)
    assert valkey.total("reserved") == 5000 * 100
