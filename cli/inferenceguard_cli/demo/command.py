"""Show each silent failure without and with the guard.

It runs the real Envoy and processor in front of built-in faulty replicas, on loopback. It needs no network.
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    pass


async def execute(arguments: argparse.Namespace) -> int:
    from inferenceguard_cli.demo.show import show

    return await show()
