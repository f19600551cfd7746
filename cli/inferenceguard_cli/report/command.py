"""Say what Enforce would have changed for guards in Observe.

    inferenceguard report
    inferenceguard report models/llama --namespace llm-system --release guard
    inferenceguard report --metrics 127.0.0.1:9090

It adds up the counters of the gateway pods in the cluster of your kubeconfig, for which it needs the right to get
pods/proxy. With --metrics it reads those of `inferenceguard run`, or of a forwarded port. Counters start again when a
processor does. It exits with 1 if it could not read them all.
"""

import argparse
import sys

from inferenceguard_cli.check import command as check
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("guard", nargs="?", metavar="[NAMESPACE/]NAME", help="default: every guard")
    add("--metrics", type=Address.parse, action="append", metavar="HOST:PORT", help="in place of a cluster; repeatable")
    add("-o", "--output", choices=("text", "json"), default="text", help="default: %(default)s")
    check.configure(parser)


async def execute(arguments: argparse.Namespace) -> int:
    import dataclasses
    import json

    from inferenceguard_cli.report import sources, tally, text

    if arguments.metrics:
        scrapes = await sources.from_addresses(arguments.metrics)
    else:
        scrapes = await sources.from_cluster(Settings(arguments.namespace, arguments.release), arguments.context)
    if not scrapes.samples:
        raise UserError(" ".join(scrapes.problems))
    every = tally.guards(scrapes.samples)
    chosen = [one for one in every if arguments.guard in (None, one.guard, one.guard.partition("/")[2])]
    if not chosen:
        known = ", ".join(one.guard for one in every) or "none"
        raise UserError(f"Found no guard to report on. The processors know these: {known}.")
    since = tally.starts(scrapes.samples)
    if arguments.output == "json":
        guards = [dataclasses.asdict(one) for one in chosen]
        print(json.dumps({"started": since, "guards": guards, "problems": scrapes.problems}, indent=2))
    else:
        print(text.report(chosen, since))
    for problem in scrapes.problems:
        print(f"inferenceguard: The counts are incomplete. {problem}", file=sys.stderr)
    return int(bool(scrapes.problems))
