"""Real vLLM goes on with a text that another replica began."""

import pytest

from rigs.real.breaks import listen, resuming_gateway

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
