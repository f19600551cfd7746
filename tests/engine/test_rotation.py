"""Two vLLM replicas behind a guard with no settings at all. One gets a NaN in its weights while it runs."""

import itertools
import time

import openai
import pytest

from rigs.gateway import gateway
from rigs.processes import wait_until
from rigs.real import vllm
from rigs.real.scenes import CAPITAL, request_for

pytestmark = pytest.mark.vllm


def _answers(running):
    """One caller's answers, streamed and whole by turns. The SDK raises on any failure, and retries nothing."""
    request = request_for("chat", CAPITAL, 17)  # On a budget of 16, an empty answer would be no fault.
    with openai.OpenAI(base_url=f"{running.url}/v1", api_key="none", max_retries=0) as client:
        for number in itertools.count():
            request["extra_headers"] = {"x-session-id": str(number)}  # Or affinity would keep to one replica.
            yield client.chat.completions.create(**request).choices[0].message.content
            chunks = client.chat.completions.create(**request, stream=True)
            yield "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def _quarantined(running):
    return [f"http://{line['group']}" for line in running.log_lines() if line.get("reason") == "Quarantined"]


def test_no_caller_sees_a_failure_and_the_replica_is_out_within_a_minute(replicas, record_property):
    good, bad = replicas("vllm")
    with gateway(good, bad, use_file=False) as running:
        last = {"canary": "embedding"}
        wait_until(lambda: running.metric("inferenceguard_canaries_total", **last) == 2, "the canaries", timeout=900)
        assert running.metric("inferenceguard_groups", state="Healthy") == 2
        answers = _answers(running)
        (expected,) = set(itertools.islice(answers, 2))
        assert "Paris" in expected

        with vllm.poisoned(bad):
            since = time.monotonic()
            while not _quarantined(running):
                assert next(answers) == expected
                assert time.monotonic() - since < 60
            record_property("seconds_to_quarantine", round(time.monotonic() - since, 1))
            assert _quarantined(running) == [bad]
            rescues = running.metric("inferenceguard_rescues_total")
            assert rescues > 0

            assert set(itertools.islice(answers, 4)) == {expected}
            assert running.metric("inferenceguard_rescues_total") == rescues, "the replica still gets requests"


def test_with_no_traffic_the_canaries_find_a_replica_that_was_poisoned_from_the_start(replicas, record_property):
    good, bad = replicas("vllm")
    with vllm.poisoned(bad), gateway(good, bad, use_file=False) as running:
        since = time.monotonic()
        assert wait_until(lambda: _quarantined(running), "the quarantine", timeout=60) == [bad]
        record_property("seconds_to_quarantine", round(time.monotonic() - since, 1))
