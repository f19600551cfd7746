"""Remove every guard from the gateways that it is attached to, policies first, in the cluster of your kubeconfig.

    inferenceguard detach

The chart runs it before an uninstall, and before an upgrade that turns attach.enabled off. The guards stay, and the
operator attaches none again while the processors' Service has the annotation inferenceguard.io/detached.
"""

import argparse

from inferenceguard_cli.check import command as check
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.settings import Settings

_DEFAULT = "default: %(default)s"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    check.configure(parser)
    add("--quiet-seconds", type=float, default=10, metavar="N", help=f"time for the gateways to follow; {_DEFAULT}")
    add("--timeout-seconds", type=float, default=180, metavar="N", help=f"time for objects to go; {_DEFAULT}")


async def execute(arguments: argparse.Namespace) -> None:
    from inferenceguard_operator.kube.api import Api, ApiError
    from inferenceguard_operator.kube.attached_objects import detach

    settings = Settings(arguments.namespace, arguments.release)
    async with Api.connected(arguments.context) as api:
        try:
            await detach(api, settings, arguments.quiet_seconds, arguments.timeout_seconds)
        except ApiError as error:
            raise UserError(f"Cannot finish detaching: {error}") from None
    print("Detached. No policy of a guard is left on another gateway.")
