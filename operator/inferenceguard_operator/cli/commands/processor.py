"""Run the external processor that Envoy calls. The chart and `run` start it for you."""

import argparse
import signal
import socket
import sys
from pathlib import Path

from inferenceguard_operator import quota_store
from inferenceguard_operator.addresses import Address


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--control-plane", required=True, metavar="TARGET", help="the xDS server, as HOST:PORT or unix:PATH")
    add("--tls-folder", type=Path, metavar="PATH", help="ca.crt, tls.crt and tls.key, for the control plane")
    add("--listen", type=Address.parse, default="127.0.0.1:9002", metavar="HOST:PORT", help="default: %(default)s")
    add("--metrics", type=Address.parse, default="127.0.0.1:9090", metavar="HOST:PORT", help="default: %(default)s")
    add("--attached-listen", type=Address.parse, metavar="HOST:PORT", help="for a filter on a gateway of your own")
    quota_store.add_flag(parser)
    add("--node", default=socket.gethostname(), help="this processor's name; default: the host name")
    add("--drain-seconds", type=float, default=30, metavar="N", help="time for open streams at exit; default: 30")


def execute(arguments: argparse.Namespace) -> None:
    # Process 1 of a container ignores a signal that has no handler, and the imports below take seconds.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    import uvloop

    from inferenceguard_filters.processor import program
    from inferenceguard_filters.processor.control import ControlPlane
    from inferenceguard_filters.telemetry import logs
    from inferenceguard_operator.local.network import reserve

    ports = {
        "--listen": arguments.listen,
        "--metrics": arguments.metrics,
        "--attached-listen": arguments.attached_listen,
    }
    for flag, address in ports.items():
        if address:
            reserve(address, flag).close()
    settings = program.Settings(
        listen=str(arguments.listen),
        metrics=arguments.metrics,
        plane=ControlPlane(arguments.control_plane, arguments.node, arguments.tls_folder),
        drain_seconds=arguments.drain_seconds,
        store=quota_store.open_store(arguments.quota_store),
        attached_listen=str(arguments.attached_listen) if arguments.attached_listen else None,
    )
    logs.configure()
    uvloop.run(program.serve(settings))
