"""A hung group is told from a busy one, and a slow one is named."""

import pytest

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.contract.reports import Traffic
from inferenceguard_operator.health import status
from inferenceguard_operator.health.canaries import canaries_for
from inferenceguard_operator.health.pool import Pool
from inferenceguard_operator.health.probe import TIMEOUT_SECONDS
from inferenceguard_operator.health.results import PASSED, TIMED_OUT, UNREACHABLE, of_status
from inferenceguard_operator.spec.health import Health
from inferenceguard_operator.workloads.endpoints import Endpoint
from inferenceguard_operator.workloads.groups import Group, PodRef

CALLERS = {"in_flight": 3, "longest_prompt_tokens": 200}


def still(_):
    return b"tokens_total 7"


def moving(now):
    return f"tokens_total {now}".encode()


class Bench:
    """The groups in `sick` give their canaries `result`. A timeout takes as long as it really does."""

    def __init__(self, names="abc", **health):
        self.pool, self.now, self.asking, self.restarts = Pool(), 0, {}, []
        health = Health.model_validate({"canaries": [{"name": "answer"}]} | health)
        groups = [Group(name, name, (Endpoint(name),), to_delete=(PodRef(name, name),)) for name in names]
        self.pool.configure(health, True, canaries_for(health, ModelPolicy()), groups)
        self.run(1, sick="")

    def run(self, seconds, sick="a", result=TIMED_OUT, counters=None, **traffic):
        for _ in range(seconds):
            self.now += 1
            for name, member in self.pool.members.items():
                self._ask(member, result if name in sick else PASSED)
                if name in sick and traffic and self.now % 5 == 0:
                    self.pool.note_traffic("node", Traffic(guard="g", replica=name, **traffic), self.now)
                if name in self.asking and counters and self.now % 5 == 0:
                    self.pool.hangs.note_counters(member, counters(self.now), self.now)
            self.restarts += [restart.group for restart in self.pool.advance(self.now)]
        return self

    def _ask(self, member, result):
        name = member.group.uid
        if name not in self.asking and (canary := self.pool.canaries.most_urgent(member, self.now)):
            self.asking[name] = canary, self.now
            self.pool.hangs.note_sent(member, canary, self.now)
        if name in self.asking and (result != TIMED_OUT or self.now - self.asking[name][1] >= TIMEOUT_SECONDS):
            canary, sent_at = self.asking.pop(name)
            self.pool.note_canary(name, canary, result, sent_at, self.now)

    @property
    def rotation(self):
        return "".join(self.pool.replicas)

    @property
    def reasons(self):
        return [row["reason"] for row in status.rows(self.pool)]


@pytest.mark.parametrize(
    "signs",
    [
        pytest.param(CALLERS, id="callers-wait"),
        pytest.param({"requests": 4}, id="callers-give-up-between-reports"),
        pytest.param(CALLERS | {"counters": still}, id="its-counters-stand-still"),
        pytest.param({"counters": still}, id="with-no-callers"),
        pytest.param({"requests": 4, "result": of_status(503)}, id="it-turns-everyone-away"),
    ],
)
def test_a_hung_group_is_convicted_within_105_seconds_and_comes_back(signs):
    bench = Bench().run(85, **signs)
    assert "Unresponsive" not in bench.reasons
    bench.run(20, **signs)
    assert (bench.rotation, bench.reasons[0], bench.pool.policy.hung) == ("bc", "Unresponsive", ("a",))
    assert bench.run(1000, **signs).rotation == "bc"
    assert (bench.run(300, sick="").rotation, bench.pool.policy.hung) == ("abc", ())


