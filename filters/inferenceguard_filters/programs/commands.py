"""A command line made of subcommands.

Each is a module with `configure(parser)` and `execute(arguments)`, which may be a coroutine. Its docstring is its
help. All of them load for every command, so each imports what is slow inside `execute`.
"""

import argparse
import asyncio
import importlib.metadata
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType

from inferenceguard_filters.programs.problems import UserError


def execute(commands: Mapping[str, ModuleType], argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # We never fork without exec, and gRPC's fork handlers only slow that down.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    arguments = parser_of(commands).parse_args(argv)
    try:
        status = arguments.execute(arguments)
        return int((asyncio.run(status) if asyncio.iscoroutine(status) else status) or 0)
    except UserError as error:
        print(f"inferenceguard: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def parser_of(commands: Mapping[str, ModuleType]) -> argparse.ArgumentParser:
    description = "Turns the silent failures of LLM servers into retries or clear errors."
    parser = argparse.ArgumentParser(prog="inferenceguard", description=description)
    parser.add_argument("--version", action="version", version=importlib.metadata.version("inferenceguard"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in commands.items():
        text = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.configure(subparser)
        subparser.set_defaults(execute=module.execute)
    return parser


def whole_number(unit: str, least: int, most: int) -> Callable[[str], int]:
    """The type of a flag."""

    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number of {unit} from {least} to {most}")
        return int(text)

    return parse
