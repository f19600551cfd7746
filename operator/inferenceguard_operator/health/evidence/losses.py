"""Finds the groups that have lost a Pod, from what Kubernetes says. Their leaders stay Ready, and answer nobody.

A group that has lost a Pod gets no new requests. It returns when its workers all run again and it has passed a canary
since, because a rank that has restarted seldom finds its way back to the old leader.

Its open requests are given up when the loss is *fatal*: an engine has stopped. A Pod that is being deleted may still
finish them. A node that is not ready, or deleted, may only have lost its kubelet, so there the group must have
stalled too.

A controller may answer a loss by deleting the leader, which then holds its requests until its grace period is over. So
a group is followed for as long as its leader exists, even when it is no longer one of the pool's.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from inferenceguard_operator.health.evidence.base import Evidence, Findings
from inferenceguard_operator.health.evidence.hangs import HangEvidence, Inactivity
from inferenceguard_operator.health.machine import LostPod, Rejoined
from inferenceguard_operator.health.results import PASSED, CanaryRun
from inferenceguard_operator.health.roster import Member, Roster
from inferenceguard_operator.health.stored import Loss
from inferenceguard_operator.workloads.presence import EngineState, Presence

_LINGER_SECONDS = 30
"""After a group's last Pod is gone, the processors get this long to hear that its requests are to be given up."""
_MESSAGES = {
    EngineState.EXITED: "The engine in the pod {} has exited.",
    EngineState.ENDING: "The pod {} is being deleted.",
    EngineState.NODE_LOST: "The node of the pod {} is not ready, or has been deleted.",
}
_MAY_HOLD_REQUESTS = (EngineState.RUNNING, EngineState.ENDING, EngineState.NODE_LOST)


@dataclass(slots=True)
class _Lineup:
    """One group's Pods, as they were last seen."""

    pods: dict[str, Presence] = field(default_factory=dict)
    """By UID."""
    addresses: tuple[str, ...] = ()
    """The last that it had."""
    is_serving: bool = False
    workers: int = 0
    """How many ran before the loss."""
    changed_at: float = -math.inf
    has_passed: bool = False
    """A canary, since that change."""
    is_dead: bool = False
    """It no longer serves, and will never answer the requests that it still has."""

    @property
    def running_workers(self) -> int:
        return sum(not pod.serves and pod.state is EngineState.RUNNING for pod in self.pods.values())

    @property
    def may_hold_requests(self) -> bool:
        return any(pod.serves and pod.state in _MAY_HOLD_REQUESTS for pod in self.pods.values())


