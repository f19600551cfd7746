"""Turns Envoy's messages about an answer into the state machine's events, and carries out its actions."""

import functools
import time
from collections.abc import Mapping, Sequence

from inferenceguard_filters import dialects
from inferenceguard_filters.answers import signals as s
from inferenceguard_filters.answers.machine import AnswerMachine, Phase
from inferenceguard_filters.attempts.ledger import Ledger
from inferenceguard_filters.attempts.liveness import Liveness
from inferenceguard_filters.attempts.load import Load
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.bodies import Body
from inferenceguard_filters.extproc.link import Link
from inferenceguard_filters.extproc.messages import Message, Reply

_CUT_AFTER_SECONDS = 0.05
"""Long enough for the error event to leave Envoy, and for an engine that is done to end the stream cleanly."""
_OTHER_GATEWAYS_BUFFER_BYTES = 256 << 10
"""Another gateway may buffer as little as 32 KiB, and the sockets hold some more."""


class AnswerWatch:
    def __init__(self, link: Link, body: Body, ledger: Ledger, liveness: Liveness, load: Load) -> None:
        self._link, self._body, self._ledger, self._liveness, self._load = link, body, ledger, liveness, load
        load.streams += 1
        arrival = self._arrival = ledger.arrival
        self._pulse = liveness.pulse(arrival.policy.name, arrival.replica)
        self._alarms = {timer: link.alarm(functools.partial(self._run, s.Rang(timer))) for timer in s.Timer}
        self._head_waits = False
        self._was_cut = False
        self._is_traced = arrival.can_retry and wire.TRACED in arrival.headers
        self._verdict = ""
        """A fault's code, which waits for a reply that can carry it to the attempt's span."""
        buffer_bytes = wire.BUFFER_BYTES if arrival.can_retry else _OTHER_GATEWAYS_BUFFER_BYTES
        self._machine = AnswerMachine(
            ledger.facts, ledger.rules, arrival.request_id, buffer_bytes, metered=ledger.metered
        )
        self._carry_out(self._machine.start())
        ledger.give_up = lambda: link.send_later(self._run(s.Hung()))
        ledger.open()

    @property
    def finished(self) -> bool:
        phase = self._machine.phase
        is_let_go = phase is Phase.LET_GO and self._body.can_leave and not self._machine.is_counting
        return self._was_cut or phase is Phase.ENDED or is_let_go

    def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if phase == "response_trailers":
            replies = self._run(s.Trailers())
            return replies if self._body.can_leave or self._was_cut else [*replies, messages.RESPONSE_TRAILERS_OK]
        if phase == "response_headers":
            replies = self._run(self._head_of(message))
        else:
            chunk = s.Chunk(message.response_body.body, message.response_body.end_of_stream)
            self._body.arrived(chunk.data, chunk.end)
            replies = self._run(chunk)
            if self._can_be_shed and self._load.sheds(metered=self._ledger.metered):
                replies += self._run(s.Overloaded())
        self._link.owes_reply(not self.finished and (self._head_waits or self._body.waiting > 0))
        return replies

    def close(self) -> None:
        self._load.streams -= 1
        self._run(s.Closed())
        self._ledger.close(self._machine.judge, delivered=self._machine.delivered)

    @property
    def _can_be_shed(self) -> bool:
        judge = self._machine.judge
        return self._machine.phase is Phase.RELEASED and self._body.can_leave and bool(judge and judge.begun)

    def _head_of(self, message: Message) -> s.Head:
        headers, self._head_waits = messages.headers_of(message.response_headers), True
        if not self._ledger.replica:  # Another gateway names the replica only now.
            self._ledger.replica = messages.attribute(message, wire.UPSTREAM_ATTRIBUTE)
            self._pulse = self._liveness.pulse(self._arrival.policy.name, self._ledger.replica)
            self._ledger.open()
        self._ledger.status(status := int(headers.get(":status", 0)), headers)
        content = headers.get("content-type", ""), headers.get("content-encoding", "")
        from_engine = bool(self._ledger.replica) and wire.ERROR not in headers
        return s.Head(status, *content, message.response_headers.end_of_stream, from_engine)

    def _run(self, event: s.Event) -> list[Reply]:
        started = time.perf_counter()
        actions = self._machine.handle(event)
        self._ledger.busy_seconds += time.perf_counter() - started
        return self._carry_out(actions)

    def _carry_out(self, actions: Sequence[s.Action]) -> list[Reply]:
        # Leaving tells Envoy to send on all that waits, in fewer messages than answering each.
        leaving = self._body.can_leave and self.finished and not self._ledger.added_headers
        replies: list[Reply] = []
        if self._is_traced:
            self._verdict = next((one.fault.code for one in actions[::-1] if isinstance(one, s.Report)), self._verdict)
            leaving = leaving and not self._verdict
        for action in actions:
            match action:
                case s.Progress():
                    self._pulse.output_at = time.monotonic()
                    self._ledger.output(self._machine.judge)
                case s.SetTimer():
                    self._alarms[action.timer].set(action.seconds)
                case s.Release():
                    replies += () if leaving else self._body.release(action.count)
                case s.SendHead():
                    self._head_waits = False
                    replies += () if leaving else [messages.response_headers(self._ledger.added_headers)]
                case s.SendFailure():
                    replies += self._send_failure(action.fault)
                case s.Drop():
                    replies += self._body.drop()
                case s.Probe():
                    self._link.in_background(self._probe)
                case s.Report():
                    self._ledger.fault(action.fault, action.enforced, self._machine.judge)
                case s.Refund():
                    refund = self._ledger.refund()
                    if not self._machine.delivered:
                        self._link.send_nothing_before(refund, self._ledger.crash_check)
                case s.RefundHangUp():
                    self._ledger.refund_unless_caller_left()
                case s.Refuse():
                    replies += self._cut(action.fault)
                case s.Abort():
                    replies += self._abort(action.fault, action.ending)
        if self._verdict and replies:
            replies[0], self._verdict = messages.with_notes(replies[0], {wire.VERDICT_KEY: self._verdict}), ""
        return replies

    async def _probe(self) -> Sequence[Reply]:
        arrival = self._arrival
        working = await self._liveness.check(arrival.policy, self._ledger.replica, trusted=arrival.can_retry)
        return [] if working is None else self._run(s.Probed(working))

    def _send_failure(self, fault: Fault) -> Sequence[Reply]:
        headers = self._ledger.retries.for_engine_failure()
        if self._ledger.retries.falls_back(fault):
            return self._cut(fault, headers)
        self._head_waits = False
        return [messages.response_headers({**self._ledger.added_headers, **headers})]

    def _abort(self, fault: Fault, ending: bytes | None) -> Sequence[Reply]:
        if ending is None or not (replies := self._body.replace(ending)):
            return self._cut(fault)
        self._link.alarm(functools.partial(self._cut, fault)).set(_CUT_AFTER_SECONDS)
        return replies

    def _cut(self, fault: Fault, headers: Mapping[str, str] | None = None) -> Sequence[Reply]:
        """Before the head has gone out, Envoy sends this error. Afterwards it cuts the connection."""
        self._was_cut = True
        self._link.owes_reply(False)
        headers = self._ledger.retries.for_fault(fault) if headers is None else headers
        fault, headers = self._ledger.retries.diverted(fault, headers)
        return [messages.error(dialects.DIALECTS[self._ledger.facts.api], fault, self._arrival.request_id, headers)]
