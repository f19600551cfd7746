"""How long a replica that goes bad keeps getting traffic, through `inferenceguard run` and a real Envoy.

    python benchmarks/time_to_quarantine.py [--runs 5]

One caller sends plain requests to three scripted replicas, 50 ms apart. The time runs from the moment that one goes bad
to the last request that reaches it. A failure is an answer to the caller that is an error or has no content.
"""

import argparse
import contextlib
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rigs import replicas
from rigs.client import question
from rigs.gateway import gateway
from rigs.processes import wait_until

GAP_SECONDS = 0.05
QUIET_REQUESTS = 12
CASES = (
    ("Null content", replicas.null_content, "60s"),
    ("Null content, passes every canary", replicas.null_content_but_for_canaries, "60s"),
    ("Off topic with tools", replicas.off_topic, "2s"),
)


def measure(running, bad, behaviour, interval, name):
    bad.behaviour = replicas.healthy
    running.configure({"health": {"action": "Quarantine", "interval": interval}}, name=name)
    wait_until(lambda: running.metric("inferenceguard_canaries_total", result="passed") >= 9, "the first canaries")
    bad.behaviour = behaviour
    started = last = time.monotonic()
    quiet = failures = 0
    while quiet < QUIET_REQUESTS:
        if time.monotonic() - started > 60:
            sys.exit(f"{behaviour.__name__} was not taken out in 60 s")
        before = len(bad.received)
        failures += b"moon" not in running.ask(question()).body
        quiet, last = (0, time.monotonic()) if len(bad.received) > before else (quiet + 1, last)
        time.sleep(GAP_SECONDS)
    return last - started, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    with contextlib.ExitStack() as stack:
        engines = [stack.enter_context(replicas.Replica()) for _ in range(3)]
        running = stack.enter_context(gateway(*engines))
        print("| Fault | `interval` | Median | Worst | Failures seen by callers |\n|---|---|---|---|---|")
        for case, (title, behaviour, interval) in enumerate(CASES):
            results = [measure(running, engines[0], behaviour, interval, f"g{case}-{run}") for run in range(runs)]
            seconds, failures = zip(*results, strict=True)
            times = f"{statistics.median(seconds):.1f} s | {max(seconds):.1f} s"
            print(f"| {title} | {interval} | {times} | {sum(failures)} |", flush=True)


if __name__ == "__main__":
    main()
