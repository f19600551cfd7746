"""The life of one answer. Events go in and actions come out; there is no socket, clock or logger.

    HELD ──► RELEASED      Real output has begun, or the engine has pinged for a while, or no check is enforced.
      │         │
      ├─────────┼──► FAILED    An enforced fault. The caller gets exactly one error.
      ├─────────┼──► LET_GO    There is nothing more to judge, or no time to. The rest passes as it comes.
      └─────────┴──► ENDED     The body is over, or one side went away. FAILED and LET_GO end here too.

While an answer is HELD, the caller has seen nothing, so a fault is an HTTP error that another replica can make good.
Once it is RELEASED, each chunk goes out when it has been judged, and a fault is one error event. Whatever the order of
events, every chunk is released once and in order, or the caller gets exactly one error and nothing after it.
"""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any

from inferenceguard_filters.answers import encoding
from inferenceguard_filters.answers import signals as s
from inferenceguard_filters.answers.framing import Framer
from inferenceguard_filters.answers.holdback import MAX_HELD_BYTES, Holdback
from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.answers.silence import Silence
from inferenceguard_filters.answers.skimming import Skimmer
from inferenceguard_filters.answers.tally import Tally
from inferenceguard_filters.contract import jsontext, wire
from inferenceguard_filters.contract.errors import HANG_UP_MESSAGE, Code, Fault
from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy, Watch
from inferenceguard_filters.detectors import engine_error, stalled
from inferenceguard_filters.dialects import DIALECTS
from inferenceguard_filters.dialects.facts import Facts

HOLD_PINGS_SECONDS = 15
"""Proxies commonly give up after 30 s without a byte. Past this, keeping the answer alive matters more than a retry."""
_OPENING_SECONDS = 1
"""The events that open a stream come together, and are not pings."""
_NEXT_PING_SECONDS = 20

Actions = list[s.Action]
_PROGRESS = s.Progress()


class Phase(Enum):
    HELD = auto()
    RELEASED = auto()
    FAILED = auto()
    LET_GO = auto()
    ENDED = auto()


