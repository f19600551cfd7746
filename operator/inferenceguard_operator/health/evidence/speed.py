"""Each group's traffic, added up over the processors, and which groups are slow.

Slowness is only reported. A group may be slow because it has more of the load, and taking it out would make that worse.
"""

import math
import statistics
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from inferenceguard_filters.contract.reports import Traffic
from inferenceguard_operator.health.events import Event, Reason
from inferenceguard_operator.health.evidence.base import MAX_NAMED_GROUPS, Evidence, Findings, Remark
from inferenceguard_operator.health.roster import Member

_IN_FLIGHT_SECONDS = 15
"""A processor that has not reported for this long is gone."""
_COMPARE_SECONDS = 5
_MAX_SAMPLES = 32
_MIN_SAMPLES = 8
_SAMPLE_SECONDS = 600
_SLOW_RATIO = 3
_RECOVERED_RATIO = 2
_MIN_EXCESS_SECONDS = 0.005
"""Less than this for each token could be the network's doing."""


@dataclass(slots=True)
class TrafficTotals:
    requests: int = 0
    faults: int = 0
    answers: int = 0
    answer_seconds: float = 0
    slowness: str = ""
    """The evidence, while it is slow. It is worded once, so that status is not written again and again."""
    _in_flight: dict[tuple[str, str], tuple[float, int]] = field(default_factory=dict)
    """By processor and replica: when it was reported, and the count."""
    _samples: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_MAX_SAMPLES))

    def add(self, node: str, traffic: Traffic, now: float) -> None:
        self.requests += traffic.requests
        self.faults += traffic.faults
        self.answers += traffic.answers
        self.answer_seconds += traffic.answer_seconds
        self._in_flight[node, traffic.replica] = (now, traffic.in_flight)
        self._samples.extend((now, seconds) for seconds in traffic.token_seconds)

    def forget_old(self, now: float) -> None:
        self._in_flight = {key: one for key, one in self._in_flight.items() if now - one[0] < _IN_FLIGHT_SECONDS}
        while self._samples and now - self._samples[0][0] > _SAMPLE_SECONDS:
            self._samples.popleft()

    @property
    def in_flight(self) -> int:
        return sum(count for _, count in self._in_flight.values())

    @property
    def token_seconds(self) -> float | None:
        """The median of its latest answers, if there are enough."""
        return statistics.median(one for _, one in self._samples) if len(self._samples) >= _MIN_SAMPLES else None


class SpeedEvidence(Evidence):
    _compared_at = -math.inf

    def on_traffic(self, member: Member, node: str, traffic: Traffic, now: float) -> Findings:
        member.file(TrafficTotals).add(node, traffic, now)
        return ()

    def on_tick(self, now: float) -> Findings:
        """The median of the pool, less its slowest, stands for the peers."""
        if now - self._compared_at < _COMPARE_SECONDS:
            return
        self._compared_at = now
        for member in self._roster.members.values():
            member.file(TrafficTotals).forget_old(now)
        speeds = {member: member.file(TrafficTotals).token_seconds for member in self._roster.serving}
        peers = sorted(filter(None, speeds.values()))[:-1]
        usual = statistics.median(peers) if peers else None
        for member, seconds in speeds.items():
            own = member.file(TrafficTotals)
            ratio = _RECOVERED_RATIO if own.slowness else _SLOW_RATIO
            if not (seconds and usual) or seconds < max(ratio * usual, usual + _MIN_EXCESS_SECONDS):
                if own.slowness:
                    own.slowness = ""
                    yield Event.about(member.group, Reason.RECOVERED, "is no longer held to be slow.")
            elif not own.slowness:
                own.slowness = f"It takes {seconds * 1000:.0f} ms for each token, and its peers {usual * 1000:.0f} ms."
                yield Event.about(member.group, Reason.SLOW, f"is slow. {own.slowness}")

    def remark(self, member: Member) -> Remark | None:
        slowness = member.file(TrafficTotals).slowness
        return Remark(Reason.SLOW, slowness, is_bad=False) if slowness else None

    def notes(self) -> Iterator[str]:
        if slow := [member.group.title for member in self._roster.serving if self.remark(member)]:
            yield f"Several times slower than its peers: {', '.join(slow[:MAX_NAMED_GROUPS])}."
