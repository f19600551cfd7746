"""Asks a group that keeps someone waiting whether it works, in the ways that need no room in its batch."""

import asyncio
from collections.abc import Callable

from inferenceguard_filters.attempts.liveness import is_frozen, read_counters, says_it_works
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_filters.engines import profile_for
from inferenceguard_filters.engines.rank_metrics import counters_by_rank
from inferenceguard_operator.health import ranks
from inferenceguard_operator.health.evidence.hangs import LOOK_SECONDS, Inactivity
from inferenceguard_operator.health.pool import Pool
from inferenceguard_operator.health.probe import USER_AGENT
from inferenceguard_operator.health.roster import Member
from inferenceguard_operator.workloads.offer import Offer


async def look(policy: Policy, pool: Pool, member: Member, clock: Callable[[], float]) -> None:
    """What it shows is noted for every rank on the member's port."""
    hangs, clients, asked_at = pool.hangs, _clients(policy, member), clock()
    pages, has_frozen = await asyncio.gather(asyncio.gather(*map(read_counters, clients)), _is_frozen(policy, member))
    if has_frozen and not any(pages) and await _is_its_own_fault(policy, pool, member, clock()):
        for rank in pool.on_its_port(member):
            rank.file(Inactivity).note_frozen(asked_at, clock())
        return
    on_port = pool.on_its_port(member)
    readings = zip(on_port, counters_by_rank(b"".join(pages), len(on_port)), strict=True)
    still = [one for one, own in readings if not hangs.note_counters(one, own, clock())]
    # The engine's own word is for any of its ranks.
    still = [one for one in still if len(on_port) == 1 or not one.file(ranks.OwnCounters).exist]
    if still and any(await asyncio.gather(*(says_it_works(client, policy) for client in clients))):
        for one in still:
            hangs.note_work(one, clock())


async def _is_its_own_fault(policy: Policy, pool: Pool, member: Member, now: float) -> bool:
    """A firewall that drops our packets makes every group seem frozen. So a peer must answer, or else callers wait."""
    peers = [one for one in pool.serving if one.group.whole_uid != member.group.whole_uid]
    if not peers:
        return member.file(Inactivity).callers_since <= now
    return not await _is_frozen(policy, max(peers, key=lambda peer: peer.file(Inactivity).worked_at))


async def _is_frozen(policy: Policy, member: Member) -> bool:
    """A guard's groups need not all run the same engine."""
    offer, clients = member.group.offer or Offer(), _clients(policy, member)
    profile = profile_for(offer.engine or policy.model.engine)
    return all(await asyncio.gather(*(is_frozen(one, profile, adds_threads=offer.adds_threads) for one in clients)))


def _clients(policy: Policy, member: Member) -> list[EngineClient]:
    return [EngineClient(address, policy.access, LOOK_SECONDS, USER_AGENT) for address in member.group.addresses]
