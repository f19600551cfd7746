import pytest

from inferenceguard_filters.attempts.culprits import (
    crashes_by_request,
    crashes_of,
    delay_seconds,
    is_culprit,
    trial_replica,
)
from inferenceguard_filters.contract.reports import FATE_SECONDS, Fate, latest_fates
from inferenceguard_filters.dialects.effects import has_side_effects
from inferenceguard_filters.dialects.identity import work_digest

A, B, C, A_AGAIN, ANSWERED = ("a", 0), ("b", 1), ("c", 2), ("a", 300), ("", 0.5)


def fates(request, *deaths):
    return [
        Fate(guard="g", request=request, replica=replica, at=at, died_after_seconds=age)
        for (replica, at), age in deaths
    ]


@pytest.mark.parametrize(
    ("lives", "culprits"),
    [
        pytest.param({"x": [(A, 0.1)]}, "", id="one-death-proves-nothing"),
        pytest.param({"x": [(A, 0.1), (A, 0.2)]}, "", id="nor-do-two-copies-in-it"),
        pytest.param({"x": [(A, 0.1), (B, 0.3)]}, "x", id="two-deaths"),
        pytest.param({"x": [(A, 0.1), (A_AGAIN, 0.1)]}, "x", id="a-lone-replica-twice"),
        pytest.param({"x": [(A, 0.1), (ANSWERED, None), (B, 0.1)]}, "", id="answered-in-between"),
        pytest.param({"x": [(A, 0.1), (("c", 0.5), None), (B, 0.1)]}, "x", id="turned-away-in-between"),
        pytest.param({"x": [(A, 1), (A, 20), (B, 20), (B, 1)]}, "x", id="the-oldest-copies-count"),
        pytest.param({"x": [(A, 40), (B, 2)]}, "x", id="nothing-else-explains-them"),
        pytest.param({"x": [(A, 40), (B, 2)], "y": [(A, 1), (ANSWERED, None)]}, "x", id="the-other-was-cleared"),
        pytest.param({"x": [(A, 40), (B, 2)], "y": [(A, 1)], "z": [(B, 1)]}, "", id="two-unrelated-deaths"),
        pytest.param({"x": [(A, 0.1), (B, 0.1)], "y": [(A, 9), (B, 0.1)]}, "x", id="an-older-bystander"),
        pytest.param({"x": [(A, 20), (B, 21)], "y": [(A, 3), (B, 21)]}, "x", id="a-younger-bystander"),
        pytest.param({"x": [(A, 1), (B, 1)], "y": [(A, 1), (B, 1)]}, "", id="a-tie"),
        pytest.param({"x": [(A, 1), (B, 1), (C, 1)], "y": [(A, 1), (B, 1)]}, "x", id="a-third-death-breaks-it"),
    ],
)
def test_who_is_blamed(lives, culprits):
    crashes = {request: crashes_of(fates(request, *deaths)) for request, deaths in lives.items()}
    assert "".join(request for request in lives if is_culprit(request, crashes)) == culprits


@pytest.mark.parametrize("age", [0.05, 1, 3, 10])
@pytest.mark.parametrize("poison", "wxyz")
def test_suspects_that_were_sent_together_are_told_apart_by_the_second_death(poison, age):
    first = [fate for request in "wxyz" for fate in fates(request, (A, age))]
    sent_at = {fate.request: delay_seconds(fate, first, "b", "b") for fate in first}
    died_at = sent_at[poison] + age
    second = [fate for request, at in sent_at.items() if at < died_at for fate in fates(request, (B, died_at - at))]
    suspects = crashes_by_request(first + second)
    assert [request for request in "wxyz" if is_culprit(request, suspects)] == [poison]


def test_a_suspect_waits_only_for_those_of_its_age_that_go_to_its_replica():
    (young,), (old,) = fates("x", (A, 1)), fates("y", (A, 9))
    assert [delay_seconds(one, [young, old], "b", "b") for one in (young, old)] == [0, 0]
    (twin,), theirs = fates("z", (A, 1)), trial_replica([young], [young], "bc")
    assert [one for one in "bc" if delay_seconds(twin, [young, twin], one, "bc")] == [theirs]


def test_a_suspect_keeps_to_one_replica_until_that_dies_or_fails_it():
    own = fates("x", (A, 1))
    first = trial_replica(own, own, "abcd")
    assert first == trial_replica(own, own, "dcba") != "a"
    assert trial_replica(own, own + fates("y", ((first, 2), None)), "abcd") == first
    for news in (fates("y", ((first, 2), 1)), fates("x", ((first, 2), None))):
        assert trial_replica(own, own + news, "abcd") not in ("a", first, None)
    assert trial_replica(own, own, "a") is None


@pytest.mark.parametrize(("back_at", "trial"), [(-20, None), (-5, "b"), (5, None)])
def test_it_may_be_one_that_was_back_before_the_suspects_crash(back_at, trial):
    own = fates("x", (A, 1))
    assert trial_replica(own, own + fates("", (("b", -10), 0), (("b", back_at), None)), "ab") == trial


@pytest.mark.parametrize("prompt", ["Why?", "\ud83d"], ids=["text", "half-a-surrogate-pair"])
def test_only_what_the_engine_computes_makes_a_new_request(prompt):
    body = {"prompt": prompt, "seed": 1}
    assert work_digest(body) == work_digest({"stream": True, "seed": 1, "user": "ann", "prompt": prompt, "n": None})
    assert len(set(map(work_digest, [body, body | {"seed": 2}, body | {"prompt": prompt + "!"}]))) == 3


def test_a_death_is_forgotten_and_one_heard_twice_counts_once():
    old, new = fates("x", (A, 1), (A_AGAIN, 1))
    assert latest_fates([new, old, new], now=FATE_SECONDS + 1) == [new]


@pytest.mark.parametrize(
    ("api", "body", "expected"),
    [
        ("responses", {"tools": [{"type": "function"}, {"type": "mcp"}]}, True),
        ("responses", {"tools": [{"type": "code_interpreter"}]}, True),
        ("responses", {"tools": [{"type": "a_tool_of_next_year"}]}, True),
        ("responses", {"background": True}, True),
        ("responses", {"conversation": "conv_1"}, True),
        ("messages", {"mcp_servers": [{"url": "https://mail.example"}]}, True),
        ("responses", {"tools": [{"type": "function"}, {"type": "web_search"}], "background": False}, False),
        ("messages", {"tools": [{"name": "mail"}, {"type": "bash_20250124"}]}, False),
        ("chat", {"tools": [{"type": "mcp"}]}, False),
    ],
)
def test_which_requests_have_side_effects(api, body, expected):
    assert has_side_effects(api, body) is expected
