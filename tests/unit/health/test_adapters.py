"""Adapters' canaries, on a simulated clock."""

from collections import Counter

import pytest

from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.contract.reports import Outcome, Traffic
from inferenceguard_operator.health import status
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.evidence.adapters import CHECKS_PER_INTERVAL
from inferenceguard_operator.health.evidence.base import Evidence
from inferenceguard_operator.health.machine import Guilty
from inferenceguard_operator.health.results import PASSED, Result, Verdict
from rigs.rollouts import Rollout

EMPTY, WRONG = Result(Verdict.BROKEN, "empty_response"), Result(Verdict.WRONG, "not the expected answer")


class Adapters(Rollout):
    """`says` is what the adapter sql answers on each group. Any other adapter passes."""

    def __init__(self, *names, says=None, adapters=("sql",), holders=None, engine=None, **health):
        self.says, self.holders, self.checks = says or {}, holders or {}, Counter()
        self.listed = ModelPolicy(names=("first", *adapters), engine=engine)
        super().__init__(*(names or ("a1", "a2", "a3")), gated=False, **health)

    def configure(self):
        self.pool.adapters.follow(self.listed, self.holders)
        return super().configure()

    def call(self, group="a1", requests=1, faults=0, model="sql"):
        fault = Outcome(guard="g", replica=group, request_id="", attempt=1, code="empty_response", model=model)
        for _ in range(faults):
            self.pool.note_outcome(fault, self.now)
        self.pool.note_traffic("node", Traffic(guard="g", replica=group, models={model: requests}), self.now)
        return self

    def wait(self, seconds):
        for _ in range(seconds):
            for _, member, name in list(self.pool.adapters.due(self.now)):
                uid = member.group.uid
                self.checks[uid, name] += 1
                result = self.says.get(uid, PASSED) if name == "sql" else PASSED
                self.pool.note_adapter(uid, name, [result] * 2, self.now, self.now)
            super().wait(1)
        return self

    @property
    def gets_sql(self):
        return " ".join(self.pool.adapters.holders.get("sql", ["any"]))


def everywhere(result, size=3):
    return {f"a{number + 1}": result for number in range(size)}


@pytest.mark.parametrize("result", [EMPTY, WRONG])
def test_an_adapter_that_is_bad_on_one_replica_goes_round_it_until_it_recovers_and_the_base_model_stays(result):
    pool = Adapters(says={"a1": result}).call().wait(65)
    assert (pool.gets_sql, pool.ready, pool.warnings) == ("a2 a3", "a1 a2 a3", ["AdapterFailed"])
    row = status.rows(pool.pool)[0]
    assert (row["reason"], row["message"]) == ("AdapterFailed", "The adapter sql fails here, and goes to its peers.")
    assert pool.restart_the_operator().gets_sql == "a2 a3"
    pool.says.clear()
    assert (pool.wait(200).gets_sql, pool.condition["status"]) == ("any", "True")


@pytest.mark.parametrize("size", [1, 3, 8])
def test_an_adapter_that_is_empty_everywhere_shows_in_status_and_is_routed_nowhere_else(size):
    says = everywhere(EMPTY, size)
    pool = Adapters(*says, says=says).call(faults=1).wait(10)
    assert (pool.condition["status"], pool.gets_sql, pool.ready) == ("False", "any", " ".join(says))
    assert "The adapter sql fails on every replica" in pool.condition["message"]


def test_an_adapter_that_once_worked_is_judged_against_its_past():
    pool = Adapters().call(requests=50).wait(10)
    pool.says = everywhere(EMPTY)
    assert "The adapter sql fails on every replica" in pool.wait(70).condition["message"]


@pytest.mark.parametrize("result", [EMPTY, WRONG])
def test_a_narrow_adapter_that_serves_its_callers_raises_no_alarm(result):
    pool = Adapters(says=everywhere(result))
    for _ in range(20):
        pool.call(requests=20, faults=1).wait(30)
    assert (pool.warnings, pool.condition["status"], pool.checks["a3", "sql"] > 9) == ([], "True", True)


def test_narrower_weights_under_the_same_name_raise_no_alarm():
    pool = Adapters(*everywhere(PASSED, 8)).call().wait(30)
    pool.says = everywhere(WRONG, 8)
    assert pool.call(faults=1).wait(200).warnings == []
    assert Adapters("a1", "a2", "b1", says={"b1": WRONG}).call().wait(200).warnings == []


def test_only_its_holders_are_asked_and_the_last_of_them_keeps_it():
    pool = Adapters(says={"a1": EMPTY}, holders={"sql": ("a1", "a2")}).call().wait(10)
    assert (pool.gets_sql, pool.checks["a3", "sql"]) == ("a2", 0)
    assert pool.remove("a2").gets_sql == "any"


class ConvictsAtOnce(Evidence):
    def on_outcome(self, member, outcome, now):
        yield member, Guilty(Reason.WORSE_THAN_PEERS, "It has more faults.")


@pytest.mark.parametrize(("says", "ready"), [(EMPTY, "a1 a2 a3"), (PASSED, "a2 a3")])
def test_live_faults_convict_the_whole_group_only_if_their_adapter_does_not_explain_them(says, ready):
    pool = Adapters(says={"a1": says})
    pool.pool.sources.append(ConvictsAtOnce(pool.pool))
    assert pool.call(faults=3).wait(5).ready == ready
    assert pool.call(faults=3).wait(40).ready == ready


def test_report_names_it_and_changes_no_traffic():
    pool = Adapters(says={"a1": EMPTY}, action="Report").call().wait(10)
    assert (pool.gets_sql, pool.warnings) == ("any", ["AdapterFailed"])


def test_checks_follow_traffic_and_keep_to_the_budget_whatever_callers_do():
    names = [f"lora-{number}" for number in range(40)]
    pool = Adapters("a1", adapters=[*names, "idle"])
    for _ in range(10):
        for name in names:
            pool.call(model=name, faults=1)
        pool.wait(60)
    assert {name for _, name in pool.checks} == set(names)
    assert pool.checks.total() <= 11 * CHECKS_PER_INTERVAL
    checks = pool.wait(600).checks.total()
    assert pool.wait(600).checks.total() == checks


def test_there_are_no_checks_with_canaries_off_or_of_the_other_models_of_ollama():
    assert not Adapters(canaries=[]).call().wait(10).checks
    assert not Adapters(engine=Engine.OLLAMA).call().wait(10).checks
