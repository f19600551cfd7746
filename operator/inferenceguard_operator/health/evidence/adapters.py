"""Canaries for adapters, and for any other listed name but the first. A bad adapter never convicts its group.

A fine-tuned model may rightly ignore our questions, or even say nothing to them. So a failure counts only if:

- its answers are broken here, and sound on a peer;
- they are off topic here, and on topic on at least as many peers of the same revision;
- or they are broken on every replica, and either they once were not, or callers get faults from it too.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.contract.reports import Outcome, Traffic
from inferenceguard_operator.health import rotation
from inferenceguard_operator.health.events import Event, Reason
from inferenceguard_operator.health.evidence.base import MAX_NAMED_GROUPS, Evidence, Findings, Remark
from inferenceguard_operator.health.machine import Finding, Guilty
from inferenceguard_operator.health.results import Result, Verdict
from inferenceguard_operator.health.roster import Member, Roster

CHECKS_PER_INTERVAL = 12
"""For each group, however many adapters it has. As many may be saved up."""
_ACTIVE_INTERVALS = 10
_QUICK_SECONDS = 0.5
_EXTRA_QUICK_TRIES = 3
_SUSPICION_GAP_SECONDS = 10
_DELAY_SECONDS = 30
_REMEMBERED_REQUESTS = 100
_BROKEN, _OFF_TOPIC, _ON_TOPIC = (frozenset({one}) for one in (Verdict.BROKEN, Verdict.WRONG, Verdict.PASSED))


@dataclass(slots=True)
class _Usage:
    """One adapter's, on all groups."""

    used_at: float = -math.inf
    requests: float = 0
    faults: float = 0
    has_worked: bool = False

    @property
    def serves_callers(self) -> bool:
        return self.requests > 2 * self.faults


@dataclass(slots=True)
class _Record:
    """One adapter's, on one group."""

    due_at: float = -math.inf
    sent_at: float = -math.inf
    verdicts: frozenset[Verdict] = frozenset()
    """Of its last check."""
    passes: int = 0
    failures: int = 0
    failing_since: float = math.inf
    is_bad: bool = False
    is_urgent: bool = False

    @property
    def is_sound(self) -> bool:
        return bool(self.verdicts) and self.verdicts <= _ON_TOPIC | _OFF_TOPIC

    def hurry(self, at: float) -> None:
        self.due_at, self.is_urgent = min(self.due_at, at), True


@dataclass(slots=True)
class _Delayed:
    """A conviction by live faults, which one adapter may explain."""

    finding: Guilty
    adapter: str
    until: float


class _Records(defaultdict[str, _Record]):
    """One group's, by the adapter's name."""

    def __init__(self) -> None:
        super().__init__(_Record)
        self.paid_until = -math.inf
        self.last_to_fault = ""
        self.delayed: _Delayed | None = None


