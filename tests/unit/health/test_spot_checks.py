import random

import pytest

from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.contract.reports import Ending, Traffic
from inferenceguard_filters.spot_checks import ration
from inferenceguard_operator.health import status
from inferenceguard_operator.health.results import UNREACHABLE, Result, Verdict
from inferenceguard_operator.spec.health import Health
from inferenceguard_operator.workloads.endpoints import Endpoint
from rigs.spot_checks import Checker, checked_pool, try_scoring

PEERS, REVISION, UNLIKELY = "WorseThanPeers", "WorseThanLastRevision", "UnlikelyAnswers"


def with_history(*names, tenants=3, usual=0.003, **options):
    """`rates` are by a group's name or letter, or by a tenant's number."""
    rollout, rates, chance = checked_pool(*names, **options), {}, random.Random(1)

    def is_unlikely(name, tenant):
        return chance.random() < next((rates[key] for key in ((name, tenant), name, name[0]) if key in rates), usual)

    return rollout, Checker(rollout, is_unlikely, tenants).check(900, per_tick=20), rates


def scorers(rollout):
    return [one for kin in status.view(rollout.pool).policy.spot_checks.revisions for one in kin.scorers]


def states(rollout):
    return [(row["state"], row["reason"]) for row in status.rows(rollout.pool)]


def test_enforce_takes_out_a_group_with_one_unlikely_answer_in_ten():
    rollout, checker, rates = with_history("a0", "a1", "a2")
    rates["a1"] = 0.1
    checker.check(600, until=lambda: rollout.warnings, per_tick=5)
    assert (rollout.ready, rollout.warnings) == ("a0 a2", [PEERS, "Quarantined"])


@pytest.mark.parametrize("names", [("a0", "a1"), ("a0", "a1", "a2")])
def test_a_convicted_group_that_stays_in_rotation_is_still_checked_and_so_stays_convicted(names):
    rollout, checker, rates = with_history(*names, action="Report")
    try_scoring(rollout)
    rates["a1"] = 1
    checker.check(300, until=lambda: rollout.pool.members["a1"].conviction)
    rules = rollout.wait(12).pool.policy.spot_checks
    assert sorted(ration.scorers_for(rules, "a1", names)) == [one for one in names if one != "a1"]
    for _ in range(30):
        checker.check(60)
    assert (states(rollout)[1], rollout.told("Recovered")) == (("Failing", PEERS), [])


def with_two_ranks_each(*names, **options):
    rollout, rates = checked_pool(*names, **options), {}
    for name in names:
        rollout.change(name, endpoints=tuple(Endpoint(name, name, rank, shares_port=True) for rank in range(2)))
    try_scoring(rollout.wait(2))
    return rollout.wait(12), Checker(rollout, lambda name, _: name in rates).check(100, per_tick=5), rates


def break_rank(rollout, name):
    rollout.answers[name] = lambda _: Result(Verdict.BROKEN, "token_loop")
    return rollout.wait(90)


def test_a_sound_rank_scores_and_a_bad_group_that_the_limit_keeps_in_is_named():
    rollout, checker, rates = with_two_ranks_each("a0", "a1")
    assert scorers(break_rank(rollout, "a0/rank-1")) == ["a0", "a1"]
    rates["a1"] = 1
    checker.check(120, until=lambda: rollout.pool.serving[2].conviction)
    assert (rollout.ready, states(rollout)[2], scorers(rollout)) == ("a0 a1", ("Failing", PEERS), ["a0"])
    assert "maxQuarantined is reached" in status.rows(rollout.pool)[2]["message"]


def test_a_port_does_not_score_while_its_bad_rank_stays_in_rotation():
    rollout, _, _ = with_two_ranks_each("a0", "a1", action="Report")
    assert scorers(break_rank(rollout, "a0/rank-1")) == ["a1"]