class AnswerMachine:
    """`buffer_bytes` is how much the gateway takes in for a caller that is not reading, before it stops the engine.

    An answer that is `metered` by a quota is followed to its end for its token counts, even if it cannot be judged.
    """

    def __init__(
        self,
        facts: Facts,
        rules: ResponsePolicy,
        request_id: str = "",
        buffer_bytes: int = wire.BUFFER_BYTES,
        *,
        metered: bool = False,
    ) -> None:
        self.phase = Phase.HELD
        self.judge: Judge | None = None
        """From the head of a 200 on."""
        self.delivered = False
        """A 200 has gone out."""
        self._facts, self._rules, self._request_id, self._buffer_bytes = facts, rules, request_id, buffer_bytes
        self._enforces = rules.enforces
        self._on_stall = rules.checks.get(Code.STALLED, Action.OFF)
        self._held = Holdback(encoding.Identity())
        self._silence = Silence(rules)
        self._skimmer = Skimmer()
        self.skims = self._skimmer.takes
        """Asked of a chunk that is not the last, in place of `handle`. If so, it goes out, and ends the silence."""
        self._metered = metered
        self._pings_pass = False
        self._is_pinging = False
        self._overdue: Fault | None = None
        """A stall that waits for the engine's next ping, whose place its error event can take."""

    @property
    def is_counting(self) -> bool:
        """The answer is no longer judged, but is followed for its token counts or its size. One that is shed is not."""
        return self._metered and self.judge is not None and self.judge.unjudged not in (None, "overload")

    def start(self) -> Actions:
        """The request is on its way to the engine."""
        return [s.SetTimer(s.Timer.PINGS, HOLD_PINGS_SECONDS), *self._restart_silence(had_output=False)]

    def handle(self, event: s.Event) -> Actions:
        self.catch_up()
        handler = _HANDLERS[self.phase].get(type(event))
        actions = handler(self, event) if handler else []
        if event.end:
            self.phase = Phase.ENDED
        return actions

    def catch_up(self) -> None:
        """Gives the judge the chunks that were skimmed. No finding can come of them."""
        if (skimmed := self._skimmer.stop()) and self.judge:
            self._held.skip(sum(map(len, skimmed[0])))
            self.judge.catch_up(*skimmed)

    # What each event does.

    def _on_head(self, head: s.Head) -> Actions:
        if head.status != 200:
            return self._on_error_status(head)
        framer = Framer.for_content_type(head.content_type, self._facts.expects.stream)
        decoder = encoding.for_header(head.content_encoding)
        self._held = Holdback(decoder) if decoder else self._held
        dialect, rules, reader = DIALECTS[self._facts.api], self._rules, framer or Framer(streamed=False)
        judge = self.judge = Judge(
            dialect, self._facts, rules.checks, reader, enforced_promises=rules.enforced_promises
        )
        judge.tally = Tally() if self._metered and decoder else None
        if head.end:  # No body at all is an empty answer in any format.
            return self._read(judge, b"", end=True)
        if not (framer and decoder):
            judge.give_up("unknown_format")
        return self._pass_on(judge)

    def _on_error_status(self, head: s.Head) -> Actions:
        """The engine's own error is not silent, so its body is not ours to judge."""
        self.phase, action = Phase.LET_GO, self._rules.checks.get(Code.ENGINE_ERROR, Action.OFF)
        if head.status not in engine_error.FAILURE_STATUSES or not head.from_engine or action is Action.OFF:
            return [s.Refund(), s.SendHead()]
        fault, enforced = engine_error.failure(head.status), action is Action.ENFORCE
        return [s.Report(fault, enforced), s.Refund(), s.SendFailure(fault) if enforced else s.SendHead()]

    def _on_chunk(self, chunk: s.Chunk) -> Actions:
        assert self.judge, "a body comes after its head"
        judge, held = self.judge, self._held
        began_an_event, events = judge.good_bytes == held.received, judge.events
        actions = self._read(judge, held.add(chunk.data), chunk.end)
        if self._skimmer.is_worth_trying and self.phase is Phase.RELEASED and type(held.decoder) is encoding.Identity:
            was_one_event = began_an_event and judge.events == events + 1 and judge.good_bytes == held.received
            if was_one_event and (count := judge.may_skim):
                self._skimmer.expect(chunk.data, judge.answer.last_piece, count)
        return actions

    def _on_trailers(self, _: s.Trailers) -> Actions:
        assert self.judge, "trailers come after the head"
        return self._read(self.judge, b"", end=True)

    def _on_timer(self, rang: s.Rang) -> Actions:
        if rang.timer is s.Timer.PINGS:
            self._pings_pass = True
            return []
        if self._overdue:
            return self._fail(self._overdue)
        if not self._minds_silence:
            return []
        if self._silence.waited():
            return self._stall(stalled.fault(self._silence.seconds))
        return [s.Probe(), s.SetTimer(s.Timer.SILENCE, self._silence.wait_seconds)]

    def _on_probed(self, probed: s.Probed) -> Actions:
        if probed.working:
            self._silence.explain()
        elif self._silence.seconds and self._minds_silence:  # At zero, output came while the replica was being asked.
            return self._stall(stalled.broken(self._silence.seconds))
        return []

    def _on_overloaded(self, _: s.Overloaded) -> Actions:
        assert self.judge, "a released answer has a head"
        self.judge.give_up("overload")
        self.judge.tally = None
        return self._send(Phase.LET_GO, len(self._held))

    def _on_hung(self, _: s.Hung) -> Actions:
        return self._stall(stalled.HUNG) if self._minds_silence else []

    def _on_hung_up(self, _: s.HungUp) -> Actions:
        return self._fail(Fault(Code.INCOMPLETE_RESPONSE, HANG_UP_MESSAGE, blames_replica=True))

    def _on_closed(self, _: s.Closed) -> Actions:
        # After the head, a replica that hangs up looks just like a caller that leaves.
        return [s.RefundHangUp()] if self.judge and not self.judge.begun else []

    def _drop_chunk(self, _: s.Chunk) -> Actions:
        return [s.Drop()]

    def _pass_chunk(self, chunk: s.Chunk) -> Actions:
        if self.judge and self.is_counting:
            self._feed(self.judge, self._held.decoder.decode(chunk.data, encoding.MAX_DECODED_BYTES), chunk.end)
        return [s.Release(1)]

    # Reading the body.

    def _feed(self, judge: Judge, plain: bytes, end: bool) -> None:
        judge.feed(plain, end and not self._held.decoder.failed)
        if self._held.decoder.failed:
            judge.give_up("unknown_format")
            judge.tally = None

    def _read(self, judge: Judge, plain: bytes, end: bool) -> Actions:
        answer, findings, events, pieces = judge.answer, len(judge.findings), judge.events, judge.answer.pieces
        self._feed(judge, plain, end)
        actions: Actions = [s.Report(found.fault, found.enforced) for found in judge.findings[findings:]]
        if judge.fault:
            return actions + self._fail(judge.fault)
        if judge.events != events and (answer.pieces or judge.begun):
            actions += [_PROGRESS, *self._restart_silence(had_output=True)]
        self._is_pinging = answer.pieces == pieces and judge.good_bytes == self._held.received and not answer.finished
        if self._is_pinging and judge.events and not events:
            self._is_pinging = False
            actions += self._hold_opening()
        if self._overdue and not judge.done:
            return actions + self._fail(self._overdue)
        return actions + self._pass_on(judge)

    def _hold_opening(self) -> Actions:
        was_late, self._pings_pass = self._pings_pass, False
        return [s.SetTimer(s.Timer.PINGS, _OPENING_SECONDS)] if was_late else []

    def _pass_on(self, judge: Judge) -> Actions:
        """Sends what may be sent of an answer that has no fault so far."""
        held = self._held
        if held.received - judge.good_bytes > MAX_HELD_BYTES:
            judge.give_up("too_large")  # An event that is still arriving cannot be judged.
        if judge.done or (judge.begun and self._rules.watch is Watch.FIRST_OUTPUT):
            return self._send(Phase.LET_GO, len(held))
        must_open = held.full or (self._pings_pass and self._is_pinging) or not self._enforces
        if self.phase is Phase.RELEASED or judge.begun or must_open:
            return self._send(Phase.RELEASED, self._sendable(judge))
        return []

    def _sendable(self, judge: Judge) -> int:
        # Part of a document is of no use without its end, so it may go unjudged when there is no room to hold it.
        if not self._enforces or (judge.in_parts and self._held.full):
            return len(self._held)
        return self._held.count_sendable(judge.good_bytes)

    # Silence.

    @property
    def _minds_silence(self) -> bool:
        has_it_all = self.delivered and self.judge and self.judge.answer.has_finished(self._facts.expects.choices)
        return not (self._on_stall is Action.OFF or self._overdue or has_it_all)

    def _restart_silence(self, *, had_output: bool) -> Actions:
        if self._on_stall is Action.OFF:
            return []
        self._overdue = None
        streamed = self._facts.expects.stream or bool(self.judge and self.judge.answer.streamed)
        may_be_unread = self._held.received > self._buffer_bytes
        self._silence.restart(streamed=streamed, had_output=had_output, may_be_unread=may_be_unread)
        return [s.SetTimer(s.Timer.SILENCE, self._silence.wait_seconds)]

    def _stall(self, fault: Fault) -> Actions:
        if self._on_stall is not Action.ENFORCE:
            self._on_stall = Action.OFF  # It is reported once.
            return [s.Report(fault, enforced=False)]
        if self.phase is Phase.RELEASED and self._is_pinging:
            self._overdue = fault
            return [s.SetTimer(s.Timer.SILENCE, min(_NEXT_PING_SECONDS, self._silence.wait_seconds))]
        return self._fail(fault)

    # The transitions out of HELD and RELEASED.

    def _send(self, phase: Phase, count: int) -> Actions:
        actions: Actions = [s.SendHead()] if self.phase is Phase.HELD else []
        self.phase, self.delivered = phase, True
        self._held.release(count)
        return [*actions, s.Release(count)] if count else actions

    def _fail(self, fault: Fault) -> Actions:
        judge, was_held, self.phase = self.judge, self.phase is Phase.HELD, Phase.FAILED
        # The judge's own findings were reported as they were made.
        actions: Actions = [] if judge and judge.fault else [s.Report(fault, enforced=True)]
        if was_held or judge is None:
            return [*actions, s.Refund(), s.Refuse(fault)]
        last_event = jsontext.parse_object(judge.last_event)
        event = DIALECTS[self._facts.api].error_event(fault, self._request_id, sse=judge.sse, after=last_event)
        actions += [] if judge.begun else [s.Refund()]  # The caller pays for output that has reached it.
        sound = None if judge.in_parts else self._held.sound(judge.good_bytes)
        return [*actions, s.Abort(fault, None if sound is None else self._held.ending(sound + event), sound)]


_Handlers = Mapping[type, Callable[[AnswerMachine, Any], Actions]]
_JUDGING: _Handlers = {
    s.Chunk: AnswerMachine._on_chunk,
    s.Trailers: AnswerMachine._on_trailers,
    s.Rang: AnswerMachine._on_timer,
    s.Probed: AnswerMachine._on_probed,
    s.Hung: AnswerMachine._on_hung,
    s.HungUp: AnswerMachine._on_hung_up,
    s.Closed: AnswerMachine._on_closed,
}
# An event that a phase does not list does nothing there.
_HANDLERS: Mapping[Phase, _Handlers] = {
    Phase.HELD: {**_JUDGING, s.Head: AnswerMachine._on_head},
    Phase.RELEASED: {**_JUDGING, s.Overloaded: AnswerMachine._on_overloaded},
    Phase.FAILED: {s.Chunk: AnswerMachine._drop_chunk},
    Phase.LET_GO: {s.Chunk: AnswerMachine._pass_chunk},
    Phase.ENDED: {},
}
