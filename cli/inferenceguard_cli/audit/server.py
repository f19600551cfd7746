"""A server under audit: what is known of it, and the one way to ask it something."""

import asyncio
from dataclasses import dataclass, field, replace
from pathlib import Path

from inferenceguard_cli.audit.reply import Reply, ReplyKind, describe_fault, quoted
from inferenceguard_cli.upstreams import API_KEY_VARIABLE, Url, probe, untrusted
from inferenceguard_filters.answers.framing import Framer
from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.jsontext import Json, as_object
from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.dialects.base import read_error
from inferenceguard_filters.engine_client import EngineClient, NoAnswer, Response, TimedOut
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.discovery import discover_model
from inferenceguard_operator.health.canaries import Canary, canaries_for
from inferenceguard_operator.spec.health import Health

CHAT_PATH = "/v1/chat/completions"
_USER_AGENT = "inferenceguard-audit"
_BUSY_STATUSES = (408, 429, 502, 503, 504)
_MAX_ANSWER_BYTES = 2 << 20
_CHARS_PER_TOKEN = 4
_LOOP_CHARS, _LOOP_ALPHABET = 24, 5
_CHECKS: dict[str, Action] = dict.fromkeys(
    (Code.ENGINE_ERROR, Code.TOKEN_LOOP, Code.INCOMPLETE_RESPONSE, Code.EMPTY_RESPONSE), Action.ENFORCE
) | dict.fromkeys((Code.INVALID_TOOL_CALL, Code.INVALID_JSON), Action.OBSERVE)


@dataclass(frozen=True)
class AuditOptions:
    model: str | None
    api_key: str | None = field(repr=False)
    budget_tokens: int
    timeout_seconds: float
    ca_file: Path | None = None
    authorities: str | None = field(default=None, repr=False)
    """What that file holds."""


@dataclass
class Server:
    given: Url
    options: AuditOptions
    model: ModelPolicy = ModelPolicy()
    """What it says of itself."""
    window: int | None = None
    """What the search found."""
    spent_tokens: int = 0
    plain: Reply | None = None
    """Its sound answer to a plain question, with which other answers are compared."""
    streams: bool = False
    unreachable: str = ""
    """Why nothing could be asked of it."""

    @classmethod
    async def discover(cls, given: Url, options: AuditOptions) -> "Server":
        server = cls(given, options)
        if problem := (await probe(given.address))[1]:
            server.unreachable = f"Cannot reach {server.url}: {problem}. Check the address, and that the server is up."
        else:
            await server.rediscover()
        return server

    async def rediscover(self) -> None:
        """Ollama tells its window only once a request has loaded the model."""
        found = await discover_model([str(self.given.address)], self._access)
        for why in found.untrusted.values():
            self.unreachable = untrusted(self.given, why)
        if found.unauthorized:
            raise UserError(f"{self.url} wants an API key, or another one. Put it in {API_KEY_VARIABLE}.")
        model = found.model if found.replicas else self.model
        self.model = model.model_copy(update={"names": (self.options.model,) if self.options.model else model.names})

    @property
    def url(self) -> str:
        return str(self.given)

    @property
    def _access(self) -> Access:
        return self.given.access(self.options.api_key, self.options.authorities)

    @property
    def tokens_left(self) -> int:
        return self.options.budget_tokens - self.spent_tokens

    def canary(self, name: str) -> Canary:
        return next(canary for canary in canaries_for(Health(), self.model) if canary.name == name)

    async def ask(self, request: Json, enough_pieces: int | None = None, output_tokens: int | None = None) -> Reply:
        """A silent failure counts only if it happens again, since one could be a restart or a neighbour's doing.

        A stream is hung up after `enough_pieces`. `output_tokens` is what to expect where that is less than max_tokens.
        """
        reply = await self._ask_once(request, enough_pieces, output_tokens)
        return await self._ask_once(request, enough_pieces, output_tokens) if reply.silent else reply

    async def _ask_once(self, request: Json, enough_pieces: int | None, output_tokens: int | None) -> Reply:
        prompt_tokens = estimated_tokens(request)
        cost = prompt_tokens + (output_tokens or request["max_tokens"])
        if cost > self.tokens_left:
            return Reply(request, ReplyKind.UNKNOWN, "nothing, because it would cost more than --budget allows")
        client = EngineClient(str(self.given.address), self._access, self.options.timeout_seconds, _USER_AGENT)
        try:
            async with client.ask(CHAT_PATH, request) as response:
                if response.status != 200:
                    return await _refusal(request, response)
                judge = await self._read(request, response, enough_pieces)
        except NoAnswer as error:
            self.spent_tokens += cost
            what = "no whole answer within --timeout-seconds" if isinstance(error, TimedOut) else "a broken connection"
            return Reply(request, ReplyKind.UNKNOWN, what)
        answer = judge.answer
        self.spent_tokens += answer.usage.prompt_tokens or prompt_tokens
        self.spent_tokens += answer.usage.completion_tokens or max(answer.pieces, answer.chars // _CHARS_PER_TOKEN)
        if judge.unjudged:
            return Reply(request, ReplyKind.UNKNOWN, "200 with a body that is not a chat completion")
        served = Reply(request, ReplyKind.SERVED, "200 with an answer", answer)
        if fault := _fault_in(judge, served):
            return replace(served, kind=ReplyKind.SILENT, summary=describe_fault(fault, answer), fault=fault)
        return served

    async def _read(self, request: Json, response: Response, enough_pieces: int | None) -> Judge:
        canary = Canary("audit", CHAT_PATH, request, self.model)
        facts = canary.facts
        framer = Framer.for_content_type(response.content_type, facts.expects.stream) or Framer(streamed=False)
        judge, size = Judge(canary.dialect, facts, _CHECKS, framer), 0
        while not judge.done and not (enough_pieces and judge.answer.pieces >= enough_pieces):
            chunk = await response.chunk()
            judge.feed(chunk, end=not chunk)
            if (size := size + len(chunk)) > _MAX_ANSWER_BYTES:
                judge.give_up("too_large")
            await asyncio.sleep(0)
        return judge


def estimated_tokens(request: Json) -> int:
    return len(str([request["messages"], request.get("tools")])) // _CHARS_PER_TOKEN


async def _refusal(request: Json, response: Response) -> Reply:
    error = read_error(as_object(await response.json()))
    summary = f"status {response.status}" + (f" {quoted(error.message)}" if error and error.message else "")
    is_refusal = response.status >= 400 and response.status not in _BUSY_STATUSES
    return Reply(request, ReplyKind.REFUSED if is_refusal else ReplyKind.UNKNOWN, summary)


def _fault_in(judge: Judge, reply: Reply) -> Fault | None:
    fault = judge.fault or next((finding.fault for finding in judge.findings), None)
    # A small model repeats whole phrases on a sound server. Broken arithmetic repeats a token such as "!" or "<unk>".
    if fault and fault.code is Code.TOKEN_LOOP and len(set(reply.choice.latest.tail(_LOOP_CHARS))) > _LOOP_ALPHABET:
        return None
    return fault
