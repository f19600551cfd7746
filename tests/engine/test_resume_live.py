"""Real engines go on with a text, and a thought, that another replica began."""

import pytest

from rigs.real.breaks import listen, resuming_gateway
from rigs.reasoner import reasoning_engine

APIS = ("chat", "completions", "responses")


@pytest.mark.vllm
@pytest.mark.filterwarnings("ignore:deprecated")  # The SDK says so of completions.
def test_a_resumed_stream_equals_the_unbroken_one(replicas):
    with resuming_gateway(replicas("vllm")) as running:
        for api in APIS:
            whole, heard = (listen(running.url, api, "tides", 10, break_after) for break_after in (None, 7))
            assert (heard.text, heard.finishes, heard.usage) == (whole.text, whole.finishes, whole.usage)
            assert len(heard.ids) == 1
        assert running.metric("inferenceguard_resumes_total", result="finished") == len(APIS)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=mark) for name, mark in (("vllm", pytest.mark.vllm), ("sglang", pytest.mark.sglang))
    ]
    + [pytest.param("llama.cpp", marks=pytest.mark.thorough)],
)
def reasoning(request):
    """A guard before one engine, which stands for two replicas."""
    with reasoning_engine(request.param) as url, resuming_gateway([url, url]) as running:
        yield running


@pytest.mark.parametrize("opener", ["the-model", "the-template"])
def test_a_stream_that_reasons_is_resumed_wherever_it_breaks(reasoning, opener):
    def hear(break_after=None):
        fields = {"chat_template_kwargs": {"open_thought": opener == "the-template"}}
        heard = listen(reasoning.url, "chat", "tides", 14, break_after, extra_body=fields)
        return heard.reasoning, heard.text, heard.finishes, heard.usage, heard.reasoning_tokens, len(heard.ids)

    whole, before = hear(), reasoning.metric("inferenceguard_resumes_total", result="finished")
    assert (whole[0], whole[1][:8]) == (" are five facts about tides:", "1. Tides")
    for break_after in (4, 7, 8, 11):  # Inside the thought, at its end, and inside the text.
        assert hear(break_after) == whole
    assert reasoning.metric("inferenceguard_resumes_total", result="finished") == before + 4
