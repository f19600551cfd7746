"""Real llama.cpp, one copy with a NaN in its weights, and the real OpenAI SDK."""

import openai
import pytest

from rigs.gateway import gateway
from rigs.llama import llama_server

SPEC = {"model": {"names": ["smollm"]}, "health": {"canaries": []}}  # They would keep both servers busy.

pytestmark = pytest.mark.minutes


@pytest.fixture(scope="module")
def poisoned():
    with llama_server(poisoned=True) as url:
        yield url


def answer(url, stream):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        reply = client.chat.completions.create(
            model="smollm", messages=messages, max_tokens=24, temperature=0, stream=stream
        )
        if stream:
            return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
        return reply.choices[0].message.content


def test_beside_a_healthy_replica_every_request_gets_a_good_answer(poisoned):
    assert len(set(answer(poisoned, stream=False))) == 1
    with llama_server() as healthy, gateway(poisoned, healthy, spec=SPEC) as running:
        for stream in (False, False, True, True):
            assert "Paris" in answer(running.url, stream)
        assert running.metric("inferenceguard_faults_total", code="token_loop") >= 2


def test_alone_it_makes_the_sdk_raise(poisoned):
    with gateway(poisoned, spec=SPEC) as running:
        for stream in (False, True):
            with pytest.raises(openai.InternalServerError) as raised:
                answer(running.url, stream)
            assert (raised.value.status_code, raised.value.code) == (502, "token_loop")
