"""Diagnose an install, in the cluster of your kubeconfig.

    inferenceguard check
    inferenceguard check --namespace llm-system --release guard

It only reads. It prints a line for each check, carries on past a failure, and exits with 1 if there was any.
"""

import argparse

from inferenceguard_operator.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--namespace", default=Settings.namespace, help="where the chart is installed; default: %(default)s")
    add("--release", default=Settings.release, metavar="NAME", help="the Helm release; default: %(default)s")
    add("--context", help="a context of the kubeconfig; default: the current one")


async def execute(arguments: argparse.Namespace) -> int:
    from inferenceguard_cli.check.diagnosis import Level, diagnose

    findings = await diagnose(Settings(arguments.namespace, arguments.release), arguments.context)
    for level, message in findings:
        # Messages quote what tenants wrote, which must not reach the terminal as control codes.
        print(f"{level:<5}", "".join(char if char.isprintable() else " " for char in message))
    return int(any(level is Level.FAIL for level, _ in findings))
