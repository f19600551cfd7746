import dataclasses
import itertools
import random
import runpy
from pathlib import Path

import pytest

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.contract.reports import Outcome
from inferenceguard_operator.health import Group, status
from inferenceguard_operator.health.canaries import canaries_for
from inferenceguard_operator.health.pool import Pool
from inferenceguard_operator.health.results import PASSED, UNREACHABLE, Result, Verdict
from inferenceguard_operator.health.stored import Saved
from inferenceguard_operator.spec.health import Health
from inferenceguard_operator.workloads.endpoints import Endpoint
from inferenceguard_operator.workloads.groups import PodRef

EMPTY, WRONG = Result(Verdict.BROKEN, "empty_response"), Result(Verdict.WRONG, "not the expected answer")
BUSY = Result(Verdict.INCONCLUSIVE, "status 429")
KEPT = [{"name": "answer"}, {"name": "tool-call"}]


def broken(_):
    return EMPTY


def off_topic(canary):
    return WRONG if canary.tool_call else PASSED


class Bench:
    """A pool of groups named by letters, whose canaries are answered by `faults` as a clock moves on."""

    def __init__(self, names="abc", enforce=True, faults=None, **health):
        self.pool, self.now, self.faults, self.restarts = Pool(), 1000.0, faults or {}, []
        self.health, self.enforce = Health.model_validate({"canaries": KEPT} | health), enforce
        self.ids, self.asked = itertools.count(), 0
        self.regroup(names)
        self.wait(1)

    def regroup(self, names, **by_hand):
        groups = [Group(n, n, (Endpoint(n),), nodes=(f"node-{n}",), to_delete=(PodRef(n, n),)) for n in names]
        groups = [dataclasses.replace(group, quarantine_by_hand=by_hand.get(group.name)) for group in groups]
        self.pool.configure(self.health, self.enforce, canaries_for(self.health, ModelPolicy()), groups)

    def wait(self, seconds):
        for _ in range(int(seconds * 2)):
            self.now += 0.5
            for member in self.pool.serving:
                for canary in self.pool.canaries.due(member, self.now):
                    self.asked += 1
                    result = self.faults.get(member.group.name, lambda _: PASSED)(canary)
                    self.pool.note_canary(member.group.uid, canary, result, self.now, self.now)
            self.restarts += [restart.group for restart in self.pool.advance(self.now)]
        return self

    def retry(self, first, second, count=1, code="empty_response", then=None, counts=True):
        for request in map(str, itertools.islice(self.ids, count)):
            for attempt, (replica, fault) in enumerate([(first, code), (second, then)], 1):
                about = {"guard": "g", "replica": replica, "request_id": request, "attempt": attempt}
                tenant = 0 if attempt == 1 and counts else None
                self.pool.note_outcome(Outcome(**about, code=fault, tenant=tenant), self.now)
        self.pool.advance(self.now)

    def seconds_until(self, rotation):
        started = self.now
        while self.rotation != rotation:
            assert self.wait(0.5).now - started < 20_000
        return self.now - started

    @property
    def rotation(self):
        return "".join(self.pool.replicas)

    @property
    def reasons(self):
        return [event.reason for event in self.pool.events]

    @property
    def condition(self):
        return status.condition(self.pool)


def test_suspicion_brings_the_canaries_at_once_and_status_names_the_evidence():
    bench = Bench()
    bench.faults["a"] = broken
    bench.retry("a", "b")
    assert bench.seconds_until("bc") <= 2
    row = status.rows(bench.pool)[0]
    assert (row["state"], row["reason"], row["nodes"]) == ("Quarantined", "CanaryFailed", ["node-a"])
    assert "answer 3 times in a row (empty_response)" in row["message"]
    assert (bench.condition["status"], bench.reasons) == ("False", ["CanaryFailed", "Quarantined"])


def test_a_peer_is_asked_the_canary_in_dispute_before_those_that_have_waited_longer():
    bench = Bench("ab")
    pool, later = bench.pool, bench.now + 100
    oldest, disputed = pool.canaries.due(pool.members["b"], later)
    assert pool.canaries.most_urgent(pool.members["b"], later) is oldest
    pool.note_canary("a", disputed, EMPTY, later, later)
    assert pool.canaries.most_urgent(pool.members["b"], later) is disputed


def test_off_topic_is_out_within_two_intervals_and_each_relapse_costs_longer():
    bench, absences = Bench(), []
    for _ in range(3):
        bench.faults["b"] = off_topic
        assert bench.seconds_until("ac") < 120
        bench.faults.clear()
        absences.append(bench.seconds_until("abc"))
    assert absences == pytest.approx([180, 360, 720], abs=1)


