"""The metrics of live traffic. Their names are public API."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from inferenceguard_filters.contract.traits import Trait
from inferenceguard_operator.health.evidence.live_traffic import Counted
from inferenceguard_operator.health.live.trials import worse
from inferenceguard_operator.health.pool import Pool


def families(pools: Mapping[str, Pool]) -> Iterator[Metric]:
    is_worse = GaugeMetricFamily(
        "inferenceguard_revision_worse", "1 if it has more faults than the last revision.", labels=("guard", "revision")
    )
    conversations = CounterMetricFamily(
        "inferenceguard_group_conversations",
        "Conversations that showed the trait on the group.",
        labels=("guard", "group", "revision", "trait"),
    )
    for guard, pool in pools.items():
        for revision in pool.revisions.present:
            is_worse.add_metric((guard, revision.name), bool(worse(revision)))
        for member in pool.serving:
            for trait, count in {Trait.ASKED.value: 0, Trait.FAULT.value: 0, **member.file(Counted).totals}.items():
                conversations.add_metric((guard, member.group.name, member.group.revision, trait), count)
    yield from (is_worse, conversations)
