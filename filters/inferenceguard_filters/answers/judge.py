"""Judges one answer. It has no socket, clock or logger: bytes go in and findings come out.

Detectors run after events, never after chunks, so where the bytes are split cannot change a verdict. Judging stops at
the first enforced fault. Whatever we cannot read, and any bug of ours, ends in `unjudged`: the answer then passes.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from inferenceguard_filters.answers.framing import Event, Framer
from inferenceguard_filters.answers.tally import Tally
from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors import DETECTORS
from inferenceguard_filters.detectors.base import (
    STRIDE_PIECES,
    TINY_BUDGET_TOKENS,
    Detector,
    Slip,
    Suspicion,
    next_look,
)
from inferenceguard_filters.detectors.token_loop import could_be_loop, is_nan_unit
from inferenceguard_filters.dialects.answer import Answer, Prose, TooManyPartsError
from inferenceguard_filters.dialects.base import Dialect, read_error
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.update import EngineError, Update

_OFF = Action.OFF
_PING = re.compile(rb"\W{0,4}(?:ping|keep.?alive|heartbeat)\W{0,4}", re.IGNORECASE)
_JSON_START = re.compile(rb'\{\s*(?:"|$)')
_BROKEN_EVENT = Fault(Code.INCOMPLETE_RESPONSE, "An event of the stream is broken JSON.", blames_replica=True)


@dataclass(frozen=True, slots=True)
class Finding:
    fault: Fault
    enforced: bool


class Judge:
    def __init__(
        self,
        dialect: Dialect,
        facts: Facts,
        checks: Mapping[str, Action],
        framer: Framer,
        detectors: Sequence[Detector] = DETECTORS,
        enforced_promises: Collection[str] = (),
    ) -> None:
        self.answer = Answer()
        self.findings: list[Finding] = []
        self.fault: Fault | None = None
        """The enforced fault, if there is one."""
        self.suspicion: Code | None = None
        self.unjudged: str | None = None
        self.bug: Exception | None = None
        self.begun = False
        """Real output has arrived, so the answer need not be held any longer."""
        self.done = False
        self.good_bytes = 0
        """How much of the body has been judged and found sound. Always on an event boundary."""
        self.good_chars = 0
        """The characters of output in those bytes."""
        self.first_event = self.last_event = b""
        """The data of the first and the last event of the dialect in those bytes."""
        self.tally: Tally | None = None
        """If there is one, it gets the whole body, even after judging has stopped."""
        self.events = 0
        """Those that show the engine at work. A ping does not."""
        self._dialect, self._facts, self._checks, self._framer = dialect, facts, checks, framer
        self._detectors, self._enforced_promises = detectors, enforced_promises
        self._found: set[Code] = set()
        self._next_look = STRIDE_PIECES
        self._last_update: Update | None = None
        self._skipped = False
        self._waits_for_loops = checks.get(Code.TOKEN_LOOP) is Action.ENFORCE

    @property
    def sse(self) -> bool:
        return self._framer.sse

    @property
    def in_parts(self) -> bool:
        """The body is one document that goes out in parts, so no error event can follow them."""
        return self._framer.in_parts

    @property
    def may_skim(self) -> int:
        """How many events like the last can come before the detectors' next look, if it held only a piece of output."""
        is_plain = self.begun and self._last_update and self._last_update.is_only(self.answer.last_piece)
        return self._next_look - self.answer.pieces - 1 if is_plain else 0

    def catch_up(self, chunks: Sequence[bytes], pieces: Sequence[str]) -> None:
        """Takes those events, and the piece of each. Only the last is read, which brings the rest up to date."""
        earlier = b"".join(chunks[:-1])
        if self.tally:
            self.tally.feed(earlier)
        self._framer.skip(len(earlier))
        self.events += len(chunks) - 1
        self.answer.go_on(pieces[:-1])
        self.feed(chunks[-1])

    def feed(self, chunk: bytes, end: bool = False) -> None:
        if self.tally:
            self.tally.feed(chunk, end)
        if self.done:
            return
        try:
            for event in self._framer.feed(chunk):
                self._event(event, final=False)
                if self.done:
                    return
            if end:
                self._event(self._framer.close(), final=True)
        except TooManyPartsError:
            self.give_up("too_large")
        except Exception as bug:  # A mistake of ours must never cost the caller a good answer.
            self.bug = bug
            self.give_up("internal_error")

    def give_up(self, reason: str) -> None:
        if not self.done:
            self.unjudged, self.done = reason, True

    def _event(self, event: Event, final: bool) -> None:
        data, end, is_error = event
        answer = self.answer
        answer.streamed = bool(self._framer.streamed)
        update = None
        if data and (update := self._read_error(data) if is_error else self._read(data, final)):
            self.events += bool(update.deltas)
            if answer.apply(update) or answer.pieces >= self._next_look:
                self._next_look = next_look(answer, self._facts) if self.begun else answer.pieces + STRIDE_PIECES
                self._run(at_end=False)
        if (final or answer.marked_end) and not self.done:
            self._conclude()
        if not self.fault:
            self.good_bytes, self.good_chars = end, answer.chars
            if update:
                self.first_event, self.last_event, self._last_update = self.first_event or data, data, update
            self.begun = self.begun or self._has_begun()

    def _conclude(self) -> None:
        if self._skipped and (self.answer.finished or self.answer.marked_end):
            self.give_up("unknown_format")
        else:
            self._run(at_end=True)
            self.done = True

    def _read(self, data: bytes, final: bool) -> Update | None:
        if data == b"[DONE]":
            return Update(last=True)
        try:
            payload = jsontext.parse(data)
        except ValueError:
            self._not_json(data, final)
            return None
        update = self._dialect.read_event(payload, self.answer) if payload else Update()
        if update is None:
            self._unreadable()
        return update

    def _read_error(self, data: bytes) -> Update:
        try:
            payload = jsontext.parse(data)
        except ValueError:
            return Update(error=EngineError(data.decode(errors="replace")))
        error = read_error(jsontext.as_object(payload)) or read_error({"error": payload})
        return Update(error=error or EngineError(""))

    def _not_json(self, data: bytes, final: bool) -> None:
        is_of_the_stream = self.events or (self.sse and self._facts.expects.stream)
        if final and (self.events or jsontext.is_cut_short(data)):
            self.answer.torn = True
        elif not (self.answer.streamed and _PING.fullmatch(data)):
            if is_of_the_stream and _is_broken_json(data) and self._looks_for(_BROKEN_EVENT.code):
                self._note(_BROKEN_EVENT.code, _BROKEN_EVENT)
            if not self.fault:
                self._unreadable()

    def _unreadable(self) -> None:
        """After output, a stray line is often the engine's last words, so we stay to see if the answer is cut."""
        if self.answer.chars:
            self._skipped = self.begun = True
        else:
            self.give_up("unknown_format")

    def _run(self, *, at_end: bool) -> None:
        for detector in self._detectors:
            check, code = detector.at_end if at_end else detector.during, detector.code
            if check is None or not self._looks_for(code):
                continue
            if (found := check(self.answer, self._facts)) is None:
                continue
            if isinstance(found, Suspicion):
                self.suspicion = code
                continue
            self._note(code, found)
            if self.fault:
                return

    def _looks_for(self, code: Code) -> bool:
        return self._checks.get(code, _OFF) is not _OFF and code not in self._found

    def _note(self, code: Code, fault: Fault) -> None:
        breaks_a_promise = code in self._enforced_promises and not isinstance(fault, Slip)
        enforced = self._checks[code] is Action.ENFORCE or breaks_a_promise
        # One failure often trips several checks. The first names it, unless only a later one is enforced.
        if enforced or not self.findings:
            self.findings.append(Finding(fault, enforced))
        self._found.add(code)
        if enforced:
            self.fault, self.done = fault, True

    def _has_begun(self) -> bool:
        # A load test forces tokens that may decode to nothing. Holding them would spoil its time to first token.
        is_forced = self._facts.expects.forced_tokens > TINY_BUDGET_TOKENS
        return any(
            choice.calls
            or choice.other
            or (is_forced and choice.silent_events > 1)
            or any(not text.blank and not self._waits_on(text) for text in (choice.text, choice.reasoning))
            for choice in self.answer.touched
        )

    def _waits_on(self, text: Prose) -> bool:
        if not self._waits_for_loops or self.suspicion or self.done:
            return False
        if self._facts.tokens_per_chunk > 1 and text.pieces == 1:  # The second piece is several tokens away.
            return is_nan_unit(text.last_piece)
        return could_be_loop(text)


def _is_broken_json(data: bytes) -> bool:
    """Whether data that does not parse is the start or the end of an object, as against some other text.

    Whole events with no blank line between them are not, since a client that reads line by line can use them.
    """
    lines = [line.strip().decode(errors="replace") for line in data.split(b"\n")]
    if all(line == "[DONE]" or jsontext.is_json(line, allow_nan=True) for line in lines if line):
        return False
    return bool(_JSON_START.match(data)) or (b'":' in data and data.count(b"}") > data.count(b"{"))
