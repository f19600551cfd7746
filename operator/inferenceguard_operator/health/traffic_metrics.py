"""The metrics of live traffic. Their names are public API."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import Metric

from inferenceguard_operator.health.pool import Pool


def families(pools: Mapping[str, Pool]) -> Iterator[Metric]:
    yield from ()
