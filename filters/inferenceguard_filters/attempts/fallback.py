"""Hands a failed request to the guard's fallback.

The error becomes a redirect to the same URL, which never reaches the caller. Envoy first spends its retries on it, as
on any error that asks for one. It then follows the redirect itself, and the header takes it to the fallback's route.
"""

from collections.abc import Mapping
from dataclasses import replace

from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code, Fault


def falls_back(arrival: Arrival, fault: Fault) -> bool:
    if arrival.fallback is None or arrival.searches:  # Envoy itself carries a search on to the fallback.
        return False
    if fault.code is Code.CONTEXT_LENGTH_EXCEEDED:
        return (arrival.fallback.model.context_length or 0) > (arrival.policy.model.context_length or 0)
    return fault.blames_replica or fault.code is Code.NO_HEALTHY_REPLICA


def diverted(arrival: Arrival, fault: Fault, headers: Mapping[str, str]) -> tuple[Fault, Mapping[str, str]]:
    """The error to send: this one, or its redirect."""
    if not falls_back(arrival, fault):
        return fault, headers
    location = f"http://{arrival.headers[':authority']}{arrival.headers[':path']}"
    return replace(fault, status=wire.FALLBACK_STATUS), {**headers, "location": location, wire.FALLBACK: "1"}
