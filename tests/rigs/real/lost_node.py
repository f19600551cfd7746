"""One of two real groups loses its second node under live SDK streams. benchmarks/lost_node.py has the method."""

import contextlib
import itertools
import math
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import httpx2
import openai

from rigs import worker_pods
from rigs.apiserver import api_server
from rigs.client import ask, question
from rigs.fleet import Fleet
from rigs.install import Operator, installed
from rigs.llama import SERVED_NAME
from rigs.processes import wait_until

FAULTS = {"freeze": "frozen", "freeze-idle": "frozen", "cut": "cut", "kill": "killed"}
"""By the method of `TwoNodes` that causes each, in the order in which to play them."""
ROUTES = DIRECT, GUARDED, RESUMING = ("direct", "guarded", "with resume")
WHOLE, ERROR, TIMED_OUT = "whole", "error", "timed out"
PATIENCE_SECONDS = 120
_NEW_REQUESTS, _GAP_SECONDS = 12, 3
_LIVE_TOKENS, _NEW_TOKENS = 48, 4
_SLOW_SECONDS = 30
_spaces = itertools.count()


@dataclass(frozen=True)
class Call:
    sent_at: float
    """In seconds after the fault, so below zero for a stream that was live then."""
    outcome: str
    longest_wait_seconds: float


@dataclass
class Outcome:
    """The times are in seconds after the fault, at the guard that resumes."""

    calls: dict[str, list[Call]] = field(default_factory=dict)
    avoided_at: float = math.inf
    """Envoy no longer has the group."""
    reasons: dict[str, float] = field(default_factory=dict)
    """When the guard's status first gave each as the group's."""
    pod_status_at: float | None = None
    leader_health: int = 0
    """What its /health said once the group was avoided."""
    returned_after_seconds: float | None = None
    """From the end of the fault."""

    def tally(self, route, *, live):
        return Counter(call.outcome for call in self.calls.get(route, ()) if (call.sent_at < 0) == live)


@contextlib.contextmanager
def control_plane():
    with tempfile.TemporaryDirectory() as folder, api_server() as cluster, installed(cluster, Path(folder)) as install:
        install.start_gateway(install.start_operator(Operator()))
        yield install


def play(install, groups, fault, *, await_return=False):
    """The first of the `groups` suffers the fault, behind two new guards."""
    for group in groups:  # One may still be finding its way back from an earlier fault.
        assert ask(group.url, question(model=SERVED_NAME, max_tokens=1), timeout=300).status == 200
    with contextlib.ExitStack() as stack:
        stack.callback(install.cluster.kubectl, "delete", "ig", "--all", "--all-namespaces")
        fleets = [_guarded(install, groups, stack, resume) for resume in (False, True)]
        urls = {DIRECT: [one.url for one in groups], GUARDED: [fleets[0].url], RESUMING: [fleets[1].url]}
        outcome = _Scene(groups[0], fleets, {} if fault.endswith("idle") else urls).play(FAULTS[fault])
        if await_return:
            mended_at = time.monotonic()
            wait_until(lambda: fleets[1].in_rotation() == {0, 1}, "the group to return", 600)
            outcome.returned_after_seconds = time.monotonic() - mended_at
        return outcome


def report(fault: str, outcome: Outcome) -> None:
    print(f"\n{fault}: new requests avoid the group after {outcome.avoided_at:.1f} s.")
    print(f"  The load average is {os.getloadavg()[1]:.0f}, over the last 5 minutes, on {os.cpu_count()} cores.")
    print(f"  Its leader's /health then says {outcome.leader_health}.")
    if outcome.pod_status_at:
        print(f"  Its worker's Pod shows the exit after {outcome.pod_status_at:.1f} s.")
    print("  Its reason in status:", ", ".join(f"{reason} at {at:.0f} s" for reason, at in outcome.reasons.items()))
    if outcome.returned_after_seconds:
        print(f"  It is back in rotation {outcome.returned_after_seconds:.0f} s after the fault's end.")
    if outcome.calls:
        print(f"\n| Route | Live streams | New requests | Of those, waited over {_SLOW_SECONDS} s | Longest wait |")
        print("|---|---|---|--:|--:|")
    for route, calls in outcome.calls.items():
        tallies = (outcome.tally(route, live=live).most_common() for live in (True, False))
        seen = " | ".join(", ".join(f"{count} {name}" for name, count in tally) for tally in tallies)
        slow = sum(call.sent_at > 0 and call.longest_wait_seconds > _SLOW_SECONDS for call in calls)
        print(f"| {route} | {seen} | {slow} | {max(call.longest_wait_seconds for call in calls):.0f} s |")
    sys.stdout.flush()


