"""Puts one canary to one member of a pool: to each of its endpoints, and for prefill and decode, through pairs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.telemetry.logs import describe_bug
from inferenceguard_operator.health.canaries import Canary
from inferenceguard_operator.health.clients import EndpointClient, client_of, client_of_pair
from inferenceguard_operator.health.pairs import through_pairs
from inferenceguard_operator.health.pool import Pool
from inferenceguard_operator.health.probe import TIMEOUT_SECONDS, SpeechHistory, probe_through
from inferenceguard_operator.health.results import Result, Verdict
from inferenceguard_operator.health.roster import Member
from inferenceguard_operator.workloads.endpoints import Role

_log = logging.getLogger(__name__)


class _SpeechInPairs(SpeechHistory):
    """That a pair is mute says nothing of either worker alone."""


@dataclass(frozen=True)
class Asker:
    policy: Policy
    pool: Pool
    member: Member
    clock: Callable[[], float]

    async def alone(self, canary: Canary, adapter: str | None = None) -> Result:
        # That an adapter is mute says nothing of the base model.
        speech = SpeechHistory() if adapter else self.member.file(SpeechHistory)
        return await self._probe(self._clients(self.member), canary, speech, adapter, vouches=not adapter)

    async def with_partners(self, canary: Canary, others: Sequence[Member]) -> Result:
        """`others` are of the role that it is paired with, if the backend has one."""

        async def ask(worker: Member, partner: Member | None) -> Result:
            if worker is self.member and partner is None:
                return await self.alone(canary)
            self.pool.hangs.note_excused(self.member, canary)
            clients, speech = self._clients(worker, partner), self.member.file(_SpeechInPairs)
            speech.right_pieces = self.member.file(SpeechHistory).right_pieces
            return await self._probe(clients, canary, speech, vouches=worker is self.member)

        if not (others or self.member.group.role is Role.PREFILL):
            return await self.alone(canary)
        return await through_pairs(self.member, others, self.pool.serving, ask)

    def _clients(self, worker: Member, partner: Member | None = None) -> list[EndpointClient]:
        own = worker.group.endpoints
        if partner is None:
            return [client_of(endpoint, self.policy, TIMEOUT_SECONDS) for endpoint in own]
        pairs = [(one, other) for one in own for other in partner.group.endpoints[:1]]
        pairs = pairs if worker.group.role is Role.PREFILL else [(other, one) for one, other in pairs]
        return [client_of_pair(prefill, decode, self.policy, TIMEOUT_SECONDS) for prefill, decode in pairs]

    async def _probe(
        self,
        clients: Sequence[EndpointClient],
        canary: Canary,
        speech: SpeechHistory,
        adapter: str | None = None,
        *,
        vouches: bool,
    ) -> Result:
        """With `vouches`, each token shows that the member works."""

        def on_token() -> None:
            if vouches:
                self.pool.hangs.note_work(self.member, self.clock())

        if not clients:
            return Result(Verdict.INCONCLUSIVE, "it has stopped being ready")
        try:
            name = adapter or self.member.group.model_name
            result = await probe_through(clients, canary.for_name(name) if name else canary, speech, on_token=on_token)
        except Exception as bug:  # A mistake of ours must convict nobody, and must not stop the other guards' canaries.
            _log.error("A canary failed with an error of ours.", extra={"fields": {"error": describe_bug(bug)}})
            return Result(Verdict.INCONCLUSIVE, "an error of ours")
        is_fault = result.failed and not adapter and self.pool.canaries.counts(canary)
        for worker in [worker for client in clients for worker in client.workers][-1:]:
            self.pool.topology.note_worker(self.member, worker, self.clock(), failed=is_fault)
        return result
