"""Where requests wait for their turn, so that the processor holds a bounded number of bytes, shared fairly.

A request's size is known from its headers. Its body is read only once it has its turn, and stays in Envoy until then.
While the processor is backed up, a caller has one request inside at a time. The rest of its burst then costs little
to set aside, and other callers' requests that came after it are reached sooner.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from inferenceguard_filters.contract import wire
from inferenceguard_filters.workers.turns import Turns

MAX_BYTES = 64 << 20
CALLER_BYTES = 4 << 20
"""A caller may always have one request inside, and more of them up to this size together."""
_MODEST_BYTES = 1 << 20
_MAX_BYTES_FOR_MODEST = MAX_BYTES + (32 << 20)
"""Modest requests have further room, so that a long chat never waits behind images."""
_SHORT_BYTES = 128 << 10
_LEAST_BYTES = 32 << 10
"""A smaller request counts as this size, for the memory that any request takes."""
MAX_CALLER_WAITING_BYTES = 512 << 20


@dataclass(eq=False)
class QueuedRequest:
    guard: Hashable
    flow: Hashable
    cost: int
    """In bytes."""
    turn: asyncio.Event = field(default_factory=asyncio.Event)
    in_line: bool = False
    gone: bool = False

    async def wait(self) -> bool:
        """Whether its turn came in time."""
        if not (self.gone or self.turn.is_set()):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.turn.wait(), wire.MAX_WAIT_SECONDS)
        return self.turn.is_set()


@dataclass
class _Flow:
    """One caller's requests. Only the first that waits stands in line with those of other callers."""

    waiting: deque[QueuedRequest] = field(default_factory=deque)
    all_bytes: int = 0
    inside_bytes: int = 0


class RequestQueue:
    def __init__(self, backed_up: Callable[[], bool]) -> None:
        self._backed_up = backed_up
        self._flows: dict[Hashable, _Flow] = {}
        self._large, self._modest = Turns[QueuedRequest](), Turns[QueuedRequest]()
        self._inside_bytes = 0

    @property
    def empty(self) -> bool:
        return not self._inside_bytes

    def join(self, guard: Hashable, caller: Hashable, size: int) -> QueuedRequest:
        """It must be followed by `leave`. A caller that has too much waiting already never gets this turn."""
        # Many users may share one key, so a caller's short requests do not queue behind its long ones.
        request = QueuedRequest(guard, (guard, caller, size > _SHORT_BYTES), min(max(size, _LEAST_BYTES), MAX_BYTES))
        flow = self._flows.get(request.flow) or _Flow()
        request.gone = flow.all_bytes - flow.inside_bytes + request.cost > MAX_CALLER_WAITING_BYTES
        if not request.gone:
            self._flows[request.flow] = flow
            flow.waiting.append(request)
            flow.all_bytes += request.cost
            self._serve(flow)
        return request

    def leave(self, request: QueuedRequest) -> None:
        if request.gone:
            return
        request.gone, flow = True, self._flows[request.flow]
        flow.all_bytes -= request.cost
        if request.turn.is_set():
            flow.inside_bytes -= request.cost
            self._inside_bytes -= request.cost
        else:
            flow.waiting.remove(request)
        if not flow.all_bytes:
            del self._flows[request.flow]
        self._serve(flow)

    def _serve(self, changed: _Flow) -> None:
        self._line_up(changed)
        while request := self._next(self._large, MAX_BYTES) or self._next(self._modest, _MAX_BYTES_FOR_MODEST):
            if not request.gone:
                flow = self._flows[request.flow]
                flow.waiting.popleft().turn.set()
                flow.inside_bytes += request.cost
                self._inside_bytes += request.cost
                self._line_up(flow)

    def _next(self, line: Turns[QueuedRequest], room: int) -> QueuedRequest | None:
        first = line.first()
        return line.get_nowait() if first and (first.gone or self._inside_bytes + first.cost <= room) else None

    def _line_up(self, flow: _Flow) -> None:
        if not flow.waiting or (first := flow.waiting[0]).in_line:
            return
        if not flow.inside_bytes or (flow.inside_bytes + first.cost <= CALLER_BYTES and not self._backed_up()):
            first.in_line = True
            (self._modest if first.cost <= _MODEST_BYTES else self._large).put_nowait(first)
