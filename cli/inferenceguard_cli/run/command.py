"""Guard model servers with no cluster.

    inferenceguard run --upstream http://127.0.0.1:8000 --listen 127.0.0.1:8080
    inferenceguard run --upstream https://gpu-1:8443 --ca-file ca.crt
    inferenceguard run -f guard.yaml --upstream http://gpu-1:8000 --upstream http://gpu-2:8000
    inferenceguard run -f guards.yaml --upstream small=http://gpu-1:8000 --upstream large=http://gpu-2:8000
    inferenceguard run --upstream http://gpu-1:8000 --upstream http://gpu-2:8000 --picker https://epp:9002

NAME is that of a guard, or of its Service. A request's model or host then chooses the guard.
Whatever the flags and the file leave out is asked of the engine. If it needs an API key for that, put the key in
INFERENCEGUARD_API_KEY. The file is reloaded when it changes.

An endpoint picker chooses among the upstreams, which it must know by the same IP and port. Its certificate is
verified if --ca-file is given, or the guard has backend.pickerTls. While it is down, requests go round it, unless the
guard's failurePolicy is FailClosed.
"""

import argparse
import re
from pathlib import Path

from inferenceguard_filters.processor import quota_store
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.commands import whole_number
from inferenceguard_filters.programs.problems import UserError


def configure(parser: argparse.ArgumentParser) -> None:
    add, tokens = parser.add_argument, whole_number("tokens", 1, 2**31 - 1)
    add("-f", "--file", type=Path, help="InferenceGuard resources, in YAML or JSON")
    add("--upstream", action="append", required=True, metavar="[NAME=]URL", help="a replica; repeat for more")
    add("--picker", action="append", default=[], metavar="[NAME=]URL", help="an endpoint picker, such as llm-d's")
    add("--ca-file", type=Path, metavar="FILE", help="the authorities of https:// servers; default: the system's")
    add("--self-signed-picker", action="store_true", help="use --ca-file for the upstreams only")
    add("--listen", type=Address.parse, default="127.0.0.1:8080", metavar="HOST:PORT", help="default: %(default)s")
    add("--tokenizer", metavar="ID", help="a Hugging Face id, with an optional @revision, or a folder")
    add("--context-length", type=tokens, metavar="TOKENS", help="the engine's limit on prompt plus output")
    add("--metrics", type=Address.parse, metavar="HOST:PORT", help="for Prometheus; default: a free port on loopback")
    add("--trace-collector", type=Address.parse, metavar="HOST:PORT", help="takes Envoy's spans, as OTLP over gRPC")
    add("--workers", type=int, choices=range(1, 65), default=1, metavar="N", help="processors, a core each; default: 1")
    quota_store.add_flag(parser)
    add("--drain-seconds", type=float, default=30, metavar="N", help="time for open requests at exit; default: 30")


async def execute(arguments: argparse.Namespace) -> None:
    from inferenceguard_cli.run.guards import Options
    from inferenceguard_cli.run.program import run
    from inferenceguard_cli.upstreams import api_key, parse_upstream, read_authorities
    from inferenceguard_filters.telemetry import logs

    given, pickers = map(_named, arguments.upstream), [_named(one) for one in arguments.picker]
    if bare := [url for _, url in pickers if "://" not in url]:  # Unlike engines, pickers have TLS by default.
        raise UserError(f"--picker {bare[0]} needs https://, as llm-d's does by default, or else http://.")
    options = Options(
        upstreams=tuple(dict.fromkeys((name, parse_upstream(url)) for name, url in given)),
        pickers=tuple((name, parse_upstream(url, "--picker")) for name, url in pickers),
        self_signed_picker=arguments.self_signed_picker,
        listen=arguments.listen,
        file=arguments.file,
        tokenizer=arguments.tokenizer,
        context_length=arguments.context_length,
        api_key=api_key(),
        authorities=read_authorities(arguments.ca_file),
        metrics=arguments.metrics,
        trace_collector=arguments.trace_collector,
        workers=arguments.workers,
        drain_seconds=arguments.drain_seconds,
    )
    quota_store.hand_down(arguments.quota_store)
    logs.configure()
    await run(options)


def _named(text: str) -> tuple[str | None, str]:
    found = re.fullmatch(r"([\w./-]+)=(.*)", text)
    return (found[1], found[2]) if found else (None, text)
