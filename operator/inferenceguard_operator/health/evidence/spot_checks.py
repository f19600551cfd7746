"""Decides whether the processors may have answers scored, and by whom. `live/unlikely.py` weighs what they find.

Scoring a prompt takes far more of an engine's memory than answering it. So on each revision one group first scores a
text of ours, of the greatest length allowed, and must pass a canary afterwards.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inferenceguard_filters.contract.policy.health import Kin, SpotCheckPolicy
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.contract.reports import Ending, Traffic
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_filters.engines.scoring import SCORING
from inferenceguard_filters.spot_checks.scorer import ADDED_TOKENS, SCORED_TOKENS, NotScoredError, Scorer
from inferenceguard_operator.health import ranks
from inferenceguard_operator.health.canaries import filler, naming
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.evidence.agreement import Sampling
from inferenceguard_operator.health.evidence.base import Evidence, Findings, Remark
from inferenceguard_operator.health.evidence.canaries import CanaryEvidence
from inferenceguard_operator.health.live.peers import AgainstPeers
from inferenceguard_operator.health.live.unlikely import Checks
from inferenceguard_operator.health.machine import Stage
from inferenceguard_operator.health.probe_safety import ProbeSafety
from inferenceguard_operator.health.results import CanaryRun
from inferenceguard_operator.health.roster import Member, Roster
from inferenceguard_operator.health.stored import Scorers

_SPARE_TOKENS = 16
"""Of the window. Engines keep a few for themselves."""
_REFUSED_INTERVALS = 10
_PROCESSOR_SECONDS = 600
_SUSPICIOUS_ODDS = 100


class _Try(NamedTuple):
    next_at: float = -math.inf
    was_refused: bool = False


class SpotCheckEvidence(Evidence):
    def __init__(self, roster: Roster, canaries: CanaryEvidence) -> None:
        super().__init__(roster)
        self._canaries, self.safety = canaries, ProbeSafety("", roster, canaries)
        self.model, self.state = ModelPolicy(), Scorers()
        self._tries: dict[str, _Try] = {}
        """The latest of each revision."""
        self._heard_at: dict[str, float] = {}
        """By processor."""
        self._has_news = False

    @property
    def is_on(self) -> bool:
        return self._roster.health.spot_checks is not None and self.model.engine in SCORING and self._roster.enforce

    @property
    def max_prompt_tokens(self) -> int:
        spec, limits = self._roster.health.spot_checks, (self.model.context_length, self.model.max_prompt_tokens)
        room = (limit - self.model.reserved_tokens - ADDED_TOKENS - _SPARE_TOKENS for limit in limits if limit)
        return max(1, min([spec.max_prompt_tokens if spec else 1, *room]))

    @property
    def policy(self) -> SpotCheckPolicy | None:
        if not self.is_on or (spec := self._roster.health.spot_checks) is None:
            return None
        by_revision = defaultdict[str, list[Member]](list)
        for member in (one for one in self._roster.serving if one.is_in_rotation):
            by_revision[member.group.revision].append(member)
        return SpotCheckPolicy(
            share=spec.fraction,
            tokens_per_minute=spec.tokens_per_minute / self.state.processors,
            max_prompt_tokens=self.max_prompt_tokens,
            revisions=tuple(
                Kin(
                    replicas=_addresses(kin),
                    scorers=_addresses([one for one in kin if self._may_score(one)]),
                    convicted=_addresses([one for one in kin if one.is_convicted_as(Reason.WORSE_THAN_PEERS)]),
                )
                for kin in by_revision.values()
            ),
            suspects=_addresses([one for one in self._roster.serving if one.group.uid in self.state.suspects]),
        )

    def restore(self, state: Scorers) -> None:
        self.safety.call_off()
        self.state = state

    def on_change(self) -> Findings:
        spec = self._roster.health.spot_checks
        kind = f"{spec.max_prompt_tokens}-token spot check" if spec else ""  # Another length needs another first try.
        if kind != self.safety.kind or not self.is_on:
            self.safety.call_off()
            self.safety, self._tries = ProbeSafety(kind, self._roster, self._canaries), {}
        self._tries = {name: one for name, one in self._tries.items() if name in self._roster.revisions.known}
        for member in () if self.is_on else self._roster.members.values():
            member.files.pop(Checks, None)
        return self._review()

    def on_canary(self, member: Member, run: CanaryRun) -> Findings:
        self.safety.note_canary(member, run)
        return ()

    def on_conviction(self, member: Member) -> Findings:
        return self._review()

    def _review(self) -> Findings:
        if self.is_on:
            self.safety.review()
        return ()

    def on_tick(self, now: float) -> Findings:
        return self.safety.on_tick(now)

    def on_traffic(self, member: Member, node: str, traffic: Traffic, now: float) -> Findings:
        if self.is_on:
            self._heard_at[node] = now
            for ending in traffic.failed_scorings:
                self._has_news = True
                self.safety.note_probe(member, ending, now)
        return ()

    def catch_up(self, now: float) -> bool:
        """Whether `policy` may have changed."""
        if not self.is_on:
            return False
        self._heard_at = {node: at for node, at in self._heard_at.items() if now - at < _PROCESSOR_SECONDS}
        serving = self._roster.serving
        state = Scorers(
            processors=len(self._heard_at) or self.state.processors,
            suspects=[one.group.uid for one in serving if self._is_suspect(one)],
            watched=[one.group.uid for one in serving if self.safety.watches(one)],
        )
        before, self.state = self.state, state
        has_news, self._has_news = self._has_news, False
        return has_news or state != before

    def first_try_due(self, now: float) -> Member | None:
        """The group that is to score our text now. The caller must tell `on_first_try` how that ended."""
        for member in self._roster.serving if self.is_on else ():
            revision = member.group.revision
            if self.safety.first_try(revision).is_safe or now < self._tries.get(revision, _Try()).next_at:
                continue
            if member.is_in_rotation and not self.safety.refusal(member) and self.safety.take_turn(member):
                return member
        return None

    def on_first_try(self, member: Member, ending: Ending, now: float) -> Findings:
        intervals = _REFUSED_INTERVALS if ending is Ending.REFUSED else 1
        self._tries[member.group.revision] = _Try(now + self._roster.interval * intervals, ending is Ending.REFUSED)
        # An engine that refuses has done none of the work, which leaves open whether it would survive it.
        ending = Ending.UNANSWERED if ending is Ending.REFUSED else ending
        if self.is_on:
            self.safety.note_probe(member, ending, now)
        return ()

    def remark(self, member: Member) -> Remark | None:
        found = (spell := member.file(Checks).spell) and spell.finding
        return Remark(found.reason, found.evidence, is_bad=True) if found else None

    def notes(self) -> Iterator[str]:
        if (spec := self._roster.health.spot_checks) is None:
            return
        if spec.tokens_per_minute < (longest := self.max_prompt_tokens + ADDED_TOKENS):
            yield (
                f"One spot check may read {longest:,} tokens, and tokensPerMinute is only {spec.tokens_per_minute:,}, "
                "so checks may be minutes or hours apart. Raise it."
            )
        if self.model.engine not in SCORING:
            yield "There are no spot checks, because only vLLM and SGLang are known to score a text."
        elif not self._canaries.in_use:
            yield "There are no spot checks, because only a canary can show that an engine survives one."
        else:
            reasons = {member.group.revision: self._why_not(member) for member in self._roster.serving}
            for revision, why in reasons.items():
                where = f" on the revision {revision}" if revision else ""
                yield from [f"There are no spot checks{where}, because {why}."] if why else ()

    def _why_not(self, member: Member) -> str:
        if refusal := self.safety.refusal(member):
            return refusal.value
        if self.safety.first_try(member.group.revision).is_safe:
            return ""
        if self._tries.get(member.group.revision, _Try()).was_refused:
            return "the engine does not tokenize a text and give the 20 likeliest tokens at each of its positions"
        return "a replica has yet to show that it survives one"

    def _may_score(self, member: Member) -> bool:
        is_in_doubt = any(map(self._puts_its_group_in_doubt, self._roster.whole(member)))
        return self.safety.first_try(member.group.revision).is_safe and not is_in_doubt

    def _puts_its_group_in_doubt(self, member: Member) -> bool:
        """A rank that is out for a fault of its own does not, since questions are pinned to the others."""
        if member.conviction:
            return not member.is_out or ranks.is_of_whole_port(member, member.conviction.reason)
        is_silent = member.standing.stage is Stage.SILENT
        return is_silent or member.standing.loss is not None or member.group.uid in self.state.watched

    def _is_suspect(self, member: Member) -> bool:
        """It is on probation, or some source has begun to find against it."""
        has_faults = (faults := member.file(AgainstPeers).of_all) and faults.reaches(_SUSPICIOUS_ODDS)
        has_slipped = member.file(Checks).is_suspect or member.file(Sampling).rounds_apart or has_faults
        return member.is_in_rotation and bool(has_slipped or member.standing.strikes or self._canaries.failing(member))


async def try_scoring(
    client: EngineClient, model: ModelPolicy, prompt_tokens: int, sound: Sequence[bool] = ()
) -> Ending:
    """The largest request that a spot check could make. `sound` says which ranks behind the port may get it."""
    scorer = Scorer(client, SCORING[model.engine], naming(model), sound)
    if await scorer.has_a_queue():
        return Ending.UNANSWERED
    if not (text := await scorer.tokens_of_text(filler(512))):
        return Ending.REFUSED
    tokens = [text[index % len(text)] for index in range(prompt_tokens + ADDED_TOKENS)]
    try:
        await scorer.odds(tokens[:-SCORED_TOKENS], tokens[-SCORED_TOKENS:])
    except NotScoredError as error:
        return error.ending
    return Ending.ANSWERED


def _addresses(members: list[Member]) -> tuple[str, ...]:
    return tuple(sorted({address for member in members for address in member.group.addresses}))
