"""What a request claims from each quota, and how a refusal is worded."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.quotas import QuotaPolicy, key_digest

OPEN_ENDED_TOKENS = 1024
"""Reserved for an answer with no limit. Reserving the whole window would let one such request lock a team out."""
BACKGROUND_MARK = "background-"
"""Begins the id of a ticket for background work. The stores know by it that the reservation will be spent in full."""
_NO_KEY = "shared"
_LONGEST_SDK_WAIT_SECONDS = 60
"""Anthropic's SDK would sleep through any `retry-after`, even a day's, rather than raise."""


@dataclass(frozen=True, slots=True)
class Demand:
    prompt_tokens: int
    """Never under the real count."""
    prompt_is_exact: bool
    asked_tokens: int | None
    """The output that the caller asked for, over all samples."""
    ceiling_tokens: int | None = None
    """For a request with no limit: the one that we wrote into it, or the room that background work may fill."""
    background_tokens: int | None = None
    """For work that goes on after its HTTP answer: the most that its prompt and output may take together."""
    is_background: bool = False
    """It surely is such work. A request that cannot be read only may be."""


@dataclass(frozen=True, slots=True)
class Claim:
    quota: str
    counter: str
    """`{namespace}:quota:digest`. The braces keep one request's counters in one slot of a cluster."""
    tokens: int
    limit: int
    per_seconds: float
    team: str = ""
    """The caller, as metrics may name it."""
    has_override: bool = False


@dataclass(frozen=True, slots=True)
class Ticket:
    """A reservation."""

    id: str
    claims: tuple[Claim, ...]
    background_tokens: int | None = None
    """For work that goes on after its HTTP answer: the charge, unless that answer shows how the work ended."""

    @property
    def namespace(self) -> str:
        """A namespace's counters are on one node of a cluster, so they are in reach together or not at all."""
        return self.claims[0].counter.partition(":")[0].strip("{}")


@dataclass(frozen=True, slots=True)
class Balance:
    """One counter, before the claim on it."""

    spent: int
    reserved: int
    resets_in_seconds: float
    background: int = 0
    """The part of `reserved` that is for background work. A store need count it only where it can lengthen a wait."""

    def fits(self, claim: Claim) -> bool:
        return self.spent + self.reserved + claim.tokens <= claim.limit


def claims_for(policy: Policy, headers: Mapping[str, str], demand: Demand) -> tuple[tuple[Claim, ...], Fault | None]:
    """The claims, and the reason to refuse the request whatever the counters hold, if there is one."""
    claims, faults = [], []
    for quota in policy.quotas:
        digest, limit = _account(quota, headers)
        claims.append(
            Claim(
                quota=quota.name,
                counter=f"{{{policy.name.partition('/')[0]}}}:{quota.name}:{digest}",
                tokens=max(1, min(limit, demand.prompt_tokens + _allowance(demand, limit))),
                limit=limit,
                per_seconds=quota.per_seconds,
                team=quota.team(headers),
                has_override=digest in quota.overrides,
            )
        )
        lacks_key = quota.requires_key and digest == _NO_KEY
        faults.append(_missing_key(quota) if lacks_key else _never_fits(quota, limit, demand))
    return tuple(claims), next(filter(None, faults), None)


def slack_tokens(policy: Policy, headers: Mapping[str, str]) -> int:
    """A prompt whose upper bound is this small beside the caller's quotas is reserved at that bound, uncounted."""
    return min(_account(quota, headers)[1] for quota in policy.quotas) // 1000


def verdict(claims: Sequence[Claim], balances: Sequence[Balance]) -> tuple[Fault | None, dict[str, str]]:
    """The refusal, if any, and OpenAI's rate-limit headers for the quota that is tightest."""
    pairs = list(zip(claims, balances, strict=True))
    short = [(claim, balance) for claim, balance in pairs if not balance.fits(claim)]
    if not short:
        claim, balance = min(pairs, key=lambda pair: _left(*pair) - pair[0].tokens)
        return None, _headers(claim, balance, _left(claim, balance) - claim.tokens)
    claim, balance = max(short, key=lambda pair: _wait_seconds(*pair))
    left, wait = _left(claim, balance), _wait_seconds(claim, balance)
    message = (
        f"The request needs {claim.tokens} tokens, and the quota {claim.quota} has {left} of {claim.limit} left. "
        f"Try again in {wait} s, or lower max_tokens."
        if left
        else f"The quota {claim.quota} has none of its {claim.limit} tokens left. Try again in {wait} s."
    )
    advice = {"retry-after": str(wait)} | ({wire.SHOULD_RETRY: "false"} if wait > _LONGEST_SDK_WAIT_SECONDS else {})
    return Fault(Code.QUOTA_EXCEEDED, message, 429), _headers(claim, balance, left) | advice


def _account(quota: QuotaPolicy, headers: Mapping[str, str]) -> tuple[str, int]:
    """The digest of the caller's key, and its limit."""
    key = headers.get(quota.header, "").strip()
    digest = key_digest(key) if key else _NO_KEY
    return digest, quota.overrides.get(digest, quota.tokens)


def _allowance(demand: Demand, limit: int) -> int:
    if demand.asked_tokens is not None:
        return demand.asked_tokens
    return demand.ceiling_tokens or min(OPEN_ENDED_TOKENS, limit // 10)


def _never_fits(quota: QuotaPolicy, limit: int, demand: Demand) -> Fault | None:
    if demand.is_background and (demand.background_tokens or 0) > limit:
        message = (
            f"The request can never fit the quota {quota.name}: background work is charged all that it may use, which "
            f"is {demand.background_tokens} tokens, and the whole quota is {limit}. Set max_output_tokens, or lower it."
        )
        return Fault(Code.QUOTA_EXCEEDED, message, 400)
    at_least = (demand.prompt_tokens if demand.prompt_is_exact else 1) + (demand.asked_tokens or 0)
    if at_least <= limit:
        return None
    message = (
        f"The request can never fit the quota {quota.name}: it needs at least {at_least} tokens, and the whole quota "
        f"is {limit}. Lower max_tokens or shorten the prompt."
    )
    return Fault(Code.QUOTA_EXCEEDED, message, 400)


def _missing_key(quota: QuotaPolicy) -> Fault:
    return Fault(Code.QUOTA_KEY_MISSING, f"The quota {quota.name} needs the header {quota.header}. Send it.", 400)


def _left(claim: Claim, balance: Balance) -> int:
    return max(0, claim.limit - balance.spent - balance.reserved)


def _wait_seconds(claim: Claim, balance: Balance) -> int:
    """If only reservations are in the way, room may come as soon as one settles, unless it is for background work."""
    may_fit_soon = balance.spent + balance.background + claim.tokens <= claim.limit
    return 1 if may_fit_soon else max(1, math.ceil(balance.resets_in_seconds))


def _headers(claim: Claim, balance: Balance, left: int) -> dict[str, str]:
    return {
        "x-ratelimit-limit-tokens": str(claim.limit),
        "x-ratelimit-remaining-tokens": str(left),
        "x-ratelimit-reset-tokens": f"{math.ceil(balance.resets_in_seconds)}s",
    }
