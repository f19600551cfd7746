"""Live faults, in the order in which they came, until they can be weighed."""

import math
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import NamedTuple

from inferenceguard_filters.contract.reports import Outcome
from inferenceguard_operator.health.roster import Member

_RETRY_SECONDS = 2
_FLOOD_SECONDS = 60
_MAX_RETRIES = 4096


class LiveFault(NamedTuple):
    member: Member
    tenant: int
    code: str
    request: int
    """A hash, since a client chooses its request id."""
    at: float
    partner: str
    """The address of the worker of the other role that took part, if one did."""


class FaultQueue:
    """A fault waits for the next tick, by when the requests that came with it are known.

    While retries are failing too, it waits a little for its own. A flood of prompts that fail everywhere convicts
    nobody either way, but it would raise the bar for hours, and hide a group that then goes bad.
    """

    def __init__(self) -> None:
        self._waiting: deque[LiveFault] = deque()
        self._failed_again: OrderedDict[int, Member] = OrderedDict()
        self._failed_again_at = -math.inf

    def add(self, member: Member, tenant: int, outcome: Outcome, now: float) -> None:
        partner = outcome.replica if outcome.prefill in member.group.addresses else outcome.prefill
        self._waiting.append(LiveFault(member, tenant, outcome.code or "", _request(outcome), now, partner))

    def add_retry(self, member: Member, outcome: Outcome, now: float) -> None:
        self._failed_again[_request(outcome)], self._failed_again_at = member, now
        if len(self._failed_again) > _MAX_RETRIES:
            self._failed_again.popitem(last=False)

    def due(self, now: float) -> Iterator[tuple[LiveFault, bool]]:
        """Each with whether its retry failed in the same way on another group."""
        wait = _RETRY_SECONDS if now - self._failed_again_at < _FLOOD_SECONDS else -math.inf
        while self._waiting and now - self._waiting[0].at >= wait:
            fault = self._waiting.popleft()
            yield fault, self._failed_again.pop(fault.request, fault.member) is not fault.member


def _request(outcome: Outcome) -> int:
    return hash((outcome.request_id, outcome.code))
