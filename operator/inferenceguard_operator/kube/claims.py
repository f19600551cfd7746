"""Shares out what guards compete for on the gateway: model names on hosts, and ports.

What a guard's status says that it holds, it keeps. Otherwise an old guard could be edited to take a newer one's
traffic. What nobody holds goes to the oldest guard that asks. So every operator replica reaches the same result.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from inferenceguard_operator.kube.cache import Resource
from inferenceguard_operator.xds.shared import ANY_HOST, covers

PORTS = range(10000, 30000)
"""Below the ports that Linux gives to outgoing connections."""
JUST_NOW = "~"
"""Later than any time. Status puts the time in its place."""


@dataclass
class Bid:
    resource: Resource
    hostnames: Sequence[str]
    names: Sequence[str]
    granted: dict[str, list[str]] = field(default_factory=dict)
    conflicts: dict[tuple[str, str], str] = field(default_factory=dict)
    """Why not, by host and name."""

    def wanted(self) -> Iterator[tuple[str, str]]:
        return ((host, name) for host in self.hostnames or (ANY_HOST,) for name in self.names)

    def held(self) -> set[tuple[str, str]]:
        claims = self.resource.status.get("claims", ())
        return {(claim["hostname"], name) for claim in claims for name in claim.get("models", ())}


def settle(bids: Sequence[Bid]) -> None:
    """Fills in each bid's `granted` and `conflicts`. They come oldest first."""
    holders: defaultdict[str, dict[str, Resource]] = defaultdict(dict)
    for bid in bids:
        held = bid.held()
        for host, name in filter(held.__contains__, bid.wanted()):
            holders[name].setdefault(host, bid.resource)
    for bid in bids:
        bid.granted = {} if bid.names else {host: [] for host in bid.hostnames or (ANY_HOST,)}
        for host, name in bid.wanted():
            if rival := _rival(holders[name], host, bid.resource):
                bid.conflicts[host, name] = _conflict(name, *rival, bid.resource)
            else:
                holders[name][host] = bid.resource
                bid.granted.setdefault(host, []).append(name)


def _rival(holders: dict[str, Resource], host: str, bidder: Resource) -> tuple[str, Resource] | None:
    if host in holders:
        return None if holders[host] is bidder else (host, holders[host])
    # The narrower host gets the request, so a narrower claim would take traffic from a broader one.
    broader = ((pattern, holder) for pattern, holder in holders.items() if covers(pattern, host))
    return next((found for found in broader if found[1].namespace != bidder.namespace), None)


def _conflict(name: str, host: str, holder: Resource, bidder: Resource) -> str:
    where = "any host" if host == ANY_HOST else host
    who = f"the guard {holder.name}" if holder.namespace == bidder.namespace else f"the guard {holder.key}"
    return f'The model name "{name}" on {where} is already claimed by {who}.'


def seniority(resource: Resource, host: str) -> tuple[str, bool]:
    """An old guard that is edited to name a host has a new claim to it."""
    for claim in resource.status.get("claims", ()):
        if claim["hostname"] == host:
            return claim.get("since", resource.created), "since" in claim
    return (resource.created, False) if resource.generation == 1 and not resource.status else (JUST_NOW, True)


def ports(resources: Sequence[Resource]) -> dict[str, int]:
    """By UID. They are scattered, so that a deleted guard's port does not go straight to the next guard."""
    owners: dict[int, str] = {}
    for resource in resources:
        if resource.status.get("gatewayPort", 0) in PORTS:
            owners.setdefault(resource.status["gatewayPort"], resource.uid)
    placed = set(owners.values())
    for uid in (resource.uid for resource in resources if resource.uid not in placed):
        start = zlib.crc32(uid.encode())
        candidates = (PORTS[(start + step) % len(PORTS)] for step in range(len(PORTS)))
        if port := next((port for port in candidates if port not in owners), None):
            owners[port] = uid
    return {uid: port for port, uid in owners.items()}
