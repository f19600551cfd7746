import asyncio

import pytest

from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.health import results
from inferenceguard_operator.health.cache_canary import AT_ONCE, CachedPrompts
from inferenceguard_operator.health.canaries import CACHE, canaries_for
from inferenceguard_operator.health.probe import SpeechHistory, probe
from inferenceguard_operator.health.results import BAD_CACHE, LEAKED, PASSED, UNABLE
from inferenceguard_operator.spec.health import Health
from rigs import replicas
from rigs.recalling import RecallingModel
from rigs.rollouts import Rollout, sound


@pytest.fixture
def model():
    return RecallingModel()


@pytest.fixture
def check(model):
    prompts = CachedPrompts()
    with replicas.Replica(model) as replica:

        def one_round(kind=Engine.VLLM):
            canaries = canaries_for(Health(), ModelPolicy(names=("demo",), engine=kind))
            canary = next(one for one in canaries if one.name == CACHE)
            ask = lambda one: probe([replica.address], one, Access(), SpeechHistory())  # noqa: E731
            return asyncio.run(prompts.check(canary, ask))

        yield one_round


def test_a_sound_cache_passes_and_each_round_adds_one_prompt_to_it(model, check):
    assert [check() for _ in range(3)] == [PASSED] * 3
    assert len(model.cached) == AT_ONCE + 2


@pytest.mark.parametrize("kind", [Engine.VLLM, Engine.LLAMA_CPP])
def test_a_cache_that_goes_bad_fails_until_it_is_dropped(model, check, kind):
    assert check(kind) == PASSED
    model.cached[next(reversed(model.cached))] = "I do not know."
    assert [check(kind) for _ in range(3)] == [BAD_CACHE] * 3
    model.cached.clear()
    assert check(kind) == PASSED


def test_a_cache_that_never_worked_fails(model, check):
    model.stores = "I do not know."
    assert check() == BAD_CACHE


def test_one_prompt_that_only_just_works_is_no_fault(model, check):
    assert check() == PASSED
    model.stores = "I do not know."
    assert check() == PASSED


def test_another_prompts_code_is_a_leak(model, check):
    assert check() == PASSED
    first, *_, last = model.cached
    model.cached[last] = model.cached[first]
    assert check() == LEAKED


def test_a_model_that_cannot_do_the_task_is_asked_once_and_not_blamed(model, check):
    model.is_able = False
    assert (check(), len(model.cached)) == (UNABLE, 1)


def test_a_busy_replica_gets_no_verdict():
    canary = next(one for one in canaries_for(Health(), ModelPolicy()) if one.name == CACHE)

    async def busy(_):
        return results.of_status(503)

    assert asyncio.run(CachedPrompts().check(canary, busy)) == results.of_status(503)


def but_for_the_cache(*answers):
    left = list(answers)
    return lambda canary: (left.pop(0) if len(left) > 1 else left[0]) if canary.name == CACHE else sound(canary)


def test_a_bad_cache_is_convicted_against_a_peer():
    rollout = Rollout("a0", "a1", "a2", gated=False, answers={"a1": but_for_the_cache(PASSED, BAD_CACHE)}).wait(90)
    assert (rollout.ready, rollout.warnings) == ("a0 a2", ["CanaryFailed", "Quarantined"])


def test_one_leak_convicts_and_passes_do_not_release_at_once():
    answers = {"a1": but_for_the_cache(PASSED, LEAKED, PASSED)}
    rollout = Rollout("a0", "a1", "a2", gated=False, answers=answers).wait(400, step=5)
    assert (rollout.ready, rollout.warnings) == ("a0 a2", ["CanaryFailed", "Quarantined"])
    assert rollout.wait(400, step=5).ready == "a0 a1 a2"


def test_bad_caches_everywhere_raise_the_alarm_and_refuse_nothing():
    rollout = Rollout("a0", "a1", gated=False, answers={"a": but_for_the_cache(BAD_CACHE)}, whenAllFail="Reject")
    assert (rollout.wait(90).warnings, rollout.ready) == (["AllReplicasFail"], "a0 a1")
    assert (rollout.pool.policy.refuses_all, rollout.pool.policy.all_bad) == (False, False)


@pytest.mark.parametrize(("answer", "ready"), [(UNABLE, "a0 b0"), (BAD_CACHE, "a0")])
def test_the_gate_holds_a_bad_cache_but_not_a_weak_model(answer, ready):
    assert Rollout("a0", answers={"b": but_for_the_cache(answer)}).add("b0").wait(20).ready == ready
