"""The caller's side of a stream: one response, however many replicas write it."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Mapping

from aiohttp import web

from inferenceguard_filters.attempts.handovers import Handover
from inferenceguard_filters.contract.errors import Fault

KEEP_ALIVE_SECONDS = 15
"""Proxies commonly give up after 30 s without a byte."""
_COMMENT = b": keep-alive\n\n"


class CallerLeftError(Exception):
    pass


class Caller:
    def __init__(self, request: web.BaseRequest, handover: Handover, *, takes_comments: bool) -> None:
        self.response = web.StreamResponse(headers={"content-type": "text/event-stream", "cache-control": "no-cache"})
        self.takes_comments = takes_comments
        """The response is an event stream that is still being followed."""
        self.begun = False
        """The head has gone out, so Envoy can no longer retry."""
        self.is_blocked = False
        """A write waits for the caller to read."""
        self.handover, self._request = handover, request
        self._is_between_events = True
        self._wrote_at = time.monotonic()

    def set_head(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        """It goes out with the first write. Once one has, later heads are ignored."""
        if not self.begun:
            self.response = web.StreamResponse(status=status, headers=list(headers))

    def leave_to_envoy(self, fault: Fault, headers: Mapping[str, str]) -> None:
        """The caller has seen nothing, so Envoy retries or falls back as it does for any guard."""
        self.handover.refusal, self.handover.headers, self.takes_comments = fault, headers, False
        self.set_head(fault.status, ())

    async def write(self, data: bytes) -> None:
        self.is_blocked = True
        try:
            if not self.begun:
                self.begun = True
                await self.response.prepare(self._request)
            if data:
                self._is_between_events = data.endswith((b"\n\n", b"\n\r\n"))
                await self.response.write(data)
                self._wrote_at = time.monotonic()
        except ConnectionError:
            raise CallerLeftError from None
        finally:
            self.is_blocked = False

    def cut(self) -> None:
        """For a failure that no event can tell of. A clean end would hide it."""
        if transport := self._request.transport:
            transport.close()

    async def keep_alive(self) -> None:
        """Runs until it is cancelled."""
        with contextlib.suppress(CallerLeftError):
            while True:
                while (wait := self._wrote_at + KEEP_ALIVE_SECONDS - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
                self._wrote_at = time.monotonic()
                if self.takes_comments and self._is_between_events and not self.is_blocked:
                    await self.write(_COMMENT)
