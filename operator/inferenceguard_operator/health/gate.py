"""Decides when a new group with the readiness gate may first take traffic.

It waits until it has passed every canary that is expected of its revision. Waiting protects only the groups that
already serve, so nothing is asked of it that they cannot do, and where there are none it comes up whatever it answers.
"""

from collections.abc import Iterator, Sequence

from inferenceguard_operator.health.agreement import Comparisons
from inferenceguard_operator.health.canaries import Canary
from inferenceguard_operator.health.records import Event, Objection, Reason, Record
from inferenceguard_operator.health.results import UNREACHABLE
from inferenceguard_operator.health.trials import Trials
from inferenceguard_operator.spec.health import Health, HealthAction
from inferenceguard_operator.workloads.pods import ACCEPT


class Gatekeeper:
    def __init__(self, trials: Trials, comparisons: Comparisons) -> None:
        self._trials, self._comparisons = trials, comparisons
        self.configure(Health(), True, ())

    def configure(self, health: Health, enforce: bool, serving: Sequence[Record]) -> None:
        self._holds = enforce and health.action is not HealthAction.REPORT
        self._threshold, self._serving = health.failure_threshold, serving
        self.waiting = [record for record in serving if record.waits]
        for record in serving:
            if not record.waits:
                self._admit(record)

    def review(self) -> list[Event]:
        """Lets through each waiting group against which nothing stands. The Events tell of those newly held."""
        peers = [record for record in self._serving if not record.waits] if self.waiting else []
        events = []
        for record in self.waiting:
            objections = list(self._objections(record, peers))
            if not objections or (not peers and any(objection.is_answered for objection in objections)):
                self._admit(record)
                continue
            strongest = max(objections, key=lambda one: (one.is_firm, one.is_answered))
            record.hold = strongest.message
            if strongest.is_firm and not record.is_held:
                record.is_held = True
                events.append(Event(Reason.HELD, _held(record), record.group))
        self.waiting = [record for record in self.waiting if record.waits]
        return events

    def _admit(self, record: Record) -> None:
        record.is_admitted, record.is_held = True, False
        self._trials.revisions.known[record.group.revision].has_served = True

    def _objections(self, record: Record, peers: Sequence[Record]) -> Iterator[Objection]:
        group, trials = record.group, self._trials
        if not self._holds or group.quarantine_by_hand is False or group.serves_another_model:
            return
        for canary in trials.canaries:
            track = record.tracks[canary.key]
            if track.passes or not trials.expects(record, canary) or canary.key in trials.all_fail:
                continue
            if track.last is None:
                yield Objection("It is being asked the canaries.", is_answered=False)
            elif track.failures or not _is_the_same_for(peers, record, canary):
                # An engine with no readiness probe cannot be reached for as long as it loads.
                is_firm = track.misses >= self._threshold and track.last != UNREACHABLE
                yield Objection(f"It does not pass the canary {canary.name} ({track.last.reason}).", is_firm=is_firm)
        if conviction := record.history.conviction:
            yield Objection(conviction.evidence, is_firm=True)
        yield from self._comparisons.objections(record, peers)


def _is_the_same_for(peers: Sequence[Record], record: Record, canary: Canary) -> bool:
    """A stale API key or a NetworkPolicy keeps canaries from every group alike."""
    return bool(peers) and all(peer.tracks[canary.key].last == record.tracks[canary.key].last for peer in peers)


def _held(record: Record) -> str:
    group = record.group
    command = f"kubectl annotate --overwrite -n {group.namespace} pod {group.gated[0].name} {ACCEPT}={group.uid[:8]}"
    advice = f"Roll back, or if the change is deliberate, accept it: {command}"
    return f"{group.title} is held at its readiness gate. {record.hold} {advice}"
