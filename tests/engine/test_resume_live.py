"""Real vLLM goes on with a text that another replica began."""

import pytest

from rigs.real.breaks import listen, resuming_gateway


@pytest.mark.vllm
def test_a_resumed_stream_equals_the_unbroken_one(replicas):
    with resuming_gateway(replicas("vllm")) as running:
        for api in ("chat", "completions"):
            whole = listen(running.url, api, "tides", 16)
            for break_after in (5, 12):
                heard = listen(running.url, api, "tides", 16, break_after)
                assert (heard.text, heard.finishes, heard.usage) == (whole.text, whole.finishes, whole.usage)
                assert len(heard.ids) == 1
        assert running.metric("inferenceguard_resumes_total", result="finished") == 4
