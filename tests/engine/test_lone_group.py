"""A sound small model, however poor with tools, must never have its requests with tools refused."""

import functools

import pytest

from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.health import comparisons
from inferenceguard_operator.health.canaries import WITH_TOOLS, canaries_for, tool_questions
from inferenceguard_operator.health.probe import SpeechHistory, probe
from inferenceguard_operator.health.results import PASSED
from inferenceguard_operator.spec.health import Health
from rigs.llama import SERVED_NAME, llama_server
from rigs.real import ollama
from rigs.smollm import LARGER_MODEL, MODEL

SERVERS = {
    "llama.cpp": functools.partial(llama_server, context_length=ollama.WINDOW, flags=("--parallel", 1)),
    "ollama": ollama.server,
}
POLICY = ModelPolicy(names=(SERVED_NAME,), context_length=ollama.WINDOW)

pytestmark = [pytest.mark.minutes, pytest.mark.timeout(1200)]


@pytest.mark.parametrize("model", [MODEL, LARGER_MODEL])
@pytest.mark.parametrize("engine", SERVERS)
async def test_a_sound_model_passes_both_of_the_tests_that_a_refusal_needs(engine, model, record_property):
    with SERVERS[engine](model=model) as url:

        def ask(canary):
            return probe([url.removeprefix("http://")], canary, Access(), SpeechHistory(), 300, silence_seconds=300)

        (first,) = (canary for canary in canaries_for(Health(), POLICY) if canary.name == WITH_TOOLS)
        assert await ask(first) == PASSED
        questions = tool_questions(POLICY)
        # Any one of these acquits a group, so the number passed is the margin.
        results = {with_tools.body["messages"][0]["content"]: await ask(with_tools) for with_tools, _ in questions}
        record_property("passed", passed := sum(result == PASSED for result in results.values()))
        assert passed >= 3, results
        assert not await comparisons.fails_with_tools(ask, questions)
