"""The `inferenceguard` command: the tools, and the two programs that the chart starts."""

from collections.abc import Sequence
from importlib import import_module

from inferenceguard_filters.programs.commands import execute

_MODULES = {
    "audit": "inferenceguard_cli.audit.command",
    "check": "inferenceguard_cli.check.command",
    "count": "inferenceguard_cli.count.command",
    "demo": "inferenceguard_cli.demo.command",
    "detach": "inferenceguard_cli.detach",
    "operator": "inferenceguard_operator.command",
    "processor": "inferenceguard_filters.processor.command",
    "render": "inferenceguard_cli.render.command",
    "report": "inferenceguard_cli.report.command",
    "run": "inferenceguard_cli.run.command",
}
COMMANDS = {name: import_module(module) for name, module in _MODULES.items()}


def main(argv: Sequence[str] | None = None) -> int:
    return execute(COMMANDS, argv)
