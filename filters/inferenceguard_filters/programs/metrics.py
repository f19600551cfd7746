"""One `/metrics` for all the programs that we start."""

import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families


@contextlib.asynccontextmanager
async def serving(port: socket.socket, scrape: Callable[[], Awaitable[bytes]]) -> AsyncIterator[None]:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await scrape(), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, port).start()
        yield
    finally:
        await runner.cleanup()


def by_worker(pages: Sequence[bytes]) -> bytes:
    """One page from several. A `worker` label keeps them apart: a sum would fall whenever one of them restarts."""
    families: dict[str, Metric] = {}
    for worker, page in enumerate(pages):
        for family in text_string_to_metric_families(page.decode()):
            merged = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            for sample in family.samples:
                merged.add_sample(sample.name, sample.labels | {"worker": str(worker)}, sample.value)
    return generate_latest(_Collected(list(families.values())))


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families
