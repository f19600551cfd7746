"""Sends a canary straight to a replica, and judges the answer with the checks that live traffic gets.

A canary leaves a model room to reason, and a replica with NaN logits may fill all that room with tokens that decode to
nothing. So when a built-in canary falls silent, we ask the replica for a few tokens alongside it. The replica is *mute*
if those show nothing either. Hidden reasoning is silent too, but only in chat: a raw completion has no template to
start it. Where a server has no raw completions, the replica must have spoken at once before.

A replica with a corrupt cache may fill that room with nonsense, for longer than we wait. So an answer is wrong once it
is as long as the replica's last right one, and still shows no sign of the question.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from inferenceguard_filters.answers.framing import Framer
from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors import DEFAULT_CHECKS
from inferenceguard_filters.engine_client import EngineClient, NoAnswer, TimedOut
from inferenceguard_operator.health import results
from inferenceguard_operator.health.canaries import CACHE, Canary
from inferenceguard_operator.health.results import PASSED, UNREACHABLE, Result, Verdict

USER_AGENT = "inferenceguard-canary"
TIMEOUT_SECONDS = 55
_SILENCE_SECONDS = 2
_MAX_ANSWER_BYTES = 2 << 20
_ENOUGH_PIECES = 64
"""A model that rambles on after the right answer is not waited for."""
_FEWEST_PIECES_OF_NONSENSE = 32
_ONLY_OBSERVED = (Code.DEGENERATE_OUTPUT, Code.INVALID_TOOL_CALL, Code.INVALID_JSON, Code.PROMPT_TRUNCATED)
"""A canary's own expectation decides these. A small model may give the right answer and then loop."""
_TURNED_DOWN = {Code.REASONING_EXHAUSTED: Action.OFF, **dict.fromkeys(_ONLY_OBSERVED, Action.OBSERVE)}
_CHECKS: dict[str, Action] = {code: _TURNED_DOWN.get(code, action) for code, action in DEFAULT_CHECKS.items()}
_EMPTY = Result(Verdict.BROKEN, Code.EMPTY_RESPONSE)
_HUNG_UP = Result(Verdict.BROKEN, Code.INCOMPLETE_RESPONSE)


@dataclass(slots=True)
class SpeechHistory:
    """What earlier canaries have shown of one group's pods, by address."""

    speaks_at_once: dict[tuple[str, str], bool] = field(default_factory=dict)
    """Whether its first few tokens of chat showed anything while it was sound. By the question too, so by model."""
    mute: set[str] = field(default_factory=set)
    right_pieces: dict[str, int] = field(default_factory=dict)
    """The length of the group's last right answer, by the canary's fingerprint."""


async def probe(
    addresses: Sequence[str],
    canary: Canary,
    access: Access,
    speech: SpeechHistory,
    timeout_seconds: float = TIMEOUT_SECONDS,
    silence_seconds: float = _SILENCE_SECONDS,
    on_token: Callable[[], None] = lambda: None,
) -> Result:
    """A group passes when every pod that serves passes every repeat."""
    clients = [EngineClient(address, access, timeout_seconds, USER_AGENT) for address in addresses]
    return await probe_through(clients, canary, speech, silence_seconds, on_token)


async def probe_through(
    clients: Sequence[EngineClient],
    canary: Canary,
    speech: SpeechHistory,
    silence_seconds: float = _SILENCE_SECONDS,
    on_token: Callable[[], None] = lambda: None,
) -> Result:
    worst = PASSED
    for client in clients:
        for _ in range(canary.repeat):
            if canary.few_tokens:
                result = await _Listener(client, canary, *canary.few_tokens, speech, on_token).ask(silence_seconds)
            else:
                result = await _Question(canary, on_token).ask(client)
            if result.failed:
                return result
            if result != PASSED:
                worst = result
                break
    return worst


