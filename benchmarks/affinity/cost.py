"""What affinity costs Envoy, and how many turns stay on their replica, with scripted replicas."""

import argparse
import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil

from rigs.client import ask
from rigs.engine import Engine, Reply
from rigs.shared_port import shared_gateway, tenant

REQUESTS, ROUNDS = 200, 5
CONVERSATIONS, TURNS, AT_ONCE = 64, 8, (1, 8, 64)


def bodies():
    """Each has about 400 KB of source code, which is full of quotes and escapes."""
    text = (Path(argparse.__file__).read_text() * 8)[:380_000]
    for title, size in (("An agent's history, in turns of 4 KB", 4000), ("In turns of 200 bytes", 200)):
        pieces = [text[at : at + size] for at in range(0, len(text), size)]
        turns = [{"role": ("user", "assistant")[n % 2], "content": piece} for n, piece in enumerate(pieces)]
        yield title, {"messages": turns, "model": "demo"}
    yield "All of it the opening", {"messages": [{"role": "user", "content": text}], "model": "demo"}
    yield "A raw prompt", {"prompt": text, "model": "demo"}


def cpu_ms(envoy, url, body, path, engines):
    def used():
        return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{envoy.pid}/task").glob("*/schedstat"))

    before = used()
    for _ in range(REQUESTS):
        assert ask(url, body, path).status == 200
    for engine in engines:
        engine.received.clear()
    return (used() - before) / 1e6 / REQUESTS


def stays(url, number):
    messages, places = [{"role": "system", "content": "Be brief. " * 500}], []
    for turn in range(TURNS):
        messages.append({"role": "user", "content": f"Question {number}.{turn}"})
        places.append(ask(url, {"messages": messages}).headers["x-replica"])
        messages.append({"role": "assistant", "content": "Yes."})
    return sum(now == before for before, now in itertools.pairwise(places))


def main():
    with ExitStack() as stack:
        engines = [stack.enter_context(Engine()) for _ in range(4)]
        for engine in engines:
            engine.play(Reply([b"{}"]))
        url = stack.enter_context(shared_gateway(tenant("a/demo", engines, {"*": ()}, ("/unread",))))
        envoy = next(child for child in psutil.Process().children(recursive=True) if child.name() == "envoy")
        print("| Request | KB | Added CPU, ms |\n|---|--:|--:|")
        for title, request in bodies():
            body = json.dumps(request).encode()
            rounds = [
                [cpu_ms(envoy, url, body, path, engines) for path in ("/rerank", "/unread")] for _ in range(ROUNDS)
            ]
            read, unread = map(min, zip(*rounds, strict=True))
            print(f"| {title} | {len(body) // 1000} | {read - unread:.2f} |")
        for engine in engines:
            pieces = [lambda: time.sleep(random.uniform(0.02, 0.2)), b"{}"]
            engine.play(Reply(pieces, headers={"x-replica": engine.address}))
        print("\n| Conversations at once | Later turns that stay |\n|--:|--:|")
        for at_once in AT_ONCE:
            with ThreadPoolExecutor(at_once) as pool:
                stayed = sum(pool.map(lambda number: stays(url, number), range(CONVERSATIONS)))
            print(f"| {at_once} | {stayed / CONVERSATIONS / (TURNS - 1):.1%} |")
