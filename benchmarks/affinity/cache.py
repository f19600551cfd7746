"""Cache hits and the time to the first token, with affinity and with round robin, on two real vLLM replicas."""

import random
import statistics
import time

from prometheus_client.parser import text_string_to_metric_families

from rigs.client import ask
from rigs.gateway import gateway
from rigs.llama import SERVED_NAME
from rigs.real import started

CONVERSATIONS, TURNS = 6, 4
WORDS = [
    "tide",
    "moon",
    "river",
    "stone",
    "forest",
    "cloud",
    "harbour",
    "window",
    "garden",
    "bridge",
    "valley",
    "candle",
]


def text(chance, words):
    return " ".join(chance.choices(WORDS, k=words))


def cache_counts(urls):
    pages = (ask(url, None, "/metrics", method="GET").body.decode() for url in urls)
    samples = [one for page in pages for family in text_string_to_metric_families(page) for one in family.samples]
    names = ("vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total")
    return [sum(one.value for one in samples if one.name == name) for name in names]


def take_turn(running, messages):
    """Returns the time to the first token. The guard holds the stream's first byte until then."""
    request = {"model": SERVED_NAME, "messages": messages, "stream": True, "max_tokens": 2, "temperature": 0}
    sent, pieces = time.monotonic(), []
    seen = running.ask(request, on_piece=lambda _: pieces.append(time.monotonic()), timeout=300)
    assert seen.status == 200, seen.body
    return pieces[0] - sent


def measure(running, urls):
    """One request at a time. The conversations take their turns in a shuffled order, the same for each routing."""
    chance, waits = random.Random(1), []
    system = {"role": "system", "content": text(chance, 250)}
    conversations = [[system] for _ in range(CONVERSATIONS)]
    for url in urls:
        assert ask(url, {}, "/reset_prefix_cache").status == 200
    before = cache_counts(urls)
    for turn in range(TURNS):
        for messages in chance.sample(conversations, CONVERSATIONS):
            messages.append({"role": "user", "content": text(chance, 40 if turn else 400)})
            seconds = take_turn(running, messages)
            messages.append({"role": "assistant", "content": "Noted."})
            waits += [seconds] if turn else []
    hits, queries = (now - then for now, then in zip(cache_counts(urls), before, strict=True))
    median, mean = statistics.median(waits), statistics.mean(waits)
    return f"{hits / queries:.0%} | {queries - hits:,.0f} | {median:.2f} s | {mean:.2f} s"


def main():
    spec = {"model": {"names": [SERVED_NAME], "contextLength": 2048}, "health": {"canaries": []}}
    with started("vllm") as urls, gateway(*urls, spec=spec) as running:
        print("| Routing | Cache hits | Tokens computed | First token, median | Mean |\n|---|--:|--:|--:|--:|")
        for routing in ("RoundRobin", "Affinity"):
            running.configure(spec | {"routing": routing})
            print(f"| {routing} | {measure(running, urls)} |", flush=True)
