"""Sends a canary across the transfer of the cache, from a prefill to a decode worker, and says whose a failure is.

A worker is first asked by itself, and then with one partner of the other role, which it keeps for as long as the pair
passes. So the work grows with the workers, and not with the pairs. When a pair fails, the worker tries another partner,
and it fails only if it is what the failing pairs share.

With one partner there is no second pair. A decode worker is then blamed only if a peer passes with that same partner.
What cannot be told apart is thereby laid on the prefill workers, whose failure refuses no caller.
"""

import zlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from inferenceguard_operator.health.clients import can_pair
from inferenceguard_operator.health.evidence.hangs import Inactivity
from inferenceguard_operator.health.results import PASSED, Result, Verdict
from inferenceguard_operator.health.roster import Member
from inferenceguard_operator.workloads.endpoints import Role

Ask = Callable[[Member, Member | None], Awaitable[Result]]
"""Sends the canary to a worker, with that partner or alone."""

_PARTNERS_TRIED = 2
_NO_PARTNER = Result(Verdict.INCONCLUSIVE, "no worker of the other role can be paired with it")
_PARTNER_FAILS = Result(Verdict.INCONCLUSIVE, "its partner fails or is silent by itself")


@dataclass(slots=True)
class Pairing:
    """What is kept of one worker."""

    partner: str = ""
    """The UID of the one with which it last passed."""
    turns: int = 0
    obstacle: str = ""
    """Why no canary has crossed the transfer with it, until one has."""
    failed_with: tuple[str, ...] = ()
    """The names of the partners of its latest failure."""


async def through_pairs(member: Member, others: Sequence[Member], peers: Sequence[Member], ask: Ask) -> Result:
    """`others` have the other role, and `peers` its own. SGLang's workers refuse to be asked alone."""
    pairing, alone = member.file(Pairing), await ask(member, None)
    if alone != PASSED and alone.verdict is not Verdict.REFUSED:
        pairing.failed_with = ()
        return alone
    results: dict[Member, Result] = {}
    for partner in _partners(member, others):
        if (result := await ask(member, partner)) == PASSED:
            pairing.partner, pairing.obstacle = partner.group.uid, ""
            return PASSED
        pairing.turns += 1
        results[partner] = result if _is_fit(await ask(partner, None)) else _PARTNER_FAILS
    failed = [partner for partner, result in results.items() if result.failed]
    if failed and await _is_to_blame(member, failed, peers, ask, must_decide=alone != PASSED):
        pairing.failed_with = tuple(partner.group.name for partner in failed)
        return results[failed[0]]
    last = next(reversed(results.values()), _NO_PARTNER)
    if alone == PASSED and not pairing.partner:
        pairing.obstacle = last.reason
    # A partner that is hung silences this worker too, so it takes two to show that the silence is its own.
    is_own_silence = len(results) > 1 and all(result.unanswered for result in results.values())
    return last if alone != PASSED and is_own_silence else alone


def _partners(member: Member, others: Sequence[Member]) -> list[Member]:
    """Workers at the readiness gate are among them, since a new revision may work only with its own kind."""
    pairing = member.file(Pairing)
    able = [one for one in others if one.reachable and not one.file(Inactivity).has_stalled and _can_pair(member, one)]
    able = [one for one in able if not one.conviction] or able
    start = (zlib.crc32(member.group.uid.encode()) + pairing.turns) % max(len(able), 1)
    in_turn = able[start:] + able[:start]
    return sorted(in_turn, key=lambda one: one.group.uid != pairing.partner)[:_PARTNERS_TRIED]


def _can_pair(one: Member, other: Member) -> bool:
    prefill, decode = (one, other) if one.group.role is Role.PREFILL else (other, one)
    return any(can_pair(p, d) for p in prefill.group.endpoints[:1] for d in decode.group.endpoints[:1])


def _is_fit(alone: Result) -> bool:
    return alone == PASSED or alone.verdict is Verdict.REFUSED


async def _is_to_blame(
    member: Member, failed: Sequence[Member], peers: Sequence[Member], ask: Ask, *, must_decide: bool
) -> bool:
    """A failure convicts only while a peer passes. With `must_decide`, the worker cannot serve but through a pair."""
    if member.group.role is Role.PREFILL or must_decide:
        return True
    partner = failed[0]
    controls = (one for one in peers if one is not member and not one.conviction and _can_pair(one, partner))
    control = max(controls, key=lambda one: one.file(Pairing).partner == partner.group.uid, default=None)
    return control is not None and await ask(control, partner) == PASSED
