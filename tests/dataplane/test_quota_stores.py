"""Both stores keep the same books."""

import asyncio

import pytest

from inferenceguard_filters.processor.quota_store import open_store
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_filters.quotas import memory
from inferenceguard_filters.quotas.claims import BACKGROUND_MARK, Claim, Ticket
from inferenceguard_filters.quotas.store import StoreError
from inferenceguard_filters.quotas.valkey import ValkeyStore
from rigs.gateway import COMMAND
from rigs.processes import free_port, running
from rigs.released import FIRST, released_source
from rigs.valkey import Valkey

LEASE_SECONDS = 4


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as server:
        yield server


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


async def test_a_refusal_says_how_much_is_reserved_for_background_work(store):
    for name, tokens in (("plain", 30), (BACKGROUND_MARK + "a", 20), (BACKGROUND_MARK + "b", 40)):
        await store.reserve(ticket(name, tokens), force=False)
    await store.settle(ticket(BACKGROUND_MARK + "a", 20), 20)
    (balance,) = await store.reserve(ticket("late", 50), force=False)
    assert (balance.spent, balance.reserved, balance.background) == (20, 70, 40)


async def test_a_charge_that_comes_twice_counts_once(store):
    await store.reserve(ticket("a", 60), force=False)
    for _ in range(2):
        await store.settle(ticket("a", 60), 25)
        assert await books(store) == [(25, 0)]


async def test_a_reservation_that_comes_after_its_settlement_is_not_made(store):
    await store.settle(ticket("a", 60), 0)
    await store.reserve(ticket("a", 60), force=True)
    assert await books(store) == [(0, 0)]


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
    await store.settle(ticket("a", 1, per_seconds=3), 99)
    assert await books(store, per_seconds=3) == [(99, 0)]
    await asyncio.sleep(3.1)
    assert await books(store, per_seconds=3) == [(0, 0)]


async def test_the_version_1_layout_opens(valkey):
    valkey.client.set("inferenceguard:v1:{ns}:q0:k:spent", 40, px=600_000)
    valkey.client.set("inferenceguard:v1:{ns}:q0:k:reserved", 12)
    valkey.client.zadd("inferenceguard:v1:{ns}:q0:k:leases", {"lapsed:5": 1, "live:7": 2**52})
    store = ValkeyStore(valkey.url, valkey.password)
    assert await books(store) == [(40, 7)]
    await store.close()


async def test_a_released_processor_shares_the_counters(valkey):
    """As during an upgrade."""
    valkey.client.flushall()
    script = (released_source(FIRST) / "filters/inferenceguard_filters/quotas/counters.lua").read_text()
    keys = [f"inferenceguard:v1:{{ns}}:q0:k:{part}" for part in ("spent", "reserved", "leases")]

    def released(operation, number):
        return valkey.client.eval(script, 3, *keys, operation, "old", 15_000, number, 30, 100, 600_000)

    store = ValkeyStore(valkey.url, valkey.password)
    await store.reserve(ticket("new", 20), force=False)
    assert released("reserve", 0)[0][:2] == [0, 20]
    await store.settle(ticket("new", 20), 5)
    assert await books(store) == [(5, 30)]
    released("settle", 7)
    assert await books(store) == [(12, 0)]
    await store.close()


async def test_a_primary_that_was_demoted_is_dialled_afresh(valkey):
    store = ValkeyStore(valkey.url, valkey.password)
    await store.ping()
    before = valkey.client.info()["total_connections_received"]
    valkey.client.replicaof("127.0.0.1", free_port())
    with pytest.raises(StoreError, match="read only"):
        await store.reserve(ticket("a", 1), force=False)
    valkey.client.replicaof("NO", "ONE")
    await store.reserve(ticket("a", 1), force=False)
    assert valkey.client.info()["total_connections_received"] == before + 1
    await store.close()


def test_an_address_with_an_unknown_option_is_refused():
    with pytest.raises(UserError, match="rediss:// for TLS"):
        open_store("redis://127.0.0.1:6379?ssl=true")


@pytest.mark.parametrize("text", ["0", "2s", "-5", "5001"])
def test_a_timeout_out_of_range_is_refused(monkeypatch, text):
    monkeypatch.setenv("INFERENCEGUARD_QUOTA_STORE_TIMEOUT_MS", text)
    with pytest.raises(UserError, match="from 1 to 5000"):
        open_store("redis://127.0.0.1:6379")


def test_a_wrong_password_is_logged_before_any_request(valkey, tmp_path):
    command = [*COMMAND, "processor", "--control-plane", f"unix:{tmp_path}/none", "--quota-store", valkey.url]
    command += ["--listen", f"127.0.0.1:{free_port()}", "--metrics", f"127.0.0.1:{free_port()}"]
    with running(command, tmp_path / "log", env={"INFERENCEGUARD_QUOTA_STORE_PASSWORD": "swordfish"}) as processor:
        processor.wait_until(lambda: "Check its address and password" in processor.output(), "the complaint")
        assert "swordfish" not in processor.output()
