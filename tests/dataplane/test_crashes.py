"""A request that kills its replica costs at most two, and the requests that were beside it come to no harm."""

import contextlib
import gzip
import itertools
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from inferenceguard_filters.attempts.culprits import DEAD_SECONDS
from rigs.attached import attached_processor
from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS, Engine, chat_stream, healthy, json_reply
from rigs.guards import plan, refusing_address, serving
from rigs.processes import wait_until

POISON = question("poison", stream=True)


class Mortal(Engine):
    """It exits when it gets the poison. Any other request waits for `release`."""

    def __init__(self, release):
        super().__init__(self._answer)
        self.release, self.is_dead = release, False

    def _answer(self, request):
        if b"poison" in request.body:
            self.is_dead = True
            return self._die()
        self.release.wait(60)
        return healthy(request)

    def _die(self):
        self.socket.shutdown(socket.SHUT_RDWR)
        self.__exit__()
        raise ConnectionResetError


class LikeVllm(Mortal):
    """Its server outlives its engine."""

    def _die(self):
        self.script = self.pages["/health"] = json_reply({"error": {"message": "EngineCore died."}}, 500)
        return self.script


class InMidStream(Mortal):
    def _die(self):
        return chat_stream([*GOOD_TOKENS, super()._die], gap_seconds=0.02)


class Unhurried(Mortal):
    """It takes a moment to die, in which more copies can reach it."""

    def _die(self):
        threading.Event().wait(0.2)
        return super()._die()


class Slow(Mortal):
    """It works on the poison for some seconds, as on a long prompt."""

    def _die(self):
        threading.Event().wait(2.2)
        return super()._die()


class AfterItsHead(Unhurried):
    """Envoy retries this hang-up without waiting for the processor."""

    def _die(self):
        return chat_stream([super()._die], gap_seconds=0.02)


@pytest.fixture(scope="module")
def processor():
    with attached_processor(workers=2) as running:
        yield running


@pytest.fixture
def pool(request, processor):
    """`pool(kind, spec)` gives a URL before six replicas, and those."""
    with contextlib.ExitStack() as stack:

        def start(kind=Mortal, spec=None, size=6):
            release = threading.Event()
            engines = [stack.enter_context(kind(release)) for _ in range(size)]
            stack.callback(release.set)
            name = f"pool-{engines[0].server_port}"
            return stack.enter_context(serving(processor, plan(name, engines, spec)))[name], engines

        yield start


def deaths_known(processor, engines):
    """Waits until every worker could have heard of each death so far."""
    dead = {engine.address for engine in engines if engine.is_dead}
    told = lambda: {fate.replica for report in list(processor.reports) for fate in report.fates}  # noqa: E731
    wait_until(lambda: dead <= told() and processor.xds.answered(), "the deaths to be passed on")


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        pytest.param(Mortal, {"routing": "Affinity"}, id="default"),
        pytest.param(Mortal, {"responses": {"retries": 0}}, id="only-the-sdk-retries"),
        pytest.param(Mortal, {"responses": {"resume": True}}, id="resume"),
        pytest.param(LikeVllm, {}, id="like-vllm"),
        pytest.param(InMidStream, {}, id="in-mid-stream"),
    ],
)
def test_however_often_it_is_sent_it_costs_two_replicas(processor, pool, kind, spec):
    url, engines = pool(kind, spec)
    for _ in range(8):
        seen = ask(url, POISON, headers={"authorization": "Bearer secret-of-ann"})
        deaths_known(processor, engines)
    assert sum(engine.is_dead for engine in engines) == 2
    assert (seen.status, seen.code, seen.headers["x-should-retry"]) == (422, "request_crashes_engine", "false")
    line = json.loads([one for one in processor.program.output().splitlines() if "request_crashes_engine" in one][-1])
    assert line["caller"].startswith("sha256:")
    assert "secret-of-ann" not in processor.program.output()


def test_with_many_retries_one_sending_costs_two_replicas(pool):
    url, engines = pool(spec={"responses": {"retries": 5}})
    assert ask(url, POISON).code == "request_crashes_engine"
    assert sum(engine.is_dead for engine in engines) == 2


@pytest.mark.parametrize(
    ("kind", "responses"),
    [(Unhurried, {}), (Unhurried, {"retries": 5}), (Unhurried, {"resume": True}), (AfterItsHead, {})],
    ids=["default", "many-retries", "resume", "after-its-head"],
)
def test_copies_that_are_out_together_cost_two_replicas(pool, kind, responses):
    url, engines = pool(kind, {"routing": "Affinity", "responses": responses})

    def send(number):
        threading.Event().wait(0.02 * number)
        return ask(url, POISON).code

    with ThreadPoolExecutor(4) as callers:
        codes = set(callers.map(send, range(4)))
    assert sum(engine.is_dead for engine in engines) == 2
    assert codes <= {"incomplete_response", "request_crashes_engine"}


