"""Print what Envoy and the processors would be told for some guards, with no cluster.

    inferenceguard render -f guard.yaml --upstream 10.0.0.7:8000
    kubectl get ig -A -o yaml | inferenceguard render -f - --only routes
    inferenceguard render -f guard.yaml --snippet

It asks no engine: what a guard leaves out comes from its status, if the file has one. What only a cluster
knows, such as a Secret's certificates or a picker's address, is a <placeholder>.
"""

import argparse
import ipaddress
import sys
from pathlib import Path

from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.settings import ATTACHED_PORT, Settings

_SECTIONS = ("policies", "clusters", "endpoints", "listeners", "routes")
_PROCESSOR = f"{Settings().processor_name}.{Settings.namespace}.svc:{ATTACHED_PORT}"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-f", "--file", type=Path, required=True, help="InferenceGuard resources, oldest first; - for standard input")
    add("--upstream", type=_replica, action="append", default=[], metavar="IP:PORT", help="a replica; repeat for more")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--only", choices=_SECTIONS, action="append", help="print this section; repeat for more")
    either("--snippet", action="store_true", help="print the filter, route settings and cluster for your own Envoy")
    processor = "where that Envoy finds the processors; default: %(default)s"
    add("--processor", type=Address.parse, default=_PROCESSOR, metavar="HOST:PORT", help=processor)
    add("-o", "--output", choices=("yaml", "json"), default="yaml", help="default: %(default)s")


def execute(arguments: argparse.Namespace) -> None:
    from inferenceguard_cli.render.offline import as_text, render, snippets
    from inferenceguard_operator.spec.files import distinct, read_guards

    guards = read_guards(Path("/dev/stdin") if str(arguments.file) == "-" else arguments.file)
    if arguments.snippet:
        print(as_text(snippets(guards, arguments.processor), arguments.output), end="")
        return
    config, remarks = render(distinct(guards), arguments.upstream)
    for remark in remarks:
        print(f"inferenceguard: {remark}", file=sys.stderr)
    print(as_text({section: config[section] for section in arguments.only or _SECTIONS}, arguments.output), end="")


def _replica(text: str) -> str:
    try:
        address = Address.parse(text.removeprefix("http://").rstrip("/"))
        ipaddress.ip_address(address.host)
    except (argparse.ArgumentTypeError, ValueError):
        raise argparse.ArgumentTypeError(f"{text!r} is not IP:PORT, such as 10.0.0.7:8000") from None
    return str(address)
