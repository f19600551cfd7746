"""Find out how a model server fails silently. It needs no cluster and no Envoy.

    inferenceguard audit http://127.0.0.1:8000
    inferenceguard audit http://gpu-1:8000 http://gpu-2:8000 -o json
    inferenceguard audit https://ingress.example.com/models/llama --ca-file ca.crt

It sends at most three chat requests at a time. If the server needs an API key, put it in INFERENCEGUARD_API_KEY. The
exit status is 3 if a silent failure was found, and otherwise 1 if a server could not be audited.
"""

import argparse
import sys
from pathlib import Path

from inferenceguard_filters.programs.commands import whole_number

_SILENT_FAILURE = 3
_MIN_BUDGET_TOKENS = 4000


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    tokens, seconds = whole_number("tokens", _MIN_BUDGET_TOKENS, 10**7), whole_number("seconds", 1, 3600)
    add("urls", nargs="+", metavar="URL", help="a server; several replicas of one model are also compared")
    add("-o", "--output", choices=("table", "json"), default="table", help="default: %(default)s")
    add("--ca-file", type=Path, metavar="FILE", help="the authorities of https:// servers; default: the system's")
    add("--model", metavar="NAME", help="the model to ask; default: the first that the server lists")
    budget = f"for each server, and at least {_MIN_BUDGET_TOKENS}; default: %(default)s"
    add("--budget", type=tokens, default=60_000, metavar="TOKENS", help=budget)
    add("--timeout-seconds", type=seconds, default=60, metavar="N", help="for each answer; default: %(default)s")


async def execute(arguments: argparse.Namespace) -> int:
    from inferenceguard_cli.audit import output
    from inferenceguard_cli.audit.checks import audit
    from inferenceguard_cli.audit.server import AuditOptions
    from inferenceguard_cli.upstreams import api_key, parse_upstream, read_authorities

    urls = list(dict.fromkeys(parse_upstream(url, "The address", takes_prefix=True) for url in arguments.urls))
    authorities = read_authorities(arguments.ca_file)
    options = AuditOptions(
        arguments.model, api_key(), arguments.budget, arguments.timeout_seconds, arguments.ca_file, authorities
    )
    report = await audit(urls, options, lambda line: print(line, file=sys.stderr, flush=True))
    print(output.as_json(report) if arguments.output == "json" else output.as_table(report))
    return _SILENT_FAILURE if report.failures else int(report.is_partial)
