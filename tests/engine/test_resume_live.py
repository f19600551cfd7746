"""Real engines go on with a text, and a thought, that another replica began. One server stands for two replicas."""

import contextlib
import re
from dataclasses import replace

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
_PIECE = re.compile(r"(text|thinking).delta")


def finished(running):
    return running.metric("inferenceguard_resumes_total", result="finished")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.filterwarnings("ignore:deprecated")  # The SDK says so of completions.
def test_a_resumed_stream_equals_the_unbroken_one(replicas, engine):
    apis = ("chat", "completions", "responses", "messages") if engine == "vllm" else ("chat", "completions")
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


@pytest.mark.vllm
@pytest.mark.parametrize("api", ["messages", "responses"])
def test_so_is_a_response_or_a_message_and_it_has_the_events_of_an_unbroken_one(api):
    def hear(open_thought, break_after=None):
        fields = {"chat_template_kwargs": {"open_thought": open_thought}}
        heard = listen(running.url, api, "tides", 14, break_after, extra_body=fields)
        return replace(heard, ids=len(heard.ids), longest_pause_seconds=0)

    with reasoning_engine("vllm") as url, resuming_gateway([url, url]) as running:
        for open_thought in (False, True):
            whole = hear(open_thought)
            assert (whole.reasoning, whole.text[:8]) == (" are five facts about tides:", "1. Tides")
            thought, text = (
                [count for count, (kind, part) in enumerate(whole.shape, 1) if part == wanted and _PIECE.search(kind)]
                for wanted in (0, 1)
            )
            for break_after in (thought[2], thought[-1], text[0], text[3], text[-1]):
                assert hear(open_thought, break_after) == whole, running.program.output()[-1000:]
        wait_until(lambda: finished(running) == 10, "each resume to be counted")
