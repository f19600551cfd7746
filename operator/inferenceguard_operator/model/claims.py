"""Shares out what guards compete for on the gateway: model names on hosts, and ports.

What a guard's status says that it holds, it keeps. Otherwise an old guard could be edited to take a newer one's
traffic. What nobody holds goes to the oldest guard that asks. So every operator replica reaches the same result.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from inferenceguard_operator.model.guarded import Guarded, Problem
from inferenceguard_operator.model.objects import Resource
from inferenceguard_operator.xds.shared import ANY_HOST, Tenant, covers

PORTS = range(10000, 30000)
"""Below the ports that Linux gives to outgoing connections."""
JUST_NOW = "~"
"""Later than any time. Status puts the time in its place."""
_MAX_CONFLICTS_SHOWN = 3
_OWN_SERVICE = "This guard's own Service, in status.address, works regardless."
_FIX = "To reach both guards at the shared address, give each of them hostnames that the other does not have."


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


def place_on_gateway(guards: Sequence[Guarded], *, has_services: bool = True) -> Iterator[Guarded]:
    """Gives each guard that has a plan its `tenant`. They come oldest first."""
    served = [(one, one.plan) for one in guards if one.plan]
    bids = {one.resource.uid: Bid(one.resource, plan.hostnames, plan.policy.model.names) for one, plan in served}
    settle([bids[one.resource.uid] for one, _ in served if not one.attaches])
    ports = _ports([one.resource for one, _ in served])
    advice = f"{_OWN_SERVICE} {_FIX}" if has_services else _FIX
    for guarded in guards:
        yield _placed(guarded, bids.get(guarded.resource.uid), ports.get(guarded.resource.uid), advice)


def _placed(guarded: Guarded, bid: Bid | None, port: int | None, advice: str) -> Guarded:
    if not ((plan := guarded.plan) and bid):
        return guarded
    if causes := list(bid.conflicts.values())[:_MAX_CONFLICTS_SHOWN]:
        message, spec = " ".join([*causes, advice]), guarded.resource.guard and guarded.resource.guard.spec
        # A guard that asks for no host and no name has all that its spec wants.
        if spec and (spec.hostnames or spec.model.names):
            guarded = guarded.with_problems(Problem("Conflicted", message))
        else:
            guarded = replace(guarded, notes=(*guarded.notes, message))
    if port is None:
        return guarded.with_problems(Problem("Conflicted", f"The gateway is full: it has {len(PORTS)} guards."))
    granted = {host: tuple(names) for host, names in bid.granted.items()}
    seniority = {host: _seniority(guarded.resource, host) for host in granted}
    return replace(guarded, tenant=Tenant(plan, port, granted, seniority))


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
    who = holder.name if holder.namespace == bidder.namespace else holder.key
    return f'The model name "{name}" on {where} is already claimed by the guard {who}.'


def _seniority(resource: Resource, host: str) -> tuple[str, bool]:
    """An old guard that is edited to name a host has a new claim to it."""
    for claim in resource.status.get("claims", ()):
        if claim["hostname"] == host:
            return claim.get("since", resource.created), "since" in claim
    return (resource.created, False) if resource.generation == 1 and not resource.status else (JUST_NOW, True)


def _ports(resources: Sequence[Resource]) -> dict[str, int]:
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
