"""Run the external processor that Envoy calls. The chart and `run` start it for you."""

import argparse
import asyncio
import gc
import signal
import socket
import sys
from pathlib import Path

from inferenceguard_filters.processor import quota_store
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.problems import UserError

_LISTEN = Address("127.0.0.1", 9002)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--control-plane", required=True, metavar="TARGET", help="the xDS server, as HOST:PORT or unix:PATH")
    add("--tls-folder", type=Path, metavar="PATH", help="ca.crt, tls.crt and tls.key, for the control plane")
    listen = f"repeat for more workers, a core each; default: {_LISTEN}"
    add("--listen", type=Address.parse, action="append", metavar="HOST:PORT", help=listen)
    add("--metrics", type=Address.parse, default="127.0.0.1:9090", metavar="HOST:PORT", help="default: %(default)s")
    add("--attached-listen", type=Address.parse, metavar="HOST:PORT", help="for a filter on a gateway of your own")
    add("--attached-tls-folder", type=Path, metavar="PATH", help="ca.crt, tls.crt and tls.key, for mutual TLS there")
    quota_store.add_flag(parser)
    add("--node", default=socket.gethostname(), help="this processor's name; default: the host name")
    add("--drain-seconds", type=float, default=30, metavar="N", help="time for open streams at exit; default: 30")
    # The parent has checked the flags, and other workers may already listen on the attached port.
    add("--as-worker", action="store_true", help=argparse.SUPPRESS)


def execute(arguments: argparse.Namespace) -> None:
    # Process 1 of a container ignores a signal that has no handler, and the imports below take seconds.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    from inferenceguard_filters.telemetry import logs

    listen = list(dict.fromkeys(arguments.listen or [_LISTEN]))
    if not arguments.as_worker:
        _check_ports(listen, arguments)
        _check_attached_tls(arguments)
    logs.configure()
    if len(listen) == 1:
        _serve(listen[0], arguments)
    else:
        _supervise(listen, arguments)


def _check_ports(listen: list[Address], arguments: argparse.Namespace) -> None:
    from inferenceguard_filters.programs.ports import reserve

    others = {arguments.metrics: "--metrics", arguments.attached_listen: "--attached-listen"}
    for address, flag in (dict.fromkeys(listen, "--listen") | others).items():
        if address:
            reserve(address, flag).close()


def _check_attached_tls(arguments: argparse.Namespace) -> None:
    import ssl

    if folder := arguments.attached_tls_folder:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_verify_locations(folder / "ca.crt")
            context.load_cert_chain(folder / "tls.crt", folder / "tls.key", password="")
        except OSError as error:
            raise UserError(
                f"Cannot use {folder} for mutual TLS: {error.strerror}. It needs a certificate in tls.crt, its key in "
                "tls.key, and the clients' authority in ca.crt."
            ) from None


def _serve(listen: Address, arguments: argparse.Namespace) -> None:
    import uvloop

    from inferenceguard_filters.processor import program
    from inferenceguard_filters.processor.control import ControlPlane
    from inferenceguard_filters.programs import allocator

    settings = program.ProcessorSettings(
        listen=str(listen),
        metrics=arguments.metrics,
        plane=ControlPlane(arguments.control_plane, arguments.node, arguments.tls_folder),
        drain_seconds=arguments.drain_seconds,
        store=quota_store.open_store(arguments.quota_store),
        attached_listen=str(arguments.attached_listen) if arguments.attached_listen else None,
        attached_tls_folder=arguments.attached_tls_folder,
    )
    allocator.keep_some_memory()
    gc.freeze()  # A full collection stops every stream, and would spend most of that time on the imported code.
    uvloop.run(program.serve(settings))


def _supervise(listen: list[Address], arguments: argparse.Namespace) -> None:
    from inferenceguard_filters.processor.processors import Workers, supervise

    quota_store.hand_down(arguments.quota_store)
    shared = {
        "--tls-folder": arguments.tls_folder,
        "--attached-listen": arguments.attached_listen,
        "--attached-tls-folder": arguments.attached_tls_folder,
    }
    flags = [f"{flag}={value}" for flag, value in shared.items() if value]
    workers = Workers(listen, arguments.control_plane, arguments.node, arguments.drain_seconds, flags)
    asyncio.run(supervise(workers, arguments.metrics))
