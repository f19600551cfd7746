import asyncio
import math
import random

import pytest

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_operator.health import Monitor, status
from inferenceguard_operator.health.samples import Missing, Sample, take
from inferenceguard_operator.spec.health import Health
from rigs import replicas
from rigs.engine import json_reply
from rigs.rollouts import Rollout, group_at

MODEL = ModelPolicy(names=("demo",))
ROUND = 300
KEPT = [{"name": "answer"}]


def at(shift, noise=0.0, seed=0):
    """Samples that are `shift` from those of `at(0)`."""
    chance = random.Random(seed)

    def sample():
        moves = [shift + chance.gauss(0, noise) for _ in range(12)]
        return Sample(odds=[{"yes": 0.3 + move, "no": 0.7 - move} for move in moves])

    return sample


def pool(*shifts, gated=False, agreement="Enforce", **health):
    samples = {f"a{number}": at(shift) for number, shift in enumerate(shifts, 1)}
    rollout = Rollout(*samples, gated=gated, samples=samples, agreement=agreement, canaries=KEPT, **health)
    return rollout.wait(100)


@pytest.mark.parametrize("size", [2, 3, 8])
@pytest.mark.parametrize(("agreement", "state"), [("Report", "Failing"), ("Enforce", "Quarantined")])
def test_a_group_that_moves_away_is_named_and_comes_back(size, agreement, state):
    rollout = pool(*[0] * size, agreement=agreement)
    rollout.samples["a2"] = at(0.08)
    row = status.rows(rollout.wait(ROUND + 20).pool)[1]
    assert (row["state"], row["reason"], rollout.condition["status"]) == (state, "Disagrees", "False")
    assert "0.080 from its nearest peer's" in row["message"]
    assert rollout.wait(3600, 10).warnings == ["Disagrees", "Quarantined"][: 1 + (agreement == "Enforce")]
    rollout.samples["a2"] = at(0)
    assert (rollout.wait(1200, 10).condition["status"], len(rollout.told("Recovered"))) == ("True", 1)


def test_a_conviction_outlives_the_operator_until_the_group_agrees_again():
    rollout = pool(0, 0)
    rollout.samples["a2"] = at(0.1)
    assert rollout.wait(ROUND + 20).restart_the_operator().wait(3600, 10).ready == "a1"
    rollout.samples["a2"] = at(0)
    assert rollout.wait(900, 10).ready == "a1 a2"


@pytest.mark.parametrize(
    ("shifts", "ready", "warnings"),
    [
        pytest.param((0, 0, 0.3), "a1 a2", ["Disagrees", "Quarantined"], id="far-off-from-its-start"),
        pytest.param((0, 0, 0.03), "a1 a2 a3", [], id="other-hardware"),
        pytest.param((0, 0, 0.1), "a1 a2 a3", ["Disagrees"], id="perhaps-other-hardware"),
        pytest.param((0, 0, 0, 0.4, 0.4), "a1 a2 a3 a4 a5", [], id="two-camps"),
        pytest.param((0, 0, 0.2, 0.2, 0.5), "a1 a2 a3 a4 a5", [], id="three-camps"),
        pytest.param((0, 0.4), "a1 a2", [], id="one-against-one"),
    ],
)
@pytest.mark.thorough
def test_only_a_far_outlier_is_convicted_without_a_past(shifts, ready, warnings):
    rollout = pool(*shifts).wait(86400, 60)
    assert (rollout.ready, rollout.warnings) == (ready, warnings)


