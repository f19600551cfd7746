"""An engine's own 500, 502, 503 or 429 is tried on another replica, unless the whole pool is giving them."""

from dataclasses import replace

import pytest

from rigs.client import question
from rigs.engine import Engine, Reply, healthy, json_reply
from rigs.gateway import gateway
from rigs.processes import wait_until

FULL = replace(json_reply({"error": {"message": "The queue is full."}}, 429), headers={"retry-after": "7"})


@pytest.fixture(scope="module")
def _trio():
    """It is not shared, because a processor remembers which replicas have been failing."""
    with Engine() as first, Engine() as second, Engine() as third, gateway(first, second, third) as running:
        running.engines = [first, second, third]
        yield running


@pytest.fixture
def trio(_trio):
    _trio.configure()
    for engine in _trio.engines:
        engine.play(healthy)
    for _ in range(45):  # Good answers wear down what an earlier test left.
        _trio.ask(question())
    for engine in _trio.engines:
        engine.play(healthy)
    return _trio


def attempts(running):
    return sum(len(engine.received) for engine in running.engines)


def test_no_caller_sees_one_replicas_failures_and_each_is_counted(trio):
    bad, statuses = trio.engines[0], iter([500, 502, 503, 429] * 20)
    bad.play(lambda _: Reply([b"no"] * (len(bad.received) % 2), status=next(statuses)))
    labels = {"replica": bad.address, "code": "engine_error"}
    before, canaries = trio.metric("inferenceguard_faults_total", **labels), len(bad.canaries)
    assert {trio.ask(question(stream=bool(number % 2))).status for number in range(30)} == {200}
    assert trio.metric("inferenceguard_faults_total", **labels) - before == len(bad.received) >= 8
    wait_until(lambda: len(bad.canaries) > canaries, "the canaries that suspicion sets off", timeout=30)


def test_a_full_pool_gives_its_own_answer_and_gets_little_more_load(trio):
    for engine in trio.engines:
        engine.play(FULL)
    answers = [trio.ask(question()) for _ in range(60)]
    assert {(seen.status, seen.body, seen.headers["retry-after"]) for seen in answers} == {(429, FULL.body, "7")}
    assert not [name for seen in answers for name in seen.headers if name.startswith(("x-inferenceguard", "x-should"))]
    assert 60 < attempts(trio) <= 70


@pytest.mark.parametrize("spec", [{"mode": "Observe"}, {"responses": {"checks": {"engine_error": "Off"}}}])
def test_only_an_enforced_check_retries(trio, spec):
    trio.configure(spec)
    trio.engines[0].play(FULL)
    assert sorted(trio.ask(question()).status for _ in range(3)) == [200, 200, 429]
