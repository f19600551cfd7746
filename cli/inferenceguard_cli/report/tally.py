"""Adds up the processors' counters, by guard."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from prometheus_client.samples import Sample


@dataclass(frozen=True)
class Tally:
    """All but `requests`, `enforced` and `unjudged` count only what was observed and let through."""

    guard: str
    requests: int
    refusals: dict[str, int]
    """By code."""
    clamps: int
    faults: dict[str, dict[str, int]]
    """By code, and then by replica."""
    enforced: int
    """The refusals, clamps and faults on which the guard has already acted."""
    unjudged: dict[str, int]
    """By `stage/reason`."""


def guards(samples: Sequence[Sample]) -> list[Tally]:
    by_guard = defaultdict(list)
    for sample in samples:
        if sample.name.startswith("inferenceguard_") and sample.labels.get("guard"):
            by_guard[sample.labels["guard"]].append(sample)
    return [_tally(guard, by_guard[guard]) for guard in sorted(by_guard)]


def starts(samples: Sequence[Sample]) -> list[str]:
    """When each processor began to count, oldest first."""
    times = sorted(sample.value for sample in samples if sample.name == "process_start_time_seconds")
    return [datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") for time in times]


def _tally(guard: str, samples: Sequence[Sample]) -> Tally:
    def counts(name: str, *by: str, **having: str) -> Counter[str]:
        found = Counter[str]()
        for sample in samples:
            if sample.name == f"inferenceguard_{name}_total" and having.items() <= sample.labels.items():
                found["/".join(sample.labels[label] for label in by)] += int(sample.value)
        return Counter(dict((+found).most_common()))

    codes = counts("faults", "code", enforced="false")
    return Tally(
        guard=guard,
        requests=counts("requests").total(),
        refusals={**counts("refusals", "code", enforced="false")},
        clamps=counts("clamps", enforced="false").total(),
        faults={code: {**counts("faults", "replica", code=code, enforced="false")} for code in codes},
        enforced=sum(counts(name, enforced="true").total() for name in ("refusals", "clamps", "faults")),
        unjudged={**counts("unjudged", "stage", "reason")},
    )
