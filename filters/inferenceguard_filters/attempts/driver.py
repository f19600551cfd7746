"""Drives one answer's state machine: its timers, its probes, its shedding and its books.

A transport reads the replica and writes to the caller. It gives the driver what it has read, is told what to send, and
sends that when the call returns. An event that comes by itself, such as a timer's, is followed by `Transport.wake`.
"""

import asyncio
import functools
import time
from collections.abc import Mapping, Sequence
from typing import Protocol

from inferenceguard_filters.answers import signals as s
from inferenceguard_filters.answers.machine import AnswerMachine, Phase
from inferenceguard_filters.attempts.deadline import Deadline
from inferenceguard_filters.attempts.ledger import Ledger
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Fault

_OTHER_GATEWAYS_BUFFER_BYTES = 256 << 10
"""Another gateway may buffer as little as 32 KiB, and the sockets hold some more."""
_MAX_SKIMMING_SECONDS = 1
"""The books hear nothing of a chunk that is skimmed, and must not take its replica for silent."""


class Transport(Protocol):
    """Each method but `wake` carries out the action of the same name in `signals`."""

    @property
    def can_be_shed(self) -> bool:
        """Letting go of the answer would save work."""

    @property
    def is_blocked(self) -> bool:
        """The caller is not reading, so a silence is not the replica's doing."""

    @property
    def may_go_on(self) -> bool:
        """Another replica may finish the answer under the same reservation, so a failure is not refunded yet."""

    def send_head(self, headers: Mapping[str, str]) -> None: ...

    def release(self, count: int) -> None: ...

    def drop(self) -> None: ...

    def refuse(self, fault: Fault, headers: Mapping[str, str]) -> None: ...

    def abort(self, abort: s.Abort) -> None: ...

    def wake(self) -> None: ...


class AnswerDriver:
    def __init__(self, state: ProcessorState, ledger: Ledger, transport: Transport) -> None:
        buffer_bytes = wire.BUFFER_BYTES if ledger.arrival.can_retry else _OTHER_GATEWAYS_BUFFER_BYTES
        self.machine = AnswerMachine(
            ledger.facts, ledger.rules, ledger.request_id, buffer_bytes, metered=ledger.metered
        )
        self._state, self._ledger, self._transport = state, ledger, transport
        self._timers = {timer: Deadline(functools.partial(self._ring, timer)) for timer in s.Timer}
        self._silence_timer = self._timers[s.Timer.SILENCE]
        self._probes: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        """The request is on its way to the replica."""
        self._state.load.streams += 1
        self._ledger.give_up = lambda: self._interrupt(s.Hung())
        self.follow(self._ledger.replica)
        self._carry_out(self.machine.start())

    def follow(self, replica: str) -> None:
        """Another gateway names the replica only with the answer's headers."""
        self._ledger.open(replica)
        self._pulse = self._state.liveness.pulse(self._ledger.arrival.policy.name, replica)

    def head(self, status: int, headers: Mapping[str, str], end: bool = False) -> None:
        self._ledger.status(status, headers)
        from_engine = bool(self._ledger.replica) and wire.ERROR not in headers
        content = headers.get("content-type", ""), headers.get("content-encoding", "")
        self.handle(s.Head(status, *content, end, from_engine))

    def skims(self, data: bytes) -> bool:
        """The short way for a chunk that is not the last. If so, the transport sends it on and says no more of it."""
        ledger, now = self._ledger, time.monotonic()
        may_skim = now - ledger.heard_at < _MAX_SKIMMING_SECONDS and not self._state.load.is_shedding
        if not (may_skim and self.machine.skims(data)):
            return False
        ledger.extent.received += len(data)
        self._pulse.output_at = now
        self._silence_timer.restart()
        return True

    def chunk(self, data: bytes, end: bool) -> None:
        ledger = self._ledger
        ledger.extent.received += len(data)
        self.handle(s.Chunk(data, end))
        judge = self.machine.judge
        is_under_way = self.machine.phase is Phase.RELEASED and judge and judge.begun
        can_go = self._transport.can_be_shed and (not ledger.metered or ledger.extent.has_rate)
        if is_under_way and can_go and self._state.load.sheds(metered=ledger.metered):
            self.handle(s.Overloaded())

    def handle(self, event: s.Event) -> None:
        started = time.perf_counter()
        actions = self.machine.handle(event)
        self._ledger.busy_seconds += time.perf_counter() - started
        self._carry_out(actions)

    def stop(self) -> None:
        """Nothing more is read from the replica."""
        self.machine.catch_up()
        self._state.load.streams -= 1
        self._ledger.give_up = lambda: None
        for timer in self._timers.values():
            timer.cancel()
        for probe in self._probes:
            probe.cancel()

    def close_books(self) -> None:
        self._ledger.close(self.machine.judge, delivered=self.machine.delivered)

    def _carry_out(self, actions: Sequence[s.Action]) -> None:
        ledger, transport = self._ledger, self._transport
        for action in actions:
            match action:
                case s.Progress():
                    self._pulse.output_at = time.monotonic()
                    ledger.output(self.machine.judge)
                case s.SetTimer():
                    self._timers[action.timer].set(action.seconds)
                case s.Release():
                    transport.release(action.count)
                case s.SendHead():
                    transport.send_head({})
                case s.SendFailure() if ledger.retries.falls_back(action.fault):
                    transport.refuse(action.fault, ledger.retries.for_engine_failure())
                case s.SendFailure():
                    transport.send_head(ledger.retries.for_engine_failure())
                case s.Refuse():
                    transport.refuse(action.fault, ledger.retries.for_fault(action.fault))
                case s.Abort():
                    transport.abort(action)
                case s.Drop():
                    transport.drop()
                case s.Probe():
                    self._probes.add(probe := asyncio.create_task(self._probe()))
                    probe.add_done_callback(self._probes.discard)
                case s.Report():
                    ledger.fault(action.fault, action.enforced, self.machine.judge)
                case s.Refund() if not transport.may_go_on:
                    ledger.refund()
                case s.RefundHangUp():
                    ledger.refund_unless_caller_left()

    def _ring(self, timer: s.Timer) -> None:
        if self._transport.is_blocked:
            self._timers[timer].set(self._timers[timer].seconds)
        else:
            self._interrupt(s.Rang(timer))

    async def _probe(self) -> None:
        arrival = self._ledger.arrival
        working = await self._state.liveness.check(arrival.policy, self._ledger.replica, trusted=arrival.can_retry)
        if working is not None:
            self._interrupt(s.Probed(working))

    def _interrupt(self, event: s.Event) -> None:
        self.handle(event)
        self._transport.wake()
