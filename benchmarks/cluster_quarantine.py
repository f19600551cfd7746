"""How long a bad group of four pods stays in Envoy's endpoints, with the operator on a real API server.

    python benchmarks/cluster_quarantine.py [--runs 5]

Three groups get plain requests, one after another. The time runs from the moment that one goes bad until Envoy no
longer lists it. A wrong answer to any of those requests ends the benchmark with an error.
"""

import argparse
import contextlib
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rigs import replicas
from rigs.apiserver import api_server
from rigs.fleet import Fleet
from rigs.install import Operator, installed

GAP_SECONDS = 0.05
CASES = (
    ("Null content", replicas.null_content, "60s"),
    ("Null content, and passes every canary", replicas.null_content_but_for_canaries, "60s"),
    ("Off topic when given tools", replicas.off_topic, "2s"),
)
_numbers = itertools.count()


def seconds_to_quarantine(install, behaviour, interval):
    with contextlib.ExitStack() as stack:
        fleet = Fleet(install, install.create_namespace(f"team-{next(_numbers)}"), stack)
        fleet.start(3, interval=interval)
        time.sleep(1)  # For the rest of the first canaries.
        fleet.leaders[1].behaviour, started = behaviour, time.monotonic()
        while fleet.in_rotation() != {0, 2}:
            if time.monotonic() - started > 120:
                raise SystemExit("The group was never quarantined.")
            fleet.ask_plainly()
            time.sleep(GAP_SECONDS)
        seconds = time.monotonic() - started
        install.cluster.kubectl("delete", "ig", "--all", "--namespace", fleet.space)
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder, api_server() as cluster, installed(cluster, Path(folder)) as install:
        install.start_gateway(install.start_operator(Operator()))
        print("| Fault | `interval` | Out after, median | Worst |\n|---|---:|---:|---:|")
        for name, behaviour, interval in CASES:
            times = [seconds_to_quarantine(install, behaviour, interval) for _ in range(runs)]
            print(f"| {name} | {interval} | {statistics.median(times):.1f} s | {max(times):.1f} s |", flush=True)


if __name__ == "__main__":
    main()
