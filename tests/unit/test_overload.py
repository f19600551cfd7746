"""When streams are shed, whose turn it is, and how long the quota store gets."""

import asyncio
import random
import time

import pytest
from prometheus_client import CollectorRegistry

from inferenceguard_filters.attempts import request_queue
from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.intake import Intake, RefusedError
from inferenceguard_filters.attempts.load import Load
from inferenceguard_filters.attempts.request_queue import RequestQueue
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.dialects import DIALECTS
from inferenceguard_filters.quotas import memory
from inferenceguard_filters.quotas.claims import Claim, Ticket
from inferenceguard_filters.quotas.timeout import QueueAwareTimeout
from inferenceguard_filters.telemetry.metrics import Telemetry

MIB = 1 << 20
# How long a tick lasted, its CPU time, and how long the last request had queued.
IDLE, BUSY, FULL, LATE, QUEUED = (0.05, 0, 0), (0.05, 0.04, 0), (0.05, 0.05, 0), (0.2, 0.01, 0), (0.05, 0.01, 1)
GRACE = [LATE] * 5
"""A second of being behind, which uses up the grace."""


def shed_after(ticks, streams=100, metered=False):
    load = Load()
    load.streams = streams
    for seconds, cpu_seconds, queue_seconds in ticks:
        load.arrived(queue_seconds)
        load.tick(seconds, cpu_seconds)
    return sum(load.sheds(metered=metered) for _ in range(streams))


@pytest.mark.parametrize(
    ("ticks", "options", "shed"),
    [
        pytest.param([BUSY] * 100, {}, 0, id="busy-but-keeping-up"),
        pytest.param([FULL] * 35, {}, 15, id="out-of-cpu"),
        pytest.param([LATE] * 9, {}, 15, id="a-late-event-loop"),
        pytest.param([QUEUED] * 24, {}, 15, id="admission-is-queueing"),
        pytest.param([QUEUED] * 20, {}, 0, id="a-passing-squeeze"),
        pytest.param([*GRACE, *[IDLE] * 10, *[QUEUED] * 6], {}, 15, id="overload-that-comes-back-at-once"),
        pytest.param([*GRACE, *[IDLE] * 110, *[QUEUED] * 20], {}, 0, id="another-squeeze-much-later"),
        pytest.param([(5, 5, 0), *[IDLE] * 9] * 5, {}, 0, id="a-pause-is-not-overload"),
        pytest.param([*[LATE] * 9, IDLE], {}, 0, id="it-stops-once-it-keeps-up"),
        pytest.param([LATE] * 20, {"streams": 20}, 0, id="a-few-streams-are-not-the-cause"),
        pytest.param([LATE] * 9, {"metered": True}, 0, id="streams-under-a-quota-wait"),
        pytest.param([LATE] * 13, {"metered": True}, 15, id="but-not-for-ever"),
    ],
)
def test_how_many_streams_are_shed(ticks, options, shed):
    assert shed_after(ticks, **options) == shed


def test_a_queue_is_forgotten_once_requests_stop_coming():
    load = Load()
    load.arrived(5)
    assert [load.tick(0.05, 0) or load.backed_up for _ in range(2)] == [True, False]


def inside(places):
    return [place for place in places if place.turn.is_set()]


def test_one_callers_images_leave_room_for_everyone_and_for_its_own_chats():
    room = RequestQueue(lambda: False)
    images = [room.join("a/b", "loud", 16 * MIB) for _ in range(33)]
    others = [room.join("a/b", "quiet", 16 * MIB), room.join("a/b", "loud", 40_000)]
    assert (len(inside(images)), inside(others), room.join("a/b", "loud", 16 * MIB).gone) == (1, others, True)


def test_a_chat_does_not_wait_for_many_callers_images():
    room = RequestQueue(lambda: False)
    images = [room.join("a/b", caller, 16 * MIB) for caller in range(10)]
    assert (len(inside(images)), room.join("a/b", "quiet", 400_000).turn.is_set()) == (4, True)


def test_callers_take_turns():
    room = RequestQueue(lambda: False)
    places = {caller: [room.join("a/b", caller, 32 * MIB) for _ in range(9)] for caller in "abc"}
    for caller in "aba":
        room.leave(places[caller].pop(0))
    assert {caller: len(inside(own)) for caller, own in places.items()} == {"a": 0, "b": 1, "c": 1}


