"""Real engines go on with a text, and a thought, that another replica began. One server stands for two replicas."""

import contextlib

import pytest

from rigs.llama import llama_server
from rigs.processes import wait_until
from rigs.real.breaks import listen, resuming_gateway
from rigs.reasoner import reasoning_engine

ENGINES = [
    pytest.param("vllm", marks=pytest.mark.vllm),
    pytest.param("sglang", marks=pytest.mark.sglang),
    pytest.param("llama.cpp", marks=pytest.mark.thorough),
]


def finished(running):
    return running.metric("inferenceguard_resumes_total", result="finished")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.filterwarnings("ignore:deprecated")  # The SDK says so of completions.
def test_a_resumed_stream_equals_the_unbroken_one(replicas, engine):
    apis = ("chat", "completions", "responses") if engine == "vllm" else ("chat", "completions")
    server = llama_server() if engine == "llama.cpp" else contextlib.nullcontext(replicas(engine)[0])
    with server as url, resuming_gateway([url, url]) as running:
        for api in apis:
            whole, heard = (listen(running.url, api, "tides", 10, break_after) for break_after in (None, 7))
            assert (heard.text, heard.finishes, heard.usage) == (whole.text, whole.finishes, whole.usage)
            assert len(heard.ids) == 1
        wait_until(lambda: finished(running) == len(apis), "each resume to be counted")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_stream_that_reasons_is_resumed_wherever_it_breaks(engine):
    def hear(open_thought, break_after=None):
        fields = {"chat_template_kwargs": {"open_thought": open_thought}}
        heard = listen(running.url, "chat", "tides", 14, break_after, extra_body=fields)
        return heard.reasoning, heard.text, heard.finishes, heard.usage, heard.reasoning_tokens, len(heard.ids)

    with reasoning_engine(engine) as url, resuming_gateway([url, url]) as running:
        for open_thought in (False, True):
            whole = hear(open_thought)
            assert (whole[0], whole[1][:8]) == (" are five facts about tides:", "1. Tides")
            for break_after in (4, 7, 8, 11):  # Inside the thought, at its end, and twice inside the text.
                assert hear(open_thought, break_after) == whole
        wait_until(lambda: finished(running) == 8, "each resume to be counted")
