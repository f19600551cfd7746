"""The series of one metric. Every request finds several, so that is one look-up, where the library takes a lock."""

from collections.abc import Callable
from typing import Generic, TypeVar

from prometheus_client import Counter, Histogram

from inferenceguard_filters.contract.policy import Policy

M = TypeVar("M", Counter, Histogram)
Labels = tuple[str, ...]


class Family(Generic[M]):
    """The first label is the guard. `describe` gives the values of the last ones, which follow from its policy."""

    def __init__(self, metric: M, guards: dict[str, Policy], describe: Callable[[Policy | None], Labels]) -> None:
        self._metric: M = metric
        self._guards, self._describe = guards, describe
        self._series: dict[Labels, M] = {}
        self._values: dict[str, dict[Labels, Labels]] = {}

    def labels(self, *labels: str) -> M:
        series = self._series.get(labels)
        return self._add(labels) if series is None else series

    def drop(self, guard: str, unwanted: Callable[[Labels], bool] = lambda _: True) -> None:
        values = self._values.get(guard, {})
        for labels in list(filter(unwanted, values)):
            self._metric.remove(*values.pop(labels))
            del self._series[labels]
        if not values:
            self._values.pop(guard, None)

    def _add(self, labels: Labels) -> M:
        guard = labels[0]
        policy = self._guards.get(guard)
        if guard and policy is None:  # A stream outlived its guard. Nothing would drop a series made for it now.
            return self.labels("", *labels[1:])
        values = labels + self._describe(policy)
        self._values.setdefault(guard, {})[labels] = values
        series = self._series[labels] = self._metric.labels(*values)
        return series
