"""The attempt filter: once per attempt, behind the router. It judges the answer.

It leaves the response headers unanswered until there is real output. A fault before that becomes a local reply, which
cancels the generation, and which Envoy's router retries elsewhere if it carries the retry header. A fault after that
becomes one error event, and the stream is then cut unless it ends by itself.
"""

import time
from collections.abc import Sequence

from inferenceguard_filters import dialects, wire
from inferenceguard_filters.answers.gate import Gate
from inferenceguard_filters.detectors import stalled
from inferenceguard_filters.errors import Code, Fault
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.ledger import Ledger
from inferenceguard_filters.extproc.link import CannotJudgeError, Link
from inferenceguard_filters.extproc.messages import Message, Reply
from inferenceguard_filters.facts import Facts
from inferenceguard_filters.policy import Policy
from inferenceguard_filters.policy.responses import Action, Watch
from inferenceguard_filters.state import State

_CUT_AFTER_SECONDS = 0.05
"""Long enough for the error event to leave Envoy, and for an engine that is done to end the stream cleanly."""


class Attempt:
    def __init__(self, state: State, link: Link) -> None:
        self._state, self._link = state, link
        self._watch: AnswerWatch | None = None
        self._unjudged = False

    @property
    def finished(self) -> bool:
        return self._watch.finished if self._watch else self._unjudged

    async def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if self._watch:
            return self._watch.handle(phase, message)
        headers = messages.headers_of(message.request_headers)
        if wire.FACTS not in headers:  # The front filter could not read the request, or failed open, and counted that.
            self._unjudged = True
            return []
        facts = Facts.model_validate_json(headers[wire.FACTS])
        policy = self._state.policies.get(facts.guard)
        if policy is None or facts.api not in dialects.DIALECTS:
            raise CannotJudgeError("no policy for this route")
        replica = messages.attribute(message, wire.REPLICA_ATTRIBUTE)
        number = int(headers.get(wire.ATTEMPT_COUNT, 1))
        ledger = Ledger(self._state, policy, facts, headers.get("x-request-id", ""), replica, number)
        self._watch = AnswerWatch(self._link, policy, facts, ledger)
        return [messages.REQUEST_HEADERS_OK]

    def close(self) -> None:
        if self._watch:
            self._watch.close()


class AnswerWatch:
    """Follows one answer through Envoy's STREAMED mode."""

    def __init__(self, link: Link, policy: Policy, facts: Facts, ledger: Ledger) -> None:
        self.finished = False
        self._link, self._policy, self._facts, self._ledger = link, policy, facts, ledger
        self._dialect = dialects.DIALECTS[facts.api]
        self._gate: Gate | None = None
        self._headers_sent = False
        self._failed: Fault | None = None
        self._events = 0
        self._had_output = False
        self._stall = link.alarm(self._on_stall)
        self._expect_output()

    def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if self._failed:
            self.finished = message.response_body.end_of_stream
            return [messages.DROP_CHUNK] if self._headers_sent else []
        if phase == "response_body":
            return self._on_chunk(message.response_body.body, message.response_body.end_of_stream)
        if phase == "response_headers":
            return self._on_headers(messages.headers_of(message.response_headers), message.response_headers)
        return self._on_chunk(None, end=True)

    def close(self) -> None:
        self._ledger.close(self._gate.judge if self._gate else None)

    def _on_headers(self, headers: dict[str, str], message: Message) -> Sequence[Reply]:
        if headers.get(":status") != "200":  # Not silent, so not ours.
            self.finished = True
            return []
        content = headers.get("content-type", ""), headers.get("content-encoding", "")
        self._gate = Gate(self._dialect, self._facts, self._policy.responses, *content)
        return self._on_chunk(None, message.end_of_stream)

    def _on_chunk(self, chunk: bytes | None, end: bool) -> Sequence[Reply]:
        gate, started = self._gate, time.perf_counter()
        assert gate
        released = gate.feed(chunk, end)
        judge = gate.judge
        self._ledger.busy_seconds += time.perf_counter() - started
        if judge.events != self._events:
            self._on_events(gate)
        if judge.findings:
            self._ledger.note(judge.findings)
        if judge.fault:
            return self._fail(judge.fault, end)
        if judge.done or (judge.begun and self._policy.responses.watch is Watch.FIRST_OUTPUT):
            self.finished = True
            return []
        self._link.owes_reply(gate.held > 0 or not gate.open)
        replies = [messages.CHUNK_OK] * released
        if gate.open and not self._headers_sent:
            self._headers_sent = True
            replies.insert(0, messages.RESPONSE_HEADERS_OK)
        return replies

    def _on_events(self, gate: Gate) -> None:
        self._events = gate.judge.events
        if not self._had_output and (gate.judge.answer.pieces or gate.judge.begun):
            self._had_output = True
            self._ledger.first_output(gate.streamed)
        if self._had_output:
            self._expect_output()

    def _patience_seconds(self) -> float:
        streamed = self._facts.expects.stream or bool(self._gate and self._gate.streamed)
        return stalled.patience_seconds(self._policy.responses, streamed=streamed, had_output=self._had_output)

    def _expect_output(self) -> None:
        self._stall.set(self._patience_seconds())

    def _on_stall(self) -> Sequence[Reply]:
        action = self._policy.responses.checks.get(Code.STALLED, Action.OFF)
        if action is Action.OFF or self.finished or self._failed:
            return []
        if self._headers_sent and self._gate and self._gate.judge.answer.finished:
            return []  # The caller has the whole answer.
        fault = stalled.fault(self._patience_seconds())
        self._ledger.fault(fault, enforced=action is Action.ENFORCE)
        return self._fail(fault, end=False) if action is Action.ENFORCE else []

    def _fail(self, fault: Fault, end: bool) -> Sequence[Reply]:
        self._failed, gate = fault, self._gate
        self._link.owes_reply(False)
        cut = messages.error(self._dialect, fault, self._ledger.request_id, self._retry_headers(fault))
        ending = gate.ending(fault, self._ledger.request_id) if gate and gate.held and self._headers_sent else None
        if gate is None or ending is None:
            self.finished = True
            return [cut]
        self.finished = end
        self._link.alarm(lambda: [cut]).set(_CUT_AFTER_SECONDS)
        return [messages.proceed("response_body", body=ending), *[messages.DROP_CHUNK] * (gate.held - 1)]

    def _retry_headers(self, fault: Fault) -> dict[str, str]:
        """Envoy retries when another replica could help. The caller's SDK should only where Envoy has not."""
        retriable = fault.blames_replica and len(self._policy.replicas) > 1
        headers = {wire.RETRY: "1"} if retriable else {}
        if self._ledger.attempt > 1 or not (retriable or fault.status in (429, 503)):
            headers["x-should-retry"] = "false"
        return headers
