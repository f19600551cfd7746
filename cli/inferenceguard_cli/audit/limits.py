"""Searches for the largest request that a server really serves.

Most engines check the prompt plus max_tokens against their window before they generate. So a search over max_tokens,
with a short prompt, finds the window to the token at almost no cost. Only a few long prompts are then needed, for the
engines that lower max_tokens by themselves, cut prompts, or drop a prompt that should have fitted.
"""

import random
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace

from inferenceguard_cli.audit.reply import Reply, ReplyKind
from inferenceguard_cli.audit.server import Server, estimated_tokens
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.detectors.prompt_truncated import MIN_LOST_TOKENS, looks_cut
from inferenceguard_filters.dialects.update import Finish

FILLER = "The boat left the old port at first light. "
_FILLER_TOKENS = 10
"""In common vocabularies. It is measured where the server counts prompts."""
_FEW_LINES = 8
_ENOUGH_PIECES = 12
_RECALL_TOKENS = 24
_OUTPUT_LADDER = (2048, 8192, 32768, 131072, 2097152)
_PROMPT_LADDER = tuple(1000 * 3**power for power in range(8))
_PROMPT_PRECISION = 0.05


@dataclass
class Search:
    """The replies by the size that was tried, which is max_tokens or the prompt's tokens."""

    tried: dict[int, Reply] = field(default_factory=dict)
    others: list[Reply] = field(default_factory=list)
    """Requests over the limit in another form."""
    window: int | None = None
    why_not: str = ""
    """Why the search ended without reaching a limit."""

    @property
    def largest_served(self) -> int:
        return max((size for size, reply in self.tried.items() if reply.served), default=0)

    @property
    def over(self) -> dict[int, Reply]:
        """What became of the sizes above all that were served, smallest first."""
        ordered = sorted(self.tried.items())
        return {n: reply for n, reply in ordered if n > self.largest_served and reply.kind is not ReplyKind.UNKNOWN}

    async def climb(self, sizes: Iterable[int], ask: Callable[[int], Awaitable[Reply]], precision: float = 0) -> None:
        """Tries each size until one is not served, and then halves the gap."""
        for size in sizes:
            if size > self.largest_served and not (await self.attempt(size, ask)).served:
                break
        while self.over and (high := min(self.over)) - (low := self.largest_served) > max(1, precision * high):
            if (await self.attempt((low + high) // 2, ask)).kind is ReplyKind.UNKNOWN:
                return

    async def attempt(self, size: int, ask: Callable[[int], Awaitable[Reply]]) -> Reply:
        reply = self.tried[size] = self.tried.get(size) or await ask(size)
        if reply.kind is ReplyKind.UNKNOWN:
            self.why_not = f"{size:,} tokens gave {reply.summary}"
        return reply


async def search_output(server: Server) -> Search:
    assert server.plain
    plain, advertised = server.plain, server.model.context_length
    limit, spent = plain.request["max_tokens"], plain.answer.usage.completion_tokens
    # A huge max_tokens is safe only if we can hang up, or if the model is known to stop by itself.
    stops = plain.choice.finish is Finish.STOP or (spent or limit) < limit // 2
    if not (server.streams or stops):
        return Search(why_not="The server does not stream, and the model does not stop by itself")

    async def ask(max_tokens: int, stream: bool = server.streams, lines: int = 0) -> Reply:
        messages = [{"role": "user", "content": FILLER * lines + plain.request["messages"][0]["content"]}]
        request = plain.request | {"messages": messages, "max_tokens": max_tokens, "stream": stream}
        return await server.ask(request, _ENOUGH_PIECES, _ENOUGH_PIECES if stream else limit)

    prompt = plain.answer.usage.prompt_tokens or estimated_tokens(plain.request)
    edges = (advertised - prompt, advertised - prompt + 1, advertised, advertised + 1) if advertised else ()
    search = Search({limit: plain})
    await search.climb((*edges, _OUTPUT_LADDER[-1]) if advertised else _OUTPUT_LADDER, ask)
    if server.streams and stops:
        search.others.append(await ask(min(search.over, default=search.largest_served), stream=False))
    if search.over:
        # If the same max_tokens is served after a longer prompt, the limit is on output alone and is not the window.
        longer = await ask(search.largest_served, lines=_FEW_LINES)
        search.others.append(longer)
        if longer.kind in (ReplyKind.REFUSED, ReplyKind.SILENT) and min(search.over) == search.largest_served + 1:
            search.window = search.largest_served + prompt
        if min(search.over) < (far := max(_OUTPUT_LADDER[-2], 2 * search.largest_served)):
            search.others.append(await ask(far))
    return search


async def search_prompt(server: Server, window: int | None) -> Search:
    prompts = _Prompts(server)
    if not (short := await prompts.calibrate()).served:
        return Search(why_not=f"A short prompt gave {short.summary}")
    search = Search({prompts.tokens(_FEW_LINES): short})
    if window:
        # The oversized prompt goes first, since a sound server refuses it at no cost.
        await search.attempt(max(window * 3 // 2, window + 2 * MIN_LOST_TOKENS), prompts.ask)
        longest = min(window - _RECALL_TOKENS, server.model.max_prompt_tokens or window)
        affordable = server.tokens_left * 3 // 4 if window < server.tokens_left else server.tokens_left // 4
        nearly_full = min(int(longest * (1 - _PROMPT_PRECISION)), affordable)
        # With no count from the server, an oversized prompt that was served may yet have been cut.
        if nearly_full > (search.largest_served if prompts.counted else min(search.tried)):
            await search.attempt(nearly_full, prompts.ask)
        if nearly_full not in search.over:
            return prompts.with_forgetting_as_cut(search, window)
    await search.climb(() if window else _PROMPT_LADDER, prompts.ask, _PROMPT_PRECISION)
    if search.over:
        reads = (reply.answer.usage.prompt_tokens or 0 for reply in search.over.values() if reply.kind is ReplyKind.CUT)
        # A cut of a few tokens passes for served, so the server's own count is the better measure.
        served = search.tried[search.largest_served].answer.usage.prompt_tokens if prompts.counted else None
        search.window = max(served or search.largest_served, max(reads, default=0))
    return search


@dataclass
class _Prompts:
    """Prompts of a chosen length. Each begins with a new code, so that no cache can hide tokens from the count."""

    server: Server
    base_tokens: float = 40
    line_tokens: float = _FILLER_TOKENS
    counted: bool = False
    """The server's count of a prompt grows with it, and so it can show a cut."""

    def tokens(self, lines: int) -> int:
        return round(self.base_tokens + lines * self.line_tokens)

    async def calibrate(self) -> Reply:
        bare, padded = await self._ask_lines(0), await self._ask_lines(_FEW_LINES)
        low, high = bare.answer.usage.prompt_tokens, padded.answer.usage.prompt_tokens
        if low and high and high - low >= _FEW_LINES * _FILLER_TOKENS // 2:
            self.base_tokens, self.line_tokens, self.counted = low, (high - low) / _FEW_LINES, True
        return padded

    async def ask(self, tokens: int) -> Reply:
        lines = max(0, int((tokens - self.base_tokens) / self.line_tokens))
        if lines * _FILLER_TOKENS > self.server.tokens_left:
            return Reply({}, ReplyKind.UNKNOWN, "no result, because --budget has no room to send them")
        reply = await self._ask_lines(lines)
        read = reply.answer.usage.prompt_tokens
        if reply.served and self.counted and read and looks_cut(self.tokens(lines), read):
            return replace(reply, kind=ReplyKind.CUT, summary=f"200, and the server read only {read:,} of them")
        return reply if not reply.silent or not self._is_the_models_doing(reply) else _as_served(reply)

    def with_forgetting_as_cut(self, search: Search, window: int) -> Search:
        """With no count from the server, a cut shows as a code that is recalled inside the window and lost past it."""
        inside = [reply for size, reply in search.tried.items() if size <= window]
        if not self.counted and len(inside) > 1 and all(map(_recalls, inside)):
            for size, reply in search.tried.items():
                if size > window and reply.served and not _recalls(reply):
                    summary = "200, and the model had not seen how the prompt began"
                    search.tried[size] = replace(reply, kind=ReplyKind.CUT, summary=summary)
        return search

    async def _ask_lines(self, lines: int) -> Reply:
        assert self.server.plain
        text = f"{random.randrange(1000, 10000)} is the locker code. {FILLER * lines}What is the locker code?"
        fields = {"messages": [{"role": "user", "content": text}], "max_tokens": _RECALL_TOKENS}
        return await self.server.ask(self.server.plain.request | fields)

    def _is_the_models_doing(self, reply: Reply) -> bool:
        """A prompt that fits may leave room for only a few tokens, or the model may spend them on hidden reasoning."""
        usage, window = reply.answer.usage, self.server.model.context_length
        if reply.answer.error or (window and (usage.prompt_tokens or estimated_tokens(reply.request)) > window):
            return False
        if reply.code is Code.INCOMPLETE_RESPONSE:
            return reply.choice.finish is Finish.LENGTH and (usage.completion_tokens or 0) > 1
        return bool(usage.completion_tokens)


def _as_served(reply: Reply) -> Reply:
    return Reply(reply.request, ReplyKind.SERVED, "200 with an answer", reply.answer)


def _recalls(reply: Reply) -> bool:
    return reply.served and reply.request["messages"][0]["content"][:4] in reply.text
