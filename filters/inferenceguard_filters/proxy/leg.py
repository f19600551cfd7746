"""One replica's part of a stream: the transport of an answer that passes through the proxy.

A leg that fails first sends its sound events, so wherever a replica breaks, the next one starts between two events.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Mapping
from dataclasses import replace

import aiohttp

from inferenceguard_filters.answers import signals as s
from inferenceguard_filters.answers.machine import Phase
from inferenceguard_filters.attempts import batching
from inferenceguard_filters.attempts.driver import AnswerDriver
from inferenceguard_filters.attempts.ledger import Ledger
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import jsontext, wire
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.detectors import engine_error
from inferenceguard_filters.dialects.base import read_error
from inferenceguard_filters.proxy.caller import Caller
from inferenceguard_filters.proxy.splice import Splice

UNREACHABLE = Fault(Code.NO_HEALTHY_REPLICA, "No model server can be reached.", 503, blames_replica=True)
"""In the words of Envoy's own error, on which it also ejects the replica."""
HOP_HEADERS = frozenset(("connection", "keep-alive", "transfer-encoding", "content-length", "content-encoding"))
_MAX_ERROR_BYTES = 4096
_LARGE_PIECE_BYTES = 16 << 10
"""A stream that yields this much at once gains nothing by waiting, and might fill its socket."""
_BROKEN = (aiohttp.ClientError, OSError)


class Leg:
    can_be_shed = True

    def __init__(self, state: ProcessorState, ledger: Ledger, caller: Caller, splice: Splice | None = None) -> None:
        self.ledger, self.splice = ledger, splice
        self.driver = AnswerDriver(state, ledger, self)
        self.machine = self.driver.machine
        self.fault: Fault | None = None
        """Why the leg did not finish the answer."""
        self._state, self._caller = state, caller
        self._has_waited = False
        self._interruption = asyncio.timeout(None)
        self._waiting: list[bytes] = []
        self._released: list[bytes] = []

    async def run(self, asking: Awaitable[aiohttp.ClientResponse]) -> None:
        """Returns when the replica has finished or failed, and all that is sound has gone to the caller."""
        self.driver.start()
        try:
            async with self._interruption, await asking as response:
                await self._read(response)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            self.ledger.status(UNREACHABLE.status, {})
            self.refuse(UNREACHABLE, {wire.RETRY: "1", "retry-after": "5"})
        except _BROKEN:  # The TimeoutError of an interruption is one of these.
            self.driver.handle(s.HungUp())
            if not (self.fault or (self.machine.judge and self.machine.judge.answer.marked_end)):
                self._caller.cut()  # The stream is no longer followed, so it may stand anywhere in an event.
        finally:
            self.driver.stop()
        await self._send()

    @property
    def is_blocked(self) -> bool:
        return self._caller.is_blocked

    @property
    def may_go_on(self) -> bool:
        return self._caller.begun

    def send_head(self, headers: Mapping[str, str]) -> None:
        self._caller.handover.headers = headers
        self._released.append(b"")  # The head goes out with the first write.

    def release(self, count: int) -> None:
        self._released += self._waiting[:count]
        del self._waiting[:count]

    def drop(self) -> None:
        self._waiting.clear()

    def refuse(self, fault: Fault, headers: Mapping[str, str]) -> None:
        self.fault = fault
        if not self._caller.begun:
            self.ledger.refund()
            self._caller.leave_to_envoy(fault, headers)

    def abort(self, abort: s.Abort) -> None:
        self.fault = abort.fault
        if abort.sound is None:
            self._caller.cut()
        self._released.append(abort.sound or b"")

    def wake(self) -> None:
        if self.fault and not self._interruption.expired():
            self._interruption.reschedule(0)

    async def _read(self, response: aiohttp.ClientResponse) -> None:
        headers = [(name.lower(), value) for name, value in response.headers.items() if name.lower() not in HOP_HEADERS]
        self._caller.set_head(response.status, headers)
        self.driver.head(response.status, dict(headers))
        if response.status != 200 and self._caller.begun:
            self.fault = await _as_fault(response)
        elif not self.fault:
            self._caller.takes_comments = bool(self.machine.judge and self.machine.judge.sse)
        while not self.fault and self.machine.phase is not Phase.ENDED:
            data = await _next_bytes(response.content)
            if self.driver.skims(data):
                await self._caller.write(self.splice.feed(data) if self.splice else data)
            else:
                self._waiting.append(data)
                self.driver.chunk(data, not data)
                await self._send()
            if self._state.load.is_filling and len(data) < _LARGE_PIECE_BYTES:
                await self._let_tokens_gather(response)

    async def _let_tokens_gather(self, response: aiohttp.ClientResponse) -> None:
        """They gather in the kernel, where they wake nobody. A response that has ended has no connection."""
        judge, transport = self.machine.judge, response.connection and response.connection.transport
        if self.fault or not (judge and judge.begun and transport) or judge.answer.finished:
            return
        if not self._has_waited:
            self._has_waited = True
            self._state.telemetry.batched.labels(self.ledger.arrival.policy.name, "proxy").inc()
        transport.pause_reading()
        try:
            await asyncio.sleep(batching.seconds_until_next_read(asyncio.get_running_loop().time()))
        finally:
            transport.resume_reading()

    async def _send(self) -> None:
        if not self._released:
            return
        data, phase = b"".join(self._released), self.machine.phase
        self._released.clear()
        if phase is not Phase.RELEASED and not self.fault:  # It is over, or no longer followed.
            self._caller.takes_comments = False
        if self.splice:
            data = self.splice.feed(data + b"\n\n" if phase is Phase.ENDED and not self.fault else data)
        await self._caller.write(data)


async def _next_bytes(content: aiohttp.StreamReader) -> bytes:
    """aiohttp reports a broken connection ahead of the bytes that came before it, which may be the answer's end."""
    try:
        return await content.readany()
    except _BROKEN as error:
        content.set_exception(None)  # type: ignore[arg-type]
        last_bytes = content.read_nowait()
        content.set_exception(error)
        if last_bytes:
            return last_bytes
        raise


async def _as_fault(response: aiohttp.ClientResponse) -> Fault:
    """An error status that comes after our own 200 has to become an event."""
    error = None
    with contextlib.suppress(*_BROKEN):
        async with asyncio.timeout(1):
            error = read_error(jsontext.parse_object(await response.content.read(_MAX_ERROR_BYTES)))
    blames_replica = response.status in engine_error.FAILURE_STATUSES
    fault = engine_error.failure(response.status)
    return replace(fault, blames_replica=blames_replica, engine_said=error.message if error else "")
