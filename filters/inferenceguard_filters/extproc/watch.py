"""The response side of a filter: follows one answer, and keeps its deadlines.

The response headers stay unanswered until there is real output. A fault before that becomes a local reply, which
cancels the generation. A fault after that becomes one error event, and the stream is then cut unless it ends by itself.
"""

import time
from collections.abc import Sequence

from inferenceguard_filters import dialects
from inferenceguard_filters.answers.gate import Gate
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy, Watch
from inferenceguard_filters.detectors import stalled
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.bodies import Body
from inferenceguard_filters.extproc.intake import Admitted, Arrival
from inferenceguard_filters.extproc.ledger import Ledger
from inferenceguard_filters.extproc.link import Link
from inferenceguard_filters.extproc.messages import Message, Reply

_CUT_AFTER_SECONDS = 0.05
"""Long enough for the error event to leave Envoy, and for an engine that is done to end the stream cleanly."""
_NO_CHECKS = ResponsePolicy(checks={})


class AnswerWatch:
    def __init__(self, link: Link, arrival: Arrival, admitted: Admitted, ledger: Ledger, body: Body) -> None:
        self.finished = False
        self._succeeded: bool | None = None
        """Whether a 200 went out. None until any status has."""
        self._link, self._arrival, self._facts, self._ledger, self._body = link, arrival, admitted.facts, ledger, body
        self._response_headers = admitted.response_headers
        self._rules = arrival.policy.responses if admitted.judged else _NO_CHECKS
        # A quota needs the usage, which comes last.
        self._leaves_early = self._rules.watch is Watch.FIRST_OUTPUT and admitted.ticket is None
        self._dialect = dialects.DIALECTS[admitted.facts.api]
        self._gate: Gate | None = None
        self._judging = True
        self._failed = False
        self._events = 0
        self._had_output = False
        self._stall = link.alarm(self._on_stall)
        self._stall.set(self._patience_seconds())

    def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if phase == "response_headers":
            return self._on_headers(message)
        if phase == "response_trailers":
            return [*self._on_chunk(None, end=True), messages.RESPONSE_TRAILERS_OK]
        chunk, end = message.response_body.body, message.response_body.end_of_stream
        self._body.arrived(chunk, end)
        return self._on_chunk(chunk, end)

    def close(self) -> None:
        judge = self._gate.judge if self._gate else None
        if judge and self._succeeded is None:  # A replica that hangs up after its headers looks just like this.
            self._ledger.refund()
        self._ledger.close(judge, delivered=bool(self._succeeded))

    def _on_headers(self, message: Message) -> Sequence[Reply]:
        headers, end = messages.headers_of(message.response_headers), message.response_headers.end_of_stream
        self._ledger.replica = self._ledger.replica or messages.attribute(message, wire.UPSTREAM_ATTRIBUTE)
        if self._failed:
            return []
        if headers.get(":status") != "200":  # Not silent, so not ours.
            self._link.send_nothing_before(self._ledger.refund())
            return self._stop_judging(end, succeeded=False)
        content = headers.get("content-type", ""), headers.get("content-encoding", "")
        self._gate = Gate(self._dialect, self._facts, self._rules, *content)
        return self._on_chunk(None, end)

    def _on_chunk(self, chunk: bytes | None, end: bool) -> Sequence[Reply]:
        gate = self._gate
        if gate is None or not self._judging:
            self.finished = end
            return self._body.drop() if self._failed else self._body.release()
        started = time.perf_counter()
        released, judge = gate.feed(chunk, end), gate.judge
        self._ledger.busy_seconds += time.perf_counter() - started
        if judge.events != self._events:
            self._on_events(gate)
        if judge.findings:
            self._ledger.note(judge.findings)
        if judge.fault:
            return self._fail(judge.fault, end)
        if judge.done or (judge.begun and self._leaves_early):
            return self._stop_judging(end, succeeded=True)
        self._link.owes_reply(gate.held > 0 or not gate.open)
        if gate.open and self._succeeded is None:
            return [self._open(succeeded=True), *self._body.release(released)]
        return self._body.release(released)

    def _open(self, succeeded: bool) -> Reply:
        self._succeeded = succeeded
        if self._response_headers:
            return messages.proceed("response_headers", self._response_headers)
        return messages.RESPONSE_HEADERS_OK

    def _stop_judging(self, end: bool, succeeded: bool) -> Sequence[Reply]:
        self._judging = False
        self._link.owes_reply(False)
        self.finished = end or self._body.can_leave
        opening = [self._open(succeeded)] if self._succeeded is None else []
        if self._body.can_leave:  # Leaving says "go on" to all that waits, in fewer messages.
            return opening if self._response_headers else []
        return [*opening, *self._body.release()]

    def _on_events(self, gate: Gate) -> None:
        self._events = gate.judge.events
        if not self._had_output and (gate.judge.answer.pieces or gate.judge.begun):
            self._had_output = True
            self._ledger.first_output(gate.streamed)
        if self._had_output:
            self._stall.set(self._patience_seconds())

    def _patience_seconds(self) -> float:
        streamed = self._facts.expects.stream or bool(self._gate and self._gate.streamed)
        return stalled.patience_seconds(self._rules, streamed=streamed, had_output=self._had_output)

    def _on_stall(self) -> Sequence[Reply]:
        action = self._rules.checks.get(Code.STALLED, Action.OFF)
        has_it_all = self._succeeded and self._gate and self._gate.judge.answer.finished
        if action is Action.OFF or not self._judging or has_it_all:
            return []
        fault = stalled.fault(self._patience_seconds())
        self._ledger.fault(fault, enforced=action is Action.ENFORCE)
        return self._fail(fault, end=False) if action is Action.ENFORCE else []

    def _fail(self, fault: Fault, end: bool) -> Sequence[Reply]:
        self._failed, self._judging = True, False
        refund = self._ledger.refund()
        if not self._succeeded:
            self._link.send_nothing_before(refund)
        self._link.owes_reply(False)
        cut = messages.error(self._dialect, fault, self._ledger.request_id, self._retry_headers(fault))
        ending = self._gate.ending(fault, self._ledger.request_id) if self._gate and self._succeeded else None
        if ending is not None and (replies := self._body.replace(ending)):
            self.finished = end
            self._link.alarm(lambda: [cut]).set(_CUT_AFTER_SECONDS)
            return replies
        self.finished, self._succeeded = True, bool(self._succeeded)
        self._body.drop()
        return [cut]

    def _retry_headers(self, fault: Fault) -> dict[str, str]:
        """Envoy retries when another replica could help. The caller's SDK should only where Envoy has not."""
        replicas = self._arrival.policy.replicas
        retriable = fault.blames_replica and any(replica != self._ledger.replica for replica in replicas)
        headers = {wire.RETRY: "1"} if retriable and self._arrival.can_retry else {}
        if self._ledger.attempt > 1 or not (retriable or fault.status in (429, 503)):
            headers[wire.SHOULD_RETRY] = "false"
        return headers
