"""llm-d's real picker before three replicas, one of which answers empty. `-s` prints the counts."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rigs import engine, replicas
from rigs.client import ask, question
from rigs.gateway import gateway
from rigs.llm_d import lose_packets_to, picker_alone, private_network, real_picker
from rigs.processes import wait_until

CALLERS = 300
IDLE = b"vllm:num_requests_waiting 0\nvllm:num_requests_running 0\nvllm:kv_cache_usage_perc 0\n"
SERVED = "x-conformance-test-served-endpoint"
"""The picker's own conformance plugin puts in this header whom it was told served."""


@pytest.fixture
def pool():
    with private_network(), ExitStack() as stack:
        three = [stack.enter_context(replicas.Replica(address=(f"127.0.0.{n}", 0))) for n in (2, 3, 4)]
        for replica in three:
            replica.pages["/metrics"] = engine.Reply([IDLE], "text/plain")
        addresses, plugins = [one.address for one in three], ["destination-endpoint-served-verifier"]
        picker = stack.enter_context(real_picker(addresses, plugins))
        yield SimpleNamespace(replicas=three, bad=three[0], picker=picker)


def call(url, callers=CALLERS):
    """Each has a prompt of its own, and every other one streams. Returns what each saw, in order."""
    requests = (question(f"{n}: why do tides change?", seed=n, stream=n % 2 == 1) for n in range(callers))
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(lambda request: ask(url, request), requests))


def failed(seen):
    good = {engine.chat_reply("".join(engine.GOOD_TOKENS)).body, engine.chat_stream(engine.GOOD_TOKENS).body}
    return sum(one.status != 200 or one.body not in good for one in seen)


def choices(pool):
    """How often the picker has chosen each replica, by its own count."""
    samples = [one for family in text_string_to_metric_families(pool.picker.scrape()) for one in family.samples]
    chosen = [one for one in samples if one.name == "llm_d_epp_scheduler_attempts_total"]
    return [sum(one.value for one in chosen if one.labels["port"] == str(r.server_port)) for r in pool.replicas]


def test_with_the_picker_alone_the_bad_replicas_callers_fail(pool):
    pool.bad.behaviour = replicas.null_content
    with picker_alone(pool.picker) as url:
        failures = failed(call(url))
    print(f"\nThe picker alone: {failures} of {CALLERS} callers failed.")
    assert failures == len(pool.bad.received) > CALLERS / 6


def test_behind_the_guard_none_fails_and_every_choice_is_followed(pool):
    """The guard only reports here, so that the bad replica stays on offer and each of its callers needs a retry."""
    pool.bad.behaviour = replicas.null_content
    with gateway(*pool.replicas, spec={"routing": "Affinity"}, flags=("--picker", pool.picker.url)) as running:
        seen = call(running.url)
        assert running.failed_open() == running.metric("envoy_cluster_upstream_rq_retry_total") == 0
    attempts = [[one.headers["x-envoy-attempt-count"] for one in replica.received] for replica in pool.replicas]
    firsts = [one.count("1") for one in attempts]
    print(f"\nThe guard: {failed(seen)} of {CALLERS} failed. Chosen {choices(pool)}, and first attempts {firsts}.")
    assert (failed(seen), firsts) == (0, choices(pool))
    assert sum(one.count("2") for one in attempts) == firsts[0] > CALLERS / 6
    served = {one.json["seed"]: replica.address for replica in pool.replicas[1:] for one in replica.received}
    assert [one.headers[SERVED] for one in seen] == [served[n] for n in range(CALLERS)]


def test_it_stops_choosing_a_quarantined_replica(pool):
    spec = {"routing": "Affinity", "health": {"action": "Quarantine", "interval": "1s"}}
    with gateway(*pool.replicas, spec=spec, flags=("--picker", pool.picker.url)) as running:
        wait_until(lambda: running.metric("inferenceguard_groups", state="Healthy") == 3, "the canaries")
        pool.bad.behaviour = replicas.null_content

        def is_passed_over():
            before = choices(pool)
            assert failed(call(running.url, 30)) == 0
            return choices(pool)[0] == before[0] and sum(choices(pool)) == sum(before) + 30

        wait_until(is_passed_over, "the quarantine")
        before_quarantine = len(pool.bad.received)
        assert running.ask(question(padding="tide " * 2_000_000)).headers[SERVED] != pool.bad.address
        pool.picker.program.process.kill()
        assert (failed(call(running.url, 30)), len(pool.bad.received)) == (0, before_quarantine)


def test_no_caller_fails_when_it_freezes_or_its_node_is_lost(pool):
    process, at = pool.picker.program.process, "127.0.0.9"
    with gateway(*pool.replicas, flags=("--picker", f"https://{at}:{pool.picker.address.port}")) as running:
        assert SERVED in running.ask(question()).headers
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: running.metric("envoy_cluster_membership_healthy") == 0, "Envoy to notice")
        assert failed(call(running.url, 16)) == 0
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: SERVED in running.ask(question()).headers, "the picker to be asked again")

        lose_packets_to(at)
        assert failed(call(running.url, 16)) == 0