class LossEvidence(Evidence):
    def __init__(self, roster: Roster, hangs: HangEvidence) -> None:
        super().__init__(roster)
        self._hangs = hangs
        self._presences: Mapping[str, Presence] = {}
        self._lineups: dict[Member, _Lineup] = {}
        self._review_at = -math.inf

    def follow(self, presences: Mapping[str, Presence]) -> None:
        """Of every Pod in the namespace, by UID, with those that are being deleted."""
        self._presences, self._review_at = presences, -math.inf

    def forget(self) -> None:
        self._lineups.clear()

    def has_its_address(self, member: Member) -> bool:
        """Once its Pod has ended, the address may be given to anyone's."""
        pods = (self._presences.get(uid) for uid in member.group.pods)
        names = {endpoint.pod for endpoint in member.group.endpoints}
        return any(pod and pod.pod in names and pod.state in _MAY_HOLD_REQUESTS for pod in pods)

    def is_down(self, member: Member) -> bool:
        """It has lost a Pod, and is not just thought to have."""
        if not (loss := member.standing.loss):
            return False
        lineup = self._lineups.get(member) or _Lineup()
        if member.file(Inactivity).has_stalled:
            return loss.is_fatal or any(pod.state is EngineState.NODE_LOST for pod in lineup.pods.values())
        return loss.is_fatal and not lineup.has_passed

    @property
    def dead_addresses(self) -> set[str]:
        """Of the groups that have stopped serving. An address that a new Pod has got is not among them."""
        dead = {address for one in self._lineups.values() if one.is_dead for address in one.addresses}
        return dead.difference(*(member.group.addresses for member in self._roster.serving)) if dead else dead

    def on_change(self) -> Findings:
        self._review_at = -math.inf
        return ()

    def on_canary(self, member: Member, run: CanaryRun) -> Findings:
        if (lineup := self._lineups.get(member)) and run.result == PASSED and run.sent_at >= lineup.changed_at:
            lineup.has_passed = True
        return ()

    def on_tick(self, now: float) -> Findings:
        if now >= self._review_at:
            self._review_at = now + _LINGER_SECONDS
            for member in (one for one in self._roster.serving if not one.waits and one not in self._lineups):
                self._lineups[member] = _Lineup()
            for member, lineup in list(self._lineups.items()):
                yield from self._review(member, lineup, now)
        for member in self._roster.serving:
            if member.standing.loss and self._has_rejoined(member, now):
                yield member, Rejoined()

    def _review(self, member: Member, lineup: _Lineup, now: float) -> Findings:
        is_listed = self._roster.members.get(member.group.uid) is member
        is_serving, before = is_listed and bool(member.group.addresses), lineup.pods
        pods = {uid: self._presences[uid] for uid in (*before, *member.group.pods) if uid in self._presences}
        if (pods, is_serving) != (before, lineup.is_serving):
            lineup.is_dead |= self.is_down(member)
            lineup.pods, lineup.is_serving, lineup.changed_at, lineup.has_passed = pods, is_serving, now, False
            for pod, loss in _losses(before, pods):
                if member.file(Inactivity).has_stalled:
                    lineup.is_dead |= loss.is_fatal or pod.state is EngineState.NODE_LOST
                else:  # A leader that exits closes its connections by itself.
                    lineup.is_dead |= loss.is_fatal and not pod.serves and lineup.may_hold_requests
                # Where no Pod is left to serve, readiness takes the group out, unless it is the Node that knows.
                may_look_ready = len(before | pods) > 1 or pod.state is EngineState.NODE_LOST
                if is_listed and (not pod.serves or (is_serving and may_look_ready)):
                    yield member, LostPod(loss)
            if member.standing.loss:
                self._hangs.ask_now(member)
        if is_serving:
            lineup.addresses, lineup.is_dead = member.group.addresses, False
        if not member.standing.loss:
            lineup.workers = lineup.running_workers
        if not (is_listed or lineup.may_hold_requests) and now - lineup.changed_at >= _LINGER_SECONDS:
            del self._lineups[member]

    def _has_rejoined(self, member: Member, now: float) -> bool:
        """With no canary to ask, it is tried with callers again after an interval."""
        if (lineup := self._lineups.get(member)) is None:
            return False
        pods = [pod for uid in member.group.pods if (pod := lineup.pods.get(uid))]
        if any(pod.state is EngineState.NODE_LOST for pod in pods):
            return False
        workers = [pod for pod in pods if not pod.serves]
        # An operator that has taken over since the loss never saw how many there were, but may know the group's size.
        is_short = len(workers) < lineup.workers or (member.group.is_whole is False and not member.group.each_serves)
        if is_short or any(pod.state is not EngineState.RUNNING for pod in workers):
            return False
        return lineup.has_passed or (not self._hangs.can_ask and now - lineup.changed_at >= self._roster.interval)


def _losses(before: Mapping[str, Presence], after: Mapping[str, Presence]) -> Iterator[tuple[Presence, Loss]]:
    for uid, pod in {**before, **after}.items():
        was = before.get(uid, pod._replace(state=EngineState.RUNNING))
        if uid not in after:
            if was.state in _MAY_HOLD_REQUESTS:
                yield pod, Loss(message=f"The pod {pod.pod} is gone.", is_fatal=True)
        elif pod.restarts > was.restarts:
            yield pod, Loss(message=f"The engine in the pod {pod.pod} has restarted.", is_fatal=True)
        elif pod.state is not was.state and pod.state in _MESSAGES:
            yield pod, Loss(message=_MESSAGES[pod.state].format(pod.pod), is_fatal=pod.state is EngineState.EXITED)