def test_a_guard_gains_no_turns_by_having_many_callers():
    room = RequestQueue(lambda: False)
    crowd = [room.join("a/crowded", caller, 32 * MIB) for caller in range(20)]
    alone = room.join("a/quiet", "alone", 32 * MIB)
    for request in crowd[:2]:
        room.leave(request)
    assert alone.turn.is_set()


@pytest.mark.parametrize(("backed_up", "count"), [(False, 10), (True, 1)])
def test_a_burst_is_set_aside_only_while_others_may_be_queued_behind_it(backed_up, count):
    room = RequestQueue(lambda: backed_up)
    assert len(inside([room.join("a/b", "loud", 200) for _ in range(10)])) == count


@pytest.mark.parametrize("seed", range(20))
def test_bytes_stay_bounded_and_nobody_waits_in_an_empty_queue(seed):
    chance = random.Random(seed)
    room, places = RequestQueue(lambda: chance.random() < 0.3), []
    for step in range(600):
        if step < 300 and chance.random() < 0.7:
            places.append(room.join("a/b", chance.randrange(40), int(2 ** chance.uniform(8, 25))))
        elif places:
            room.leave(places.pop(chance.randrange(len(places))))
        assert sum(place.cost for place in inside(places)) <= 96 * MIB
        assert inside(places) or all(place.gone for place in places)
    assert (room.empty, room._flows, room._large.empty(), room._modest.empty()) == (True, {}, True, True)


@pytest.mark.parametrize("limit", ["time", "bytes"])
async def test_a_request_with_no_turn_is_told_to_wait_unless_the_guard_only_observes(monkeypatch, limit):
    monkeypatch.setattr(wire, "MAX_WAIT_SECONDS", 0.01 if limit == "time" else 1000)
    monkeypatch.setattr(request_queue, "MAX_CALLER_WAITING_BYTES", 10**9 if limit == "time" else 0)
    registry = CollectorRegistry()
    state = ProcessorState(Telemetry(registry), memory.MemoryStore())
    for caller in range(2):
        state.request_queue.join("a/b", caller, 32 * MIB)

    def intake(enforce):
        policy = Policy(name="a/b", enforce=enforce)
        state.telemetry.keep_only([policy])
        return Intake(state, Arrival(policy, DIALECTS["chat"], {"content-length": str(16 * MIB)}))

    with pytest.raises(RefusedError) as refused:
        await intake(True).wait_for_turn()
    assert (refused.value.fault.status, refused.value.headers) == (503, {"retry-after": "2"})
    assert await intake(False).wait_for_turn() is False
    labels = {"guard": "a/b", "stage": "request", "reason": "overload"}
    assert registry.get_sample_value("inferenceguard_unjudged_total", labels) == 1


async def test_a_store_is_not_blamed_for_a_busy_event_loop():
    async def call(limit):
        async with limit:
            time.sleep(0.05)
            for _ in range(5):  # A reply takes a few turns of the loop to read.
                await asyncio.sleep(0)
        return "answered"

    assert await call(QueueAwareTimeout(0.01).waiting()) == "answered"
    with pytest.raises(TimeoutError):
        await call(asyncio.timeout(0.01))


async def test_every_call_gives_up_on_a_silent_store():
    timeout = QueueAwareTimeout(0.01)

    async def call():
        async with timeout.waiting():
            await asyncio.Event().wait()

    assert {type(end) for end in await asyncio.gather(call(), call(), return_exceptions=True)} == {TimeoutError}


async def test_a_full_memory_store_keeps_the_counters_that_matter(monkeypatch):
    monkeypatch.setattr(memory, "MAX_COUNTERS", 50)
    store = memory.MemoryStore()

    def ticket(key):
        return Ticket("t", (Claim("q", key, tokens=10, limit=100, per_seconds=600),))

    await store.settle(ticket("spent"), 100)
    await store.reserve(ticket("open"), force=False)
    for key in range(500):
        await store.settle(ticket(str(key)), 5)
    (spent,), (still_open,) = [await store.reserve(ticket(key), force=False) for key in ("spent", "open")]
    assert (spent.spent, still_open.reserved, len(store._counters) <= 50) == (100, 10, True)
