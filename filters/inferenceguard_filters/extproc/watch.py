"""The transport of an answer that passes through the filter. It reads Envoy's messages, and makes their replies."""

from collections.abc import Mapping, Sequence

from inferenceguard_filters.answers import signals as s
from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.answers.machine import Phase
from inferenceguard_filters.attempts.driver import AnswerDriver
from inferenceguard_filters.attempts.ledger import Ledger
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.jsontext import as_count
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.bodies import Body
from inferenceguard_filters.extproc.link import Link
from inferenceguard_filters.extproc.messages import Message, Reply

_CUT_AFTER_SECONDS = 0.05
"""Long enough for the error event to leave Envoy, and for an engine that is done to end the stream cleanly."""


class AnswerWatch:
    is_blocked = may_go_on = False

    def __init__(self, state: ProcessorState, ledger: Ledger, link: Link, body: Body) -> None:
        self.can_be_shed = body.can_leave
        self._link, self._body, self._ledger = link, body, ledger
        self._replies: list[Reply] = []
        self._head_waits = self._was_cut = False
        self._must_stay = not ledger.arrival.can_retry
        """Beside an endpoint picker, Envoy can lose the body of an answer that we leave at its head, such as an error.
        So on other gateways we follow that answer to its end."""
        self._is_traced = ledger.arrival.can_retry and wire.TRACED in ledger.arrival.headers
        self._traced_fault: str | None = None
        """The last code that a reply has carried to the attempt's span."""
        self._unread_bytes: int | None = None
        """Envoy tells of a body's end in a message of its own. With its length we need not wait for that."""
        self._driver = AnswerDriver(state, ledger, self)
        self._machine = self._driver.machine
        self._driver.start()

    @property
    def finished(self) -> bool:
        if (phase := self._machine.phase) is Phase.RELEASED:
            return self._was_cut
        is_let_go = phase is Phase.LET_GO and self._can_leave and not self._machine.is_counting
        return self._was_cut or phase is Phase.ENDED or is_let_go

    def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if phase == "response_body":
            body = message.response_body
            data, end = body.body, body.end_of_stream
            self._body.arrived(data, end)
            if self._unread_bytes is not None:
                self._unread_bytes -= len(data)
                end = end or self._unread_bytes == 0
            if not end and self._driver.skims(data):
                return self._body.release(1)
            self._driver.chunk(data, end)
            if (judge := self._machine.judge) and judge.unjudged == "overload":
                self._leave_shed(judge)
        elif phase == "response_headers":
            headers, self._head_waits = messages.headers_of(message.response_headers), True
            if not self._ledger.replica:
                self._driver.follow(messages.attribute(message, wire.UPSTREAM_ATTRIBUTE))
            self._driver.head(int(headers.get(":status", 0)), headers, message.response_headers.end_of_stream)
            self._must_stay &= self._machine.phase is Phase.LET_GO
            if self._ledger.arrival.can_retry:
                self._unread_bytes = as_count(headers.get("content-length"))
        else:
            self._driver.handle(s.Trailers())
            self._replies += [] if self._can_leave or self._was_cut else [messages.RESPONSE_TRAILERS_OK]
        self._link.owes_reply((self._head_waits or self._body.waiting > 0) and not self.finished)
        return self._take_replies()

    def close(self) -> None:
        self._driver.handle(s.Closed())
        self._driver.stop()
        self._driver.close_books()

    def send_head(self, headers: Mapping[str, str]) -> None:
        self._head_waits = False
        self._link.send_nothing_before(self._ledger.unfinished)
        if headers or not self._is_leaving:
            self._replies.append(messages.response_headers({**self._ledger.added_headers, **headers}))

    def release(self, count: int) -> None:
        if self._machine.phase is Phase.RELEASED or not self._is_leaving:
            self._replies += self._body.release(count)

    def drop(self) -> None:
        self._replies += self._body.drop()

    def refuse(self, fault: Fault, headers: Mapping[str, str]) -> None:
        self._link.send_nothing_before(self._ledger.unfinished)
        self._replies += self._cut(fault, headers)

    def abort(self, abort: s.Abort) -> None:
        if abort.ending is None or not (replies := self._body.replace(abort.ending)):
            self._replies += self._cut(abort.fault, {})
        else:
            self._replies += replies
            self._link.alarm(lambda: self._cut(abort.fault, {})).set(_CUT_AFTER_SECONDS)

    def wake(self) -> None:
        self._link.send_later(self._take_replies())

    def _leave_shed(self, judge: Judge) -> None:
        """The reply to the chunk at hand is our last, so it asks Envoy to log the stream's size at its end."""
        if self._ledger.charge_when_over(judge):
            self._replies[-1] = messages.with_notes(self._replies[-1], {wire.SHED_KEY: "1"})

    @property
    def _can_leave(self) -> bool:
        return self._body.can_leave and not self._must_stay

    @property
    def _is_leaving(self) -> bool:
        """Leaving tells Envoy to send on all that waits, in fewer messages than answering each."""
        owes_more = self._ledger.added_headers or self._owes_verdict or self._ledger.metered
        return self._can_leave and self.finished and not owes_more

    @property
    def _owes_verdict(self) -> bool:
        return self._is_traced and self._traced_fault != self._ledger.last_fault

    def _take_replies(self) -> Sequence[Reply]:
        replies, self._replies = self._replies, []
        if self._is_traced and replies and self._owes_verdict:
            self._traced_fault = self._ledger.last_fault
            replies[0] = messages.with_notes(replies[0], {wire.VERDICT_KEY: self._traced_fault or ""})
        return replies

    def _cut(self, fault: Fault, headers: Mapping[str, str]) -> Sequence[Reply]:
        """Before the head has gone out, Envoy sends this error. Afterwards it cuts the connection."""
        self._was_cut = True
        self._link.owes_reply(False)
        return [messages.failure(self._ledger, fault, headers)]
