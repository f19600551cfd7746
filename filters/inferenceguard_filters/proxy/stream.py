"""One stream, from replica to replica, until it is whole or has had its one error."""

import asyncio
import contextlib
import random

import aiohttp
from aiohttp import web
from yarl import URL

from inferenceguard_filters.attempts.handovers import Handover
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.worker_headers import PREFILLER, RANK
from inferenceguard_filters.dialects import DIALECTS
from inferenceguard_filters.engine_client import dial
from inferenceguard_filters.engines import profile_for
from inferenceguard_filters.proxy.caller import Caller, CallerLeftError
from inferenceguard_filters.proxy.leg import HOP_HEADERS, UNREACHABLE, Leg
from inferenceguard_filters.proxy.reader import UnmeasuredError
from inferenceguard_filters.proxy.sequel import Sequel, sequel_to
from inferenceguard_filters.proxy.splice import SeamError
from inferenceguard_filters.proxy.transcript import CHOICES_APIS, Transcript

_EVENT_STREAM_APIS = (*CHOICES_APIS, "messages", "responses")
_NOT_PASSED_ON = (HOP_HEADERS - {"content-encoding"}) | {wire.HANDOVER, RANK, PREFILLER, "accept-encoding", "expect"}
_MAX_REPLICAS_ASKED = 16


