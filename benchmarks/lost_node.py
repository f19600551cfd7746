"""Loses a node of a real two-node vLLM, under live streams: `python benchmarks/lost_node.py [FAULT...]`.

Two groups of two nodes each serve SmolLM2-135M on the CPU, one stage of the pipeline on each node. The operator runs on
a real API server, with real Envoy. There is no kubelet, so the benchmark writes a worker Pod's status when its program
exits. The guards take the groups in turn, and have only the `answer` canary. It needs 11 GB and about 15 minutes.

    freeze        The second node's worker gets SIGSTOP, and afterwards SIGCONT. Kubernetes knows nothing.
    freeze-idle   The same, with no callers.
    cut           The link between the nodes goes down. Kubernetes knows nothing.
    kill          The worker gets SIGKILL, and its node's program exits with status 0 a few seconds later.

The callers use the OpenAI SDK, with its retries off and a timeout of 120 s. They take three routes at once: direct, to
each group in turn as a Service would send them; guarded; and guarded with `resume`. On each route, two streams are live
at the fault, one on each group, and then 12 new requests come, 3 s apart.
"""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from rigs.real import lost_node, started
from rigs.real.vllm_nodes import TwoNodes

_SLOW_SECONDS = 30


def report(fault: str, outcome: lost_node.Outcome) -> None:
    print(f"\n{fault}: new requests avoid the group after {outcome.avoided_at:.1f} s.")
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help="all four if left out")
    wanted = parser.parse_args().faults or lost_node.FAULTS
    if unknown := set(wanted).difference(lost_node.FAULTS):
        parser.error(f"There is no fault {', '.join(sorted(unknown))}. Choose from {', '.join(lost_node.FAULTS)}.")
    with started("vllm-nodes") as urls, lost_node.control_plane() as install:
        groups = [TwoNodes.at(url) for url in urls]
        for fault in (one for one in lost_node.FAULTS if one in wanted):
            report(fault, lost_node.play(install, groups, fault, await_return=fault == "freeze"))


if __name__ == "__main__":
    main()
