"""Loses a node of a real two-node vLLM, under live streams: `python benchmarks/lost_node.py [FAULT...]`.

Two groups of two nodes each serve SmolLM2-135M on the CPU, one stage of the pipeline on each node. The operator runs on
a real API server, with real Envoy. There is no kubelet, so the benchmark writes a worker Pod's status when its program
exits. The guards have default settings. It needs 11 GB and about 15 minutes.

    freeze        The second node's worker gets SIGSTOP, and afterwards SIGCONT. Kubernetes knows nothing.
    freeze-idle   The same, with no callers.
    cut           The link between the nodes goes down. Kubernetes knows nothing.
    kill          The worker gets SIGKILL, and its node's program exits with status 0 a few seconds later.

The callers use the OpenAI SDK, with its retries off and a timeout of 120 s. They take three routes at once: direct, to
each group in turn as a Service would send them; guarded; and guarded with `resume`. On each route, two streams are live
at the fault, one on each group, and then 12 new conversations begin, 3 s apart.
"""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from rigs.real import lost_node, started
from rigs.real.vllm_nodes import TwoNodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help="all four if left out")
    wanted = parser.parse_args().faults or lost_node.FAULTS
    if unknown := set(wanted).difference(lost_node.FAULTS):
        parser.error(f"There is no fault {', '.join(sorted(unknown))}. Choose from {', '.join(lost_node.FAULTS)}.")
    with started("vllm-nodes") as urls, lost_node.control_plane() as install:
        groups = [TwoNodes.at(url) for url in urls]
        for fault in (one for one in lost_node.FAULTS if one in wanted):
            lost_node.report(fault, lost_node.play(install, groups, fault, await_return=fault == "freeze"))


if __name__ == "__main__":
    main()