def test_a_group_that_passes_canaries_is_held_for_ten_intervals_then_twenty_on_less_evidence():
    bench = Bench()
    bench.retry("a", "b", 11)
    assert bench.rotation == "abc"
    bench.retry("a", "b")
    assert (bench.rotation, bench.seconds_until("abc")) == ("bc", 600)
    bench.retry("a", "c", 10)
    assert (bench.rotation, bench.seconds_until("abc")) == ("bc", 1200)


def test_retries_convict_and_time_releases_where_no_canary_ever_passed():
    bench = Bench(faults=dict.fromkeys("abc", lambda _: WRONG))
    assert (bench.condition["status"], bench.condition["reason"]) == ("False", "NoCanaryPassed")
    bench.retry("a", "b", 12)
    assert (bench.rotation, bench.seconds_until("abc")) == ("bc", 600)


def test_a_flood_that_fails_everywhere_convicts_nobody_hides_nobody_and_buys_few_canaries():
    bench = Bench()
    for _ in range(60):
        for first, second in ("ab", "bc", "ca"):
            bench.retry(first, second, 10, then="empty_response")
        bench.wait(1)
    assert (bench.reasons, bench.asked <= 3 * 2 * 11) == ([], True)
    bench.retry("a", "b", 12)
    assert bench.seconds_until("bc") <= 2


@pytest.mark.parametrize("names", ["ab", "abc", "abcdefgh"])
def test_faults_that_fall_by_chance_convict_nobody(names):
    bench, chance = Bench(names), random.Random(1)
    for _ in range(5000):
        bench.retry(*chance.sample(names, 2))
    assert bench.reasons == []


@pytest.mark.parametrize("code", ["stalled", "engine_error"])
def test_overload_convicts_nobody(code):
    bench = Bench()
    bench.faults["a"] = lambda _: BUSY
    bench.retry("a", "b", 500, code, counts=False)
    assert bench.wait(600).reasons == []


def test_a_built_in_that_the_model_gets_right_by_luck_convicts_nobody():
    for seed in range(10):
        chance = random.Random(seed)
        faults = dict.fromkeys("abc", lambda _, chance=chance: chance.choice([PASSED, WRONG]))
        assert Bench(faults=faults).wait(600).reasons == []


@pytest.mark.parametrize("when", ["Report", "Reject"])
def test_a_canary_that_all_fail_raises_the_alarm_and_quarantines_nobody(when):
    bench = Bench(whenAllFail=when)
    bench.faults = dict.fromkeys("abc", off_topic)
    assert (bench.wait(200).reasons, bench.condition["reason"]) == (["AllReplicasFail"], "AllReplicasFail")
    assert (bench.pool.policy.refuses_tools, bench.pool.policy.refuses_all) == (when == "Reject", False)
    bench.faults.clear()
    assert bench.wait(70).reasons == ["AllReplicasFail", "CanaryPassesAgain"]
    assert not bench.pool.policy.refuses_tools


def test_one_unlucky_answer_after_an_outage_convicts_nobody():
    bench = Bench()
    bench.faults = dict.fromkeys("abc", broken)
    bench.wait(300)
    bench.faults = {"c": lambda _: BUSY}
    bench.wait(120)
    unlucky = iter([EMPTY])
    bench.faults = {"c": lambda _: next(unlucky, PASSED)}
    assert "CanaryFailed" not in bench.wait(120).reasons


def test_the_first_to_fail_is_released_when_the_rest_follow():
    bench = Bench(faults={"a": broken}).wait(5)
    assert bench.rotation == "bc"
    bench.faults = dict.fromkeys("abc", broken)
    assert bench.seconds_until("abc") < 130


def test_a_built_in_never_passed_is_only_reported_but_a_users_own_raises_the_alarm():
    bench = Bench("a", faults={"a": off_topic}, whenAllFail="Reject").wait(300)
    assert (bench.condition["status"], bench.pool.policy.refuses_tools) == ("True", False)
    assert "held against nobody: tool-call" in bench.condition["message"]
    own = {"name": "mine", "request": {"messages": [], "tools": [{}]}, "expect": {"toolCall": "f"}}
    assert Bench("a", faults={"a": off_topic}, whenAllFail="Reject", canaries=[own]).wait(2).pool.policy.refuses_tools


@pytest.mark.parametrize(("share", "left"), [("34%", 4), ("1%", 5), (3, 3), ("100%", 1), (99, 1)])
def test_max_quarantined(share, left):
    bench = Bench("abcdef", faults=dict.fromkeys("abcde", broken), maxQuarantined=share).wait(120)
    assert len(bench.rotation) == left
    assert "f" in bench.rotation


