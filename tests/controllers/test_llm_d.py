"""llm-d's real picker before three replicas, one of which answers empty. `-s` prints the counts."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rigs import engine, replicas
from rigs.certificates import Authority
from rigs.client import ask, question
from rigs.gateway import gateway
from rigs.llm_d import lose_packets_to, picker_alone, private_network, real_picker
from rigs.processes import wait_until

CALLERS = 300
IDLE = b"vllm:num_requests_waiting 0\nvllm:num_requests_running 0\nvllm:kv_cache_usage_perc 0\n"
BUSY = b"# TYPE vllm:num_requests_waiting gauge\n" + IDLE.replace(b"waiting 0", b"waiting 500")
VERIFIER = "destination-endpoint-served-verifier"
SERVED = "x-conformance-test-served-endpoint"
"""The picker's own conformance plugin puts in this header whom it was told served."""


@pytest.fixture
def pool():
    with private_network(), ExitStack() as stack:
        three = [stack.enter_context(replicas.Replica(address=(f"127.0.0.{n}", 0))) for n in (2, 3, 4)]
        for replica in three:
            replica.pages["/metrics"] = engine.Reply([IDLE], "text/plain")
        addresses, plugins = [one.address for one in three], [VERIFIER, "inflight-load-producer"]

        def start(more=(), **settings):
            return stack.enter_context(real_picker(addresses, [*plugins, *more], **settings))

        yield SimpleNamespace(replicas=three, bad=three[0], picker=start(), start=start)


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


@pytest.mark.parametrize("has_peer", [False, True])
def test_requests_that_it_holds_when_it_freezes_are_let_go_once_it_is_marked_down(pool, has_peer):
    """They would otherwise wait for an hour. Each second's calls go to one picker, so they are spread over several."""
    pickers, process = [pool.picker, *([pool.start()] if has_peer else [])], pool.picker.program.process
    flags = [word for one in pickers for word in ("--picker", one.url)]
    with gateway(*pool.replicas, spec={"responses": {"pickerTimeout": "1h"}}, flags=flags) as running:

        def logged(words):
            return sum(words in line["message"] for line in running.log_lines())

        assert SERVED in running.ask(question()).headers
        process.send_signal(signal.SIGSTOP)
        with ThreadPoolExecutor(40) as threads:
            calls = [time.sleep(0.25) or threads.submit(running.ask, question()) for _ in range(40)]
        assert failed(one.result() for one in calls) == 0
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: SERVED in running.ask(question()).headers, "the picker to be asked again")
        assert has_peer or (logged("down or frozen"), logged("works again")) == (1, 1)


def reading(picker, name):
    families = text_string_to_metric_families(picker.scrape())
    return sum(one.value for family in families for one in family.samples if one.name == name)


@contextmanager
def open_streams(pool, url, count=12):
    """Each has begun, and goes on when the block ends. They must all arrive whole."""
    go_on, begun, whole = threading.Event(), set(), engine.chat_stream(engine.GOOD_TOKENS)
    held = replace(whole, pieces=[*whole.pieces[:3], lambda: go_on.wait(120), *whole.pieces[3:]])

    def other(request):
        return replicas.healthy(request) if replicas.is_canary(request) else engine.chat_reply("Tides.", usage=(20, 7))

    for replica in pool.replicas:
        replica.behaviour = lambda request: held if request.json.get("user") else other(request)

    def stream(n):
        return ask(url, question(f"{n}: and why?", stream=True, user="held"), on_piece=lambda _: begun.add(n))

    with ThreadPoolExecutor(count) as threads:
        seen = threads.map(stream, range(count))
        try:
            wait_until(lambda: len(begun) == count, "the streams to begin")
            yield
        finally:
            go_on.set()
        assert [(one.body, one.cut) for one in seen] == [(whole.body, False)] * count


@pytest.mark.parametrize("resume", [False, True])
def test_it_counts_each_stream_to_its_end_and_none_is_lost_when_it_dies_or_freezes(pool, resume):
    spec = {"responses": {"resume": resume, "pickerTimeout": "10s"}, "failurePolicy": "FailClosed"}
    with gateway(*pool.replicas, spec=spec, flags=("--picker", pool.picker.url)) as running:
        with open_streams(pool, running.url):
            wait_until(lambda: reading(pool.picker, "llm_d_epp_inflight_tokens") == 0, "the prompts to be let go")
            assert reading(pool.picker, "llm_d_epp_inflight_requests") == 12
        wait_until(lambda: reading(pool.picker, "llm_d_epp_inflight_requests") == 0, "the streams to be let go")
        assert reading(pool.picker, "llm_d_epp_response_size_bytes_sum") == 12 * len(
            engine.chat_stream(engine.GOOD_TOKENS).body
        )
        assert running.ask(question()).status == 200
        wait_until(lambda: reading(pool.picker, "llm_d_epp_request_output_tokens_sum") == 7, "the usage")

        with open_streams(pool, running.url):
            pool.picker.program.process.kill()
            assert running.ask(question()).code == "guard_unavailable"
        again = pool.start(port=pool.picker.address.port)
        wait_until(lambda: SERVED in running.ask(question()).headers, "the new picker to be asked")
        with open_streams(pool, running.url):
            again.program.process.send_signal(signal.SIGSTOP)
        assert running.ask(question()).code == "guard_unavailable"
        assert running.failed_open() == 0


def saturated(pool, **flow_control):
    """A picker whose flow control queues every request."""
    for replica in pool.replicas:
        replica.pages["/metrics"] = engine.Reply([BUSY], "text/plain")
    return pool.start(featureGates=["flowControl"], flowControl=flow_control)


def test_at_default_settings_its_queue_is_waited_for_and_a_picker_that_never_chooses_is_not(pool):
    """It takes the real 60 s and 65 s, side by side."""
    sound, endless = saturated(pool), saturated(pool, defaultRequestTTL="0s")
    with (
        gateway(*pool.replicas, flags=("--picker", sound.url)) as patient,
        gateway(*pool.replicas, flags=("--picker", endless.url)) as going_round,
        ThreadPoolExecutor(2) as threads,
    ):
        refused, served = threads.map(lambda one: ask(one.url, question(), timeout=120), (patient, going_round))
        assert (refused.status in (429, 503), refused.code, failed([served])) == (True, None, 0)
        print(f"\nAt the end of its own time the picker said {refused.status} {refused.body}.")
        assert going_round.metric("inferenceguard_picker_gaps_total", reason="timeout") == 1
        wait_until(lambda: reading(endless, "llm_d_epp_flow_control_queue_size") == 0, "its queue to empty")


def test_its_certificate_is_verified_where_it_has_been_given_one(pool, tmp_path):
    Authority(tmp_path).issue("tls", hosts=["127.0.0.1"])
    certified = pool.start(flags=[f"--cert-path={tmp_path}"])
    for picker, is_asked in ((certified, True), (pool.picker, False)):
        with gateway(*pool.replicas, flags=("--picker", picker.url, "--ca-file", str(tmp_path / "ca.crt"))) as running:
            assert (SERVED in running.ask(question()).headers) is is_asked
