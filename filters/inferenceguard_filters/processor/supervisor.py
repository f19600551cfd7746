"""The `processor` command with several workers, which is how a gateway pod uses more than one core."""

import asyncio

from inferenceguard_filters.processor.processors import Processors, Workers
from inferenceguard_filters.programs import children, ports, web
from inferenceguard_filters.programs.addresses import Address


async def supervise(workers: Workers, metrics_address: Address) -> None:
    """Serves until SIGTERM or SIGINT. Metrics and quota counters last until the workers have drained."""
    stop = children.stop_on_signals()
    with children.private_folder() as folder, ports.reserve(metrics_address, "--metrics") as port:
        processors = Processors(workers, folder)
        async with (
            web.serving(web.metrics_app(processors.scrape), port),
            processors.started(),
            asyncio.TaskGroup() as tasks,
        ):
            keeper = tasks.create_task(processors.keep_running())
            await stop.wait()
            keeper.cancel()
