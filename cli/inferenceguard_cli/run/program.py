"""The life of `inferenceguard run`: start, serve, drain on the first signal, and stop at once on the second."""

import asyncio
import contextlib
import signal
import sys

from inferenceguard_cli.run.gateway import Gateway
from inferenceguard_cli.run.sources import Options
from inferenceguard_filters.programs import metrics, ports
from inferenceguard_filters.programs.addresses import Address


def cancel_on_signals() -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)


async def run(options: Options) -> None:
    cancel_on_signals()
    with (
        contextlib.suppress(asyncio.CancelledError),
        ports.reserve(options.metrics or Address("127.0.0.1", 0), "--metrics") as metrics_port,
    ):
        async with Gateway.started(options) as gateway, metrics.serving(metrics_port, gateway.scrape):
            print(_summary(gateway, options, Address(*metrics_port.getsockname()[:2])), file=sys.stderr, flush=True)
            with contextlib.suppress(asyncio.CancelledError):
                await gateway.serve()
            print(f"Finishing open requests, for up to {options.drain_seconds:g} s.", file=sys.stderr, flush=True)
            try:
                await asyncio.wait_for(gateway.plane.drain(), options.drain_seconds)
            except TimeoutError:
                print(
                    "Cutting any requests that are still open. To wait longer, raise --drain-seconds.", file=sys.stderr
                )


def _summary(gateway: Gateway, options: Options, metrics_address: Address) -> str:
    policy = gateway.policy
    model = policy.model
    rows = {
        "upstreams": ", ".join(f"http://{upstream}" for upstream in options.upstreams),
        "models": ", ".join(name if name.isprintable() else ascii(name) for name in model.names) or "any",
        "engine": " ".join(filter(None, (model.engine, model.engine_version))) or "unknown",
        "context": f"{model.context_length} tokens" if model.context_length else "unknown",
        "tokenizer": model.tokenizer or "none",
        "mode": "Enforce" if policy.enforce else "Observe",
        "metrics": f"http://{metrics_address}/metrics",
    }
    return "\n".join([f"Listening on http://{options.listen}", *(f"  {key:<10} {text}" for key, text in rows.items())])