class _Question:
    """One request, and its answer so far."""

    def __init__(self, canary: Canary, on_token: Callable[[], None], right_pieces: float = math.inf) -> None:
        self._canary, self._on_token = canary, on_token
        self._on_topic_by = max(right_pieces, _FEWEST_PIECES_OF_NONSENSE)
        self.judge = self._judge_for("")

    async def ask(self, client: EngineClient) -> Result:
        canary = self._canary
        try:
            async with client.ask(canary.path, canary.body) as response:
                if response.status != 200:
                    return results.of_status(response.status)
                judge = self.judge = self._judge_for(response.content_type)
                size, look_at = 0, _ENOUGH_PIECES
                while not judge.done:
                    chunk, pieces = await response.chunk(), judge.answer.pieces
                    judge.feed(chunk, end=not chunk)
                    if judge.answer.pieces > pieces:
                        self._on_token()
                    if (size := size + len(chunk)) > _MAX_ANSWER_BYTES:
                        judge.give_up("too_large")
                    if canary.built_in and results.is_nan_so_far(judge.answer):
                        return Result(Verdict.BROKEN, Code.TOKEN_LOOP)
                    if judge.answer.pieces >= self._on_topic_by and not judge.done:
                        self._on_topic_by = math.inf
                        if nonsense := results.of_nonsense_so_far(canary, judge.answer):
                            return nonsense
                    if canary.built_in and not canary.tool_call and judge.answer.pieces >= look_at:
                        look_at *= 2
                        if results.miss_in(canary, judge.answer) is None:
                            break
                    await asyncio.sleep(0)
        except TimedOut:
            return results.TOO_SLOW if self.judge.answer.pieces else results.TIMED_OUT
        except NoAnswer:
            return _HUNG_UP if self.judge.answer.pieces else UNREACHABLE
        # In a thread, because a user's pattern may use all the time that it is given.
        return await asyncio.to_thread(results.of_answer, canary, judge)

    def _judge_for(self, content_type: str) -> Judge:
        facts = self._canary.facts
        framer = Framer.for_content_type(content_type, facts.expects.stream) or Framer(streamed=False)
        return Judge(self._canary.dialect, facts, _CHECKS, framer)


@dataclass(frozen=True)
class _Listener:
    """Sends one canary, and finds out what its silence means. `chat` and `raw` each ask for a few tokens."""

    client: EngineClient
    canary: Canary
    chat: Canary
    raw: Canary
    speech: SpeechHistory
    on_token: Callable[[], None]

    async def ask(self, silence_seconds: float) -> Result:
        address, known = self.client.address, self.speech.speaks_at_once
        if address in self.speech.mute and await self._is_mute():
            return _EMPTY
        self.speech.mute.discard(address)
        result = await self._ask_unless_mute(silence_seconds)
        if result is None:
            self.speech.mute.add(address)
            return _EMPTY
        if result == PASSED and self._key not in known and (speaks := await self._speaks(self.chat)) is not None:
            known[self._key] = speaks
        if result == _EMPTY and known.get(self._key) is False and await self._speaks(self.raw):
            return results.STILL_REASONING
        return result

    @property
    def _key(self) -> tuple[str, str]:
        return self.client.address, self.chat.fingerprint

    async def _ask_unless_mute(self, silence_seconds: float) -> Result | None:
        canary, lengths = self.canary, self.speech.right_pieces
        question = _Question(canary, self.on_token, lengths.get(canary.fingerprint, math.inf))
        asking = asyncio.create_task(question.ask(self.client))
        listening = asyncio.create_task(self._falls_mute(question, silence_seconds))
        try:
            await asyncio.wait((asking, listening), return_when=asyncio.FIRST_COMPLETED)
            result = None if not asking.done() and listening.result() else await asking
            if result == PASSED and canary.key != CACHE:  # That one never asks the same twice.
                lengths[canary.fingerprint] = question.judge.answer.pieces
            return result
        finally:
            asking.cancel()
            listening.cancel()

    async def _falls_mute(self, question: _Question, silence_seconds: float) -> bool:
        """Asks only once, since a replica that is silent is most often a busy one."""
        heard = None
        while heard != question.judge.answer.pieces:
            heard = question.judge.answer.pieces
            await asyncio.sleep(silence_seconds)
        return await self._is_mute() and heard == question.judge.answer.pieces

    async def _is_mute(self) -> bool:
        raw = await self._speaks(self.raw)
        is_suspect = raw is False or (raw is None and self.speech.speaks_at_once.get(self._key, False))
        return is_suspect and await self._speaks(self.chat) is False

    async def _speaks(self, few_tokens: Canary) -> bool | None:
        """False if it spent the tokens and showed nothing. None if it refused, failed or ended at once."""
        question = _Question(few_tokens, self.on_token)
        await question.ask(self.client)
        answer = question.judge.answer
        # Where a chat template opens a thought, NaN's tokens are counted as reasoning. So the count excuses only `raw`.
        if answer.chars or answer.usable or (few_tokens is self.raw and answer.usage.reasoning_tokens):
            return True
        return False if results.spent_its_budget(answer) else None
