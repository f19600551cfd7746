"""Real llama.cpp with one slot and no metrics, which shows nothing while it writes an answer that is not streamed."""

import contextlib
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

from rigs.client import ask, question
from rigs.gateway import gateway, guard_document
from rigs.llama import SERVED_NAME, llama_server
from rigs.processes import wait_until

pytestmark = [pytest.mark.minutes, pytest.mark.timeout(900)]

_BUSY_SECONDS = 130
_BURST = 60


@pytest.fixture
def pool(tmp_path):
    """The guard, and each replica's process by its URL. All settings are the defaults."""
    document, file = guard_document(), tmp_path / "guard.yaml"
    file.write_text(json.dumps(document | {"spec": {"backend": document["spec"]["backend"]}}))
    with contextlib.ExitStack() as stack:
        urls = [stack.enter_context(llama_server(context_length=1024, flags=("--parallel", 1))) for _ in range(2)]
        running = stack.enter_context(gateway(*urls, use_file=False, flags=("-f", file)))
        last = {"canary": "embedding"}
        wait_until(lambda: running.metric("inferenceguard_canaries_total", **last) >= 2, "the first round to end", 400)
        children = psutil.Process().children()
        yield running, {url: next(one for one in children if str(urlsplit(url).port) in one.cmdline()) for url in urls}


def ask_for_an_essay(running, threads, servers):
    """Returns the answer to come, and the replica that writes it."""

    def writer():
        slots = {url: ask(url, path="/slots", method="GET").json[0] for url in servers}
        return next((url for url, slot in slots.items() if slot.get("params", {}).get("n_predict") == 200), None)

    essay = question("Write a long essay on the tides.", model=SERVED_NAME, max_tokens=200, temperature=0)
    return threads.submit(running.ask, essay, timeout=600), wait_until(writer, "a replica to begin the essay", 200)


def convictions(running):
    return running.metric("inferenceguard_health_events_total", reason="Unresponsive")


def test_a_frozen_server_is_convicted_before_its_answer_is_overdue_and_a_peer_writes_that(pool):
    running, servers = pool
    with ThreadPoolExecutor(1) as threads:
        answer, url = ask_for_an_essay(running, threads, servers)
        servers[url].suspend()
        try:
            frozen_at = time.monotonic()
            wait_until(lambda: time.sleep(1) or convictions(running), "the conviction", 200)  # Overdue at 290 s.
            print(f"Convicted {time.monotonic() - frozen_at:.0f} s after it froze.")
            assert answer.result().status == 200
        finally:
            servers[url].resume()


def test_a_slow_answer_comes_to_no_harm_though_a_burst_of_requests_waits_behind_it(pool):
    """The server runs for a twentieth of each second, so it answers pages in time and is slow to generate."""
    running, servers = pool
    with ThreadPoolExecutor(1) as threads, contextlib.ExitStack() as burst:
        answer, url = ask_for_an_essay(running, threads, servers)
        body, server, began = json.dumps({"prompt": "1, 2,", "max_tokens": 1}).encode(), servers[url], time.monotonic()
        server.suspend()  # It finds them all waiting at once.
        try:
            for _ in range(_BURST):
                caller = burst.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
                caller.sendall(b"POST /v1/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
            while time.monotonic() - began < _BUSY_SECONDS:
                server.resume()
                time.sleep(0.05)
                server.suspend()
                time.sleep(0.95)
        finally:
            server.resume()
        assert not answer.done(), "the answer was too quick to prove anything"
        burst.close()
        assert (answer.result().status, convictions(running)) == (200, 0)
        assert running.metric("inferenceguard_rescues_total") == 0
