"""The `inferenceguard` command. Each subcommand is the module of its name in `commands`."""

import argparse
import importlib
import importlib.metadata
import os
import pkgutil
import sys
from collections.abc import Sequence

from inferenceguard_operator.cli import commands
from inferenceguard_operator.problems import UserError


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # We never fork without exec, and gRPC's fork handlers only slow that down.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.execute(arguments) or 0)
    except UserError as error:
        print(f"inferenceguard: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    description = "Turns the silent failures of LLM servers into retries or clear errors."
    parser = argparse.ArgumentParser(prog="inferenceguard", description=description)
    parser.add_argument("--version", action="version", version=importlib.metadata.version("inferenceguard"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        text = module.__doc__ or ""
        subparser = subparsers.add_parser(
            found.name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.configure(subparser)
        subparser.set_defaults(execute=module.execute)
    return parser
