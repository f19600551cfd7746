"""What is remembered of convictions and holds, and which nodes they accuse."""

import pytest

from inferenceguard_operator.health import metrics, nodes
from inferenceguard_operator.health.results import Result, Verdict
from rigs.rollouts import Rollout


def broken(_):
    return Result(Verdict.BROKEN, "empty_response")


def placed(**groups):
    rollout = Rollout(interval="5s")
    for name, where in groups.items():
        rollout.add(name, nodes=tuple(where.split()), was_admitted=True)
    return rollout.wait(2)


def convict(rollout, *names):
    for name in names:
        rollout.answers[name] = broken
        assert rollout.wait(15).pool.members[name].conviction
        rollout.remove(name)
    return rollout


def accused(*rollouts):
    found = nodes.suspects({str(number): one.pool.incidents.blames for number, one in enumerate(rollouts)})
    return " ".join(sorted({one.node for own in found.values() for one in own}))


def test_the_last_ten_outlive_their_pods_and_the_operator():
    rollout = placed(a0="x", **{f"a{number}": f"n{number}" for number in range(1, 11)})
    convict(rollout, *(f"a{number}" for number in range(1, 11)))
    rollout.answers["b"] = lambda _: Result(Verdict.REFUSED, "status 400")
    rollout.add("b1", nodes=("y",)).wait(30).restart_the_operator().wait(30).remove("b1").restart_the_operator()
    told = [(one.pod, one.nodes, one.reason) for one in rollout.pool.incidents.latest]
    assert told == [*((f"a{number}", [f"n{number}"], "CanaryFailed") for number in range(2, 11)), ("b1", ["y"], "Held")]


@pytest.mark.parametrize(
    ("groups", "bad", "expected"),
    [
        pytest.param({"a1": "x", "a2": "x", "a3": "y"}, "a1 a2", "x", id="two-on-one-node"),
        pytest.param({"a1": "x", "a2": "y"}, "a1", "", id="one-is-no-pattern"),
        pytest.param({"a1": "x", "a2": "y", "a3": "z"}, "a1 a2", "", id="two-on-two-nodes"),
        pytest.param({"a1": "x p", "a2": "x q", "a3": "y z"}, "a1 a2", "x", id="only-what-they-share"),
        pytest.param({"a1": "x p", "a2": "x p", "a3": "p q", "a4": "y z"}, "a1 a2", "x", id="a-sound-group-excuses"),
        pytest.param({"a1": "x", "a2": "x", "a3": "x"}, "a1 a2", "", id="one-node-cluster"),
        pytest.param({"a1": "y", "b1": "x", "b2": "x"}, "b1 b2", "", id="bad-revision"),
        pytest.param({"a1": "z", "b1": "x", "b2": "x", "b3": "y"}, "b1 b2 b3", "", id="a-revision-that-fails-in-time"),
        pytest.param(
            {"a0": "z", "a1": "p", "a2": "q", "a3": "r", "a4": "x", "a5": "x"}, "a1 a2 a3 a4 a5", "", id="by-chance"
        ),
    ],
)
def test_which_node_is_accused(groups, bad, expected):
    assert accused(convict(placed(**groups), *bad.split()).restart_the_operator()) == expected


def test_one_group_that_relapses_accuses_no_node():
    rollout = placed(a1="x", a2="y")
    for _ in range(2):
        rollout.answers["a1"] = broken
        rollout.wait(30).answers.clear()
        rollout.wait(100)
    assert (len(rollout.told("CanaryFailed")), accused(rollout)) == (2, "")


def test_groups_of_different_guards_add_up_for_a_week():
    first, second = (convict(placed(**{name: "x", "a9": "y"}), name) for name in ("a1", "a2"))
    guards = {"one": (first.pool, metrics.Counts()), "two": (second.pool, metrics.Counts())}
    (family,) = (one for one in metrics.families(guards) if one.name == "inferenceguard_suspect_node_info")
    assert sorted(tuple(one.labels.values()) for one in family.samples) == [("one", "x"), ("two", "x")]
    assert accused(first.wait(6 * 86400, step=86400), second) == "x"
    assert accused(first.wait(86400, step=86400), second) == ""