@pytest.mark.parametrize(
    "signs",
    [
        pytest.param(CALLERS | {"worked": True, "counters": still}, id="a-caller-gets-tokens"),
        pytest.param(CALLERS | {"worked": True, "result": of_status(429)}, id="it-is-full"),
        pytest.param(CALLERS | {"counters": moving}, id="its-counters-move"),
        pytest.param({"in_flight": 1, "longest_prompt_tokens": 20_000}, id="a-long-prefill-with-no-counters"),
        pytest.param({"in_flight": 1, "longest_prompt_tokens": 10**6, "counters": still}, id="one-in-a-single-step"),
        pytest.param(CALLERS | {"longest_wait_seconds": 400}, id="good-answers-take-that-long-here"),
        pytest.param({}, id="its-callers-may-go-round-the-guard"),
        pytest.param(CALLERS | {"sick": "abc", "counters": still}, id="no-peer-answers"),
        pytest.param(CALLERS | {"result": of_status(401)}, id="we-lack-its-key"),
        pytest.param(CALLERS | {"result": UNREACHABLE}, id="we-cannot-reach-it"),
    ],
)
def test_nobody_is_convicted_when(signs):
    assert "Unresponsive" not in Bench().run(700, **signs).reasons


UNSTREAMED = CALLERS | {"unseen_seconds": 300}


def test_a_group_that_may_be_writing_an_unstreamed_answer_keeps_it_and_gets_no_new_requests():
    bench = Bench(action="Restart").run(380, **UNSTREAMED)
    assert (bench.rotation, bench.reasons[0], bench.pool.policy.hung) == ("bc", "Silent", ())
    bench.run(5, worked=True)
    assert (bench.rotation, bench.restarts, bench.pool.events) == ("abc", [], [])


def test_on_another_gateway_that_answer_may_be_any_groups():
    bench = Bench().run(10, **CALLERS)
    bench.pool.note_traffic("node", Traffic(guard="g", replica="", **UNSTREAMED), bench.now)
    assert (bench.run(300, **CALLERS).reasons[0], bench.pool.policy.hung) == ("Silent", ())


def test_it_is_hung_once_that_answer_is_overdue_or_its_counters_stand_still():
    assert Bench().run(120, **UNSTREAMED).rotation == "bc"
    assert Bench().run(420, **UNSTREAMED).pool.policy.hung == ("a",)
    assert Bench().run(120, counters=still, **UNSTREAMED).pool.policy.hung == ("a",)
    assert Bench(action="Report").run(120, **UNSTREAMED).rotation == "abc"


def test_a_hung_group_is_restarted_even_if_it_is_alone():
    assert Bench(action="Restart").run(160, **CALLERS).restarts == ["a"]
    assert Bench("a", action="Restart").run(700, **CALLERS).restarts == []
    lone = Bench("a", action="Restart").run(200, counters=still, **CALLERS)
    assert (lone.restarts, lone.rotation, lone.pool.policy.all_bad) == (["a"], "a", True)


def test_a_report_changes_no_traffic():
    bench = Bench(action="Report").run(120, **CALLERS)
    assert (bench.reasons[0], bench.rotation, bench.pool.policy.hung) == ("Unresponsive", "abc", ())


@pytest.mark.parametrize(
    ("milliseconds", "slow"),
    [
        pytest.param((100, 20, 25), "a", id="one-of-three"),
        pytest.param((20, 90), "b", id="one-of-two"),
        pytest.param((50, 20, 25), "", id="twice-is-not-several-times"),
        pytest.param((4, 1, 1), "", id="too-little-to-matter"),
        pytest.param((100,), "", id="alone"),
    ],
)
def test_a_slow_group_is_named_and_stays_in_rotation(milliseconds, slow):
    bench = Bench(names := "abc"[: len(milliseconds)])
    for name, each in zip(names, milliseconds, strict=True):
        traffic = Traffic(guard="g", replica=name, token_seconds=(each / 1000,) * 8 + (9.0,))
        bench.pool.note_traffic("node", traffic, bench.now)
    bench.run(10, sick="")
    assert "".join(name for name, reason in zip(names, bench.reasons, strict=True) if reason == "Slow") == slow
    assert [event.group.name for event in bench.pool.events] == list(slow)
    assert bench.rotation == names
    assert "Slow" not in bench.run(700, sick="").reasons
