"""Metric names are public API. Series are built at each scrape, so those of a guard or a group go when it does."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily

from inferenceguard_operator.health import nodes, status, traffic_metrics
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.evidence.agreement import Sampling
from inferenceguard_operator.health.evidence.speed import TrafficTotals
from inferenceguard_operator.health.pool import Pool
from inferenceguard_operator.health.results import Verdict


@dataclass
class Counts:
    canaries: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By name and verdict."""
    events: Counter[Reason] = field(default_factory=Counter)


def families(
    guards: Mapping[str, tuple[Pool, Counts]], others: Mapping[str, Sequence[Pool]] | None = None
) -> Iterator[Metric]:
    """`guards` has the pools that take callers, and `others` each guard's pools of other roles."""
    of_guard = {guard: [pool, *(others or {}).get(guard, ())] for guard, (pool, _) in guards.items()}
    groups = _gauge("groups", "Groups in each state.", "state")
    bad = _gauge("bad_group_info", "1 for each group that is failing, quarantined or held.", "group", "nodes", "reason")
    all_fail = _gauge("all_replicas_fail", "1 while every replica fails the canary.", "canary")
    nearest = _gauge("agreement_distance", "From the group's token probabilities to its nearest peer's.", "group")
    canaries = CounterMetricFamily("inferenceguard_canaries", "Canaries run.", labels=("guard", "canary", "result"))
    events = CounterMetricFamily("inferenceguard_health_events", "Findings and actions.", labels=("guard", "reason"))
    for guard, (pool, counts) in guards.items():
        rows = [row for one in of_guard[guard] for row in status.rows(one)]
        for state in status.ReportedState:
            groups.add_metric((guard, state), sum(row["state"] == state for row in rows))
        for row in rows:
            if row["state"] in (
                status.ReportedState.FAILING,
                status.ReportedState.QUARANTINED,
                status.ReportedState.HELD,
            ):
                bad.add_metric((guard, row["group"], ",".join(row["nodes"]), row["reason"]), 1)
        for canary in pool.canaries.in_use:
            all_fail.add_metric(
                (guard, canary.name), any(canary.key in one.canaries.all_fail for one in of_guard[guard])
            )
        for member in (member for one in of_guard[guard] for member in one.serving):
            if (distance := member.file(Sampling).nearest) is not None:
                nearest.add_metric((guard, member.group.name), distance)
        # From zero, because increase() cannot see the event that creates a series.
        zeros = {(canary.name, verdict.value): 0 for canary in pool.canaries.in_use for verdict in Verdict}
        for labels, count in {**zeros, **counts.canaries}.items():
            canaries.add_metric((guard, *labels), count)
        for reason in Reason:
            events.add_metric((guard, reason), counts.events[reason])
    yield from (groups, bad, all_fail, nearest, canaries, events)
    pools = {guard: pool for guard, (pool, _) in guards.items()}
    yield from _by_group(pools)
    suspect = _gauge("suspect_node_info", "1 for each node on which different groups have gone bad.", "node")
    blames = {guard: [blame for one in own for blame in one.incidents.blames] for guard, own in of_guard.items()}
    for guard, found in nodes.suspects(blames).items():
        for one in found:
            suspect.add_metric((guard, one.node), 1)
    yield suspect
    yield from traffic_metrics.families(pools)


def _by_group(pools: Mapping[str, Pool]) -> Iterator[Metric]:
    labels = ("guard", "group")
    requests = CounterMetricFamily("inferenceguard_group_requests", "Attempts sent to the group.", labels=labels)
    faults = CounterMetricFamily("inferenceguard_group_faults", "Attempts that it failed.", labels=labels)
    seconds = SummaryMetricFamily("inferenceguard_group_duration_seconds", "Time for its good answers.", labels=labels)
    in_flight = _gauge("group_in_flight", "Attempts that it has open.", "group")
    per_token = _gauge("group_time_per_token_seconds", "The median over its latest answers.", "group")
    slow = _gauge("group_slow", "1 while that is several times its peers'.", "group")
    for guard, pool in pools.items():
        for member in pool.members.values():
            key, usage = (guard, member.group.name), member.file(TrafficTotals)
            requests.add_metric(key, usage.requests)
            faults.add_metric(key, usage.faults)
            seconds.add_metric(key, usage.answers, usage.answer_seconds)
            in_flight.add_metric(key, usage.in_flight)
            slow.add_metric(key, int(bool(usage.slowness)))
            if (median := usage.token_seconds) is not None:
                per_token.add_metric(key, median)
    yield from (requests, faults, seconds, in_flight, per_token, slow)


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"inferenceguard_{name}", text, labels=("guard", *labels))