def test_another_user_or_form_of_delivery_makes_no_new_request(processor, pool):
    url, engines = pool(spec={"responses": {"retries": 0}})
    for variant in ({}, {"stream": False}, {"user": "bob"}):
        ask(url, POISON | variant)
        deaths_known(processor, engines)
    seen = ask(url, gzip.compress(json.dumps(POISON).encode()), headers={"content-encoding": "gzip"})
    assert (sum(engine.is_dead for engine in engines), seen.code) == (2, "request_crashes_engine")


def test_a_suspect_goes_on_from_a_replica_that_turns_it_away(processor, pool):
    url, engines = pool(spec={"responses": {"retries": 0}}, size=3)
    ask(url, POISON)
    deaths_known(processor, engines)
    alive = [engine for engine in engines if not engine.is_dead]
    for engine in alive:
        engine.play(json_reply({"error": "busy"}, 503))
    for _ in alive:
        ask(url, POISON)
        wait_until(processor.xds.answered, "the failure to be passed on")
    assert [len(engine.received) for engine in alive] == [1, 1]


def test_requests_that_were_beside_it_are_not_refused(processor, pool):
    url, engines = pool(size=3)
    bystanders = [question(f"Why {number}?") for number in range(9)]
    with ThreadPoolExecutor(9) as callers:
        waiting = callers.map(lambda request: ask(url, request), bystanders)
        wait_until(lambda: sum(len(engine.received) for engine in engines) == 9, "the bystanders")
        threading.Event().wait(1)  # They are older than the poison, as in any real pool.
        ask(url, POISON)
        deaths_known(processor, engines)
        engines[0].release.set()
        assert 422 not in {seen.status for seen in waiting}
    assert sum(engine.is_dead for engine in engines) == 2
    assert ask(url, POISON).code == "request_crashes_engine"
    assert {ask(url, request).status for request in bystanders} == {200}


@pytest.mark.thorough
def test_requests_that_were_sent_with_it_cost_no_third_replica(processor, pool):
    url, engines = pool(Slow, {"responses": {"retries": 5}}, size=3)
    bystanders = [question(f"Why {number}?") for number in range(11)]
    with ThreadPoolExecutor(12) as callers:
        poison, *others = (callers.submit(ask, url, request) for request in (POISON, *bystanders))
        assert poison.result().code == "request_crashes_engine"
        engines[0].release.set()
        assert {one.result().status for one in others} == {200}
    assert sum(engine.is_dead for engine in engines) == 2


def test_a_replica_gets_requests_as_soon_as_it_is_back(processor, pool):
    url, engines = pool(LikeVllm, {"responses": {"retries": 0}}, size=2)
    engines[0].release.set()
    ask(url, POISON)
    deaths_known(processor, engines)
    (dead,) = (engine for engine in engines if engine.is_dead)
    for number in range(20):
        ask(url, question(f"Why {number}?"))
    assert len(dead.received) <= 2  # Each of the processor's workers may meet it once.
    dead.play(healthy)
    dead.pages["/health"] = json_reply({})
    numbers = itertools.count()
    wait_until(lambda: ask(url, question(f"{next(numbers)}?")) and dead.received, "its return", DEAD_SECONDS / 2)


def test_callers_are_served_by_the_replicas_that_are_back_when_the_others_die(processor, pool):
    url, engines = pool(size=4)
    engines[0].release.set()
    ask(url, POISON)
    deaths_known(processor, engines)
    with contextlib.ExitStack() as stack:
        for engine in engines:
            if engine.is_dead:
                stack.enter_context(Engine(address=engine.server_address))
        for engine in engines:
            engine.__exit__()
        threading.Event().wait(0.5)  # A dead replica is not asked again at once.
        assert {ask(url, question(f"{number}?")).status for number in range(12)} == {200}


def test_a_retry_is_not_spent_on_a_replica_that_died_unseen(processor):
    with contextlib.ExitStack() as stack:
        dead = [stack.enter_context(refusing_address()) for _ in range(5)]
        urls = stack.enter_context(serving(processor, plan("one-left", [*dead, stack.enter_context(Engine())])))
        assert {ask(urls["one-left"], question(f"{number}?")).status for number in range(6)} == {200}


def test_replicas_that_were_dead_already_or_that_only_hang_up_accuse_nobody(processor):
    def hang_up(_):
        raise ConnectionResetError

    with refusing_address() as one, refusing_address() as other, Engine(hang_up) as first, Engine(hang_up) as second:
        plans = plan("dead", [one, other]), plan("rude", [first, second])
        with serving(processor, *plans) as urls:
            assert {ask(urls["dead"], question()).code for _ in range(6)} == {"no_healthy_replica"}
            assert {ask(urls["rude"], question()).code for _ in range(6)} == {"incomplete_response"}
