"""The one sequential test: does something happen more often on one side than on the other?

Suppose that one side has a share s of a tenant's requests. If the two sides are alike, each of that tenant's faults
falls on it with probability s, however prone to faults the tenant is. So a tenant is only ever compared with itself,
and a prompt that fails everywhere tells against nobody.

A score is the likelihood ratio of "several times as often" to "alike", averaged over a few such factors. If the sides
are alike, it reaches N with a probability of about 1/N at most, however often it is looked at (Ville's inequality).

The event need not be a fault. Any count will do, and so will a weight between 0 and 1 for each request.
"""

import math
from collections.abc import Sequence

ODDS = 1e5
"""Against a false alarm."""
ODDS_SIDE_BY_SIDE_IN_CHECKS = 100
"""Against the same change on both sides, where spot checks have already shown a change at full odds."""
DISCOUNT_FOR_THE_REST = 300
"""With it, a group that fails two equal tenants goes as soon as one that fails a single tenant."""
FAULT_FACTORS = (4, 16, 256)
BEHAVIOUR_FACTORS = (2, 8)
_TENANTS_PER_LEFT_OUT = 16
_MAX_LEFT_OUT = 3
_LEAST_LOG_RATIO = -3
"""Of one tenant, so that its flood of faults on every side cannot hide what happens to the others."""


class Score:
    def __init__(self, factors: Sequence[float] = FAULT_FACTORS) -> None:
        self._log_ratios: dict[float, dict[int, float]] = {factor: {} for factor in factors}
        """By factor and tenant."""

    def __bool__(self) -> bool:
        return any(self._log_ratios.values())

    def add(self, tenant: int, own: float, others: float, share: float) -> None:
        """The tenant had `own` events on this side, which has `share` of its requests, and `others` elsewhere."""
        for factor, by_tenant in self._log_ratios.items():
            step = own * math.log(factor) - (own + others) * math.log1p(share * (factor - 1))
            by_tenant[tenant] = by_tenant.get(tenant, 0) + step

    def forget_credit(self) -> None:
        """Starts again where the score favours this side, so that a good past cannot hide a change (a CUSUM).

        Each start is another chance of a false alarm, for which the caller must raise the odds.
        """
        for by_tenant in self._log_ratios.values():
            if sum(max(one, _LEAST_LOG_RATIO) for one in by_tenant.values()) <= 0:
                by_tenant.clear()

    def reaches(self, odds: float) -> bool:
        return self._log_mean(leaves_out_loudest=False) >= math.log(odds)

    def is_decisive(self, odds: float, *, has_one_tenant: bool, discount: float = 10) -> bool:
        """Where there are several tenants, the others must bear out those who say the most, at odds that much lower."""
        least = math.log(odds / discount)
        return self.reaches(odds) and (has_one_tenant or self._log_mean(leaves_out_loudest=True) >= least)

    def _log_mean(self, *, leaves_out_loudest: bool) -> float:
        totals = []
        for by_tenant in self._log_ratios.values():
            left_out = min(1 + len(by_tenant) // _TENANTS_PER_LEFT_OUT, _MAX_LEFT_OUT) * leaves_out_loudest
            kept = sorted(by_tenant.values(), reverse=True)[left_out:]
            totals.append(sum(max(one, _LEAST_LOG_RATIO) for one in kept))
        most = max(totals)
        return most + math.log(sum(math.exp(total - most) for total in totals) / len(totals))
