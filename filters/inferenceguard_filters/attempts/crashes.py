"""Keeps a request that crashes an engine from being carried to replica after replica.

When an attempt breaks off, its replica is asked whether it is alive. If it is not, the request is a suspect. Suspects
are sent again one at a time, so that the next death points at one of them, and the culprit is then refused. All copies
of a suspect go to one replica. Each processor tells the control plane what it has seen, and hears what the others have.

Requests go round a replica that has died. While it is in rotation they also have it asked again, until it is back.
"""

import asyncio
import contextlib
import hashlib
import time
from collections import deque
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
_CONNECT_SECONDS = 0.1
_RECHECK_SECONDS = 5
"""SGLang's /health generates a token."""
_RECHECK_GAP_SECONDS = 0.25
_NEWS_SECONDS = 0.3
"""By this long after a death, every processor should have heard which requests were open."""
_FRESH_SECONDS = 5
_YOUNG_SECONDS = 2
"""A suspect that was no older when its replica died has the next one to itself, for a little longer than that."""
_MAX_WAIT_SECONDS = 3


def digest_of(arrival: Arrival, model: str, work: bytes) -> str:
    """Names a request. A fallback gives it another `model`, so that is left out where the guard has one."""
    digest = hashlib.sha256(work)
    digest.update(b"" if arrival.fallback or arrival.origin else model.encode(errors="replace"))
    return digest.hexdigest()[:32]


