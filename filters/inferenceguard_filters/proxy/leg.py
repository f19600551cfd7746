"""One replica's part of a stream. It turns what the replica sends into the state machine's events.

Only whole events that have been judged go out, so wherever a replica breaks, the next one starts between two events.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

import aiohttp

from inferenceguard_filters.answers import signals as s
from inferenceguard_filters.answers.machine import AnswerMachine, Phase
from inferenceguard_filters.attempts.handovers import Handover
from inferenceguard_filters.attempts.ledger import Ledger
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.detectors import engine_error
from inferenceguard_filters.dialects.base import read_error
from inferenceguard_filters.proxy.caller import Caller
from inferenceguard_filters.proxy.splice import Splice
from inferenceguard_filters.proxy.timers import Deadline
from inferenceguard_filters.proxy.transcript import Transcript

UNREACHABLE = Fault(Code.NO_HEALTHY_REPLICA, "No model server can be reached.", 503, blames_replica=True)
HOP_HEADERS = frozenset(("connection", "keep-alive", "transfer-encoding", "content-length", "content-encoding"))
_MAX_ERROR_BYTES = 4096
_BROKEN = (aiohttp.ClientError, OSError)

Ask = Callable[[], Awaitable[aiohttp.ClientResponse]]


class Leg:
    def __init__(
        self,
        state: ProcessorState,
        ledger: Ledger,
        handover: Handover,
        caller: Caller,
        sent: Transcript,
        splice: Splice | None,
    ) -> None:
        self.ledger, self.splice = ledger, splice
        self.machine = AnswerMachine(ledger.facts, ledger.rules, ledger.request_id, metered=ledger.metered)
        self.fault: Fault | None = None
        """Why the leg did not finish the answer."""
        self._state, self._handover, self._caller, self._sent = state, handover, caller, sent
        self._pulse = state.liveness.pulse(ledger.arrival.policy.name, ledger.replica)
        self._timers = {timer: Deadline(functools.partial(self._ring, timer)) for timer in s.Timer}
        self._probes: set[asyncio.Task[None]] = set()
        self._patience = asyncio.timeout(None)
        self._unsent, self._sent_bytes = bytearray(), 0
        self._passes_all = False

    async def run(self, ask: Ask) -> None:
        """Returns when the replica has finished or failed, and all that is sound has gone to the caller."""
        self._state.load.streams += 1
        self.ledger.give_up = lambda: self._interrupt(s.Hung())
        self.ledger.open()
        self._carry_out(self.machine.start())
        try:
            async with self._patience, await ask() as response:
                await self._read(response)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            self.fault = UNREACHABLE
            self.ledger.status(UNREACHABLE.status, {})
        except _BROKEN:  # The TimeoutError of an interruption is one of these.
            self._on_broken()
        finally:
            self._state.load.streams -= 1
            self.ledger.give_up = lambda: None
            for timer in self._timers.values():
                timer.cancel()
            for probe in self._probes:
                probe.cancel()
        await self._send()

    async def _read(self, response: aiohttp.ClientResponse) -> None:
        caller, content = self._caller, response.content
        self.ledger.status(response.status, response.headers)
        self._handle(s.Head(response.status, response.headers.get("content-type", "")))
        if response.status != 200 and caller.begun:
            self.fault, self._passes_all = await _as_fault(response), False
        if self.fault:
            return
        caller.set_head(response.status, (one for one in response.headers.items() if one[0].lower() not in HOP_HEADERS))
        caller.takes_comments = bool(self.machine.judge and self.machine.judge.sse)
        while not self.fault and self.machine.phase is not Phase.ENDED:
            data = await _next_bytes(content)
            self._unsent += data
            self._handle(s.Chunk(data, not data))
            if self._can_be_shed and self._state.load.sheds(metered=self.ledger.metered):
                self._handle(s.Overloaded())
            await self._send()

    @property
    def _can_be_shed(self) -> bool:
        return self.machine.phase is Phase.RELEASED and bool(self.machine.judge and self.machine.judge.begun)

    def _on_broken(self) -> None:
        judge = self.machine.judge
        if not self._passes_all:
            self._handle(s.HungUp())
        elif not (judge and judge.answer.marked_end):
            self._caller.cut()  # The stream is no longer followed, so it may stand anywhere in an event.

    async def _send(self) -> None:
        judge = self.machine.judge
        if self._passes_all:
            size, self._caller.takes_comments = len(self._unsent), False
        elif judge and self.machine.delivered:
            size = judge.good_bytes - self._sent_bytes
        else:
            return
        data = bytes(self._unsent[:size])
        del self._unsent[:size]
        self._sent_bytes += size
        if self.splice:
            data = self.splice.feed(data + b"\n\n" if self.machine.phase is Phase.ENDED and not self.fault else data)
        if not self._passes_all:
            self._sent.note(data)
        await self._caller.write(data)

    def _handle(self, event: s.Event) -> None:
        started = time.perf_counter()
        actions = self.machine.handle(event)
        self.ledger.busy_seconds += time.perf_counter() - started
        self._carry_out(actions)
        self._passes_all = not self.fault and self.machine.phase in (Phase.LET_GO, Phase.ENDED)

    def _carry_out(self, actions: Sequence[s.Action]) -> None:
        """What may be sent is read from the machine's state. A refund waits until it is known that no leg follows."""
        for action in actions:
            match action:
                case s.Progress():
                    self._pulse.output_at = time.monotonic()
                    self.ledger.output(self.machine.judge)
                case s.SetTimer():
                    self._timers[action.timer].set(action.seconds)
                case s.Probe():
                    self._probes.add(probe := asyncio.create_task(self._probe()))
                    probe.add_done_callback(self._probes.discard)
                case s.Report():
                    self.ledger.fault(action.fault, action.enforced, self.machine.judge)
                case s.Refund() if not self._caller.begun:
                    self._handover.refund, self._caller.takes_comments = self.ledger.refund(), False
                case s.SendFailure() if not self._caller.begun:
                    self._handover.headers = self.ledger.retries.for_engine_failure()
                    if self.ledger.retries.falls_back(action.fault):
                        self.fault = self._handover.refusal = action.fault
                case s.Refuse() | s.Abort():
                    self.fault = action.fault

    def _ring(self, timer: s.Timer) -> None:
        if self._caller.is_blocked:  # The silence is the reader's doing.
            self._timers[timer].set(self._timers[timer].seconds)
        else:
            self._interrupt(s.Rang(timer))

    async def _probe(self) -> None:
        working = await self._state.liveness.check(self.ledger.arrival.policy, self.ledger.replica, trusted=True)
        if working is not None:
            self._interrupt(s.Probed(working))

    def _interrupt(self, event: s.Event) -> None:
        """For an event that comes while `run` waits for the replica."""
        if not self.fault:
            self._handle(event)
            if self.fault:
                self._patience.reschedule(0)


async def _next_bytes(content: aiohttp.StreamReader) -> bytes:
    """aiohttp reports a broken connection ahead of the bytes that came before it, which may be the answer's end."""
    try:
        return await content.readany()
    except _BROKEN:
        if last_bytes := content._read_nowait(-1):
            return last_bytes
        raise


async def _as_fault(response: aiohttp.ClientResponse) -> Fault:
    """An error status that comes after our own 200 has to become an event."""
    error = None
    with contextlib.suppress(ValueError, *_BROKEN):
        async with asyncio.timeout(1):
            error = read_error(jsontext.as_object(jsontext.parse(await response.content.read(_MAX_ERROR_BYTES))))
    blames_replica = response.status in engine_error.FAILURE_STATUSES
    fault = engine_error.failure(response.status)
    return replace(fault, blames_replica=blames_replica, engine_said=error.message if error else "")
