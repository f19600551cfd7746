"""Compares the answers that callers got, between replicas and between revisions."""

from inferenceguard_operator.health.evidence.base import Evidence


class LiveTrafficEvidence(Evidence):
    pass