class Stream:
    def __init__(
        self, state: ProcessorState, session: aiohttp.ClientSession, request: web.BaseRequest, handover: Handover
    ):
        self._state, self._session, self._request = state, session, request
        first = self._first = handover.ledger
        self._policy = first.arrival.policy
        # Before the engine's head, ours is a guess. A browser would also miss the engine's CORS headers.
        is_known = bool(profile_for(self._policy.model.engine, self._policy.model.engine_version).continues)
        takes_comments = is_known and first.facts.api in _EVENT_STREAM_APIS and "origin" not in request.headers
        self._caller = Caller(request, handover, takes_comments=takes_comments)
        self._sent, self._leg = Transcript(first.facts.expects.choices), Leg(state, first, self._caller)
        self._asked = [first.replica]
        self._retries_left = first.rules.retries - (first.attempt - 1)

    async def run(self) -> web.StreamResponse:
        keep_alive = asyncio.create_task(self._caller.keep_alive())
        try:
            with contextlib.suppress(CallerLeftError):
                await self._relay(await self._request.read())
        finally:
            keep_alive.cancel()
            leg, judge = self._leg, self._leg.machine.judge
            # Clients hang up at the end mark, which may be before the replica has closed the stream.
            if leg.ledger is not self._first and not leg.fault and judge and judge.done:
                self._note("finished", "Another replica finished the stream.")
            leg.driver.close_books()
        return self._caller.response

    @property
    def _current_policy(self) -> Policy:
        """Replicas and their certificates may change while a stream lasts."""
        return self._state.policies.get(self._policy.name, self._policy)

    async def _relay(self, body: bytes) -> None:
        await self._run_leg(body)
        if self._leg.fault and self._caller.begun:
            await self._caller.write(await self._resume(body, self._leg.fault))

    async def _run_leg(self, body: bytes) -> None:
        leg, request = self._leg, self._request
        headers = [(name, value) for name, value in request.headers.items() if name.lower() not in _NOT_PASSED_ON]
        headers += [(name, value) for name, value in leg.ledger.steering.headers.items() if value]
        access = self._current_policy.access
        if access.tls and (host := access.tls.hosts.get(leg.ledger.replica)):
            headers = [(name, host if name.lower() == "host" else value) for name, value in headers]
        origin, options = dial(leg.ledger.replica, access)
        url, options = URL(origin + request.raw_path, encoded=True), options | {"allow_redirects": False}
        if access.tls:
            options["timeout"] = aiohttp.ClientTimeout(total=None, sock_connect=wire.TLS_CONNECT_SECONDS)
        try:
            await leg.run(self._session.request(request.method, url, data=body, headers=headers, **options))
        finally:
            if (judge := leg.machine.judge) and leg.machine.delivered:
                self._sent.note(judge.first_event, leg.splice.last_event if leg.splice else judge.last_event)

    async def _resume(self, body: bytes, fault: Fault) -> bytes:
        """Returns the stream's last event, unless a replica has sent it."""
        try:
            while self._leg.fault:
                if self._take_stock(self._leg.fault):
                    fault = self._leg.fault
                if self._sent.is_whole and self._first.facts.api in CHOICES_APIS:
                    return b"data: [DONE]\n\n"
                if not await self._go_on(body, fault):
                    return self._fail(fault)
        except SeamError as doubt:
            self._leg.fault = fault
            self._note("unsafe", f"The stream cannot be resumed: {doubt}.")
            return self._fail(fault)
        return b""

    def _take_stock(self, fault: Fault) -> bool:
        """Returns whether this fault is the one to tell the caller of. A later replica's refusal is not."""
        leg = self._leg
        if (judge := leg.machine.judge) and leg.machine.delivered and not (leg.splice and leg.splice.is_full):
            self._sent.add_broken(judge, fault, leg.splice.unsent_chars if leg.splice else 0)
        if leg.ledger is self._first or judge:
            return True
        if fault is UNREACHABLE or fault.status == 404:  # It did no work. A 404 is for an adapter that it lacks.
            self._retries_left += 1
        elif not fault.blames_replica:
            raise SeamError(f"another replica answered {fault.status}")
        return False

    async def _go_on(self, body: bytes, fault: Fault) -> bool:
        """Runs the next leg. False if there is to be none."""
        if not ((fault.blames_replica or fault.by_chance) and self._leg.ledger.retries.may_repeat):
            return False
        await self._stop_if_culprit()
        found = await self._find_sequel(body) if self._retries_left > 0 else None
        if found is None:
            self._note("exhausted", "The stream cannot be resumed: no retry or no replica is left.")
            return False
        self._retries_left -= 1
        await self._state.crashes.wait_if_suspect(self._first.arrival, found[0])
        await self._stop_if_culprit()
        (replica, sequel), broken = found, self._leg
        ledger = broken.ledger.hand_on(replica, sequel.facts, sequel.body)
        self._leg = Leg(self._state, ledger, self._caller, sequel.splice)
        broken.driver.close_books()
        await self._run_leg(sequel.body)
        return True

    async def _stop_if_culprit(self) -> None:
        if await self._state.crashes.is_culprit(self._first.arrival):
            raise SeamError("the request crashes the engine")

    async def _find_sequel(self, body: bytes) -> tuple[str, Sequel] | None:
        while replica := self._next_replica():
            self._asked.append(replica)
            with contextlib.suppress(UnmeasuredError):
                return replica, await sequel_to(self._state, self._first, body, self._sent, replica)
        return None

    def _next_replica(self) -> str | None:
        """Only the control plane names replicas. One that has lately turned requests away is the last choice."""
        policy = self._current_policy
        others = [
            one
            for one in policy.replicas_for(self._first.facts.model)
            if one not in self._asked and one not in policy.health.hung
        ]
        if not others or len(self._asked) >= _MAX_REPLICAS_ASKED:
            return None
        roomy = [one for one in others if self._state.meters.has_room(policy.name, [one])]
        return self._state.crashes.trial_replica(self._first.arrival, others) or random.choice(roomy or others)

    def _fail(self, fault: Fault) -> bytes:
        if not self._sent.has_output:
            self._leg.ledger.refund()
        judge, dialect = self._leg.machine.judge, DIALECTS[self._first.facts.api]
        sse = judge.sse if judge else True
        return dialect.error_event(fault, self._first.request_id, sse=sse, after=self._sent.last_event)

    def _note(self, result: str, message: str) -> None:
        self._state.telemetry.resume(self._policy.name, self._first.request_id, result, message, self._asked)
