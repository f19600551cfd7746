"""Conviction by live traffic: requests keep failing on one group and succeeding when retried on another.

Only such a *rescue* is evidence. A request that fails everywhere says nothing of any group, and one that fails by
chance is as likely to do so on each. So each group keeps a running log-likelihood ratio (a CUSUM) of "it loses far more
often than its peers" against "losses fall evenly". The bar rises with the losses that its peers have had lately,
because a noisy pool gives chance more tries.
"""

import math
from collections import OrderedDict, deque
from dataclasses import dataclass

from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.reports import Outcome
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.evidence.base import Evidence, Findings
from inferenceguard_operator.health.machine import Guilty
from inferenceguard_operator.health.roster import Member, Roster

_MAX_OPEN_REQUESTS = 2048
_MAX_ATTEMPTS = 6
_MAX_CONVERSATIONS = 256
_MAY_BE_LOAD = (Code.STALLED, Code.ENGINE_ERROR)
"""A busy replica gives these too, so they are left to the canaries."""
_BAD_RATE_RATIO = 20
_ODDS = 1e5
_ODDS_ON_PROBATION = 1e4
"""For a day after a conviction. At 1e3, chance alone convicts about one good group in the simulated week."""
_NOISE_HALF_LIFE_SECONDS = 6 * 3600


class Rescues:
    """Joins the attempts of a request, which may be reported in any order.

    A client chooses its request id. So only a hash is kept, of a bounded number, and an id that turns up in two
    requests at once counts for nothing.

    Affinity sends every turn of a conversation to one group, so a conversation that is prone to faults would tell
    against that group alone. Conversations do fall evenly, so each counts once.
    """

    def __init__(self) -> None:
        self._open: OrderedDict[int, dict[int, tuple[str, str | None]] | None] = OrderedDict()
        self._counted: deque[str] = deque(maxlen=_MAX_CONVERSATIONS)

    def losers(self, outcome: Outcome, group: str) -> dict[str, str]:
        """The groups that failed a request which this outcome shows to have been rescued, each with its fault."""
        if outcome.suspicion_only or not outcome.request_id or not 1 <= outcome.attempt <= _MAX_ATTEMPTS:
            return {}
        key = hash(outcome.request_id)
        attempts = self._open.setdefault(key, {})
        if len(self._open) > _MAX_OPEN_REQUESTS:
            self._open.popitem(last=False)
        if attempts is None or outcome.attempt in attempts:
            self._open[key] = None
            return {}
        attempts[outcome.attempt] = (group, outcome.code)
        last = max(attempts)
        rescuer, code = attempts[last]
        if code is not None or len(attempts) < last:
            return {}
        del self._open[key]
        if outcome.conversation in self._counted:
            return {}
        if outcome.conversation:
            self._counted.append(outcome.conversation)
        return {
            uid: fault for uid, fault in attempts.values() if fault and fault not in _MAY_BE_LOAD and uid != rescuer
        }


@dataclass(slots=True)
class LossScore:
    score: float = 0
    losses: int = 0
    """Since the score was last zero."""
    _noise: float = 0
    _noise_at: float = 0

    def lose(self, pool_size: int, now: float, on_probation: bool) -> bool:
        """Whether the evidence now convicts."""
        self.score += math.log(_BAD_RATE_RATIO * pool_size / (_BAD_RATE_RATIO + pool_size - 1))
        self.losses += 1
        return self.score >= math.log((_ODDS_ON_PROBATION if on_probation else _ODDS) * (1 + self._faded(now)) ** 2)

    def see_a_peer_lose(self, pool_size: int, now: float) -> None:
        self._noise, self._noise_at = self._faded(now) + 1, now
        self.score += math.log(pool_size / (_BAD_RATE_RATIO + pool_size - 1))
        if self.score <= 0:
            self.clear()

    def clear(self) -> None:
        self.score = self.losses = 0

    def _faded(self, now: float) -> float:
        return self._noise * math.pow(0.5, max(0, now - self._noise_at) / _NOISE_HALF_LIFE_SECONDS)


class RetryEvidence(Evidence):
    def __init__(self, roster: Roster) -> None:
        super().__init__(roster)
        self._rescues = Rescues()

    def on_outcome(self, member: Member, outcome: Outcome, now: float) -> Findings:
        for uid, code in self._rescues.losers(outcome, member.group.uid).items():
            if (loser := self._roster.members.get(uid)) and not loser.is_out:
                yield from self._lose(loser, code, now)

    def _lose(self, loser: Member, code: str, now: float) -> Findings:
        pool, own = [one for one in self._roster.serving if not one.is_out], loser.file(LossScore)
        size = max(2, len(pool))
        for peer in pool:
            if peer is not loser and not loser.conviction:
                peer.file(LossScore).see_a_peer_lose(size, now)
        if own.lose(size, now, on_probation=loser.standing.strikes > 0):
            evidence = f"{own.losses} requests failed on it ({code}) and succeeded when retried on a peer."
            own.clear()
            yield loser, Guilty(Reason.RETRIES_SUCCEED_ELSEWHERE, evidence)

    def on_conviction(self, member: Member) -> Findings:
        member.file(LossScore).clear()
        return ()
