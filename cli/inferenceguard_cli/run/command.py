"""Guard model servers with no cluster.

    inferenceguard run --upstream http://127.0.0.1:8000 --listen 127.0.0.1:8080
    inferenceguard run -f guard.yaml --upstream http://gpu-1:8000 --upstream http://gpu-2:8000

Whatever the flags and the file leave out is asked of the engine. If it needs an API key for that, put the key in
INFERENCEGUARD_API_KEY. The file is reloaded when it changes.
"""

import argparse
import os
from pathlib import Path

from inferenceguard_filters.processor import quota_store
from inferenceguard_filters.programs.addresses import Address


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-f", "--file", type=Path, help="an InferenceGuard resource, in YAML or JSON")
    add("--upstream", action="append", required=True, metavar="URL", help="a replica; repeat for more")
    add("--listen", type=Address.parse, default="127.0.0.1:8080", metavar="HOST:PORT", help="default: %(default)s")
    add("--tokenizer", metavar="ID", help="a Hugging Face id, with an optional @revision, or a folder")
    add("--context-length", type=_positive, metavar="TOKENS", help="the engine's limit on prompt plus output")
    add("--metrics", type=Address.parse, metavar="HOST:PORT", help="for Prometheus; default: a free port on loopback")
    add("--trace-collector", type=Address.parse, metavar="HOST:PORT", help="takes Envoy's spans, as OTLP over gRPC")
    add("--workers", type=int, choices=range(1, 65), default=1, metavar="N", help="processors, a core each; default: 1")
    quota_store.add_flag(parser)
    add("--drain-seconds", type=float, default=30, metavar="N", help="time for open requests at exit; default: 30")


def execute(arguments: argparse.Namespace) -> None:
    import asyncio

    from inferenceguard_cli.run.program import run
    from inferenceguard_cli.run.sources import API_KEY_VARIABLE, Options
    from inferenceguard_cli.upstreams import parse_upstream
    from inferenceguard_filters.telemetry import logs

    options = Options(
        upstreams=tuple(dict.fromkeys(map(parse_upstream, arguments.upstream))),
        listen=arguments.listen,
        file=arguments.file,
        tokenizer=arguments.tokenizer,
        context_length=arguments.context_length,
        api_key=os.environ.get(API_KEY_VARIABLE, "").strip() or None,
        metrics=arguments.metrics,
        trace_collector=arguments.trace_collector,
        workers=arguments.workers,
        drain_seconds=arguments.drain_seconds,
    )
    quota_store.hand_down(arguments.quota_store)
    logs.configure()
    asyncio.run(run(options))


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of tokens, such as 8192")
    return int(text)