def _guarded(install, groups, stack, resume):
    """It has default settings, and a hostname, since two guards serve the same model."""
    fleet = Fleet(install, install.create_namespace(f"lost-node-{next(_spaces)}"), stack, size=2, engines=groups)
    spec = {"routing": None, "responses": {"resume": resume}, "hostnames": [f"{fleet.space}.example"]}
    fleet.start(2, spec, timeout=600)
    return fleet


def _one_conversation_on_each(fleet):
    """Affinity chooses a group by the prompt, so prompts are tried until each group has had one."""
    found, prompts = {}, _prompts("Explain the tides")
    while len(found) < len(fleet.leaders):
        before, prompt = fleet.requests_sent(), next(prompts)
        assert ask(fleet.url, question(prompt, model=SERVED_NAME, max_tokens=1), timeout=300).status == 200
        found |= dict.fromkeys(fleet.requests_sent() - before, prompt)
    return list(found.values())


def _prompts(start):
    return (f"{start} to a student who is {age} years old." for age in itertools.count(10))


class _Scene:
    def __init__(self, group, fleets, urls):
        self._group, self._fleets, self._outcome = group, fleets, Outcome()
        self._clients = {route: itertools.cycle([*map(_client, some)]) for route, some in urls.items()}
        self._calls = {route: [] for route in urls}
        self._began = math.inf

    def play(self, fault):
        guarded = [*map(_one_conversation_on_each, self._fleets)] if self._calls else [(), ()]
        live, new = zip(ROUTES, (guarded[0], *guarded), strict=True), _prompts("Explain the rain")
        with ThreadPoolExecutor(64) as pool:
            under_way = [self._call(pool, route, one, _LIVE_TOKENS) for route, prompts in live for one in prompts]
            assert all(event.wait(PATIENCE_SECONDS) for event in under_way), "a stream never got under way"
            with getattr(self._group, fault)():
                self._began = time.monotonic()
                watchers = [pool.submit(one) for one in (self._watch_envoy, self._watch_status)]
                watchers += [pool.submit(self._act_as_kubelet)] if fault == "killed" else []
                for prompt in itertools.islice(new, _NEW_REQUESTS if self._calls else 0):
                    time.sleep(_GAP_SECONDS)
                    for route in self._calls:
                        self._call(pool, route, prompt, _NEW_TOKENS)
                for route, calls in self._calls.items():
                    results = (call.result() for call in calls)
                    self._outcome.calls[route] = [Call(sent_at - self._began, *rest) for sent_at, *rest in results]
                for watcher in watchers:
                    watcher.result()
        return self._outcome

    def _call(self, pool, route, prompt, tokens):
        under_way = threading.Event()
        self._calls[route].append(pool.submit(_stream, next(self._clients[route]), prompt, tokens, under_way))
        return under_way

    @property
    def _seconds(self):
        return time.monotonic() - self._began

    def _watch_envoy(self):
        wait_until(lambda: 0 not in self._fleets[1].in_rotation(), "new requests to avoid the group", 200)
        self._outcome.avoided_at = self._seconds
        self._outcome.leader_health = ask(self._group.url, path="/health", method="GET").status

    def _watch_status(self):
        reasons = self._outcome.reasons
        while not reasons.keys() & {"Unresponsive", "PodLost"} and self._seconds < 200:
            time.sleep(1)
            reasons.setdefault(self._fleets[1].status()["replicas"][0]["reason"], self._seconds)

    def _act_as_kubelet(self):
        wait_until(lambda: self._group.second_node_has_exited, "the second node's program to exit")
        for fleet in reversed(self._fleets):
            fleet.set_pod_status("big-0-1", worker_pods.EXITED)
            self._outcome.pod_status_at = self._outcome.pod_status_at or self._seconds


def _client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=PATIENCE_SECONDS)


def _stream(client, prompt, tokens, under_way):
    """A stream is whole if it has one id, one ending, and as many tokens as were asked for."""
    times, chunks = [time.monotonic()], []
    options = {"max_tokens": tokens, "temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    try:
        for chunk in client.chat.completions.create(**question(prompt, model=SERVED_NAME), **options):
            chunks.append(chunk)
            times.append(time.monotonic())
            if len(chunks) == 4:
                under_way.set()
        endings = [choice.finish_reason for chunk in chunks for choice in chunk.choices if choice.finish_reason]
        is_whole = (len({chunk.id for chunk in chunks}), endings) == (1, ["length"])
        outcome = WHOLE if is_whole and chunks[-1].usage.completion_tokens == tokens else "garbled"
    except (openai.APITimeoutError, httpx2.TimeoutException):
        outcome = TIMED_OUT
    except (openai.APIError, httpx2.TransportError):
        outcome = ERROR
    waits = (later - earlier for earlier, later in itertools.pairwise([*times, time.monotonic()]))
    return times[0], outcome, max(waits)