class AdapterEvidence(Evidence):
    def __init__(self, roster: Roster) -> None:
        super().__init__(roster)
        self._usage: dict[str, _Usage] = {}
        self._listed_by: Mapping[str, Sequence[str]] = {}
        self._restored: Mapping[str, Sequence[str]] | None = None

    def follow(self, model: ModelPolicy, holders: Mapping[str, Sequence[str]]) -> None:
        """Ollama's other names are whole models, and a question could push the one in use out of memory."""
        names = () if model.engine is Engine.OLLAMA else model.listed_names[1:]
        self._usage, self._listed_by = {name: self._usage.get(name) or _Usage() for name in names}, holders

    def restore(self, bad: Mapping[str, Sequence[str]]) -> None:
        self._restored = bad

    def save(self) -> dict[str, list[str]]:
        bad = defaultdict(list)
        for uid, member in sorted((self._roster.members | self._roster.unlisted).items()):
            for name in self._bad_on(member):
                bad[name].append(uid)
        return dict(bad)

    def on_change(self) -> Findings:
        for uid, member in (self._roster.members | self._roster.unlisted).items():
            records = member.file(_Records)
            for name in (name for name, uids in (self._restored or {}).items() if uid in uids):
                records[name].is_bad = True
            for name in records.keys() - self._usage.keys():
                del records[name]
        self._restored = None
        return ()

    def on_traffic(self, member: Member, node: str, traffic: Traffic, now: float) -> Findings:
        for name, requests in traffic.models.items():
            if usage := self._usage.get(name):
                usage.used_at, usage.requests = now, usage.requests + requests
                if usage.requests > _REMEMBERED_REQUESTS:
                    usage.requests, usage.faults = usage.requests / 2, usage.faults / 2
        return ()

    def on_outcome(self, member: Member, outcome: Outcome, now: float) -> Findings:
        if outcome.code:
            member.file(_Records).last_to_fault = outcome.model
        if outcome.code and (usage := self._usage.get(outcome.model)):
            usage.used_at, usage.faults, record = now, usage.faults + 1, _record(member, outcome.model)
            if not record.is_bad:
                record.hurry(max(now, record.sent_at + _SUSPICION_GAP_SECONDS))
        return ()

    def delays(self, member: Member, finding: Finding, now: float) -> bool:
        """Live faults convict a group only once the adapter that had the latest has been checked there."""
        if not isinstance(finding, Guilty) or finding.reason is not Reason.WORSE_THAN_PEERS or member.conviction:
            return False
        records = member.file(_Records)
        if records.last_to_fault not in self._usage or (records.delayed and records.delayed.finding is finding):
            return False
        records.delayed = records.delayed or _Delayed(finding, records.last_to_fault, now + _DELAY_SECONDS)
        if not (record := records[records.last_to_fault]).is_bad:
            record.hurry(now)
        return True

    def on_tick(self, now: float) -> Findings:
        for member in self._roster.serving if self._usage else ():
            records = member.file(_Records)
            if records.delayed and records.delayed.adapter in self._bad_on(member):
                records.delayed = None
            elif records.delayed and now >= records.delayed.until:
                yield member, records.delayed.finding
                records.delayed = None

    def due(self, now: float) -> Iterator[tuple[float, Member, str]]:
        """For each group with budget left, its most pressing check, and when that fell due."""
        interval = self._roster.interval
        active = [name for name, usage in self._usage.items() if now - usage.used_at < _ACTIVE_INTERVALS * interval]
        for member in self._roster.serving if self._usage and self._roster.health.canaries != [] else ():
            records = member.file(_Records)
            if member.conviction or records.paid_until > now + interval * (1 - 1 / CHECKS_PER_INTERVAL):
                continue
            due = [one for one in (*active, *self._bad_on(member)) if records[one].due_at <= now]
            if due := [name for name in due if self._has(member, name)]:
                name = min(due, key=lambda one: (not records[one].is_urgent, records[one].due_at))
                yield records[name].due_at, member, name

    def on_check(self, member: Member, name: str, results: Sequence[Result], sent_at: float, now: float) -> Findings:
        records, interval, health = member.file(_Records), self._roster.interval, self._roster.health
        records.paid_until = max(records.paid_until, sent_at) + interval / CHECKS_PER_INTERVAL
        if (usage := self._usage.get(name)) is None:
            return
        record = records[name]
        record.sent_at, record.due_at, record.is_urgent = sent_at, now + interval, False
        record.verdicts = frozenset(result.verdict for result in results)
        usage.has_worked |= record.is_sound
        peers = [one for one in self._holders(name) if one is not member]
        if record.verdicts == _BROKEN or (record.verdicts == _OFF_TOPIC and self._is_outvoted(member, name, peers)):
            yield from self._failed(member, name, results[0].reason, peers, now)
        elif record.is_sound:
            record.passes, record.failures, record.failing_since = record.passes + 1, 0, math.inf
            if records.delayed and records.delayed.adapter == name:
                records.delayed.until = now
            if record.is_bad and record.passes >= health.success_threshold:
                yield self._release(member, name)

    def _failed(self, member: Member, name: str, reason: str, peers: Sequence[Member], now: float) -> Findings:
        record, usage, needed = _record(member, name), self._usage[name], self._roster.health.failure_threshold
        theirs = [_record(peer, name) for peer in peers]
        if usage.has_worked and not any(one.failures for one in (record, *theirs)):
            usage.requests = usage.faults = 0  # What callers got before it broke proves nothing.
        record.passes, record.failures, record.failing_since = 0, record.failures + 1, min(record.failing_since, now)
        sound = (one for one in theirs if one.is_sound and one.sent_at >= record.failing_since)
        witnessed = any(record.verdicts == _BROKEN or one.verdicts == _ON_TOPIC for one in sound)
        none_works = all(one.verdicts in (_BROKEN, {Verdict.REFUSED}) for one in (record, *theirs))
        if record.is_bad:
            if none_works and usage.serves_callers:
                yield self._release(member, name)
        elif record.failures >= needed and (
            witnessed or (none_works and (usage.has_worked or usage.faults) and not usage.serves_callers)
        ):
            record.is_bad = True
            proof = "a peer passed" if witnessed else "so does every replica"
            text = f"failed the canary for the adapter {name} {record.failures} times in a row ({reason}); {proof}."
            yield Event.about(member.group, Reason.ADAPTER_FAILED, text)
        elif record.failures < needed + _EXTRA_QUICK_TRIES:
            record.hurry(now + min(_QUICK_SECONDS, self._roster.interval / 20))
            for one in () if witnessed else [one for one in theirs if not one.failures][:2]:
                one.hurry(now)

    def _is_outvoted(self, member: Member, name: str, peers: Sequence[Member]) -> bool:
        """Another revision may have other weights under the same name."""
        verdicts = [_record(one, name).verdicts for one in peers if one.group.revision == member.group.revision]
        return verdicts.count(_ON_TOPIC) > verdicts.count(_OFF_TOPIC)

    def _release(self, member: Member, name: str) -> Event:
        _record(member, name).is_bad = False
        return Event.about(member.group, Reason.RECOVERED, f"is no longer held to be bad for the adapter {name}.")

    @property
    def holders(self) -> dict[str, tuple[str, ...]]:
        """For each adapter that is routed round some group, the replicas that still get it. There is always one."""
        bad = {name for member in self._roster.serving for name in self._bad_on(member)} if self._roster.acts else ()
        found = {name: self._stand_ins(name) for name in sorted(bad)}
        return {name: addresses for name, addresses in found.items() if addresses}

    def _stand_ins(self, name: str) -> tuple[str, ...]:
        kept = [one for one in self._holders(name) if not _record(one, name).is_bad]
        if not any(one.reachable and one.group.is_ready for one in kept):
            return ()
        listed_by = self._listed_by.get(name)
        return tuple(at for one in kept for at in one.group.addresses if listed_by is None or at in listed_by)

    def remark(self, member: Member) -> Remark | None:
        sentences = [self._describe(name) for name in self._bad_on(member)[:MAX_NAMED_GROUPS]]
        return Remark(Reason.ADAPTER_FAILED, " ".join(sentences), is_bad=True) if sentences else None

    def _describe(self, name: str) -> str:
        if all(_record(one, name).is_bad for one in self._holders(name)):
            return f"The adapter {name} fails on every replica that has it."
        is_routed_round = self._roster.acts and not self._roster.attached and self._stand_ins(name)
        return f"The adapter {name} fails here, and {'goes to its peers' if is_routed_round else 'is still sent here'}."

    def _bad_on(self, member: Member) -> list[str]:
        return sorted(name for name, record in member.file(_Records).items() if record.is_bad)

    def _holders(self, name: str) -> list[Member]:
        return [one for one in rotation.taking_requests(self._roster) if self._has(one, name)]

    def _has(self, member: Member, name: str) -> bool:
        listed_by = self._listed_by.get(name)
        is_listed = listed_by is None or any(address in listed_by for address in member.group.addresses)
        return is_listed and name != member.group.model_name


def _record(member: Member, name: str) -> _Record:
    return member.file(_Records)[name]
