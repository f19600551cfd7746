"""The proxy's server. It listens on loopback, and serves only what this worker's filter has handed over."""

import asyncio
from typing import TYPE_CHECKING

from inferenceguard_filters.attempts.handovers import Handovers
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import wire

if TYPE_CHECKING:
    import aiohttp
    from aiohttp import web

# These are a little over what Envoy lets through.
_MAX_HEADERS = 2000
_MAX_HEADER_BYTES = 2 << 20
_CONNECT_SECONDS = 3
_POLL_SECONDS = 0.1
_IDLE_SECONDS = 4
"""uvicorn and llama.cpp close an idle connection after 5 s. Closing first avoids a race with them."""


class Proxy:
    def __init__(self, state: ProcessorState) -> None:
        self._state, self.handovers = state, Handovers()
        self._running: tuple[web.AppRunner, aiohttp.ClientSession] | None = None

    async def start_when_wanted(self) -> None:
        await self.handovers.wanted.wait()
        import aiohttp  # It is slow to import, and most processors never need the proxy.
        from aiohttp import web

        from inferenceguard_filters.proxy.stream import Stream

        state, handovers = self._state, self.handovers
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"accept-encoding": "identity"},
            skip_auto_headers=("accept", "user-agent", "content-type"),
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )

        async def relay(request: web.Request) -> web.StreamResponse:
            handover = handovers.claim(request.headers.get(wire.HANDOVER, ""))
            if handover is None:
                return web.Response(status=404)
            try:
                return await Stream(state, session, request, handover).run()
            except Exception as bug:  # aiohttp's own log of it could quote the request.
                state.telemetry.bug(handover.ledger.arrival.policy.name, handover.ledger.request_id, bug)
                if request.transport:
                    request.transport.close()
                return web.Response(status=500)
            finally:
                handovers.release(handover)

        app = web.Application(client_max_size=2 * wire.MAX_REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", relay)
        runner = web.AppRunner(
            app,
            access_log=None,
            handler_cancellation=True,
            auto_decompress=False,
            shutdown_timeout=_POLL_SECONDS,
            max_headers=_MAX_HEADERS,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )
        await runner.setup()
        self._running = runner, session
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        handovers.listening_at("{}:{}".format(*runner.addresses[0]))

    async def stop(self, deadline: float) -> None:
        """Open streams have until then, on the loop's clock, to finish."""
        while self.handovers.kept_bytes and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        if self._running:
            runner, session = self._running
            await runner.cleanup()
            await session.close()
