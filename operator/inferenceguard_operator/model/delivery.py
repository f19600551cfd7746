"""What the data plane has said of the model that was last published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_operator.xds.clusters import cluster_name


@dataclass(frozen=True)
class Delivery:
    connected: bool = False
    """There is at least one Envoy and one processor."""
    answered: bool = False
    """All of them have accepted or refused what they were sent."""
    policies_answered: bool = False
    """There is a processor, and every processor has answered."""
    envoy_refusals: Sequence[str] = ()
    policy_refusals: Sequence[str] = ()
    counting: Sequence[Mapping[str, CountingState]] = ()
    """From each processor that has reported on these policies, by guard."""

    def refusal(self, guard: str, *, only_by_name: bool) -> str | None:
        return _concerning(guard, (*self.envoy_refusals, *self.policy_refusals), only_by_name)

    def holds_policy(self, guard: str) -> bool:
        return self.policies_answered and not _concerning(guard, self.policy_refusals, only_by_name=False)


def _concerning(guard: str, refusals: Sequence[str], only_by_name: bool) -> str | None:
    """A peer that refuses something by name applies the rest. A refusal that names no guard may concern any."""
    for refusal in refusals:
        if f"{cluster_name(guard)}:" in refusal or not (only_by_name or cluster_name("") in refusal):
            return refusal
    return None
