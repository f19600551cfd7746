"""With default settings and real time, a hung replica leaves rotation and a busy one does not. It takes 3 minutes."""

import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs import replicas
from rigs.client import question
from rigs.engine import Reply
from rigs.gateway import gateway
from rigs.processes import wait_until


def play(script, counter):
    """Callers come for a minute. Returns their answers, how long the longest waited, and the groups that are out."""
    with contextlib.ExitStack() as stack:
        sick, *_ = engines = [stack.enter_context(replicas.Replica()) for _ in range(3)]
        running = stack.enter_context(
            gateway(*engines, spec={"routing": "Affinity", "health": {"action": "Quarantine"}})
        )
        wait_until(lambda: running.metric("inferenceguard_groups", state="Healthy") == 3, "every replica to pass")
        last = {"canary": "embedding", "result": "refused"}
        wait_until(lambda: running.metric("inferenceguard_canaries_total", **last) == 3, "the first round to end")
        if counter:
            sick.pages["/metrics"] = lambda _: Reply([b"vllm:kv_cache_usage_perc %d\n" % counter()])
        sick.behaviour, asked = script, []
        with ThreadPoolExecutor(30) as pool:
            for number in range(30):
                asked.append(pool.submit(timed, running, question(f"{number}?", stream=bool(number % 2), max_tokens=8)))
                time.sleep(2)
        statuses, waits = zip(*(one.result() for one in asked), strict=True)
        return set(statuses), max(waits), running.metric("inferenceguard_groups", state="Quarantined")


def timed(running, request):
    started = time.monotonic()
    return running.ask(request, timeout=200).status, time.monotonic() - started


def hung(_):
    threading.Event().wait(200)
    return Reply([])  # The caller has long gone.


def in_a_long_prefill():
    done_at = []

    def script(request):
        done_at.append(time.monotonic() + 150)
        time.sleep(max(0, done_at[0] - time.monotonic()))
        return replicas.healthy(request)

    return script


def with_one_slot():
    """It takes 125 s over a long essay, and meanwhile serves nobody else."""
    slot = threading.Lock()

    def script(request):
        with slot:
            time.sleep(125 * (b"essay" in request.body))
            return replicas.healthy(request)

    return script


def ask_for_an_essay():
    """Returns the answer's status, how many replicas were asked, and how many convictions there were."""
    with (
        replicas.Replica(with_one_slot()) as one,
        replicas.Replica(with_one_slot()) as two,
        gateway(one, two) as running,
    ):
        wait_until(lambda: running.metric("inferenceguard_groups", state="Healthy") == 2, "every replica to pass")
        status, _ = timed(running, question("Write an essay."))
        convictions = running.metric("inferenceguard_health_events_total", reason="Unresponsive")
        return status, len(one.received) + len(two.received), convictions


@pytest.mark.timeout(400)
def test_hung_is_told_from_busy():
    with ThreadPoolExecutor(4) as pool:
        essay = pool.submit(ask_for_an_essay)
        scenes = [(hung, None), (hung, lambda: 7), (in_a_long_prefill(), itertools.count().__next__)]
        without_counters, with_counters, busy = pool.map(lambda scene: play(*scene), scenes)
    for statuses, seconds, out in (without_counters, with_counters):
        assert (statuses, out, seconds < 120) == ({200}, 1, True)
    assert (busy[0], busy[2]) == ({200}, 0)
    assert essay.result() == (200, 1, 0)
