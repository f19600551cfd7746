"""Two vLLM replicas, and the requests that only one of them can serve."""

import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from rigs.gateway import gateway
from rigs.llama import SERVED_NAME
from rigs.processes import wait_until
from rigs.real import vllm
from rigs.real.guard import discovering_gateway
from rigs.real.scenes import CAPITAL, request_for

pytestmark = pytest.mark.vllm


def test_a_stored_response_is_continued_retrieved_and_cancelled(replicas):
    with (
        discovering_gateway(*replicas("vllm")) as running,
        openai.OpenAI(base_url=f"{running.url}/v1", api_key="none", max_retries=0) as client,
    ):
        short = {"model": SERVED_NAME, "max_output_tokens": 17, "temperature": 0}
        for number in range(6):
            first = client.responses.create(input=f"Count on from {number}.", **short)
            assert client.responses.create(input="Go on.", previous_response_id=first.id, **short).output_text
            assert client.responses.retrieve(first.id).output_text == first.output_text
            long = client.responses.create(model=SERVED_NAME, input=f"Tell tale {number}.", background=True)
            assert client.responses.cancel(long.id).status == "cancelled"


@pytest.mark.minutes
def test_a_replica_whose_engine_hangs_leaves_rotation_and_its_callers_are_answered(replicas, record_property):
    def ask(number):
        request = request_for("chat", CAPITAL, 17) | {"stream": bool(number % 2)}
        return running.ask(request, headers={"x-session-id": str(number)}, timeout=300).status

    good, bad = replicas("vllm")
    spec = {"model": {"names": [SERVED_NAME]}, "health": {"action": "Quarantine", "canaries": [{"name": "answer"}]}}
    with gateway(good, bad, spec=spec) as running:
        wait_until(lambda: running.metric("inferenceguard_groups", state="Healthy") == 2, "the canaries", timeout=600)
        with vllm.slowed(bad, 130), ThreadPoolExecutor(4) as pool:
            since = time.monotonic()
            assert set(pool.map(ask, range(4))) == {200}
            record_property("seconds_to_quarantine", round(time.monotonic() - since, 1))
            named = {"group": bad.removeprefix("http://"), "reason": "Unresponsive"}
            assert running.metric("inferenceguard_bad_group_info", **named) == 1
