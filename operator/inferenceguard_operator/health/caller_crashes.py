"""The replicas that callers' requests have killed, by the rule with which processors refuse such a request."""

from collections.abc import Container, Sequence

from inferenceguard_filters.attempts import culprits
from inferenceguard_filters.contract.reports import Fate, latest_fates

_NOTICE_SECONDS = 60
"""A canary, or a Pod's status, may show a death this long after a processor saw it."""


class CallerCrashes:
    def __init__(self) -> None:
        self._fates: list[Fate] = []
        self._deaths: list[Fate] | None = []
        """None until they are next needed, which is seldom."""

    def note(self, fates: Sequence[Fate], now: float) -> None:
        if fates:
            self._fates, self._deaths = latest_fates([*self._fates, *fates], now), None

    def explain(self, addresses: Container[str], noticed_at: float) -> bool:
        """Whether one of them killed a replica at one of these addresses at about that time."""
        if self._deaths is None:
            suspects = culprits.crashes_by_request(self._fates)
            self._deaths = [fate for one in suspects if culprits.is_culprit(one, suspects) for fate in suspects[one]]
        return any(fate.replica in addresses and abs(noticed_at - fate.at) < _NOTICE_SECONDS for fate in self._deaths)
