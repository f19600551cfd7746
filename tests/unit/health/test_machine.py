"""The transition table by itself, and then a whole pool under random events."""

import random

import pytest

from inferenceguard_operator.health import machine as m
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.machine import Stage, Standing
from inferenceguard_operator.health.results import PASSED, TIMED_OUT, UNREACHABLE, Result, Verdict, of_status
from inferenceguard_operator.health.stored import Loss
from inferenceguard_operator.workloads.endpoints import Endpoint
from inferenceguard_operator.workloads.groups import Group, PodRef
from rigs.rollouts import Rollout, sound

GROUP = Group("a", "a", (Endpoint("a"),), gated=(PodRef("a", "a"),))
ADMITTED, CLEARED, OUT, BACK = m.Admitted(), m.Cleared(), m.TakenOut(), m.PutBack()
DOUBT, FIRM = m.Objection("Perhaps."), m.Objection("Surely.", is_firm=True)
BY_CANARY = m.Guilty(Reason.CANARY_FAILED, "It failed.", "answer")
BY_TRAFFIC = m.Guilty(Reason.RETRIES_SUCCEED_ELSEWHERE, "It lost.")
FINDINGS = [ADMITTED, CLEARED, OUT, BACK, DOUBT, FIRM, BY_CANARY, BY_TRAFFIC, m.FellSilent(), m.Spoke(), m.Withdrawn()]
FINDINGS += [m.AlreadyHeld(), m.Pardoned(keeps_strikes=True), m.Pardoned(keeps_strikes=False)]
LOST = m.LostPod(Loss(message="It is gone.", is_fatal=True))
FINDINGS += [LOST, m.Rejoined()]
EMPTY = Result(Verdict.BROKEN, "empty_response")


def step(standing, finding, now):
    return m.step(standing, finding, m.Circumstances(GROUP, now, interval=60, success_threshold=3))


def play(*script):
    """A number is seconds that pass."""
    standing, told, now = Standing(), [], 0
    for item in script:
        if isinstance(item, int):
            now += item
        else:
            standing, events = step(standing, item, now)
            told += [event.reason for event in events]
    return standing, " ".join(told)


STORIES = {
    "a-doubt-holds-nothing": ([DOUBT], Stage.VERIFYING, ""),
    "held-is-told-once": ([FIRM, DOUBT, FIRM], Stage.HELD, "Held"),
    "and-not-again-by-a-new-operator": ([m.AlreadyHeld(), FIRM], Stage.HELD, ""),
    "a-pardon-does-not-admit": ([FIRM, m.Pardoned(keeps_strikes=True)], Stage.VERIFYING, "Held"),
    "the-gate-is-passed-once": ([ADMITTED, FIRM, m.AlreadyHeld()], Stage.SERVING, ""),
    "a-conviction-goes-through-the-gate": ([BY_CANARY, ADMITTED], Stage.CONVICTED, "CanaryFailed"),
    "one-conviction-at-a-time": ([ADMITTED, BY_CANARY, BY_TRAFFIC], Stage.CONVICTED, "CanaryFailed"),
    "silence-convicts-nobody": ([ADMITTED, m.FellSilent(), m.Spoke()], Stage.SERVING, ""),
    "a-loss-is-told-once": ([ADMITTED, LOST, LOST, m.Rejoined(), m.Rejoined()], Stage.SERVING, "PodLost Recovered"),
    "nothing-is-lost-at-the-gate": ([LOST], Stage.VERIFYING, ""),
    "by-annotation": ([ADMITTED, OUT], Stage.SET_ASIDE, "Quarantined"),
    "needed-though-bad": ([ADMITTED, BY_CANARY, OUT, BACK], Stage.CONVICTED, "CanaryFailed Quarantined Released"),
    "mended": ([ADMITTED, BY_CANARY, OUT, CLEARED, BACK], Stage.SERVING, "CanaryFailed Quarantined Recovered Released"),
    "time-is-served-first": ([ADMITTED, BY_TRAFFIC, 599, CLEARED], Stage.CONVICTED, "RetriesSucceedElsewhere"),
    "unless-withdrawn": ([ADMITTED, BY_TRAFFIC, m.Withdrawn()], Stage.SERVING, "RetriesSucceedElsewhere Recovered"),
}


@pytest.mark.parametrize(("script", "stage", "told"), STORIES.values(), ids=STORIES)
def test_transitions(script, stage, told):
    standing, said = play(*script)
    assert (standing.stage, said) == (stage, told)


@pytest.mark.parametrize(
    ("script", "seconds"),
    [
        pytest.param([BY_CANARY], 0, id="canaries-alone-release"),
        pytest.param([BY_CANARY, CLEARED, BY_CANARY], 360, id="a-relapse"),
        pytest.param([BY_CANARY, CLEARED, 86401, CLEARED, BY_CANARY], 0, id="after-probation"),
        pytest.param([BY_TRAFFIC, 400, BY_TRAFFIC], 1000, id="still-failing-in-rotation"),
        pytest.param([BY_TRAFFIC, m.Withdrawn()] * 9 + [BY_TRAFFIC], 7200, id="at-most"),
    ],
)
def test_the_time_to_serve(script, seconds):
    conviction = play(ADMITTED, *script)[0].conviction
    assert conviction.held_until - conviction.since == seconds


@pytest.mark.parametrize("seed", range(20))
def test_the_invariants_hold_in_any_order_of_findings(seed):
    chance, stages = random.Random(seed), set()
    for _ in range(20):
        before, now = Standing(), 0
        for finding in chance.choices(FINDINGS, k=50):
            now += chance.choice([0, 1, 300])
            after, events = step(before, finding, now)
            waited, waits = before.stage in m.AT_THE_GATE, after.stage in m.AT_THE_GATE
            assert waits == (waited and finding is not ADMITTED)
            assert waits or bool(after.conviction) == (after.stage in (Stage.CONVICTED, Stage.QUARANTINED))
            if before.conviction and not after.conviction:
                is_served = finding is CLEARED and now >= before.conviction.held_until
                assert is_served or isinstance(finding, m.Pardoned | m.Withdrawn)
            if (before.stage in m.OUT) != (after.stage in m.OUT):
                assert (finding in (OUT, BACK), len(events)) == (True, 1)
            assert not events or after != before
            stages.add((before := after).stage)
    assert stages == set(Stage)


@pytest.mark.parametrize("seed", range(30))
def test_no_upheaval_lets_a_bad_revision_in_or_a_bad_group_back(seed):
    chance = random.Random(seed)
    results = [EMPTY, of_status(400), TIMED_OUT, UNREACHABLE]
    rollout = Rollout("a1", "a2", "a3", answers={"b": lambda _: EMPTY}).add("b1")
    rollout.answers["a3"] = lambda _: EMPTY
    rollout.wait(70).answers["b"] = lambda _: chance.choice(results)
    upheavals = [
        rollout.restart_the_operator,
        lambda: rollout.unlist(*rollout.groups),
        lambda: rollout.unlist("a3", "b1"),
        rollout.unlist,
        lambda: rollout.change("b1", is_whole=chance.choice([True, False, None])),
        lambda: rollout.answers.update(a1=chance.choice([sound, lambda _: PASSED])),
    ]
    for upheaval in chance.choices(upheavals, k=25):
        upheaval()
        assert rollout.wait(chance.choice([0, 1, 70]), step=5).ready in ("", "a1 a2")
    assert rollout.unlist().ready == "a1 a2"
    assert (len(rollout.told("Held")), len(rollout.told("Quarantined")), rollout.told("Released")) == (1, 1, [])
