"""Finds out whether a replica whose stream is silent is still working.

The best sign is its answer to a tiny request. A replica that is full cannot answer in time, so any other sign of work
counts too: output on another stream, token counters that move, or the engine's own word. An engine without counters has
none of these while it reads a prompt or writes an answer that is not streamed, so it gets the time that those may take.
A server that has frozen shows no counters either, and gets no such time.
"""

import asyncio
import contextlib
import math
import random
import re
import time
import weakref
from dataclasses import dataclass, field, replace

from inferenceguard_filters.answers.framing import Framer
from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.attempts.traffic import Meters
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.worker_headers import RANK
from inferenceguard_filters.dialects import DIALECTS
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.update import Finish
from inferenceguard_filters.engine_client import MAX_ANSWER_BYTES, EngineClient, NoAnswer, NoRoute, TimedOut
from inferenceguard_filters.engines import Profile, profile_for

USER_AGENT = "inferenceguard-probe"
_TIMEOUT_SECONDS = 20
_FRESH_SECONDS = 15
"""One check serves every silent stream of its replica that asks within this time."""
_CONNECTIONS_TO_CATCH_UP = 16
"""The operator looks about eight times before it convicts, which frees some 150 requests."""
_PROMPT = "1, 2, 3, 4,"
_QUESTIONS: dict[str, tuple[str, Json]] = {
    "completions": ("/v1/completions", {"prompt": _PROMPT}),
    "chat": ("/v1/chat/completions", {"messages": [{"role": "user", "content": _PROMPT}]}),
}
_WORK_COUNTER = re.compile(
    rb"^(?![\w:]*request)[\w:]*(?:(?:token|decode|inference)\w*_(?:total|count)|(?:cache|token)_usage\w*)\b.*", re.M
)
"""The cache's use is all that moves during a long prefill. Counters of requests are left out: ours would move them."""


@dataclass(eq=False)
class Pulse:
    """What is known of one replica's work. It lasts as long as some stream of that replica holds it."""

    output_at: float = -math.inf
    counters: bytes = b""
    is_frozen: bool = False
    check: asyncio.Task[bool | None] | None = None
    checked_at: float = 0
    created_at: float = field(default_factory=time.monotonic)


class Liveness:
    def __init__(
        self,
        timeout_seconds: float = _TIMEOUT_SECONDS,
        fresh_seconds: float = _FRESH_SECONDS,
        meters: Meters | None = None,
    ) -> None:
        self._meters = meters or Meters()
        self._timeout_seconds, self._fresh_seconds = timeout_seconds, fresh_seconds
        self._pulses = weakref.WeakValueDictionary[tuple[str, str], Pulse]()

    def pulse(self, guard: str, replica: str) -> Pulse:
        return self._pulses.get((guard, replica)) or self._pulses.setdefault((guard, replica), Pulse())

    async def check(self, policy: Policy, replica: str, *, trusted: bool) -> bool | None:
        """True if the replica is working, False if it is broken, and None if it shows nothing either way.

        An address from another gateway is not `trusted`, and may be a Service's. Unless it is a known replica's, any
        replica is asked in its place, and that one being broken proves nothing.
        """
        is_known = trusted or replica in policy.replicas
        if not (is_known or policy.replicas):
            return None
        pulse = self.pulse(policy.name, replica)
        if pulse.check is None or (pulse.check.done() and time.monotonic() - pulse.checked_at >= self._fresh_seconds):
            address = replica if is_known else random.choice(policy.replicas)
            ranks = policy.workers.ranks.get(address, ())
            sound_rank = {} if all(ranks) else {RANK: str(ranks.index(True))}
            client = EngineClient(address, policy.access, self._timeout_seconds, USER_AGENT, sound_rank)
            pulse.check, pulse.checked_at = asyncio.create_task(_check(client, policy, pulse)), time.monotonic()
        working = await asyncio.shield(pulse.check)
        if working is None and not (pulse.counters or pulse.is_frozen):
            silent_seconds = time.monotonic() - max(pulse.output_at, pulse.created_at)
            working = silent_seconds < self._meters.unseen_seconds(policy.name, replica) or None
        return working if is_known or working else None


