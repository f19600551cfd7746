"""The built-in canaries against a real engine, with no settings at all."""

import pytest

from rigs.client import question
from rigs.gateway import gateway
from rigs.llama import SERVED_NAME, llama_server
from rigs.processes import wait_until

WINDOW = 256
"""Small, because the canaries are sized by it and run on a CPU."""
ONE_SLOT = ("--parallel", 1)
"""Several slots would share that window, and a request beside a canary would not fit."""

pytestmark = pytest.mark.minutes


def _some_answers_need_no_retry(running):
    before = running.metric("inferenceguard_faults_total")
    for number in range(8):
        assert running.ask(question(f"Why {number}?", model=SERVED_NAME, max_tokens=8, temperature=0)).status == 200
    return running.metric("inferenceguard_faults_total") == before


def test_the_poisoned_server_is_quarantined_with_no_traffic_and_the_healthy_one_is_not():
    with (
        llama_server(context_length=WINDOW, flags=ONE_SLOT) as healthy,
        llama_server(poisoned=True, context_length=WINDOW, flags=ONE_SLOT) as poisoned,
        gateway(healthy, poisoned, use_file=False) as running,
    ):
        wait_until(lambda: running.metric("inferenceguard_groups", state="Quarantined"), "the quarantine", timeout=600)
        assert running.metric("inferenceguard_faults_total") == 0
        wait_until(lambda: _some_answers_need_no_retry(running), "Envoy to leave the poisoned server out")
        # The healthy model is too small to call a tool, and that is held against nobody.
        assert running.metric("inferenceguard_canaries_total", canary="tool-call", result="wrong")
        findings = [(line["reason"], f"http://{line['group']}") for line in running.log_lines() if "group" in line]
        assert findings == [("CanaryFailed", poisoned), ("Quarantined", poisoned)]
