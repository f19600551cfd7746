"""Whether a failed request is sent again, and to which replica. A retry must never make things worse.

Envoy retries an answer that has the header `wire.RETRY`, and the OpenAI and Anthropic SDKs obey `wire.SHOULD_RETRY`.
"""

from collections.abc import Container, Mapping

from inferenceguard_filters.attempts import fallback
from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.steering import Steering
from inferenceguard_filters.attempts.traffic import Meters
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.dialects.facts import Facts

_REFUSALS = (429, 503)
_DO_NOT_RETRY = {wire.SHOULD_RETRY: "false"}


class RetryRules:
    """For one attempt."""

    def __init__(self, arrival: Arrival, facts: Facts, meters: Meters, steering: Steering) -> None:
        self._arrival, self._has_side_effects, self._meters = arrival, facts.has_side_effects, meters
        self._peers = [one for one in arrival.policy.replicas_for(facts.model) if one != arrival.replica]
        other_ranks = sum(arrival.policy.workers.ranks.get(arrival.replica, ())) - (steering.rank is not None)
        self._has_other_workers = bool(steering.prefill) or other_ranks > 0
        """The same replica may do better with another of its ranks, or without that prefill worker."""
        self._status, self._engine_forbids = 0, False

    def note_head(self, status: int, headers: Mapping[str, str]) -> None:
        self._status = status
        self._engine_forbids = headers.get(wire.SHOULD_RETRY) == "false" and wire.ERROR not in headers

    @property
    def was_turned_away(self) -> bool:
        """The replica was full or could not be reached, so it has done nothing with the request."""
        return self._status in _REFUSALS

    @property
    def may_repeat(self) -> bool:
        return not self._engine_forbids and (self.was_turned_away or not self._has_side_effects)

    @property
    def can_start_again(self) -> bool:
        return self.may_repeat and self._has_retry_left and not self._arrival.searches

    def for_fault(self, fault: Fault) -> dict[str, str]:
        """The headers of our own error. The caller's SDK should retry only where Envoy has not."""
        if not self.may_repeat:
            return dict(_DO_NOT_RETRY)
        could_help = fault.by_chance or (fault.blames_replica and (bool(self._peers) or self._has_other_workers))
        is_final = self._arrival.is_retry or not (could_help or fault.status in _REFUSALS)
        # A search has found its replica once one answers 200, and no other could serve the request.
        asks_envoy = could_help and self._has_retry_left and not self._arrival.searches
        return ({wire.RETRY: "1"} if asks_envoy else {}) | (_DO_NOT_RETRY if is_final else {})

    def for_engine_failure(self) -> dict[str, str]:
        """The headers to add to an engine's own failure. It may mean a full pool, to which a retry would only add."""
        if not self.may_repeat:
            return dict(_DO_NOT_RETRY)
        has_room = self._has_retry_left and self._meters.has_room(self._arrival.policy.name, self._peers)
        has_room |= self._has_retry_left and self._has_other_workers and not self.was_turned_away
        return {wire.RETRY: "1"} if has_room or self._arrival.searches else {}

    def falls_back(self, fault: Fault) -> bool:
        return self.may_repeat and fallback.falls_back(self._arrival, fault)

    def diverted(self, fault: Fault, headers: Mapping[str, str]) -> tuple[Fault, Mapping[str, str]]:
        """The error to send: this one, or a redirect to the guard's fallback."""
        return fallback.diverted(self._arrival, fault, headers) if self.may_repeat else (fault, headers)

    @property
    def _has_retry_left(self) -> bool:
        return self._arrival.can_retry and self._arrival.attempt <= self._arrival.policy.responses.retries


def replica_for(arrival: Arrival, model: str, dead: Container[str], doubted: Container[str]) -> str:
    """The replica that Envoy chose, unless it has had this request already, lacks the model, or has just died.

    Envoy's bound on load can leave it no choice but the replica that has just failed: one that fails at once has no
    load. Another worker may have handled the earlier attempts, so each of their places is worked out again here.

    A retry may be the last, so it also goes round the `doubted` replicas while there are others. An earlier attempt
    may have been sent before its replica died, so the place that it would get today is only the last choice.
    """
    candidates = arrival.policy.replicas_for(model)
    if not candidates:
        return arrival.replica
    tried: list[str] = []
    surely_tried: set[str] = set()
    for chosen in (*arrival.chosen_before, arrival.replica):
        is_guess = chosen in dead or chosen in doubted
        lacks_model = model in arrival.policy.holders and chosen not in candidates
        if chosen in tried or chosen in dead or lacks_model or (tried and chosen in doubted):
            start = arrival.spread % len(candidates)
            others = [*candidates[start:], *candidates[:start]]
            if tried:
                others.sort(key=lambda one: (one in doubted, one in tried))
            chosen = next((one for one in others if one not in surely_tried and one not in dead), chosen)
        tried.append(chosen)
        surely_tried.update(() if is_guess else [chosen])
    return tried[-1]