def test_the_last_group_comes_back_when_its_peers_go():
    bench = Bench(faults={"a": broken}).wait(5)
    bench.regroup("a")
    assert bench.rotation == "a"
    assert "it is the last" in bench.condition["message"]


def test_the_last_group_that_can_be_reached_comes_back_too():
    bench = Bench("ab", faults={"a": off_topic}).wait(20)
    assert bench.rotation == "b"
    bench.faults["b"] = lambda _: UNREACHABLE
    assert bench.wait(60).rotation == "ab"
    assert "it is the last" in bench.condition["message"]
    del bench.faults["b"]
    assert bench.wait(60).rotation == "b"


def test_a_rolling_update_convicts_nobody():
    bench = Bench()
    for names in ("bcx", "cxy", "xyz"):
        bench.faults = {names[-1]: lambda _: BUSY}
        bench.regroup(names)
        assert bench.wait(300).rotation == names
    assert bench.reasons == []


@pytest.mark.parametrize("options", [{"enforce": False, "action": "Restart"}, {"action": "Report"}])
def test_observe_and_report_find_it_and_leave_it(options):
    bench = Bench(faults={"a": broken}, **options).wait(100)
    assert (bench.rotation, bench.restarts, bench.reasons) == ("abc", [], ["CanaryFailed"])
    assert status.rows(bench.pool)[0]["state"] == "Failing"


def test_observe_refuses_nothing_and_ignores_the_annotation():
    bench = Bench(enforce=False, whenAllFail="Reject")
    bench.faults = dict.fromkeys("abc", broken)
    bench.regroup("abc", a=True)
    assert (bench.wait(100).rotation, bench.pool.policy.refuses_all) == ("abc", False)


def test_by_hand():
    bench = Bench()
    bench.regroup("abc", a=True, b=True, c=True)
    assert bench.rotation == "c"
    bench.regroup("abc")
    bench.retry("a", "b", 12)
    assert bench.rotation == "bc"
    bench.regroup("abc", b=True)
    assert bench.rotation == "c", "an annotation must not put a convicted group back"
    bench.regroup("abc", b=True, c=True)
    assert bench.rotation == "c"
    bench.regroup("abc", a=False)
    assert bench.rotation == "abc"
    bench.regroup("abc")
    assert bench.rotation == "abc"


def test_restarts_wait_for_streams_and_are_rationed():
    bench = Bench("abcdef", faults=dict.fromkeys("ab", broken), action="Restart").wait(20)
    assert (bench.rotation, bench.restarts) == ("cdef", [])
    assert bench.wait(3000).restarts == ["a"]
    bench.regroup("bcdefx")
    assert bench.wait(700).restarts == ["a", "b"]


def test_a_group_that_waited_for_room_still_gets_time_for_its_streams():
    bench = Bench(faults=dict.fromkeys("ab", broken), action="Restart", maxRestartsPerHour=5).wait(100)
    assert (bench.rotation, bench.restarts) == ("bc", ["a"])
    bench.regroup("bcx")
    assert (bench.wait(20).rotation, bench.restarts) == ("cx", ["a"])
    assert bench.wait(20).restarts == ["a", "b"]


def test_a_lone_group_is_restarted_only_if_it_once_passed():
    bench = Bench("a", action="Restart")
    bench.faults = dict.fromkeys("ax", broken)
    assert bench.wait(100).restarts == ["a"]
    bench.regroup("x")
    assert bench.wait(4000).restarts == ["a"]


def test_state_survives_a_restart_and_belongs_to_the_uid():
    bench = Bench(faults={"a": broken}, action="Restart").wait(40)
    saved, rows = bench.pool.save().model_dump_json(by_alias=True), status.rows(bench.pool)
    bench.pool = Pool()
    bench.pool.restore(Saved.model_validate_json(saved))
    bench.regroup("abc")
    assert (bench.rotation, status.rows(bench.pool)[0]) == ("bc", rows[0])
    assert (bench.wait(600).rotation, bench.restarts, bench.reasons) == ("bc", ["a"], [])
    bench.regroup("bcx")
    assert (bench.rotation, bench.pool.save().groups) == ("bcx", [])


def test_a_small_simulation_takes_out_every_bad_group_and_no_other():
    simulation = runpy.run_path(Path(__file__).parents[3] / "benchmarks/health_simulation.py")
    totals, delays = simulation["simulate"](groups=5, days=5, seed=3)
    assert set(delays) == set(simulation["FAULTS"])
    assert not any(totals[name] for name in simulation["MUST_BE_ZERO"])
