"""Keeps a request that crashes an engine from being carried to replica after replica.

When an attempt breaks off, its replica is asked whether it is alive. If it is not, the request is a suspect. Suspects
are sent again one at a time, so that the next death points at one of them, and the culprit is then refused. Each
processor tells the control plane what it has seen, and hears what the others have.
"""

import asyncio
import contextlib
import hashlib
import re
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable

from inferenceguard_filters.attempts import culprits
from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.liveness import USER_AGENT
from inferenceguard_filters.contract import reports
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.reports import Fate
from inferenceguard_filters.engine_client import EngineClient, NoAnswer, TimedOut, Untrusted

REFUSAL = Fault(
    Code.REQUEST_CRASHES_ENGINE,
    "A model server died each time that it got this request, so the request is refused for "
    f"{reports.FATE_SECONDS // 60} minutes. Change it, and tell whoever runs the model.",
    422,
)

_CHECK_SECONDS = 0.5
_CHECK_GAP_SECONDS = 0.1
_DEAD_SECONDS = 30
"""A replica that was found dead is taken to be so for this long, unless it answers someone."""
_YOUNG_SECONDS = 2
"""A suspect that was no older when its replica died has the next one to itself, for a little longer than that."""
_MAX_WAIT_SECONDS = 3
_MODEL = re.compile(rb'"model"\s*:\s*"[^"]*"')


def digest_of(arrival: Arrival, body: bytes) -> str:
    """Names a request. A fallback gives it another `model`, so that is left out where the guard has one."""
    model = _MODEL.search(body) if arrival.fallback or arrival.origin else None
    start, end = model.span() if model else (0, 0)
    digest = hashlib.sha256(memoryview(body)[:start])
    digest.update(memoryview(body)[end:])
    return digest.hexdigest()[:32]


class Crashes:
    def __init__(self, on_news: Callable[[], None]) -> None:
        self.unreported: deque[Fate] = deque(maxlen=reports.MAX_FATES)
        self._on_news = on_news
        self._fates: dict[str, list[Fate]] = {}
        self._crashes: dict[str, dict[str, culprits.Crashes]] = {}
        """By guard and request."""
        self._waiting: dict[str, list[Fate]] = {}
        """By replica, the attempts that broke off since its last check began."""
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._unchecked: dict[str, asyncio.Future[None]] = {}
        """By request. Each is done once every processor knows whether the replica of its last attempt died."""
        self._heard = asyncio.Event()
        self._dead_since: dict[str, float] = {}
        self._taken_until: dict[str, float] = {}

    @property
    def dead(self) -> Collection[str]:
        """The replicas that have just died."""
        if self._dead_since:
            self._dead_since = {one: at for one, at in self._dead_since.items() if time.time() - at < _DEAD_SECONDS}
        return self._dead_since

    def hear(self, news: reports.Fates) -> None:
        """From the control plane, which tells all processors at once, our own reports included."""
        self._learn(news.guard, news.fates)
        self._heard.set()

    def broke_off(self, arrival: Arrival, replica: str, seconds: float) -> asyncio.Future[None] | None:
        """The attempt failed, or its caller left. Its error should wait for the result, since a retry will follow."""
        if replica not in arrival.policy.replicas:  # Another gateway may name any address.
            return None
        guard, request = arrival.first_guard, arrival.digest
        fate = Fate(guard=guard, request=request, replica=replica, at=time.time(), died_after_seconds=seconds)
        self._waiting.setdefault(replica, []).append(fate)
        if replica not in self._checks:
            client = EngineClient(replica, arrival.policy.access, _CHECK_SECONDS, USER_AGENT)
            self._checks[replica] = asyncio.create_task(self._check(client))
        return self._unchecked.setdefault(request, asyncio.get_running_loop().create_future())

    def answered(self, arrival: Arrival, replica: str) -> None:
        self._dead_since.pop(replica, None)
        if self._crashes_of(arrival):
            self._note([Fate(guard=arrival.first_guard, request=arrival.digest, at=time.time())])

    async def is_culprit(self, arrival: Arrival) -> bool:
        if unchecked := self._unchecked.get(arrival.digest):
            await asyncio.shield(unchecked)
        if not self._crashes_of(arrival):
            return False
        self._learn(arrival.first_guard, ())  # It forgets what is too old.
        return culprits.is_culprit(arrival.digest, self._crashes[arrival.first_guard])

    async def wait_if_suspect(self, arrival: Arrival, replica: str) -> None:
        """Returns once no other suspect has this replica to itself, or after a few seconds."""
        if not (crashes := self._crashes_of(arrival)):
            return
        age, give_up_at = crashes[-1].died_after_seconds or 0, time.monotonic() + _MAX_WAIT_SECONDS
        await asyncio.sleep(min(age, _YOUNG_SECONDS) / 10)  # The youngest is the likeliest, so it goes first.
        while (wait := min(self._taken_until.get(replica, 0), give_up_at) - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        now = time.monotonic()
        self._taken_until = {one: until for one, until in self._taken_until.items() if until > now}
        if age <= _YOUNG_SECONDS:
            self._taken_until[replica] = now + 1.5 * age + 0.25

    def _learn(self, guard: str, fates: Iterable[Fate]) -> None:
        self._fates[guard] = reports.latest_fates([*self._fates.get(guard, ()), *fates], time.time())
        by_request = defaultdict[str, list[Fate]](list)
        for fate in self._fates[guard]:
            by_request[fate.request].append(fate)
        self._crashes[guard] = {request: culprits.crashes_of(own) for request, own in by_request.items()}

    def _crashes_of(self, arrival: Arrival) -> culprits.Crashes:
        return self._crashes.get(arrival.first_guard, {}).get(arrival.digest, ())

    async def _check(self, client: EngineClient) -> None:
        replica = client.address
        while fates := self._waiting.pop(replica, None):
            if await _is_dead(client):
                # What was sent to it after its death did not kill it.
                died_at = self._dead_since.setdefault(replica, fates[0].at)
                if suspects := [fate for fate in fates if fate.at - (fate.died_after_seconds or 0) <= died_at]:
                    self._note(suspects)
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._heard.wait(), _CHECK_SECONDS)
            else:
                self._dead_since.pop(replica, None)
            for fate in fates:
                if unchecked := self._unchecked.pop(fate.request, None):
                    unchecked.set_result(None)
            await asyncio.sleep(_CHECK_GAP_SECONDS)
        del self._checks[replica]

    def _note(self, fates: list[Fate]) -> None:
        for guard in {fate.guard for fate in fates}:
            self._learn(guard, (fate for fate in fates if fate.guard == guard))
        self.unreported += fates
        self._heard.clear()
        self._on_news()


async def _is_dead(client: EngineClient) -> bool:
    """vLLM goes on listening for a few seconds after its engine has died, and its /health says so."""
    try:
        async with client.ask("/health") as response:
            return response.status >= 500
    except NoAnswer as error:
        return not isinstance(error, TimedOut | Untrusted)
