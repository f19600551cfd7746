"""Real vLLM with two data-parallel ranks, and as prefill and decode workers. `record_property` has the timings."""

import asyncio
import json
import re
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.health import Group, Monitor
from inferenceguard_operator.spec.health import Health
from inferenceguard_operator.workloads.endpoints import Endpoint, Role
from rigs.client import ask
from rigs.gateway import gateway, guard_document
from rigs.llama import SERVED_NAME
from rigs.processes import wait_until
from rigs.real import started, vllm, vllm_fleets
from rigs.real.scenes import CAPITAL, request_for
from rigs.sidecar import PREFILLER, Sidecar

pytestmark = [pytest.mark.vllm, pytest.mark.fleet]
REQUEST = request_for("chat", CAPITAL, 17)
ON_RANKS = pytest.mark.parametrize("fleet", ["vllm-ranks"], indirect=True)
ONE_CANARY = {"canaries": [{"name": "answer"}]}
"""The others would keep an engine on a CPU busy for minutes."""
OWN_CANARY = {"name": "capital", "request": REQUEST | {"max_tokens": 10}, "expect": {"matches": "Paris"}}


@pytest.fixture(scope="module")
def fleet(request):
    """Its servers take 5 to 8 GB, so they are not kept for the whole session."""
    with started(request.param) as urls:
        yield urls


@pytest.fixture
def ranks(fleet, tmp_path):
    """A guard that is told nothing of the ranks, before the one replica."""
    (url,) = fleet
    document = guard_document()
    document["spec"] = {"backend": document["spec"]["backend"], "health": ONE_CANARY}
    (tmp_path / "guard.yaml").write_text(json.dumps(document))
    with gateway(url, use_file=False, flags=("-f", tmp_path / "guard.yaml")) as running:
        wait_until(lambda: running.metric("inferenceguard_groups", state="Healthy") == 2, "both ranks", timeout=300)
        running.engine = url
        yield running


def told(running, reason):
    return [line["group"].partition("/")[2] for line in running.log_lines() if line.get("reason") == reason]


def is_good(seen):
    return seen.status == 200 and "Paris" in (seen.json["choices"][0]["message"]["content"] or "")


@ON_RANKS
def test_nan_on_one_rank_is_blamed_on_it_and_callers_get_the_other(ranks, record_property):
    with vllm_fleets.poisoned_rank(ranks.engine, 1):
        direct = [is_good(ask(ranks.engine, REQUEST, timeout=300)) for _ in range(4)]
        assert sorted(set(direct)) == [False, True]
        since, meanwhile = time.monotonic(), []
        while not told(ranks, "Quarantined"):
            meanwhile.append(ranks.ask(REQUEST, timeout=300))
            assert time.monotonic() - since < 240
        record_property("seconds_to_quarantine", round(time.monotonic() - since, 1))
        record_property("failed_meanwhile", f"{sum(not is_good(one) for one in meanwhile)} of {len(meanwhile)}")
        assert all(is_good(one) or one.status == 502 for one in meanwhile)
        assert told(ranks, "Quarantined") == ["rank-1"]
        time.sleep(2)  # For the processor to hear of it.
        faults = ranks.metric("inferenceguard_faults_total")
        assert all(is_good(ranks.ask(REQUEST, timeout=300)) for _ in range(6))
        assert ranks.metric("inferenceguard_faults_total") == faults


@ON_RANKS
def test_a_frozen_rank_is_found_while_the_other_works_and_its_callers_are_answered(ranks, record_property):
    def timed():
        return ranks.ask(REQUEST, timeout=400), time.monotonic()

    with vllm_fleets.frozen_rank(ranks.engine, 1), ThreadPoolExecutor(32) as pool:
        since, calls = time.monotonic(), []
        while not told(ranks, "Unresponsive"):
            calls += [(time.monotonic(), pool.submit(timed)) for _ in range(1 if calls else 4)]
            time.sleep(8)
            assert time.monotonic() - since < 300
        assert told(ranks, "Unresponsive") == ["rank-1"]
        assert all(is_good(call.result()[0]) for _, call in calls)
        waits = [round(call.result()[1] - sent) for sent, call in calls]
        record_property("seconds_each_caller_waited", waits)
        assert ranks.metric("inferenceguard_rescues_total") > 0, "no caller met the frozen rank"


def transferred(url):
    with urllib.request.urlopen(f"{url}/metrics", timeout=60) as page:
        return float(re.search(r"(?m)^vllm:external_prefix_cache_hits_total\S* (\S+)", page.read().decode())[1])


@pytest.mark.parametrize("fleet", ["vllm-pairs"], indirect=True)
@pytest.mark.parametrize("canary", [{"name": "answer"}, OWN_CANARY], ids=["built-in", "own"])
async def test_a_prefill_worker_that_corrupts_only_what_it_hands_on_is_blamed(fleet, canary, record_property):
    """The built-in canary needs about a token a second, and a longer run of failures while it has few passes."""
    good, bad, decode = (url.removeprefix("http://") for url in fleet)
    model = ModelPolicy(names=(SERVED_NAME,), context_length=vllm.WINDOW, engine=Engine.VLLM)
    monitor, health = Monitor(), Health.model_validate({"canaries": [canary], "interval": "20s"})

    async def until(**states):
        async with asyncio.timeout(600):
            while {row["group"]: row["state"] for row in monitor.view("g").rows} != states:
                await asyncio.sleep(0.2)
        return monitor.view("g")

    with Sidecar(decode) as sidecar:
        places = {"good": (good, Role.PREFILL), "bad": (bad, Role.PREFILL), "decode": (sidecar.address, Role.DECODE)}
        groups = [Group(name, name, (Endpoint(at, role=role),), role=role) for name, (at, role) in places.items()]
        monitor.watch(Policy(name="g", model=model), health, groups)
        before, running = transferred(f"http://{decode}"), asyncio.create_task(monitor.run())
        try:
            await until(good="Healthy", bad="Healthy", decode="Healthy")
            assert transferred(f"http://{decode}") > before
            with vllm_fleets.corrupt_transfers(f"http://{bad}"):
                since = time.monotonic()
                view = await until(good="Healthy", bad="Quarantined", decode="Healthy")
                record_property("seconds_to_quarantine", round(time.monotonic() - since, 1))
                record_property("evidence", view.condition["message"])
                running.cancel()
                assert (view.replicas, view.workers.prefillers) == ((sidecar.address,), (good,))
                assert is_good(ask(f"http://{bad}", REQUEST, timeout=300))
                for prefill in (good, bad):
                    salted, header = REQUEST | {"cache_salt": str(time.time())}, {PREFILLER: prefill}
                    seen = ask(f"http://{sidecar.address}", salted, headers=header, timeout=300)
                    assert is_good(seen) is (prefill == good)
        finally:
            running.cancel()