class Crashes:
    def __init__(self, on_news: Callable[[], None]) -> None:
        self.unreported: deque[Fate] = deque(maxlen=reports.MAX_FATES)
        self._on_news = on_news
        self._fates: dict[str, list[Fate]] = {}
        self._crashes: dict[str, dict[str, culprits.Crashes]] = {}
        """By guard and request."""
        self._last_deaths: dict[str, dict[str, float]] = {}
        """By guard and replica, whichever processor saw them."""
        self._waiting: dict[str, list[Fate]] = {}
        """By replica, the attempts that broke off since its last check began."""
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._unchecked: dict[str, asyncio.Future[None]] = {}
        """By request. Each is done once every processor knows whether the replica of its last attempt died."""
        self._heard = asyncio.Event()
        self._dead_since: dict[str, float] = {}
        self._rechecks: dict[str, asyncio.Task[None]] = {}
        """By replica. Each is done when it has been asked whether it is back, and is kept for a moment more."""
        self._taken_until: dict[str, float] = {}

    @property
    def dead(self) -> Collection[str]:
        """The replicas that we have just seen die, and that are not known to be back."""
        if self._dead_since:
            since = time.time() - culprits.DEAD_SECONDS
            self._dead_since = {one: at for one, at in self._dead_since.items() if at > since}
        return self._dead_since

    def reported_dead(self, arrival: Arrival) -> set[str]:
        """By any processor, and lately, and not known to be back."""
        deaths = self._last_deaths.get(arrival.first_guard, {})
        return {one for one, at in deaths.items() if time.time() - at < culprits.DEAD_SECONDS}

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

    def failed(self, arrival: Arrival, replica: str) -> asyncio.Future[None] | None:
        """A suspect must not stay bound to a replica that cannot serve it. Its error should wait for the result."""
        if arrival.can_retry and arrival.policy.enforce and self.trial_replica(arrival, [replica]):
            return asyncio.create_task(self._pass_over(arrival, replica))
        return None

    def answered(self, arrival: Arrival, replica: str) -> None:
        self._dead_since.pop(replica, None)
        if self._crashes_of(arrival):
            self._note([Fate(guard=arrival.first_guard, request=arrival.digest, at=time.time())])

    def trial_replica(self, arrival: Arrival, replicas: Iterable[str]) -> str | None:
        """Which of these a suspect must go to. None for any other request."""
        crashes = self._crashes_of(arrival)
        if not crashes or time.time() - crashes[-1].at > reports.FATE_SECONDS:
            return None
        return culprits.trial_replica(crashes, self._fates[arrival.first_guard], replicas)

    async def catch_up(self, arrival: Arrival) -> None:
        """Envoy retries some hang-ups, and each refused connection, before we can have heard of the death behind it."""
        replica = "".join(arrival.chosen_before[-1:])
        if replica not in arrival.policy.replicas:
            return
        await self.finds_dead(arrival, replica)
        if (age := self._seconds_dead(arrival, replica)) < _NEWS_SECONDS:
            await asyncio.sleep(_NEWS_SECONDS - max(age, 0))

    async def finds_dead(self, arrival: Arrival, replica: str) -> bool:
        """Whether it refuses connections, though that was not known a moment ago."""
        if self._seconds_dead(arrival, replica) <= _FRESH_SECONDS or not await _refuses_connections(replica):
            return False
        if self._seconds_dead(arrival, replica) > _FRESH_SECONDS:
            guard = arrival.first_guard
            self._note([Fate(guard=guard, request="", replica=replica, at=time.time(), died_after_seconds=0)])
        return True

    async def look_for_returns(self, arrival: Arrival) -> None:
        """A dead replica gets no request by which it could show that it is back. Only a retry waits for the answers."""
        if not (dead := self.reported_dead(arrival).union(self.dead)):
            return
        listed = dead.intersection(arrival.policy.replicas)
        for replica in listed - self._rechecks.keys():
            self._rechecks[replica] = asyncio.create_task(self._recheck(arrival, replica))
        if listed and arrival.is_retry:
            await asyncio.wait([self._rechecks[replica] for replica in listed], timeout=_NEWS_SECONDS)

    async def is_culprit(self, arrival: Arrival) -> bool:
        if unchecked := self._unchecked.get(arrival.digest):
            await asyncio.shield(unchecked)
        if not self._crashes_of(arrival):
            return False
        self._learn(arrival.first_guard, ())  # It forgets what is too old.
        return culprits.is_culprit(arrival.digest, self._crashes[arrival.first_guard])

    async def wait_if_suspect(self, arrival: Arrival, replica: str) -> bool:
        """Waits a few seconds at most for its turn at this replica. For any other request it returns False at once."""
        if not (crashes := self._crashes_of(arrival)):
            return False
        age, give_up_at = crashes[-1].died_after_seconds or 0, time.monotonic() + _MAX_WAIT_SECONDS
        await asyncio.sleep(min(age, _YOUNG_SECONDS) / 10)  # The youngest is the likeliest, so it goes first.
        while (wait := min(self._taken_until.get(replica, 0), give_up_at) - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        now, delay = time.monotonic(), min(self._delay(arrival, crashes[-1], replica), _MAX_WAIT_SECONDS)
        self._taken_until = {one: until for one, until in self._taken_until.items() if until > now}
        if age <= _YOUNG_SECONDS:
            self._taken_until[replica] = now + delay + 1.5 * age + 0.25
        await asyncio.sleep(delay)
        return True

    def _delay(self, arrival: Arrival, own: Fate, replica: str) -> float:
        """It rests on what all processors are told, so it also keeps apart the suspects that different ones hold."""
        dead = self.reported_dead(arrival)
        others = [one for one in arrival.policy.replicas if one not in dead and arrival.can_retry]
        last_crashes = (crashes[-1] for crashes in self._crashes[arrival.first_guard].values() if crashes)
        return culprits.delay_seconds(own, last_crashes, replica, others)

    def _learn(self, guard: str, fates: Iterable[Fate]) -> None:
        self._fates[guard] = reports.latest_fates([*self._fates.get(guard, ()), *fates], time.time())
        self._crashes[guard] = culprits.crashes_by_request(self._fates[guard])
        self._last_deaths[guard] = culprits.deaths_of(self._fates[guard])
        for fate in self._fates[guard]:
            if fate.is_return and self._dead_since.get(fate.replica, fate.at) < fate.at:
                del self._dead_since[fate.replica]

    def _seconds_dead(self, arrival: Arrival, replica: str) -> float:
        return time.time() - self._last_deaths.get(arrival.first_guard, {}).get(replica, 0)

    def _crashes_of(self, arrival: Arrival) -> culprits.Crashes:
        return self._crashes.get(arrival.first_guard, {}).get(arrival.digest, ())

    async def _check(self, client: EngineClient) -> None:
        replica = client.address
        while fates := self._waiting.pop(replica, None):
            if await _is_dead(client):
                # What was sent to it after its death did not kill it.
                died_at = self._dead_since.setdefault(replica, fates[0].at)
                if suspects := [fate for fate in fates if fate.at - (fate.died_after_seconds or 0) <= died_at]:
                    await self._tell_all(suspects)
            else:
                self._dead_since.pop(replica, None)
            for fate in fates:
                if unchecked := self._unchecked.pop(fate.request, None):
                    unchecked.set_result(None)
            await asyncio.sleep(_CHECK_GAP_SECONDS)
        del self._checks[replica]

    async def _recheck(self, arrival: Arrival, replica: str) -> None:
        client, asked_at = EngineClient(replica, arrival.policy.access, _RECHECK_SECONDS, USER_AGENT), time.time()
        try:
            with contextlib.suppress(NoAnswer):
                if not await _says_it_is_dead(client):
                    self._note([Fate(guard=arrival.first_guard, request="", replica=replica, at=asked_at)])
        finally:
            asyncio.get_running_loop().call_later(_RECHECK_GAP_SECONDS, self._rechecks.pop, replica)

    async def _pass_over(self, arrival: Arrival, replica: str) -> None:
        await asyncio.sleep(_NEWS_SECONDS)  # If a copy has killed it, that must be known before any goes on.
        if not await self.is_culprit(arrival) and self.trial_replica(arrival, [replica]):
            fate = Fate(guard=arrival.first_guard, request=arrival.digest, replica=replica, at=time.time())
            await self._tell_all([fate])

    async def _tell_all(self, fates: list[Fate]) -> None:
        self._note(fates)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._heard.wait(), _CHECK_SECONDS)

    def _note(self, fates: list[Fate]) -> None:
        for guard in {fate.guard for fate in fates}:
            self._learn(guard, (fate for fate in fates if fate.guard == guard))
        self.unreported += fates
        self._heard.clear()
        self._on_news()


async def _refuses_connections(replica: str) -> bool:
    """Unlike /health, it costs a sound engine nothing, and a retry only a round trip."""
    host, _, port = replica.rpartition(":")
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(host.strip("[]"), port), _CONNECT_SECONDS)
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    writer.close()
    return False


async def _is_dead(client: EngineClient) -> bool:
    try:
        return await _says_it_is_dead(client)
    except NoAnswer as error:
        return not isinstance(error, TimedOut | Untrusted)


async def _says_it_is_dead(client: EngineClient) -> bool:
    """vLLM goes on listening for a few seconds after its engine has died, and its /health says so."""
    async with client.ask("/health") as response:
        return response.status >= 500
