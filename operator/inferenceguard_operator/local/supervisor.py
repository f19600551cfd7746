"""The `processor` command with several workers, which is how a gateway pod uses more than one core."""

import asyncio
import signal

from inferenceguard_operator.addresses import Address
from inferenceguard_operator.local import children, metrics, network
from inferenceguard_operator.local.processors import Processors, Workers


async def supervise(workers: Workers, metrics_address: Address) -> None:
    """Serves until SIGTERM or SIGINT. Metrics and quota counters last until the workers have drained."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    with children.private_folder() as folder, network.reserve(metrics_address, "--metrics") as port:
        processors = Processors(workers, folder)
        async with metrics.serving(port, processors.scrape), processors.started(), asyncio.TaskGroup() as tasks:
            keeper = tasks.create_task(processors.keep_running())
            await stop.wait()
            keeper.cancel()
