"""Which data-parallel rank and which prefill worker an attempt gets. While all is well, neither is our choice."""

from typing import NamedTuple

from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.workers import Workers
from inferenceguard_filters.contract.worker_headers import PREFILLER, RANK

_PINNED_APIS = ("chat", "completions", "messages")
"""vLLM ignores the rank header elsewhere."""


class Steering(NamedTuple):
    rank: int | None = None
    """None leaves it to the engine."""
    prefill: str = ""
    """`IP:port`. Without one, the decode worker reads the prompt itself."""

    @property
    def headers(self) -> dict[str, str]:
        """An empty value is for a header that must not be sent."""
        return {RANK: "" if self.rank is None else str(self.rank), PREFILLER: self.prefill}

    def may_meet_hung(self, replica: str, workers: Workers) -> bool:
        hung = workers.hung_ranks.get(replica, ())
        return self.prefill in workers.hung_prefillers or (bool(hung) and self.rank in (None, *hung))


def steering_for(arrival: Arrival, api: str) -> Steering:
    """The endpoint picker's headers are the same on each attempt, so the attempt's number says which to pass over."""
    policy, headers = arrival.policy, arrival.headers
    asked = headers.get(RANK, "")
    rank = int(asked) if asked.isdecimal() and len(asked) < 10 else None
    given = Steering(rank, headers.get(PREFILLER, ""))
    if not (arrival.can_retry and policy.enforce):
        return given
    ranks = policy.workers.ranks.get(arrival.replica, ())
    sound = [one for one, is_sound in enumerate(ranks) if is_sound]
    if sound and not all(ranks) and api in _PINNED_APIS and rank not in sound:
        # llm-d's sidecar would pass the header on to a prefill worker that may have no such rank.
        return Steering(sound[(arrival.spread + arrival.attempt) % len(sound)])
    prefillers = policy.workers.prefillers
    if not given.prefill or prefillers is None:
        return given
    start = arrival.spread % max(len(prefillers), 1)
    in_turn = sorted((*prefillers[start:], *prefillers[:start]), key=lambda one: one != given.prefill)
    untried = in_turn[arrival.attempt - 1 if arrival.is_retry else 0 :]
    return Steering(rank, untried[0] if untried else "")


def unsteerable(policy: Policy, api: str) -> set[str]:
    """The replicas on which a request of this API could reach a bad rank."""
    return {one for one, ranks in policy.workers.ranks.items() if api not in _PINNED_APIS and not all(ranks)}
