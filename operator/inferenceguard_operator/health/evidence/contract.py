"""Holds a revision that loses what callers rely on."""

from inferenceguard_operator.health.evidence.base import Evidence


class ContractEvidence(Evidence):
    pass