def test_evidence_against_a_port_outlasts_the_wait_for_its_canaries():
    rollout, checker, rates = with_two_ranks_each("a0", "a1")
    rates["a1"] = 1
    checker.check(60, until=lambda: rollout.warnings)
    assert (rollout.ready, rollout.warnings) == ("a0 a1", [PEERS])
    rollout.wait(20)
    assert checker.check(2).rollout.ready == "a0"


def test_a_sound_rank_is_not_blamed_for_the_unlikely_answers_of_one_that_canaries_find():
    rollout, checker, rates = with_two_ranks_each("a0", "a1")
    rates["a1"] = 1
    checker.check(60, until=lambda: rollout.warnings)
    assert [state for state, _ in states(break_rank(rollout, "a1/rank-1"))] == ["Healthy"] * 3 + ["Quarantined"]


def test_a_group_whose_peers_get_no_checks_is_still_named():
    rollout, checker, rates = with_two_ranks_each("a0")
    rates["a0"] = 1
    checker.check(30)
    assert states(rollout)[0] == ("Failing", UNLIKELY)


@pytest.mark.parametrize(
    ("names", "reason", "others"),
    [(("a0", "a1"), PEERS, "its peers at the same time"), (("a0",), UNLIKELY, "its revision before")],
)
def test_the_evidence_counts_no_answer_of_the_fault_on_the_other_side(names, reason, others):
    rollout, checker, rates = with_history(*names, tenants=1, usual=0)
    rates["a0"] = 1
    checker.check(100, until=lambda: rollout.told(reason))
    expected = f"100.0% of checked answers were unlikely, against 0.0% for the same callers on {others}."
    assert rollout.told(reason)[0].endswith(expected)


def test_report_names_it_once_keeps_it_in_and_tells_when_it_is_over():
    rollout, checker, rates = with_history("a0", "a1", "a2", mode="Report")
    rates["a1"] = 0.3
    checker.check(400, per_tick=5)
    assert (rollout.ready, rollout.warnings, states(rollout)[1]) == ("a0 a1 a2", [PEERS], ("Failing", PEERS))
    rates.clear()
    checker.check(500, per_tick=5)
    assert (states(rollout)[1][0], len(rollout.told("Recovered"))) == ("Healthy", 1)


@pytest.mark.parametrize("names", [("a0",), ("a0", "a1", "a2")])
def test_a_change_that_no_peer_escapes_is_named_and_convicts_nobody(names):
    rollout, checker, rates = with_history(*names)
    rates["a"] = 0.3
    checker.check(400, per_tick=5)
    assert (rollout.ready, set(states(rollout))) == (" ".join(names), {("Failing", UNLIKELY)})
    assert not rollout.pool.policy.all_bad


@pytest.mark.parametrize("usual", [0.003, 0.05, 0.3])
def test_a_steady_rate_raises_no_alarm_however_high(usual):
    rollout, checker, _ = with_history("a0", "a1", "a2", usual=usual)
    checker.check(1500, per_tick=10)
    assert rollout.warnings == []


def test_one_tenant_of_several_convicts_nobody():
    rollout, checker, rates = with_history("a0", "a1", "a2")
    rates["a1", 0] = 1
    checker.check(500, per_tick=5)
    assert rollout.warnings == []


@pytest.mark.parametrize(("mode", "ready"), [("Enforce", "a0 a1 b0"), ("Report", "a0 a1 b0 b1")])
def test_a_revision_with_unlikely_answers_is_named_and_under_enforce_held(mode, ready):
    rollout, checker, rates = with_history("a0", "a1", gated=True, mode=mode)
    rates["b"] = 0.3
    rollout.add("b0").wait(3)
    checker.check(500, until=lambda: rollout.told(REVISION), per_tick=5)
    assert "checked answers were unlikely" in rollout.told(REVISION)[0]
    assert rollout.add("b1").wait(5).ready == ready


