"""Both stores keep the same books."""

import asyncio

import pytest

from inferenceguard_filters.quotas import memory
from inferenceguard_filters.quotas.claims import Claim, Ticket
from inferenceguard_filters.quotas.valkey import ValkeyStore
from rigs.valkey import Valkey

LEASE_SECONDS = 2


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as running:
        yield running


@pytest.fixture(params=["memory", "valkey"])
async def store(request, valkey, monkeypatch):
    valkey.client.flushall()
    monkeypatch.setattr(memory, "LEASE_SECONDS", LEASE_SECONDS)
    shared = request.param == "valkey"
    opened = ValkeyStore(valkey.url, valkey.password, LEASE_SECONDS) if shared else memory.MemoryStore()
    yield opened
    await opened.close()


def ticket(name, tokens, limits=(100,), per_seconds=600):
    claims = [
        Claim(quota="q", counter=f"{{ns}}:q{n}:k", tokens=tokens, limit=limit, per_seconds=per_seconds)
        for n, limit in enumerate(limits)
    ]
    return Ticket(id=name, claims=claims)


async def books(store, limits=(100,), **options):
    balances = await store.reserve(ticket("too-large", 10**9, limits, **options), force=False)
    return [(balance.spent, balance.reserved) for balance in balances]


async def test_a_reservation_gives_way_to_its_charge(store):
    await store.reserve(ticket("a", 60), force=False)
    await store.reserve(ticket("b", 41), force=False)
    assert await books(store) == [(0, 60)]
    await store.settle(ticket("a", 60), 25)
    await store.reserve(ticket("c", 90), force=True)
    assert await books(store) == [(25, 90)]


async def test_several_quotas_are_reserved_together_or_not_at_all(store):
    await store.reserve(ticket("a", 60, (100, 50)), force=False)
    assert await books(store, (100, 50)) == [(0, 0), (0, 0)]


async def test_a_lease_lapses_unless_it_is_renewed_and_a_late_charge_still_counts(store):
    kept, dropped = ticket("kept", 10), ticket("dropped", 20)
    for one in (dropped, kept):
        await store.reserve(one, force=False)
    async with asyncio.timeout(60):
        while await books(store) == [(0, 30)]:
            await store.renew([kept])
            await asyncio.sleep(0.05)
    await store.renew([dropped])
    await store.settle(dropped, 7)
    assert await books(store) == [(7, 10)]


async def test_spending_is_forgotten_when_the_period_ends(store):
    await store.settle(ticket("a", 1, per_seconds=1), 99)
    assert await books(store, per_seconds=1) == [(99, 0)]
    await asyncio.sleep(1.1)
    assert await books(store, per_seconds=1) == [(0, 0)]


async def test_the_version_1_layout_opens(valkey):
    valkey.client.set("inferenceguard:v1:{ns}:q0:k:spent", 40, px=600_000)
    valkey.client.set("inferenceguard:v1:{ns}:q0:k:reserved", 12)
    valkey.client.zadd("inferenceguard:v1:{ns}:q0:k:leases", {"lapsed:5": 1, "live:7": 2**52})
    store = ValkeyStore(valkey.url, valkey.password)
    assert await books(store) == [(40, 7)]
    await store.close()
