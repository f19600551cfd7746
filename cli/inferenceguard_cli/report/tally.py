"""Adds up the processors' counters, by guard."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from prometheus_client.samples import Sample

_Key = Callable[[Mapping[str, str]], str | None]
"""What a sample is added up under, given its labels. None leaves it out."""


@dataclass(frozen=True)
class Tally:
    """All but `requests`, `enforced` and `unjudged` count only what was observed and let through."""

    guard: str
    requests: int
    refusals: dict[str, int]
    """By code."""
    clamps: int
    faults: dict[str, dict[str, int]]
    """By code, and then by the replica's pod, or its address if it has none."""
    models: dict[str, dict[str, dict[str, int]]]
    """The same faults, and then by the model that was asked for."""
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
    def counts(name: str, key: _Key = lambda _: "", **having: str) -> Counter[str]:
        """Only the first finding of each request."""
        found = Counter[str]()
        for sample in (one for one in samples if having.items() <= one.labels.items()):
            is_repeat = sample.name == "inferenceguard_repeats_total" and sample.labels["kind"] == name
            if (is_repeat or sample.name == f"inferenceguard_{name}_total") and (at := key(sample.labels)) is not None:
                found[at] += -int(sample.value) if is_repeat else int(sample.value)
        return Counter(dict((+found).most_common()))

    faults, models = {}, {}
    for code in counts("faults", _code, enforced="false"):
        faults[code] = by_pod = {**counts("faults", _pod, code=code, enforced="false")}
        models[code] = {pod: {**counts("faults", _model_on(pod), code=code, enforced="false")} for pod in by_pod}
    return Tally(
        guard=guard,
        requests=counts("requests").total(),
        refusals={**counts("refusals", _code, enforced="false")},
        clamps=counts("clamps", enforced="false").total(),
        faults=faults,
        models=models,
        enforced=sum(counts(name, enforced="true").total() for name in ("refusals", "clamps", "faults")),
        unjudged={**counts("unjudged", lambda labels: f"{labels['stage']}/{labels['reason']}")},
    )


def _code(labels: Mapping[str, str]) -> str:
    return labels["code"]


def _pod(labels: Mapping[str, str]) -> str:
    return labels.get("replica_pod") or labels["replica"]


def _model_on(pod: str) -> _Key:
    return lambda labels: labels.get("model", "") if _pod(labels) == pod else None