def test_a_revision_is_not_blamed_for_what_the_last_one_does_beside_it():
    rollout, checker, rates = with_history("a0", "a1", gated=True)
    rates |= {"a": 0.3, "b": 0.3}
    rollout.add("b0").wait(3)
    checker.check(500, per_tick=5)
    assert rollout.told(REVISION) == []


def test_nobody_scores_until_one_group_has_survived_the_longest_prompt():
    rollout = checked_pool("a0", "a1")
    assert (try_scoring(rollout), try_scoring(rollout), scorers(rollout)) == ("a0", None, [])
    assert "yet to show that it survives" in rollout.condition["message"]
    assert (scorers(rollout.wait(12)), try_scoring(rollout)) == (["a0", "a1"], None)
    rollout.health = Health.model_validate({"spotChecks": {"maxPromptTokens": 4096}})
    assert (scorers(rollout.configure()), try_scoring(rollout)) == ([], "a0")


def test_a_revision_that_dies_of_the_first_try_gets_no_more():
    rollout = checked_pool("a0", "a1")
    try_scoring(rollout)
    rollout.answers["a0"] = lambda _: UNREACHABLE
    rollout.wait(120)
    assert (rollout.warnings, scorers(rollout), try_scoring(rollout)) == (["ProbeStopped"], [], None)
    assert "no spot checks on the revision a, because a replica failed" in rollout.condition["message"]


def test_a_scorer_that_fails_later_rests_and_one_that_hangs_up_stops_them_all():
    rollout = checked_pool("a0", "a1")
    try_scoring(rollout)

    def fail(ending):
        traffic = Traffic(guard="g", replica="a1", failed_scorings={ending})
        rollout.wait(12).pool.note_traffic("processor", traffic, rollout.now)
        return scorers(rollout.wait(1)), scorers(rollout.wait(12))

    assert fail(Ending.UNANSWERED) == (["a0"], ["a0", "a1"])
    assert fail(Ending.DROPPED) == ([], [])


def test_an_engine_that_refuses_is_named_in_status_and_seldom_asked():
    rollout = checked_pool("a0")
    try_scoring(rollout, Ending.REFUSED)
    assert (scorers(rollout.wait(300, step=10)), try_scoring(rollout)) == ([], None)
    assert "20 likeliest tokens" in rollout.condition["message"]


def test_another_engine_gets_a_note():
    rollout = checked_pool("a0", engine=Engine.TGI)
    assert (rollout.pool.policy.spot_checks, try_scoring(rollout)) == (None, None)
    assert "only vLLM and SGLang" in rollout.condition["message"]


@pytest.mark.parametrize(("tokens", "has_note"), [(10, True), (20_000, False)])
def test_a_budget_smaller_than_one_check_gets_a_note(tokens, has_note):
    rollout = checked_pool("a0", spotChecks={"tokensPerMinute": tokens})
    assert ("may read 2,118 tokens, and tokensPerMinute is only" in rollout.condition["message"]) is has_note


def test_every_operator_replica_gives_the_leaders_suspects_and_shares_of_the_tokens():
    rollout, checker, rates = with_history("a0", "a1", "a2", usual=0)
    try_scoring(rollout)
    rollout.pool.note_traffic("another", Traffic(guard="g", replica="a0"), rollout.wait(12).now)
    rates["a2"] = 1
    checker.check(30, until=lambda: rollout.pool.policy.spot_checks.suspects)
    told, model = rollout.pool.policy.spot_checks, rollout.pool.spot_checks.model
    assert (told.suspects, told.tokens_per_minute) == (("a2",), 10_000)
    rollout.restart_the_operator().pool.spot_checks.model = model
    assert rollout.pool.policy.spot_checks == told


@pytest.mark.parametrize("share", ["0%", "0.0%", "101%", "1", 1, "-1%", "1.%"])
def test_a_share_must_be_a_percentage(share):
    with pytest.raises(ValueError, match="must be a percentage"):
        Health.model_validate({"spotChecks": {"share": share}})
