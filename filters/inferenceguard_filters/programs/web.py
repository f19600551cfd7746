"""Serving HTTP, and one `/metrics` for all the programs that we start."""

import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from ssl import SSLContext

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from inferenceguard_filters.programs.addresses import Address


@contextlib.asynccontextmanager
async def serving(
    app: web.Application,
    where: Address | socket.socket,
    tls: SSLContext | None = None,
    *,
    hang_ups_cancel: bool = False,
) -> AsyncIterator[Address]:
    """Yields the address that it listens on."""
    runner = web.AppRunner(app, access_log=None, handler_cancellation=hang_ups_cancel, shutdown_timeout=1)
    await runner.setup()
    try:
        if isinstance(where, Address):
            await web.TCPSite(runner, *where, ssl_context=tls).start()
        else:
            await web.SockSite(runner, where, ssl_context=tls).start()
        yield Address(*runner.addresses[0][:2])
    finally:
        await runner.cleanup()


def metrics_app(scrape: Callable[[], Awaitable[bytes]]) -> web.Application:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await scrape(), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    return app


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