def test_the_last_of_its_hardware_is_not_convicted_when_its_twin_leaves():
    assert pool(0, 0, 0.1, 0.1).remove("a4").wait(86400 * 2, 120).ready == "a1 a2 a3"


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_pool_that_changes_as_one_is_told_of_once_and_convicts_nobody(size):
    rollout = pool(*[0] * size)
    rollout.samples = {"a": at(0.3)}
    assert rollout.wait(3600, 5).warnings == ["ProbabilitiesChanged"] * size


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_template_that_holds_the_date_alarms_nobody_at_midnight(size):
    rollout = pool(*[0] * size)
    rollout.samples = {"a": lambda: at(0.2 * (rollout.now // 86400))()}
    assert rollout.wait(86400 - 2000, 100).wait(3000, 2).warnings == []


@pytest.mark.parametrize("noises", [(0.1, 0.1, 0.1), (0, 0, 0.1), (0, 0.1), (0.1,)], ids=str)
def test_noise_well_over_the_least_limit_is_learned(noises):
    rollout = pool(*[0] * len(noises))
    rollout.samples = {f"a{number}": at(0, noise, number) for number, noise in enumerate(noises, 1)}
    assert (rollout.wait(300 * ROUND, 100).warnings, rollout.rounds > 300) == ([], True)


def test_a_noisy_pool_still_finds_what_stands_out_of_its_noise():
    rollout = pool(0, 0, 0)
    rollout.samples = {"a1": at(0, 0.03, 1), "a2": at(0, 0.03, 2), "a3": at(0.3, 0.03, 3)}
    assert rollout.wait(2 * ROUND).ready == "a1 a2"


@pytest.mark.parametrize(
    ("agreement", "shift", "ready", "told"),
    [
        ("Report", 0.3, "a1 a2 b1", "Differs"),
        ("Enforce", 0.3, "a1 a2", "Differs"),
        ("Enforce", 0.02, "a1 a2 b1", "Agrees"),
    ],
)
def test_a_new_revisions_distance_is_reported_and_may_hold_the_gate(agreement, shift, ready, told):
    rollout = pool(0, 0, gated=True, agreement=agreement)
    rollout.samples["b"] = at(shift)
    assert rollout.add("b1").wait(3).ready == rollout.wait(ROUND).ready == ready
    assert rollout.told(f"Revision{told}") == [f"The revision b is {shift:.3f} from a in its token probabilities."]
    assert f"The revision b is {shift} from the one before it." in rollout.condition["message"]


def test_a_held_revision_stays_held_under_a_new_leader_until_accepted_and_a_rollback_is_free():
    rollout = pool(0, 0, gated=True)
    rollout.samples |= {"a": at(0), "b": at(0.3)}
    assert rollout.add("b1").wait(5).restart_the_operator().wait(100).ready == "a1 a2"
    assert rollout.change("b1", acceptance="yes").add("b2").wait(5).ready == "a1 a2 b1 b2"
    assert rollout.remove("a1", "a2").wait(ROUND).add("a3").wait(5).ready == "b1 b2 a3"


def test_an_engine_without_logprobs_gets_a_note_holds_nothing_and_is_seldom_asked():
    rollout = Rollout("a1", agreement="Enforce").wait(3000, 10)
    assert "the engine gives no top_logprobs" in rollout.condition["message"]
    assert (rollout.rounds, rollout.add("b1").wait(3).ready) == (1, "a1 b1")


def test_off_takes_no_sample_and_ends_a_conviction():
    assert pool(0, 0, 0.4, agreement="Off").wait(ROUND).rounds == 0
    rollout = pool(0, 0, 0.4)
    assert rollout.ready == "a1 a2"
    rollout.health = Health(agreement="Off")
    assert rollout.configure().wait(1).ready == "a1 a2 a3"


def test_a_token_that_just_missed_the_other_list_adds_nothing():
    ours, theirs = Sample(odds=[{"a": 0.5, "b": 0.1}]), Sample(odds=[{"a": 0.5, "c": 0.1}])
    assert (ours.distance(theirs), ours.distance(Sample(odds=[{"x": 0.9, "y": 0.1}]))) == (0, pytest.approx(0.8))


def with_logprobs(yes):
    def behaviour(request):
        if not request.json.get("logprobs"):
            return replicas.healthy(request)
        top = [{"token": "Yes", "logprob": math.log(yes)}, {"token": "No", "logprob": math.log(1 - yes)}]
        return json_reply({"choices": [{"logprobs": {"content": [{"top_logprobs": top}]}}]})

    return behaviour


def with_vectors(vector):
    def behaviour(request):
        if request.path != "/v1/embeddings":
            return json_reply({}, 404)
        rows = [[1, 0], [1, 0.1], [0, 1]] if len(request.json["input"]) == 3 else [vector] * 10
        return json_reply({"data": [{"embedding": row} for row in rows]})

    return behaviour


@pytest.mark.parametrize(
    ("behaviour", "embeds", "missing"),
    [
        (replicas.healthy, False, Missing.UNSUPPORTED),
        (lambda _: json_reply({}, 400), False, Missing.UNSUPPORTED),
        (
            lambda _: json_reply({"choices": [{"logprobs": {"content": [{"top_logprobs": 7}]}}]}),
            False,
            Missing.UNSUPPORTED,
        ),
        (replicas.overloaded, False, Missing.FOR_NOW),
        (with_vectors([0, 0]), True, Missing.FOR_NOW),
        (with_vectors("text"), True, Missing.FOR_NOW),
    ],
)
async def test_what_is_not_a_sample(behaviour, embeds, missing):
    with replicas.Replica(behaviour) as replica:
        assert await take(EngineClient(replica.address, timeout_seconds=60), MODEL, embeds) is missing


@pytest.mark.parametrize(
    ("good", "bad"),
    [(with_logprobs(0.3), with_logprobs(0.7)), (with_vectors([1, 0]), with_vectors([1, 2]))],
    ids=["chat", "embeddings"],
)
async def test_the_monitor_convicts_a_replica_that_passes_every_canary(good, bad):
    monitor, events = Monitor(), asyncio.Queue()
    monitor.on_event = lambda _, event: events.put_nowait((event.reason, event.group.name))
    health = Health(agreement="Enforce", interval="200ms", canaries=[*KEPT, {"name": "embedding"}])
    with replicas.Replica(good) as one, replicas.Replica(good) as two, replicas.Replica(bad) as odd:
        monitor.watch(Policy(name="g", model=MODEL), health, [group_at(each.address) for each in (one, two, odd)])
        running = asyncio.create_task(monitor.run())
        try:
            assert await asyncio.wait_for(events.get(), 120) == ("Disagrees", odd.address)
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
    assert odd.address not in monitor.view("g").replicas
    series = {(one.name, one.labels.get("group")): one for family in monitor.collect() for one in family.samples}
    assert series["inferenceguard_bad_group_info", odd.address].labels["reason"] == "Disagrees"
    assert series["inferenceguard_agreement_distance", odd.address].value > 0.3
