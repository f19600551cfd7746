"""The life of `inferenceguard run`: start, serve, drain on the first signal, and stop at once on the second."""

import asyncio
import contextlib
import signal
import sys

from inferenceguard_cli.run.gateway import Gateway
from inferenceguard_cli.run.guards import Options, pickers_of, upstreams_of
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.programs import ports, web
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.spec import Guard


def cancel_on_signals() -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)


async def run(options: Options) -> None:
    cancel_on_signals()
    with (
        contextlib.suppress(asyncio.CancelledError),
        ports.reserve(options.metrics or ports.ANY_PORT, "--metrics") as port,
    ):
        async with Gateway.started(options) as gateway, web.serving(web.metrics_app(gateway.scrape), port) as metrics:
            print(_summary(gateway, options, metrics), file=sys.stderr, flush=True)
            with contextlib.suppress(asyncio.CancelledError):
                await gateway.serve()
            print(f"Finishing open requests, for up to {options.drain_seconds:g} s.", file=sys.stderr, flush=True)
            try:
                await asyncio.wait_for(gateway.envoy.drain(), options.drain_seconds)
            except TimeoutError:
                print(
                    "Cutting any requests that are still open. To wait longer, raise --drain-seconds.", file=sys.stderr
                )


def _summary(gateway: Gateway, options: Options, metrics: Address) -> str:
    rows, plans = [], gateway.model.plans
    for guard in gateway.guards:
        rows += [("guard", guard.metadata.name)] if len(gateway.guards) > 1 else []
        rows += _rows(guard, plans[guard.key].policy, options)
    rows.append(("metrics", f"http://{metrics}/metrics"))
    return "\n".join([f"Listening on http://{options.listen}", *(f"  {key:<10} {text}" for key, text in rows)])


def _rows(guard: Guard, policy: Policy, options: Options) -> list[tuple[str, str]]:
    model = policy.model
    return [
        ("upstreams", ", ".join(map(str, upstreams_of(guard, options)))),
        *(("picker", str(url)) for url in pickers_of(guard, options)),
        ("models", ", ".join(name if name.isprintable() else ascii(name) for name in model.names) or "any"),
        ("engine", " ".join(filter(None, (model.engine, model.engine_version))) or "unknown"),
        ("context", f"{model.context_length} tokens" if model.context_length else "unknown"),
        ("tokenizer", model.tokenizer or "none"),
        ("mode", "Enforce" if policy.enforce else "Observe"),
    ]