async def _check(client: EngineClient, policy: Policy, pulse: Pulse) -> bool | None:
    profile = profile_for(policy.model.engine, policy.model.engine_version)
    if profile.takes_probes and (working := await _generates(client, policy)) is not None:
        return working
    counters_before = pulse.counters
    pulse.counters, pulse.is_frozen = await asyncio.gather(read_counters(client), is_frozen(client, profile))
    counters_moved = bool(counters_before and pulse.counters and counters_before != pulse.counters)
    if counters_moved or pulse.output_at > pulse.checked_at - _FRESH_SECONDS:
        return True
    return await says_it_works(client, policy) or None


async def read_counters(client: EngineClient) -> bytes:
    """The lines of its metrics that change while it works. Empty if it has none."""
    return b"\n".join(_WORK_COUNTER.findall(await read_page(client, "/metrics") or b""))


async def is_frozen(client: EngineClient, profile: Profile, *, adds_threads: bool = False) -> bool:
    """It leaves a page unanswered that it would answer however busy it was. Any status will do."""
    if route := profile.answers_while_busy:
        return await _ignores(client, route)
    if not (adds_threads and await _ignores(client, "/v1/models")):
        return False
    # After a burst, llama.cpp has requests that got no thread. Each new connection starts a thread, but that goes to
    # the oldest of them, so a sound server answers only once there have been enough.
    return all(await asyncio.gather(*(_ignores(client, "/v1/models") for _ in range(_CONNECTIONS_TO_CATCH_UP))))


async def _ignores(client: EngineClient, route: str) -> bool:
    if not route.startswith("/v1/"):  # Under the API's prefix, the server's own page would go to the model.
        client = replace(client, access=replace(client.access, path_prefix=""))
    try:
        async with client.ask(route):
            return False
    except NoAnswer as failure:
        return isinstance(failure, TimedOut | NoRoute)


async def says_it_works(client: EngineClient, policy: Policy) -> bool:
    route = profile_for(policy.model.engine, policy.model.engine_version).busy_route
    return bool(route and await read_page(client, route) is not None)


async def _generates(client: EngineClient, policy: Policy) -> bool | None:
    settings = {"max_tokens": 8, "temperature": 0} | ({"model": policy.model.names[0]} if policy.model.names else {})
    with contextlib.suppress(NoAnswer):
        for api, (path, question) in _QUESTIONS.items():
            answer = await _answer(client, api, path, question | settings)
            if answer.chars or answer.usable:
                return True
            finishes = {choice.finish for choice in answer.choices.values()}
            # No parser strips text from a raw completion. One that spends its budget on nothing has NaN logits.
            if finishes == {Finish.LENGTH} and api == "completions":
                return False
            if finishes in ({Finish.STOP}, {Finish.LENGTH}):
                return True
    return None


async def _answer(client: EngineClient, api: str, path: str, question: Json) -> Answer:
    """It is read only as far as its first text."""
    async with client.ask(path, question) as response:
        framer = Framer.for_content_type(response.content_type, stream_requested=False)
        if response.status != 200 or framer is None:
            return Answer()
        judge, size = Judge(DIALECTS[api], Facts(api=api), {}, framer), 0
        while not (judge.done or judge.answer.chars or size > MAX_ANSWER_BYTES):
            chunk = await response.chunk()
            size += len(chunk)
            judge.feed(chunk, end=not chunk)
        return judge.answer


async def read_page(client: EngineClient, path: str) -> bytes | None:
    with contextlib.suppress(NoAnswer):
        async with client.ask(path) as response:
            return await response.read() if response.status == 200 else None
    return None
